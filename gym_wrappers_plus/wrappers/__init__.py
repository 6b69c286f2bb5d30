"""One idea a file: its wrapper and its vector wrapper. Longer maths is in `observations/` and `ranking/`."""
