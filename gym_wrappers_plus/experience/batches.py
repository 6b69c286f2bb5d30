"""What the samplers return, and how it is put together from drawn steps."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_wrappers_plus.experience.blocks import REWARDS, Ints
from gym_wrappers_plus.experience.draws import Draw
from gym_wrappers_plus.experience.storage import TURNS, Storage
from gym_wrappers_plus.experience.table import stacks
from gym_wrappers_plus.experience.trees import fill
from gym_wrappers_plus.experience.window_targets import Doubles, reward_sums, value_targets
from gym_wrappers_plus.targets.steps import Flags

_NO_TURNS = np.zeros(0, np.bool_)


@dataclass(slots=True, eq=False)
class TransitionBatch:
    """B transitions. The target of each is `rewards + discounts * value(next_observations)`."""

    observations: Any
    actions: Any
    rewards: Doubles  # the discounted sum over n steps
    next_observations: Any  # n steps on, or the last of the episode
    discounts: Doubles  # 0 after a termination; negative where the other player is to move
    extras: dict[str, NDArray[Any]]
    next_extras: dict[str, NDArray[Any]]
    present: dict[str, Flags]
    next_present: dict[str, Flags]
    weights: Doubles
    keys: Ints


@dataclass(slots=True, eq=False)
class UnrollBatch:
    """B windows of unroll+1 positions. Each position is `real`, `absorbing` or `unknown`.

    A real position has an action. From the last observation of an episode on, positions repeat that observation and
    its extras, and their actions, rewards and targets are 0.
    """

    observations: Any
    actions: Any  # (B, unroll, ...)
    rewards: Doubles  # (B, unroll)
    value_targets: Doubles | None
    extras: dict[str, NDArray[Any]]
    present: dict[str, Flags]
    real: Flags
    absorbing: Flags  # after a termination
    unknown: Flags  # after a truncation
    weights: Doubles  # (B,)
    keys: Ints  # (B,)
    n_step_rewards: Doubles | None = None
    bootstrap_discounts: Doubles | None = None
    bootstrap_observations: Any = None


def observations(storage: Storage, rows: Ints, n_stack: int) -> Any:
    """Gather the observations of some rows, stacked along a new axis if `n_stack` is above 1."""
    assert storage.structure is not None
    if n_stack > 1:
        rows = stacks(storage.table, rows.ravel(), n_stack).reshape(*rows.shape, n_stack)
    return fill(storage.structure.observations, lambda name: storage.columns[name].take(rows))


def actions(storage: Storage, rows: Ints) -> Any:
    """Gather the actions of some rows."""
    assert storage.structure is not None
    return fill(storage.structure.actions, lambda name: storage.columns[name].take(rows))


def extras(storage: Storage, part: str, rows: Ints) -> dict[str, NDArray[Any]]:
    """Gather the "extras" of some rows, or the masks of those "present"."""
    return {name: storage.columns[part, name].take(rows) for name in storage.extras}


def sum_rewards(
    storage: Storage, drawn: Draw, width: int, ns: Ints, discount: float
) -> tuple[Doubles, Doubles, Ints]:
    """Return each position's n-step sum, and the discount and the row to bootstrap with."""
    rewards = storage.columns[REWARDS].data
    return reward_sums(storage.table, drawn.blocks, drawn.rows, width, ns, rewards, _turns(storage), discount)


def td_targets(
    storage: Storage, drawn: Draw, width: int, ns: Ints, lams: Doubles, discount: float, name: str
) -> Doubles:
    """Return each position's lambda-return over n steps, from the values in the column `name`."""
    values, known = value_column(storage, name)
    out, rewards = np.zeros((len(ns), width)), storage.columns[REWARDS].data
    if len(ns) and not value_targets(
        storage.table,
        drawn.blocks,
        drawn.rows,
        ns,
        lams,
        rewards,
        _turns(storage),
        discount,
        values,
        known,
        out,
    ):
        raise _lacking(name)
    return out


def search_targets(storage: Storage, rows: Ints, real: Flags) -> Doubles:
    """Return the search value of each real position."""
    values, known = value_column(storage, "search_value")
    if (real & ~known[rows]).any():
        raise _lacking("search_value")
    return np.where(real, values[rows], np.float64(0))


def value_column(storage: Storage, name: str) -> tuple[NDArray[Any], Flags]:
    """Return a column of one float for each row, and the mask of the rows that have one."""
    check_extra(storage, name)
    column = storage.columns["extras", name]
    if column.data.size != len(column.data):
        raise ValueError(f"EpisodeMemory needs one {name!r} for each observation, got shape {column.shape}")
    if column.dtype.char not in "fd":
        column.widen(np.dtype(np.float32))
    return column.data.reshape(-1), storage.columns["present", name].data


def check_extra(storage: Storage, name: str) -> None:
    """Refuse the name of a column that no stored step has."""
    if name not in storage.extras:
        raise ValueError(
            f"EpisodeMemory has no column {name!r}; its extras are {sorted(storage.extras)}. "
            f"Record it with annotate({name}=...)"
        )


def _turns(storage: Storage) -> Flags:
    return storage.columns[TURNS].data if TURNS in storage.columns else _NO_TURNS


def _lacking(name: str) -> ValueError:
    return ValueError(
        f"EpisodeMemory needs {name!r} for this target, but a sampled step was stored without it"
    )
