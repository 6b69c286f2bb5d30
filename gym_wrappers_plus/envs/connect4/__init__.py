"""Connect Four on bitboards. The single env, the vector env and the minimax share `rules`."""

from gym_wrappers_plus.envs.connect4.analysis import analyse
from gym_wrappers_plus.envs.connect4.env import Connect4Env
from gym_wrappers_plus.envs.connect4.vector import Connect4VectorEnv

__all__ = ["Connect4Env", "Connect4VectorEnv", "analyse"]
