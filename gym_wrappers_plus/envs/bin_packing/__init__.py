"""Two-dimensional bin packing with gravity, the task that ranked rewards were made for."""
