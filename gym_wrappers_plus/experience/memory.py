"""A replay memory of whole episodes."""

import os
from collections.abc import Iterable, Iterator, Sequence
from multiprocessing.context import get_spawning_popen
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gym_wrappers_plus.core.checks import check_bool, check_choice, check_float, check_int
from gym_wrappers_plus.core.streams import stream_seed
from gym_wrappers_plus.experience import batches
from gym_wrappers_plus.experience.batches import TransitionBatch, UnrollBatch
from gym_wrappers_plus.experience.blocks import REWARDS, Blocks, Ints, Structure, from_episodes
from gym_wrappers_plus.experience.draws import Draw, draw
from gym_wrappers_plus.experience.episode import Episode
from gym_wrappers_plus.experience.file.database import full_path
from gym_wrappers_plus.experience.file.follower import Follower
from gym_wrappers_plus.experience.priorities import MAX_PRIORITY, first_outside
from gym_wrappers_plus.experience.sequence import LazyEpisodes
from gym_wrappers_plus.experience.storage import UNLIMITED, Storage
from gym_wrappers_plus.experience.table import N_EPISODES, N_STEPS, find, windows
from gym_wrappers_plus.experience.trees import Name, as_numbers
from gym_wrappers_plus.targets.age import AGE_SCALE, lam_for_age, n_for_age

TARGETS = "n_step", "lambda", "search", "mixed", "return", None
MAX_POSITIONS = 2**28  # in one batch

_OWNER = "EpisodeMemory"
_BYTES_AT_ONCE = 2**20  # `store` takes episodes in groups, so that a lazy recording is never held whole


