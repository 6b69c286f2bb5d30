"""Stable-Baselines3 on Gymnasium vector envs. Needs the `sb3` extra."""

import functools
import itertools
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode

from gym_wrappers_plus.core.autoreset import Infos, Mask, transition_infos
from gym_wrappers_plus.core.checks import check_int
from gym_wrappers_plus.core.extras import import_extra
from gym_wrappers_plus.core.streams import check_seed
from gym_wrappers_plus.core.vector_layer import AnyVectorEnv, VectorLayer, find_layer
from gym_wrappers_plus.envs.lookup import make_vector
from gym_wrappers_plus.experience.trees import map_leaves

import_extra("stable_baselines3", "sb3")

from stable_baselines3.common.monitor import Monitor  # noqa: E402
from stable_baselines3.common.vec_env import VecEnv  # noqa: E402
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn  # noqa: E402

__all__ = ["VecEnvAdapter", "make_vec_env"]


def make_vec_env(id: str, n_envs: int, seed: int | None = None, **kwargs: Any) -> "VecEnvAdapter":
    """Make an SB3 `VecEnv` on the fastest vector env of an ID. The keywords are those of `gymnasium.make_vec`.

    >>> env = make_vec_env("R2-Connect4-v0", 8, seed=0, opponent="random")
    >>> env.reset().shape
    (8, 84)
    """
    n_envs, seed = check_int("make_vec_env", "n_envs", n_envs, 1), check_seed(seed)
    env = VecEnvAdapter(make_vector(id, n_envs, **{"autoreset_mode": AutoresetMode.SAME_STEP} | kwargs))
    if seed is not None:
        env.seed(seed)
        env.action_space.seed(seed)
    return env


