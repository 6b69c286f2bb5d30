"""The randomness of the corruption wrappers: each step and reset of each env has one key, which fixes its draws.

So a vector form draws what its single forms would, and `render` can repeat a step's draws without making any.
"""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from gym_wrappers_plus.core.autoreset import Infos, Mask
from gym_wrappers_plus.core.streams import env_seeds, stream_name, stream_seed
from gym_wrappers_plus.core.vector_layer import AnyVectorEnv, VectorLayer, VectorSeed


class Keyed(gym.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """A wrapper with a key for each step. `arguments` are recorded for the env's spec."""

    def __init__(self, env: gym.Env[Any, Any], **arguments: Any) -> None:
        RecordConstructorArgs.__init__(self, **arguments)
        gym.Wrapper.__init__(self, env)
        self._key = self._next_key = stream_seed(None, "")

    def _take_key(self, seed: int | None = None) -> int:
        if seed is not None:
            self.reseed_layer(seed)
        self._key = key = self._next_key
        self._next_key = key + 1
        return key

    def reseed_layer(self, seed: int) -> None:
        self._next_key = stream_seed(seed, stream_name(self))


class VectorKeyed(VectorLayer):
    """A vector wrapper with a key for each env's latest step or reset, in `_keys`. The next key is one higher."""

    def __init__(self, env: AnyVectorEnv) -> None:
        super().__init__(env)
        self._keys = np.array([stream_seed(None, "") for _ in range(env.num_envs)], np.int64)

    def reset_envs(self, seed: VectorSeed, options: dict[str, Any] | None) -> tuple[Any, Infos, Mask]:
        seeds = env_seeds(seed, self.num_envs)
        observations, infos, started = super().reset_envs(seed, options)
        self._keys += started
        name = stream_name(self)
        for i in started.nonzero()[0]:
            if seeds[i] is not None:
                self._keys[i] = stream_seed(seeds[i], name)
        return observations, infos, started
