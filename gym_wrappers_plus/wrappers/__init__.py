"""One idea a file: its maths, its wrapper and its vector wrapper."""
