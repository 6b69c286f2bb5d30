"""Reading other people's envs, so that a wrapper sees the same layout from all of them."""

from collections.abc import ItemsView, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from numpy.typing import NDArray

from gym_wrappers_plus.core.autoreset import Infos, Mask, put_final_observations, put_info
from gym_wrappers_plus.core.copies import copy_output
from gym_wrappers_plus.core.gymnasium_internals import add_info, copy_final_steps
from gym_wrappers_plus.core.layers import layers

_KNOWN_PACKAGES = ("gymnasium.", "gym_wrappers_plus.", "ale_py.")  # whose envs return new arrays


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
        self._is_known = all(map(is_known, layers(env)))
        self._copies = not (self._is_known and getattr(base, "copy", True))
        self._copies_observations = self._copies and copy_observations
        self._is_same_step = mode is AutoresetMode.SAME_STEP
        is_tested = type(base).__module__.startswith(("gym_wrappers_plus.", "ale_py."))
        self._obeys_reset_mask = is_tested or isinstance(base, SyncVectorEnv | AsyncVectorEnv)
        self._lost_track = False
        self.latest_observations: Any = None
        if self._is_same_step:
            copy_final_steps(base)

    def reset(self, env: Any, seed: Any, options: Infos | None, started: Mask) -> tuple[Any, Infos]:
        """Reset the envs in `started`."""
        is_partial = not started.all()
        is_doubtful = is_partial and not self._obeys_reset_mask
        if is_doubtful and type(env.unwrapped).__name__ == "CartPoleVectorEnv":  # known, so lose no game
            raise _ignores_reset_mask(env)
        before = copy_output(self.latest_observations) if is_doubtful else None
        watched = _WatchedOptions(options) if options and is_partial and not self._is_known else None
        observations, infos = env.reset(seed=seed, options=options if watched is None else watched)
        self.latest_observations = observations
        mask_is_unread = watched is not None and not watched.mask_was_read
        others_moved = before is not None and not _same_rows(before, observations, ~started)
        self._lost_track = mask_is_unread or others_moved
        if self._lost_track:
            raise _ignores_reset_mask(env)
        return (
            copy_output(observations) if self._copies_observations else observations,
            copy_output(infos) if self._copies else infos.copy(),
        )

    def step(self, env: Any, actions: Any) -> tuple[Any, NDArray[Any], Mask, Mask, Infos]:
        """Step all envs."""
        if self._lost_track:
            raise gym.error.ResetNeeded(
                f"{env} ignored a reset_mask: reset all its envs before the next step"
            )
        observations, rewards, terminated, truncated, infos = env.step(actions)
        self.latest_observations = observations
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


class _WatchedOptions(dict[str, Any]):
    """Reset options that note whether an env reads `reset_mask`. Each way to read or copy them goes through `[]`."""

    mask_was_read = False

    def __getitem__(self, key: str) -> Any:
        self.mask_was_read |= key == "reset_mask"
        return super().__getitem__(key)

    def __iter__(self) -> Iterator[str]:  # `dict()`, `copy` and `**` bypass `[]` unless this is overridden
        return super().__iter__()

    def get(self, key: str, default: Any = None, /) -> Any:
        return self[key] if key in self else default  # noqa: SIM401 (this is `get`)

    def pop(self, key: str, /, *default: Any) -> Any:
        self.get(key)
        return super().pop(key, *default)

    def items(self) -> Any:
        return ItemsView(self)


def is_known(layer: object) -> bool:
    """Tell whether an env or wrapper comes from Gymnasium, ale-py or this package."""
    return type(layer).__module__.startswith(_KNOWN_PACKAGES)


def _lay_out_finals(env: Any, infos: Infos, ended: Mask) -> None:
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


def _same_rows(before: Any, after: Any, chosen: Mask) -> bool:
    if isinstance(before, dict):
        return all(_same_rows(part, after[key], chosen) for key, part in before.items())
    if isinstance(before, tuple) and not isinstance(before[0], str):
        return all(_same_rows(*pair, chosen) for pair in zip(before, after, strict=True))
    old, new = np.asarray(before)[chosen], np.asarray(after)[chosen]
    return np.array_equal(old, new, equal_nan=old.dtype.kind == "f")


def _ignores_reset_mask(env: Any) -> ValueError:
    return ValueError(
        f"{env} ignores reset_mask and restarts every env. Reset all envs, or build it with "
        "vectorization_mode='sync'"
    )
