"""Zero single values of the observation at random."""

from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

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
    kernel_dtype,
)


@kernel
def _drop(rows: NDArray[Any], keys: Keys, p: float) -> None:
    stream = np.empty(1, np.int64)
    for i in range(len(keys)):
        open_key(stream, keys[i])
        row = rows[i]
        for j in range(len(row)):
            value = row[j]
            row[j] = rows.dtype.type(0) if uniform(stream) < p else value


class _Dropout(Corruption):
    def _configure(self, env: gym.Env[Any, Any] | AnyVectorEnv, p: float) -> None:
        self.p = check_float("SensorDropout", "p", p, 0, 1)
        self._space = holding_zero(box_of("SensorDropout", env))
        self._dtype = kernel_dtype(self._space)

    def _corrupt(self, observations: NDArray[Any], keys: Keys) -> Corrupted:
        corrupted = observations.astype(self._dtype, order="C")
        _drop(corrupted.reshape(len(keys), -1), keys, self.p)
        return corrupted.astype(self._space.dtype, copy=False), {}


class SensorDropout(_Dropout, Corruptor):
    """Zero each value of each observation, independently, with probability `p`. The space widens to hold 0.

    >>> env = SensorDropout(gym.make("CartPole-v1"), p=0.5)
    >>> env.reset(seed=1)[0] == 0
    array([ True, False, False,  True])
    """

    def __init__(self, env: gym.Env[Any, Any], p: float = 0.1) -> None:
        self._configure(env, p)
        super().__init__(env, p=self.p)


class VectorSensorDropout(_Dropout, VectorCorruptor):
    """`SensorDropout` for a vector env."""

    def __init__(self, env: AnyVectorEnv, p: float = 0.1) -> None:
        self._configure(env, p)
        super().__init__(env)
