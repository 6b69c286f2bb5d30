"""Hide all but some values of the observation."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box
from gymnasium.utils import RecordConstructorArgs
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike, NDArray

from gym_wrappers_plus.core.autoreset import Infos, final_observations, put_final_observations
from gym_wrappers_plus.core.vector_layer import AnyVectorEnv, VectorLayer, VectorSeed, VectorStep
from gym_wrappers_plus.wrappers.corruptor import box_of


def _select(space: Box, indices: ArrayLike | slice) -> tuple[NDArray[np.intp], Box]:
    """Check the indices. Return them, and the space of what they keep."""
    length = space.shape[0] if space.shape else 0
    chosen = np.arange(length)[indices] if isinstance(indices, slice) else np.atleast_1d(indices)
    if chosen.dtype == np.bool_ and chosen.shape == (length,):
        chosen = chosen.nonzero()[0]
    is_list = chosen.ndim == 1 and chosen.size and chosen.dtype.kind in "iu"
    if not (is_list and -length <= int(chosen.min()) and int(chosen.max()) < length):
        raise ValueError(
            f"KeepObservation needs indices to be one or more integers that index the first axis of {space.shape}, "
            f"or a slice or mask of that axis, got {indices!r}"
        )
    return chosen.astype(np.intp), Box(space.low[chosen], space.high[chosen], dtype=space.low.dtype.type)


class KeepObservation(gym.ObservationWrapper[Any, Any, Any], RecordConstructorArgs):
    """Keep `observation[indices]`: the given entries of the first axis, in the given order.

    >>> KeepObservation(gym.make("Pendulum-v1"), [2]).observation_space
    Box(-8.0, 8.0, (1,), float32)
    """

    def __init__(self, env: gym.Env[Any, Any], indices: ArrayLike | slice) -> None:
        self._indices, space = _select(box_of("KeepObservation", env), indices)
        RecordConstructorArgs.__init__(self, indices=self._indices.tolist())
        gym.ObservationWrapper.__init__(self, env)
        self.observation_space = space
        self._dtype = space.dtype

    def observation(self, observation: Any) -> NDArray[Any]:
        return np.asarray(observation, self._dtype)[self._indices]


class VectorKeepObservation(VectorLayer):
    """`KeepObservation` for a vector env."""

    def __init__(self, env: AnyVectorEnv, indices: ArrayLike | slice) -> None:
        self._indices, space = _select(box_of("KeepObservation", env), indices)
        super().__init__(env)
        self.single_observation_space = space
        self.observation_space = batch_space(space, env.num_envs)

    def reset(self, *, seed: VectorSeed = None, options: dict[str, Any] | None = None) -> tuple[Any, Infos]:
        observations, infos, _ = self.reset_envs(seed, options)
        return self._keep(observations), infos

    def step(self, actions: Any) -> VectorStep:
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        _, finals = final_observations(infos)
        if finals:
            put_final_observations(infos, infos["_final_obs"], self._keep(finals))
        return self._keep(observations), rewards, terminated, truncated, infos

    def _keep(self, observations: ArrayLike) -> NDArray[Any]:
        return np.asarray(observations, self.single_observation_space.dtype).take(self._indices, axis=1)
