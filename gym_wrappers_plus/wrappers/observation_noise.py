"""Add Gaussian noise to observations."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from gym_wrappers_plus.core.checks import check_float
from gym_wrappers_plus.core.draws import Stream, normal, open_key
from gym_wrappers_plus.core.jit import kernel
from gym_wrappers_plus.core.vector_layer import AnyVectorEnv
from gym_wrappers_plus.wrappers.corruptor import (
    Corrupted,
    Corruption,
    Corruptor,
    Keys,
    VectorCorruptor,
    box_of,
    kernel_dtype,
)

MARGIN = 6  # deviations by which a float space widens
LEAST_INTEGER_STD = 0.25  # below it, rounding leaves over 95% of the values as they were


def noisy_space(owner: str, name: str, space: Box, std: float) -> Box:
    """Return the space of observations with noise of deviation `std`, which is the argument `name`."""
    dtype = space.low.dtype
    if dtype.kind != "f":
        if 0 < std < LEAST_INTEGER_STD:
            raise ValueError(
                f"{owner} needs {name} to be 0 or at least {LEAST_INTEGER_STD} on {dtype} observations, got {std}, "
                "which rounding would erase: raise it, or scale the observations to floats first"
            )
        return Box(space.low, space.high, space.shape, dtype.type)
    with np.errstate(over="ignore"):  # a bound at the end of the dtype's range may become infinite
        low, high = np.asarray(space.low - MARGIN * std), np.asarray(space.high + MARGIN * std)
    return Box(low, high, space.shape, dtype.type)


def flat_bounds(space: Box) -> NDArray[Any]:
    """Return the rows low and high, for a kernel."""
    return np.stack([space.low.ravel(), space.high.ravel()]).astype(kernel_dtype(space))


@kernel
def add_noise(values: NDArray[Any], stream: Stream, std: float, bounds: NDArray[Any]) -> None:
    """Add noise to a row of values in place, and clip them. Integers are rounded."""
    is_integer = values.dtype.type(0.5) == 0
    for j in range(len(values)):
        noisy = values[j] + std * normal(stream)
        if noisy <= bounds[0, j]:
            values[j] = bounds[0, j]
        elif noisy >= bounds[1, j]:
            values[j] = bounds[1, j]
        else:
            values[j] = np.rint(noisy) if is_integer else noisy


@kernel
def add_noise_to_rows(rows: NDArray[Any], keys: Keys, std: float, bounds: NDArray[Any]) -> None:
    """Add to each row the noise of its key."""
    stream = np.empty(1, np.int64)
    for i in range(len(keys)):
        open_key(stream, keys[i])
        add_noise(rows[i], stream, std, bounds)


class _Noise(Corruption):
    def _configure(self, env: gym.Env[Any, Any] | AnyVectorEnv, std: float) -> None:
        self.std = check_float("ObservationNoise", "std", std, 0)
        self._space = noisy_space("ObservationNoise", "std", box_of("ObservationNoise", env), self.std)
        self._bounds = flat_bounds(self._space)

    def _corrupt(self, observations: NDArray[Any], keys: Keys) -> Corrupted:
        noisy = observations.astype(self._bounds.dtype, order="C")
        if self.std:
            add_noise_to_rows(noisy.reshape(len(keys), self._bounds.shape[1]), keys, self.std, self._bounds)
        return noisy.astype(self._space.dtype, copy=False), {}


class ObservationNoise(_Noise, Corruptor):
    """Add Gaussian noise of deviation `std` to each value of each observation.

    A float space widens by six deviations. An integer space keeps its bounds, and the noise is rounded.
    Observations are clipped to the space.

    >>> ObservationNoise(gym.make("Pendulum-v1"), std=0.5).observation_space
    Box([ -4.  -4. -11.], [ 4.  4. 11.], (3,), float32)
    """

    def __init__(self, env: gym.Env[Any, Any], std: float = 0.1) -> None:
        self._configure(env, std)
        super().__init__(env, std=self.std)


class VectorObservationNoise(_Noise, VectorCorruptor):
    """`ObservationNoise` for a vector env."""

    def __init__(self, env: AnyVectorEnv, std: float = 0.1) -> None:
        self._configure(env, std)
        super().__init__(env)
