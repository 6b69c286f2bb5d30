"""Reading other people's envs, so that a wrapper sees the same layout from all of them."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from gym_wrappers_plus.core.autoreset import Infos, Mask, put_final_observations, put_info
from gym_wrappers_plus.core.copies import copy_output
from gym_wrappers_plus.core.gymnasium_internals import add_info, copy_final_steps
from gym_wrappers_plus.core.layers import layers
from gym_wrappers_plus.core.reset_guard import ResetGuard

KNOWN_PACKAGES = ("gymnasium.", "gym_wrappers_plus.", "ale_py.")  # whose envs return new arrays


class ForeignReader:
    """Steps and resets a vector env that is not ours, and returns what ours would.

    The infos are a new dict, and no array is one that the env writes to again. Under `SAME_STEP`, a step that ends an
    episode has `final_obs` (an object for each env), `final_info` (a dict of columns) and the masks of both. A
    partial reset that restarts other envs too is an error.
    """

    def __init__(
        self, env: gym.vector.VectorEnv[Any, Any, Any], mode: AutoresetMode, copy_observations: bool
    ):
        base = env.unwrapped
        all_known = all(map(is_known, layers(env)))
        self._copies = not (all_known and getattr(base, "copy", True))
        self._copies_observations = self._copies and copy_observations
        self._is_same_step = mode is AutoresetMode.SAME_STEP
        self.reset_guard = ResetGuard(base, all_known)
        if self._is_same_step:
            copy_final_steps(base)

    def reset(self, env: Any, seed: Any, options: Infos | None, started: Mask) -> tuple[Any, Infos]:
        """Reset the envs in `started`."""
        observations, infos = self.reset_guard.reset(env, seed, options, started)
        return (
            copy_output(observations) if self._copies_observations else observations,
            copy_output(infos) if self._copies else infos.copy(),
        )

    def step(self, env: Any, actions: Any) -> tuple[Any, NDArray[Any], Mask, Mask, Infos]:
        """Step all envs."""
        if self.reset_guard.lost_track:
            raise gym.error.ResetNeeded(
                f"{env} ignored a reset_mask: reset all its envs before the next step"
            )
        observations, rewards, terminated, truncated, infos = env.step(actions)
        self.reset_guard.latest_observations = observations
        if not isinstance(infos, dict):
            raise TypeError(
                f"A vector wrapper needs infos as one dict, but {env} gave a {type(infos).__name__}"
            )
        if self._copies:
            rewards, infos = np.array(rewards), copy_output(infos) if infos else {}
            terminated, truncated = np.array(terminated, bool), np.array(truncated, bool)
            if self._copies_observations:
                observations = copy_output(observations)
        else:
            infos = infos.copy()
        if self._is_same_step:
            _lay_out_finals(env, infos, terminated | truncated)
        return observations, rewards, terminated, truncated, infos


def is_known(layer: object) -> bool:
    """Tell whether an env or wrapper comes from Gymnasium, ale-py or this package."""
    return type(layer).__module__.startswith(KNOWN_PACKAGES)


def _lay_out_finals(env: Any, infos: Infos, ended: Mask) -> None:
    """Rewrite `final_obs` and `final_info` in `infos`, from any layout to that of `SyncVectorEnv`."""
    name = "final_obs" if "final_obs" in infos else "final_observation"  # its name before Gymnasium 1.0
    finals, final_infos = infos.pop(name, None), infos.pop("final_info", {})
    infos.pop(f"_{name}", None)
    infos.pop("_final_info", None)
    envs = ended.nonzero()[0].tolist()
    if not envs:
        return
    if finals is None:
        raise ValueError(
            f"{env} resets on the same step, so it must give infos['final_obs'], got {list(infos)}"
        )
    put_final_observations(infos, ended, [batch_row(finals, i) for i in envs])
    if not isinstance(final_infos, dict):  # a dict for each env
        each, final_infos = final_infos, {}
        for i in envs:
            add_info(env, final_infos, each[i] or {}, i)
    put_info(infos, "final_info", final_infos.copy(), ended)


def batch_row(batch: Any, env: int) -> Any:
    """Return one env's observation from a batch."""
    if isinstance(batch, dict):
        return {key: batch_row(part, env) for key, part in batch.items()}
    if isinstance(batch, tuple) and not isinstance(batch[0], str):  # a batch of Text is a tuple too
        return tuple(batch_row(part, env) for part in batch)
    return batch[env]
