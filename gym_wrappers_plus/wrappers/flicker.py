"""Blank whole observations at random (Hausknecht and Stone 2015)."""

from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gym_wrappers_plus.core.autoreset import Infos
from gym_wrappers_plus.core.checks import check_float
from gym_wrappers_plus.core.draws import open_key, uniform
from gym_wrappers_plus.core.jit import kernel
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


@kernel
def _is_blanked(key: int, p: float) -> bool:
    return bool(_are_blanked(np.full(1, key), p)[0])


@kernel
def _are_blanked(keys: Keys, p: float) -> NDArray[np.bool_]:
    stream, blanked = np.empty(1, np.int64), np.empty(len(keys), np.bool_)
    for i in range(len(keys)):
        open_key(stream, keys[i])
        blanked[i] = uniform(stream) < p
    return blanked


class _Blanking(Corruption):
    def _configure(self, env: gym.Env[Any, Any] | AnyVectorEnv, p: float) -> None:
        self.p = check_float("Flicker", "p", p, 0, 1)
        self._space = holding_zero(box_of("Flicker", env))

    def _corrupt_picture(self, picture: NDArray[np.uint8], key: int, env: int) -> NDArray[np.uint8]:
        return np.zeros_like(picture) if _is_blanked(key, self.p) else picture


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

    def _observe(self, observation: Any, info: Infos, key: int) -> NDArray[Any]:
        blanked = _is_blanked(key, self.p)
        info["blanked"] = blanked or info.get("blanked", False)
        return (
            np.zeros(self._space.shape, self._space.dtype)
            if blanked
            else np.array(observation, self._space.dtype)
        )


class VectorFlicker(_Blanking, VectorCorruptor):
    """`Flicker` for a vector env."""

    def __init__(self, env: AnyVectorEnv, p: float = 0.5) -> None:
        self._configure(env, p)
        super().__init__(env)

    def _corrupt(self, observations: NDArray[Any], keys: Keys) -> Corrupted:
        blanked = _are_blanked(keys, self.p)
        corrupted = observations.astype(self._space.dtype)
        corrupted[blanked.nonzero()] = 0
        return corrupted, {"blanked": blanked}
