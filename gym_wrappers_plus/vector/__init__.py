"""The batched forms of the wrappers, under the names of their single forms."""

from gym_wrappers_plus.wrappers.track_score import VectorTrackScore as TrackScore

__all__ = ["TrackScore"]
