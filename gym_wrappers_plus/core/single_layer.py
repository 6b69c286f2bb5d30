"""The base of our single wrappers."""

from typing import Any, SupportsFloat, TypeAlias

import gymnasium as gym
import numpy as np

from gym_wrappers_plus.core.autoreset import Infos
from gym_wrappers_plus.core.copies import copy_output
from gym_wrappers_plus.core.foreign import is_known
from gym_wrappers_plus.core.layers import layers

Step: TypeAlias = tuple[Any, SupportsFloat, bool, bool, Infos]


class SingleLayer(gym.Wrapper[Any, Any, Any, Any]):
    """A wrapper that returns no array which the env below will write to again.

    A subclass reaches that env through `reset_env` and `step_env`. One that builds a new observation anyway may call
    `env.step` instead, and must then copy the info if `_copies` is true.
    """

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        gym.Wrapper.__init__(self, env)
        self._copies = may_reuse_arrays(env)

    def reset_env(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, Infos]:
        """Reset the layers below."""
        results = self.env.reset(seed=seed, options=options)
        return copy_output(results) if self._copies else results

    def step_env(self, action: Any) -> Step:
        """Step the layers below."""
        if not self._copies:
            return self.env.step(action)
        observation, reward, terminated, truncated, info = self.env.step(action)
        observation = observation.copy() if type(observation) is np.ndarray else copy_output(observation)
        return observation, reward, terminated, truncated, copy_output(info) if info else {}

    reset, step = reset_env, step_env


def may_reuse_arrays(env: gym.Env[Any, Any]) -> bool:
    """Tell whether the results of `env` come from an unknown layer, with no copy made on the way."""
    for layer in layers(env):
        if not is_known(layer):
            return True
        if isinstance(layer, SingleLayer):
            break
    return False
