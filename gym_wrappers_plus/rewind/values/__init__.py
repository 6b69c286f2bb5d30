"""The Python values that layers hold: what counts as state, and how it is saved, loaded and compared."""
