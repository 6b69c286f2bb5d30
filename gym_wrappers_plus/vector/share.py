"""The envs that one process steps for a `ProcessVectorEnv`."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import cloudpickle
import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import read_from_shared_memory, write_to_shared_memory

from gym_wrappers_plus.core.autoreset import Infos

EnvFn: TypeAlias = Callable[[], gym.Env[Any, Any]]
Outcome: TypeAlias = tuple[float, bool, bool, Infos]  # a step without its observation


class Share:
    """A run of a vector's envs, from index `first`. Their observations go to shared memory.

    Each method that the vector calls takes one item an env, then what is common, and returns one result an env.
    """

    def __init__(self, space: gym.Space[Any], memory: Any, num_envs: int, first: int) -> None:
        self.envs: list[gym.Env[Any, Any]] = []
        self._space, self._memory, self._first = space, memory, first
        self._observations = read_from_shared_memory(space, memory, num_envs)

    def build(self, env_fns: Sequence[EnvFn], action_space: gym.Space[Any]) -> list[None]:
        """Make the envs, which must all have the vector's spaces."""
        for env_fn in env_fns:
            self.envs.append(env := env_fn())
            if env.observation_space != self._space or env.action_space != action_space:
                raise ValueError(
                    f"ProcessVectorEnv needs every env to have the spaces {self._space} and {action_space}, "
                    f"got {env.observation_space} and {env.action_space}"
                )
        return [None] * len(env_fns)

    def reset(self, orders: Sequence[tuple[bool, int | None]], options: dict[str, Any] | None) -> list[Infos]:
        """Take for each env whether to reset it, and its seed."""
        return [self._reset(i, seed, options) if chosen else {} for i, (chosen, seed) in enumerate(orders)]

    def step(self, orders: Sequence[tuple[bool, Any]], same_step: bool) -> list[Outcome]:
        """Take for each env whether to reset it instead of stepping, and its action."""
        outcomes: list[Outcome] = []
        for i, (restart, action) in enumerate(orders):
            if restart:
                outcomes.append((0.0, False, False, self._reset(i)))
                continue
            observation, reward, terminated, truncated, info = self.envs[i].step(action)
            if same_step and (terminated or truncated):
                info = copy.deepcopy({"final_obs": observation, "final_info": info}) | self._reset(i)
            else:
                self._write(i, observation)
            outcomes.append((float(reward), terminated, truncated, info))
        return outcomes

    def call(self, names: Sequence[str], args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        """Call a method of each env, or read an attribute."""
        found = [env.get_wrapper_attr(name) for env, name in zip(self.envs, names, strict=True)]
        return [each(*args, **kwargs) if callable(each) else each for each in found]

    def set_attr(self, values: Sequence[Any], name: str) -> list[bool]:
        """Set an attribute of each env."""
        return [env.set_wrapper_attr(name, value) for env, value in zip(self.envs, values, strict=True)]

    def dump(self, _: Sequence[None]) -> list[bytes]:
        """Pickle each env."""
        return [cloudpickle.dumps(env) for env in self.envs]

    def close(self) -> None:
        """Close the envs."""
        while self.envs:
            self.envs.pop().close()

    def _reset(self, i: int, seed: int | None = None, options: dict[str, Any] | None = None) -> Infos:
        observation, info = self.envs[i].reset(seed=seed, options=options)
        self._write(i, observation)
        return info

    def _write(self, i: int, observation: Any) -> None:
        if isinstance(self._observations, np.ndarray):
            self._observations[self._first + i] = observation
        else:
            write_to_shared_memory(self._space, self._first + i, observation, self._memory)