class EpisodeMemory(LazyEpisodes):
    """Holds episodes, oldest first, and samples transitions or windows from them.

    With a limit it evicts the oldest episodes, or the oldest steps of one that alone exceeds it. `compress` holds
    images compressed, losslessly. An episode that is still being recorded is held as far as it has arrived.

    >>> memory = EpisodeMemory(max_steps=1000, seed=0)
    >>> memory.store(Episode([0, 1, 2], [0, 0], [1.0, 1.0], terminated=True))
    >>> memory
    <EpisodeMemory: 1 episodes, 2 steps>
    >>> memory.sample(32, n_step=2).rewards.shape
    (32,)
    """

    def __init__(
        self,
        max_steps: int | None = None,
        max_episodes: int | None = None,
        max_bytes: int | None = None,
        compress: bool = False,
        seed: int | None = None,
    ) -> None:
        limits = [
            _limit("max_steps", max_steps),
            _limit("max_episodes", max_episodes),
            _limit("max_bytes", max_bytes),
        ]
        self._storage = Storage(np.array(limits), check_bool(_OWNER, "compress", compress))
        seed = None if seed is None else check_int(_OWNER, "seed", seed, 0)
        self._stream = np.array([stream_seed(seed, _OWNER)])
        self._follower = Follower()
        self._pid = os.getpid()

    @property
    def n_steps(self) -> int:
        """The number of steps held."""
        return int(self._storage.totals[N_STEPS])

    @property
    def nbytes(self) -> int:
        """The bytes of the columns held, which `max_bytes` limits."""
        return self._storage.nbytes

    def __len__(self) -> int:
        return int(self._storage.totals[N_EPISODES])

    def _read(self, indices: Sequence[int]) -> Iterator[Episode]:
        storage, version = self._storage, self._storage.next_key
        for index in indices:
            if self._storage is not storage or storage.next_key != version:
                raise RuntimeError("EpisodeMemory changed during iteration: iterate over list(memory)")
            yield storage.episode(index)

    def __repr__(self) -> str:
        return f"<EpisodeMemory: {len(self):,} episodes, {self.n_steps:,} steps>"

    def __getstate__(self) -> dict[str, Any]:
        # A checkpoint belongs to whoever loads it. The copy in a spawned worker would swallow that worker's steps.
        return vars(self) | {"_pid": self._pid if get_spawning_popen() else None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _pid=state["_pid"] or os.getpid(), _stream=state["_stream"].copy())

    def store(self, episodes: Episode | Iterable[Episode]) -> None:
        """Copy in an episode, or many."""
        if isinstance(episodes, Episode):
            episodes = [episodes]
        elif episodes is self:
            episodes = list(self)
        for group in _groups(episodes):
            self.store_blocks(from_episodes(group))

    def store_blocks(self, blocks: Blocks) -> None:
        """Copy in what a recorder hands over."""
        self._check_process()
        self._storage.append(blocks)

    def check_fit(self, structure: Structure, shapes: dict[Name, tuple[int, ...]]) -> None:
        """Raise now if `store_blocks` would refuse rows of these shapes later."""
        self._check_process()
        self._storage.check(structure, shapes)

    def follow(self, path: str | os.PathLike[str]) -> int:
        """Store what any writer has committed to a recording since the last call. Return the number of new steps.

        A file that does not exist yet has none.
        """
        self._check_process()
        return self._follower.follow(full_path(path), self._storage)

    def clear(self) -> None:
        """Drop every episode. Their keys count as evicted, and `follow` goes on from where it was."""
        self._check_process()
        self._storage = Storage(self._storage.limits, self._storage.compress, self._storage.next_key)

    def sample(
        self,
        batch_size: int,
        *,
        n_step: int = 1,
        discount: float = 0.99,
        n_stack: int = 1,
        alpha: float = 0.0,
        beta: float = 1.0,
    ) -> TransitionBatch:
        """Draw n-step transitions, with replacement, in proportion to priority ** alpha."""
        storage, n_step = self._storage, _count("n_step", n_step)
        discount, n_stack = check_float(_OWNER, "discount", discount, -1, 1), _count("n_stack", n_stack)
        drawn = self._draw(batch_size, 1, n_step, n_stack, alpha, beta)
        rows = drawn.rows
        ns = np.array(min(n_step, storage.used)).repeat(len(rows))
        rewards, discounts, reached = batches.sum_rewards(storage, drawn, 1, ns, discount)
        next_rows = reached.ravel()
        return TransitionBatch(
            batches.observations(storage, rows, n_stack),
            batches.actions(storage, rows),
            rewards.ravel(),
            batches.observations(storage, next_rows, n_stack),
            discounts.ravel(),
            batches.extras(storage, "extras", rows),
            batches.extras(storage, "extras", next_rows),
            batches.extras(storage, "present", rows),
            batches.extras(storage, "present", next_rows),
            drawn.weights,
            drawn.keys,
        )

    def sample_unrolls(
        self,
        batch_size: int,
        *,
        unroll: int = 5,
        target: str | None = "n_step",
        values: str = "value",
        n_step: int = 5,
        discount: float = 0.997,
        lam: float = 0.95,
        n_stack: int = 1,
        shorten_by_age: bool = False,
        bootstrap: bool = False,
        alpha: float = 0.0,
        beta: float = 1.0,
        age_scale: int = AGE_SCALE,
        fresh_steps: int = 5000,
    ) -> UnrollBatch:
        """Draw windows of `unroll` steps, with a value target for each of their unroll+1 positions.

        | target   | is                                                                              |
        |----------|---------------------------------------------------------------------------------|
        | "n_step" | `n_step` rewards, then the column `values`                                      |
        | "lambda" | the lambda-return over at most `n_step` TD errors                               |
        | "search" | the column "search_value"                                                       |
        | "mixed"  | "n_step" for a window among the latest `fresh_steps` stored, else "search"      |
        | "return" | the plain discounted sum to the end of the episode                              |

        `shorten_by_age` applies `n_for_age` and `lam_for_age` at `age_scale`. `bootstrap` adds what is needed to
        compute the n-step targets with a newer network.
        """
        if target not in TARGETS:
            check_choice(_OWNER, "target", target, TARGETS)
        storage, n_step, width = self._storage, _count("n_step", n_step), _count("unroll", unroll, 0) + 1
        discount, n_stack = check_float(_OWNER, "discount", discount, -1, 1), _count("n_stack", n_stack)
        lam, fresh_steps = check_float(_OWNER, "lam", lam, 0, 1), _count("fresh_steps", fresh_steps, 0)
        bootstrap = check_bool(_OWNER, "bootstrap", bootstrap)
        shorten_by_age = check_bool(_OWNER, "shorten_by_age", shorten_by_age)
        looks_ahead = bootstrap or target in ("n_step", "lambda", "mixed")
        ahead = UNLIMITED if target == "return" else width - 1 + n_step * looks_ahead
        drawn = self._draw(batch_size, width, ahead, n_stack, alpha, beta)
        rows, masks = windows(storage.table, drawn.blocks, drawn.rows, width)

        ns, lams = np.full(len(rows), n_step), np.full(len(rows), lam if target == "lambda" else 1.0)
        if shorten_by_age:
            ages = storage.next_key - 1 - drawn.keys
            ns = n_for_age(n_step, ages, scale=age_scale)
            lams = lam_for_age(lam, ages, scale=age_scale) if target == "lambda" else lams
        ns = np.minimum(ns, storage.used) if n_step > storage.used else ns
        targets = None
        if target in ("n_step", "lambda"):
            targets = batches.td_targets(storage, drawn, width, ns, lams, discount, values)
        elif target == "search":
            targets = batches.search_targets(storage, rows, masks[0])
        elif target == "mixed":
            fresh = drawn.keys >= storage.next_key - fresh_steps
            targets = batches.search_targets(storage, rows, masks[0] & ~fresh[:, None])
            young = Draw._make(part[fresh] for part in drawn)
            targets[fresh] = batches.td_targets(
                storage, young, width, ns[fresh], lams[fresh], discount, values
            )
        elif target == "return":
            to_the_end = np.full(len(rows), storage.used)
            targets = batches.sum_rewards(storage, drawn, width, to_the_end, discount)[0]

        step_rows = np.ascontiguousarray(rows[:, :-1])
        batch = UnrollBatch(
            batches.observations(storage, rows, n_stack),
            batches.actions(storage, step_rows),
            storage.columns[REWARDS].take(step_rows),
            targets,
            batches.extras(storage, "extras", rows),
            batches.extras(storage, "present", rows),
            masks[0],
            masks[1],
            masks[2],
            drawn.weights,
            drawn.keys,
        )
        if bootstrap:
            sums = batches.sum_rewards(storage, drawn, width, ns, discount)
            batch.n_step_rewards, batch.bootstrap_discounts = sums[:2]
            batch.bootstrap_observations = batches.observations(storage, sums[2], n_stack)
        return batch

    def update_priorities(self, keys: ArrayLike, priorities: ArrayLike) -> None:
        """Set the priorities of sampled steps. An evicted key is ignored; a step of priority 0 is not drawn."""
        self._check_process()
        wanted, new = self._check_keys(keys), as_numbers(_OWNER, "priorities", priorities)
        if new.ndim and new.shape not in (wanted.shape, (len(wanted), 1)):
            raise ValueError(
                f"{_OWNER} needs a priority for each of {len(wanted)} keys, got shape {new.shape}"
            )
        new = np.ascontiguousarray(new.ravel() if new.ndim else new.repeat(len(wanted)), np.float64)
        if (odd := first_outside(new, 0.0, MAX_PRIORITY)) >= 0:
            raise ValueError(f"{_OWNER} needs each priority to be from 0 to {MAX_PRIORITY:g}, got {new[odd]}")
        held, _, rows = find(self._storage.table, wanted)
        if len(rows):
            new = new[held]
            self._storage.set_priorities(rows, new)
            self._storage.top_priority = max(self._storage.top_priority, new.item(new.argmax()))

    def update(self, keys: ArrayLike, /, **columns: ArrayLike) -> None:
        """Overwrite extras, as reanalysis does: (B, ...) for the sampled steps, or (B, K, ...) for their windows.

        Only the real positions of a window are written. An evicted key is ignored.
        """
        self._check_process()
        storage, wanted = self._storage, self._check_keys(keys)
        held, blocks, rows = find(storage.table, wanted)
        if storage.structure is None:
            return
        checked = {name: self._check_update(name, values, len(wanted)) for name, values in columns.items()}
        for name, values in checked.items():
            positions, (real, _, _) = windows(storage.table, blocks, rows, values.shape[1])
            column = storage.columns["extras", name]
            if column.dtype.kind != "f":
                column.widen(values.dtype)
            column.data[positions[real]] = values[held][real]
            storage.columns["present", name].data[positions[real]] = True

    def _check_update(self, name: str, values: ArrayLike, count: int) -> np.ndarray[Any, Any]:
        """Return new values as (B, K, ...)."""
        if name == "to_play":
            raise ValueError(f"{_OWNER} cannot update to_play, which is a fact of the game")
        batches.check_extra(self._storage, name)
        array, shape = as_numbers(_OWNER, repr(name), values), self._storage.columns["extras", name].shape
        if array.shape == (count, *shape):
            return array[:, None]
        if array.ndim < 2 or array.shape != (count, array.shape[1], *shape):
            raise ValueError(
                f"{_OWNER} needs {name!r} in shape {(count, *shape)}, or with an axis for the window after the "
                f"first, got shape {array.shape}"
            )
        return array

    def _check_keys(self, keys: ArrayLike) -> Ints:
        wanted = np.array(keys, copy=None, ndmin=1)
        if wanted.ndim != 1 or (len(wanted) and wanted.dtype.kind not in "iu"):
            raise TypeError(f"{_OWNER} needs the keys of a batch, got {wanted.dtype} of shape {wanted.shape}")
        wanted = wanted.astype(np.int64)
        if (odd := first_outside(wanted, 0, self._storage.next_key - 1)) >= 0:
            raise ValueError(f"{_OWNER} never gave out the key {wanted[odd]}")
        return wanted

    def _draw(self, batch_size: int, width: int, ahead: int, n_stack: int, alpha: float, beta: float) -> Draw:
        size = _count("batch_size", batch_size)
        if size * width * n_stack > MAX_POSITIONS:
            raise ValueError(
                f"a batch holds at most {MAX_POSITIONS:,} observations, not {size * width * n_stack:,}"
            )
        alpha, beta = check_float(_OWNER, "alpha", alpha, 0, 1), check_float(_OWNER, "beta", beta, 0, 1)
        return draw(self._storage, self._stream, size, ahead, n_stack - 1, alpha, beta)

    def _check_process(self) -> None:
        if os.getpid() != self._pid:
            raise RuntimeError(
                f"this EpisodeMemory belongs to process {self._pid}, which would never see what another one writes. "
                "Put gwp.vector.Recorder outside the vector env, or record to a path and call memory.follow(path)"
            )


def _limit(name: str, value: float | None) -> int:
    if isinstance(value, float) and value.is_integer():  # as in max_steps=1e6
        value = int(value)
    return UNLIMITED if value is None else check_int(_OWNER, name, value, 1, UNLIMITED)


def _count(name: str, value: int, low: int = 1) -> int:
    return check_int(_OWNER, name, value, low, 2**40)


def _groups(episodes: Iterable[Episode]) -> Iterator[list[Episode]]:
    group: list[Episode] = []
    size = 0
    for episode in episodes:
        if not isinstance(episode, Episode):
            raise TypeError(f"{_OWNER} stores an Episode or many, got a {type(episode).__name__}")
        group.append(episode)
        size += episode.nbytes
        if size >= _BYTES_AT_ONCE:
            yield group
            group, size = [], 0
    if group:
        yield group