class VecEnvAdapter(VecEnv):
    """A Gymnasium vector env, in any autoreset mode, as an SB3 `VecEnv`. `SAME_STEP` is the quickest.

    It counts as wrapped in `Monitor`: when a whole game ends, `info["episode"]` holds its raw score.
    """

    def __init__(self, vector_env: AnyVectorEnv) -> None:
        self.vector_env = vector_env
        self._stack = VectorLayer(vector_env)
        super().__init__(
            vector_env.num_envs, vector_env.single_observation_space, vector_env.single_action_space
        )
        self.metadata["render_fps"] = vector_env.metadata.get("render_fps", 30)
        self._returns = np.zeros(self.num_envs)
        self._steps, self._game_starts = 0, [0] * self.num_envs
        self._start_time = time.time()
        self._everyone = np.arange(self.num_envs)

    def reset(self) -> Any:
        if not all(data_equivalence(options, self._options[0], exact=True) for options in self._options):
            raise ValueError(f"VecEnvAdapter needs the same reset options for all envs, got {self._options}")
        # SB3 seeds env i with seed + i, which is what Gymnasium makes of one seed.
        observations, infos = self._stack.reset(seed=self._seeds[0], options=self._options[0] or None)
        self._reset_seeds()
        self._reset_options()
        self._returns[:], self._game_starts = 0.0, [self._steps] * self.num_envs
        self.reset_infos = _split(infos, self._everyone)
        return observations

    def step_async(self, actions: np.ndarray[Any, Any]) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, terminated, truncated, infos = self.vector_env.step(self._actions)
        dones = terminated | truncated
        self._returns += rewards
        self._steps += 1
        each = _split(infos, self._everyone)
        ended = dones.nonzero()[0]
        if len(ended):
            is_same_step = self._stack.autoreset_mode is AutoresetMode.SAME_STEP
            for i, info in zip(ended.tolist(), _split(transition_infos(infos), ended), strict=True):
                info["terminal_observation"] = (
                    infos["final_obs"][i]
                    if is_same_step
                    else map_leaves(partial(np.take, indices=i, axis=0), observations)
                )
                info["TimeLimit.truncated"] = bool(truncated[i] and not terminated[i])
                self.reset_infos[i], each[i] = each[i], info  # under SAME_STEP, it came from the reset
            if not is_same_step:
                observations = self._restart(observations, dones)
            for i in ended.tolist():
                self._report_game(i, each[i], bool(truncated[i]))
        for info in each:
            info.setdefault("TimeLimit.truncated", False)
        return observations, rewards.astype(np.float32), dones, each

    def _restart(self, observations: Any, dones: Mask) -> Any:
        fresh, infos = self._stack.reset(options={"reset_mask": dones})
        if isinstance(fresh, np.ndarray) and fresh[~dones].tobytes() != observations[~dones].tobytes():
            raise ValueError(
                f"{self.vector_env} changed the envs outside its reset_mask, so VecEnvAdapter cannot restart "
                "single envs: build it with autoreset_mode=SAME_STEP, or vectorization_mode='sync'"
            )
        ended = dones.nonzero()[0]
        for i, info in zip(ended.tolist(), _split(infos, ended), strict=True):
            self.reset_infos[i] = info
        return fresh

    def _report_game(self, i: int, info: Infos, truncated: bool) -> None:
        """Write `info["episode"]` as `Monitor` does, but not when only a life was lost."""
        info.pop("episode", None)
        score = self.reset_infos[i].get("ended_score")  # an Atari game may end between two lives
        if truncated or info.get("game_over", True):
            score = info["score"] if "game_over" in info else self._returns.item(i)
        if score is not None:
            length = self._steps - self._game_starts[i]
            info["episode"] = {"r": score, "l": length, "t": time.time() - self._start_time}
            self._returns[i], self._game_starts[i] = 0.0, self._steps

    def close(self) -> None:
        self.vector_env.close()

    def get_images(self) -> Sequence[Any]:
        return self.vector_env.render() or [None] * self.num_envs

    def has_attr(self, attr_name: str) -> bool:
        return self._stack.has_attr(attr_name)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if not self.has_attr(attr_name):
            raise AttributeError(f"no layer of {self.vector_env} has an attribute {attr_name!r}")
        layer, is_own = find_layer(self.vector_env, attr_name)
        if not is_own:
            values = layer.call("get_wrapper_attr", attr_name)
        elif callable(method := getattr(layer, attr_name)):  # Gymnasium's `get_attr` would call it
            values = [method] * self.num_envs
        else:
            values = self._stack.get_attr(attr_name)
        return [values[i] for i in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        if indices is None:
            self._stack.set_attr(attr_name, [value] * self.num_envs)
        else:
            for env in self._sub_envs(attr_name, indices):
                env.set_wrapper_attr(attr_name, value)

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        if indices is None:
            return list(self._stack.call(method_name, *args, **kwargs))
        if method_name == "action_masks":  # it changes nothing, so all envs may be asked
            masks = self._stack.call(method_name)
            return [masks[i] for i in self._get_indices(indices)]
        return [
            env.get_wrapper_attr(method_name)(*args, **kwargs) for env in self._sub_envs(method_name, indices)
        ]

    def _sub_envs(self, name: str, indices: VecEnvIndices) -> list[gym.Env[Any, Any]]:
        layer, is_own = find_layer(self.vector_env, name)
        if is_own or not isinstance(layer, gym.vector.SyncVectorEnv):
            raise ValueError(
                f"{type(layer).__name__} reaches {name} for all its envs at once: leave out indices="
            )
        return [layer.envs[i] for i in self._get_indices(indices)]

    def env_is_wrapped(
        self, wrapper_class: type[gym.Wrapper[Any, Any, Any, Any]], indices: VecEnvIndices = None
    ) -> list[bool]:
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]


def _split(infos: Infos, envs: np.ndarray[Any, Any]) -> list[Infos]:
    """Turn vector infos into a dict for each of `envs`."""
    each: list[Infos] = [{} for _ in range(len(envs))]
    for key, mask_key in _columns(tuple(infos)):
        column = infos[key]
        if isinstance(column, dict):
            values: Any = _split(column, envs)
        else:
            values = column[envs].tolist() if column.ndim == 1 else column.take(envs, axis=0)
        pairs: Iterator[tuple[Infos, Any]] = zip(each, values)  # noqa: B905 (a keyword makes `zip` slow to start)
        if mask_key and False in (present := infos[mask_key][envs].tolist()):
            pairs = itertools.compress(pairs, present)
        for info, value in pairs:
            info[key] = value
    return each


@functools.lru_cache
def _columns(keys: tuple[str, ...]) -> list[tuple[str, str | None]]:
    """Pair the key of each column with that of its mask, if it has one."""
    return [
        (key, f"_{key}" if f"_{key}" in keys else None)
        for key in keys
        if key not in ("final_obs", "final_info") and not (key.startswith("_") and key[1:] in keys)
    ]
