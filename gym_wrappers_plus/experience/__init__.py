"""Recorded experience: episodes, the replay memory and the recording file."""

from gym_wrappers_plus.experience.batches import TransitionBatch, UnrollBatch
from gym_wrappers_plus.experience.episode import Episode, Transition
from gym_wrappers_plus.experience.file.database import RecordingError
from gym_wrappers_plus.experience.file.recording import Recording, load
from gym_wrappers_plus.experience.memory import EpisodeMemory

__all__ = [
    "Episode",
    "EpisodeMemory",
    "Recording",
    "RecordingError",
    "Transition",
    "TransitionBatch",
    "UnrollBatch",
    "load",
]
