"""Rewinding a vector env. It follows the single form, except that a state has a row for each env."""
