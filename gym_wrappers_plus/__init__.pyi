from . import vector as vector
from .core.layers import describe as describe
from .core.learned import get_learned as get_learned
from .core.learned import set_learned as set_learned
from .registry import register_envs as register_envs
from .wrappers.track_score import TrackScore as TrackScore
