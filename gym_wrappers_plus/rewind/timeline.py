"""The former name of `rewind.parts.ale_timeline`."""

from gym_wrappers_plus.rewind.parts.ale_timeline import Moment, Timeline

__all__ = ["Moment", "Timeline"]
