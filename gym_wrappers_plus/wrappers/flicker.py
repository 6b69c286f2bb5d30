"""Blank whole observations at random (Hausknecht and Stone 2015)."""

from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gym_wrappers_plus.core.checks import check_float
from gym_wrappers_plus.core.vector_layer import AnyVectorEnv
from gym_wrappers_plus.wrappers.corruptor import (
    Corrupted,
    Corruption,
    Corruptor,
    Keys,
    VectorCorruptor,
    box_of,
    holding_zero,
)
from gym_wrappers_plus.wrappers.sensor_dropout import toss


class _Blanking(Corruption):
    def _configure(self, env: gym.Env[Any, Any] | AnyVectorEnv, p: float) -> None:
        self.p = check_float("Flicker", "p", p, 0, 1)
        self._space = holding_zero(box_of("Flicker", env))

    def _corrupt(self, observations: NDArray[Any], keys: Keys) -> Corrupted:
        blanked = toss(keys, 1, self.p)[:, 0]
        corrupted = observations.astype(self._space.dtype)
        corrupted[blanked] = 0
        return corrupted, {"blanked": blanked}

    def _corrupt_picture(self, picture: NDArray[np.uint8], key: int, env: int) -> NDArray[np.uint8]:
        return np.zeros_like(picture) if toss(np.array([key]), 1, self.p).item() else picture


class Flicker(_Blanking, Corruptor):
    """Zero the whole observation with probability `p`, and say so in `info["blanked"]`.

    The space widens to hold 0, and `render()` is black on a blanked step.

    >>> env = Flicker(gym.make("CartPole-v1"), p=1.0)
    >>> env.reset(seed=0)
    (array([0., 0., 0., 0.], dtype=float32), {'blanked': True})
    """

    def __init__(self, env: gym.Env[Any, Any], p: float = 0.5) -> None:
        self._configure(env, p)
        super().__init__(env, p=self.p)


class VectorFlicker(_Blanking, VectorCorruptor):
    """`Flicker` for a vector env."""

    def __init__(self, env: AnyVectorEnv, p: float = 0.5) -> None:
        self._configure(env, p)
        super().__init__(env)
