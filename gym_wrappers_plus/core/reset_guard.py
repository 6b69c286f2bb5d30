"""Noticing that somebody else's vector env ignores `reset_mask`, and so restarts envs that should play on."""

from collections.abc import ItemsView, Iterator
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from gym_wrappers_plus.core.autoreset import Infos, Mask
from gym_wrappers_plus.core.copies import copy_output


class ResetGuard:
    """Resets a vector env, and raises ValueError if a partial reset restarted other envs too.

    There are two signs of that: no layer read the mask, or the observations of the other envs changed. The first is
    looked for unless all layers are known, and the second unless the base env is known to obey the mask.
    """

    def __init__(self, base: object, all_layers_are_known: bool) -> None:
        self._watches_options = not all_layers_are_known
        is_tested = type(base).__module__.startswith(("gym_wrappers_plus.", "ale_py."))
        self._compares_observations = not (is_tested or isinstance(base, SyncVectorEnv | AsyncVectorEnv))
        self.latest_observations: Any = None  # the caller keeps these up to date
        self.lost_track = False  # until the next reset that is obeyed

    def reset(self, env: Any, seed: Any, options: Infos | None, started: Mask) -> tuple[Any, Infos]:
        """Reset the envs in `started`, and return what `env` returns."""
        is_partial = not started.all()
        # This env is known to ignore the mask, so it is refused before any episode is lost.
        if is_partial and type(env.unwrapped).__name__ == "CartPoleVectorEnv":
            raise _ignores_reset_mask(env)
        before = copy_output(self.latest_observations) if is_partial and self._compares_observations else None
        watched = _WatchedOptions(options or {}) if is_partial and self._watches_options else None
        observations, infos = env.reset(seed=seed, options=options if watched is None else watched)
        self.latest_observations = observations
        mask_is_unread = watched is not None and not watched.mask_was_read
        self.lost_track = mask_is_unread or (
            before is not None and not _same_rows(before, observations, ~started)
        )
        if self.lost_track:
            raise _ignores_reset_mask(env)
        return observations, infos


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
