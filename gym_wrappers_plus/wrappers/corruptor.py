"""The single and the vector shell around a function that corrupts a batch of Box observations."""

from typing import Any, SupportsFloat, TypeAlias

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from gym_wrappers_plus.core.autoreset import (
    Infos,
    Mask,
    StepKinds,
    final_observations,
    put_final_observations,
    put_info,
)
from gym_wrappers_plus.core.checks import check_space
from gym_wrappers_plus.core.vector_layer import AnyVectorEnv, VectorSeed, VectorStep
from gym_wrappers_plus.wrappers.keyed import Keyed, VectorKeyed

Keys: TypeAlias = NDArray[np.int64]
Corrupted: TypeAlias = tuple[NDArray[Any], dict[str, NDArray[Any]]]  # observations, and columns for the info


def box_of(owner: str, env: gym.Env[Any, Any] | AnyVectorEnv) -> Box:
    """Return the observation space of one env, which must be a Box."""
    space = env.observation_space if isinstance(env, gym.Env) else env.single_observation_space
    return check_space(owner, "observation", space, Box)


def holding_zero(space: Box) -> Box:
    """Widen a space to hold 0."""
    zero = np.zeros_like(space.low)
    return Box(np.minimum(space.low, zero), np.maximum(space.high, zero), space.shape, space.low.dtype.type)


def kernel_dtype(space: Box) -> np.dtype[Any]:
    """Return the nearest dtype to the space's that Numba computes with."""
    code = space.low.dtype.char
    return np.dtype({"e": "f", "g": "d", "?": "B"}.get(code, code))


class Corruption:
    """The maths of one way to corrupt observations, mixed into its single and its vector wrapper."""

    _space: Box  # of one corrupted observation

    def _corrupt(self, observations: NDArray[Any], keys: Keys) -> Corrupted:
        """Corrupt a copy of each observation by the draws of its key."""
        raise NotImplementedError

    def _corrupt_picture(self, picture: NDArray[np.uint8], key: int, env: int) -> NDArray[np.uint8]:
        """Show on the picture of one env what the draws of `key` did."""
        return picture


class Corruptor(Corruption, Keyed):
    """Corrupts each observation of an env. Set `_space` before calling `__init__`."""

    def __init__(self, env: gym.Env[Any, Any], **arguments: Any) -> None:
        super().__init__(env, **arguments)
        self.observation_space = self._space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Infos]:
        observation, info = self.env.reset(seed=seed, options=options)
        info = info.copy()
        return self._observe(observation, info, self._take_key(seed)), info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, Infos]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        info = info.copy()
        return self._observe(observation, info, self._take_key()), reward, terminated, truncated, info

    def render(self) -> Any:
        picture: Any = self.env.render()
        return self._corrupt_picture(picture, self._key, 0) if self.render_mode == "rgb_array" else picture

    def _observe(self, observation: Any, info: Infos, key: int) -> NDArray[Any]:
        """Corrupt one observation. A wrapper that reports what it did writes that into `info`."""
        return self._corrupt(np.asarray(observation)[None], np.array([key]))[0][0, ...]


class VectorCorruptor(Corruption, VectorKeyed):
    """Corrupts each observation of a vector env. Set `_space` before calling `__init__`."""

    def __init__(self, env: AnyVectorEnv) -> None:
        super().__init__(env)
        self.single_observation_space = self._space
        self.observation_space = batch_space(self._space, env.num_envs)

    def reset(self, *, seed: VectorSeed = None, options: dict[str, Any] | None = None) -> tuple[Any, Infos]:
        observations, infos, started = self.reset_envs(seed, options)
        # An env that was not reset keeps its key, and so is corrupted as it was before.
        return self._observe(observations, infos, started, started), infos

    def step(self, actions: Any) -> VectorStep:
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        kinds = self.episodes.step(terminated, truncated)
        self._keys += 1
        rewards = self._pay(rewards, infos, kinds)
        envs, finals = final_observations(infos)
        if finals:
            corrupted, report = self._corrupt(self._clean_finals(np.stack(finals), envs), self._keys[envs])
            put_final_observations(infos, kinds.ended, (corrupted[i, ...] for i in range(len(envs))))
            for name, values in report.items():
                column = np.zeros(self.num_envs, values.dtype)
                column[envs] = values
                _report(infos["final_info"], name, column, kinds.ended)
            self._keys[envs] += 1
        observations = self._observe(observations, infos, kinds.started, kinds.stepped | kinds.started)
        return observations, rewards, terminated, truncated, infos

    def render(self) -> Any:
        pictures: Any = self.env.render()
        if self.render_mode != "rgb_array":
            return pictures
        return tuple(map(self._corrupt_picture, pictures, self._keys.tolist(), range(self.num_envs)))

    def _observe(self, observations: NDArray[Any], infos: Infos, started: Mask, moved: Mask) -> NDArray[Any]:
        corrupted, report = self._corrupt(self._clean(observations, started, moved), self._keys)
        for name, column in report.items():
            _report(infos, name, column * moved, moved)
        return corrupted

    def _clean(self, observations: NDArray[Any], started: Mask, moved: Mask) -> NDArray[Any]:
        """Return what is to be corrupted. The envs in `moved` have a new observation."""
        return observations

    def _clean_finals(self, finals: NDArray[Any], envs: NDArray[np.intp]) -> NDArray[Any]:
        """Return what is to be corrupted for the `final_obs` of `envs`."""
        return finals

    def _pay(self, rewards: NDArray[Any], infos: Infos, kinds: StepKinds) -> NDArray[Any]:
        """Return the rewards to pass on."""
        return rewards


def _report(infos: Infos, name: str, column: NDArray[Any], present: Mask) -> None:
    """Write a column, keeping what a layer further in reported."""
    put_info(infos, name, np.maximum(column, infos[name]) if name in infos else column, present)
