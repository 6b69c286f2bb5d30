"""The former name of `rewind.values.generators`."""

from gym_wrappers_plus.rewind.values.generators import redraw

__all__ = ["redraw"]
