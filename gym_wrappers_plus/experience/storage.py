"""Where a memory keeps its rows.

Blocks are appended to contiguous columns. Evicted ones leave gaps, which are closed when the columns are full. The
columns have a twentieth to spare, so each row is moved a bounded number of times and a full memory stays flat.
"""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_wrappers_plus.experience import table as tables
from gym_wrappers_plus.experience.blocks import (
    OPEN,
    REWARDS,
    TRUNCATED,
    Blocks,
    Ints,
    Structure,
    check_shape,
    check_structure,
    spans,
    to_episode,
)
from gym_wrappers_plus.experience.columns import Column, PackedColumn, RingColumn
from gym_wrappers_plus.experience.episode import Episode, turn_changes
from gym_wrappers_plus.experience.priorities import SumTree
from gym_wrappers_plus.experience.table import (
    BLOCK,
    EVICTED,
    FIRST,
    N_EPISODES,
    N_ROWS,
    NONE,
    OLDEST,
    PACKED_BYTES,
)
from gym_wrappers_plus.experience.trees import Name

UNLIMITED = 2**62

# Columns of the storage's own, made when first needed.
TURNS: Name = ("own", "turn changes")
PACKED: Name = ("own", "packed bytes")
PRIORITIES: Name = ("own", "priorities")

_NOTHING_PACKED = np.zeros(0, np.int32)


class Storage:
    """Columns, and the table of the blocks in them. `limits` holds the most steps, episodes and bytes."""

    def __init__(self, limits: Ints, compress: bool, next_key: int = 0) -> None:
        self.limits, self.compress, self.next_key = limits, compress, next_key
        self.structure: Structure | None = None
        self.columns: dict[Name, Column] = {}
        self.extras: list[str] = []
        self.table = self._whole_table = np.zeros(0, BLOCK)
        self.totals = np.zeros(OLDEST + 1, np.int64)
        self.used = self._capacity = 0  # rows
        self.top_priority = 1.0
        self._is_limited = bool((limits < UNLIMITED).any())
        self._tree: SumTree | None = None
        self._open: dict[tuple[Hashable, int], int] = {}  # the latest block of each episode that goes on
        self._lasts: Ints | None = None

    @property
    def nbytes(self) -> int:
        """The bytes of the rows that are held."""
        return int(self.totals[N_ROWS] * self._row_bytes() + self.totals[PACKED_BYTES])

    def check(self, structure: Structure, shapes: dict[Name, tuple[int, ...]]) -> None:
        """Refuse rows that do not fit those held."""
        if self.structure is not None:
            check_structure(self.structure, structure)
        for name, shape in shapes.items():
            if name in self.columns:
                check_shape(name, self.columns[name].shape, shape)

    def append(self, blocks: Blocks) -> None:
        """Add blocks, join them to their episodes, and evict what no longer fits."""
        new = blocks.columns
        count, first = len(new[REWARDS]), len(self.table)
        if self._is_limited and count > max(self.used // 64, 128) and len(blocks.steps) > 1:
            # Rows come in before others go out, so many at once would bloat the columns.
            for half in blocks.halves():
                self.append(half)
            return
        self.check(blocks.structure, {name: rows.shape[1:] for name, rows in new.items()})
        if ("extras", "to_play") in new:
            new = new | {
                TURNS: np.append(turn_changes(new["extras", "to_play"], new["present", "to_play"]), False)
            }
        if self.used + count > self._capacity or first + len(blocks.steps) > len(self._whole_table):
            self._make_room(count, len(blocks.steps))
            first = len(self.table)
        self.structure, self._lasts, row = blocks.structure, None, self.used
        self._write(new, count)
        self.table = self._whole_table[: first + len(blocks.steps)]
        self.next_key = tables.enter(
            self.table, self.totals, first, row, self.next_key, blocks.steps, blocks.ends, blocks.starts
        )
        self.used += count
        if PRIORITIES in self.columns:
            self.columns[PRIORITIES].data[row : self.used] = 0
            self.set_priorities(spans(self.table["row"][first:], blocks.steps), self.top_priority)
        for i in (blocks.starts | (blocks.ends & OPEN)).nonzero()[0].tolist():
            self._join(first + i, (blocks.source, blocks.episodes.item(i)))
        if self._is_limited:
            self._evict()

    def abandon(self, is_lost: Callable[[Hashable, int], bool]) -> None:
        """End as truncated the open episodes that will never go on, by their source and number."""
        for episode in [episode for episode in self._open if is_lost(*episode)]:
            last = self.table[self._open.pop(episode)]
            if last["end"] == OPEN:
                last["end"] = TRUNCATED

    def episode(self, index: int) -> Episode:
        """Copy out an episode. They stand in the order of their latest blocks."""
        assert self.structure is not None
        if self._lasts is None:
            self._lasts = np.flatnonzero((self.table["next"] == NONE) & (self.table["end"] != EVICTED))
        chain = [self._lasts[index]]
        while (previous := self.table["previous"][chain[-1]]) != NONE:
            chain.append(previous)
        blocks = self.table.take(chain[::-1])
        lengths = blocks["steps"].astype(np.int64)
        lengths[-1] += 1
        rows = spans(blocks["row"], lengths)
        columns = {name: column.take(rows) for name, column in self.columns.items() if name[0] != "own"}
        return to_episode(self.structure, columns, blocks["end"].item(-1), blocks["start"].item(0))

    def tree(self, alpha: float) -> SumTree:
        """Return the sum tree for an exponent."""
        if self._tree is None or self._tree.alpha != alpha:
            self._tree = SumTree(self._priorities(), alpha)
        return self._tree

    def set_priorities(self, rows: Ints, priorities: float | NDArray[Any]) -> None:
        """Set the priorities of some rows."""
        column = self._priorities()
        column[rows] = priorities
        if self._tree is not None:
            self._tree.update(rows, column)

    def __getstate__(self) -> dict[str, Any]:
        columns = {name: column.trimmed(self.used) for name, column in self.columns.items()}
        trimmed = {"columns": columns, "_capacity": self.used, "_whole_table": None, "_tree": None}
        return vars(self) | trimmed

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # Arrays that were sent out of band are read-only, or shared with the original.
        self.limits, self.totals = self.limits.copy(), self.totals.copy()
        self.table = self._whole_table = self.table.astype(BLOCK)
        for column in self.columns.values():
            column.data = np.require(column.data, requirements=["OWNDATA", "WRITEABLE"])

    def _priorities(self) -> NDArray[np.float32]:
        if PRIORITIES not in self.columns:
            self.columns[PRIORITIES] = Column((), np.dtype(np.float32), self._capacity)
            held = self.table[self.table["end"] != EVICTED]
            self.columns[PRIORITIES].data[spans(held["row"], held["steps"])] = self.top_priority
        return self.columns[PRIORITIES].data

    def _row_bytes(self) -> int:
        return sum([column.row_bytes for name, column in self.columns.items() if name[0] != "own"])

    def _write(self, new: dict[Name, NDArray[Any]], count: int) -> None:
        for name, rows in new.items():
            if name not in self.columns:
                self._add_column(name, rows.shape[1:], rows.dtype)
            self.columns[name].write(self.used, rows)
        if len(new) < len(self.columns):
            for name in self.columns.keys() - new.keys():
                self.columns[name].data[self.used : self.used + count] = 0
        if PACKED in self.columns:
            packed = [each for each in self.columns.values() if isinstance(each, PackedColumn)]
            sizes = np.stack([column.sizes(self.used, count) for column in packed]).sum(0, np.int32)
            self.columns[PACKED].write(self.used, sizes)
            self.totals[PACKED_BYTES] += sizes.sum()

    def _add_column(self, name: Name, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        kind = Column
        if name[0] == "observations" and self.compress and PackedColumn.suits(shape, dtype):
            kind = PackedColumn
        elif name[0] == "observations" and RingColumn.suits(shape, dtype):
            kind = RingColumn
        self.columns[name] = kind(shape, dtype, self._capacity)
        if kind is PackedColumn:
            self._add_column(PACKED, (), np.dtype(np.int32))
        if name[0] == "extras":
            self.extras.append(name[1])

    def _join(self, b: int, episode: tuple[Hashable, int]) -> None:
        block, previous = self.table[b], self._open.pop(episode, NONE)
        before = self.table[previous]
        goes_on = previous != NONE and before["end"] == OPEN
        if goes_on and before["start"] + before["steps"] != block["start"]:  # a damaged block lay between
            goes_on, before["end"] = False, TRUNCATED
        if goes_on:
            before["next"], block["previous"] = b, previous
            self.totals[N_EPISODES] -= 1
            if TURNS in self.columns:
                self._join_turns(before["row"] + before["steps"], block["row"], block["steps"])
        elif not block["steps"]:  # only the news of an end, for an episode that is gone
            tables.drop(self.table, self.totals, self._packed(), b, 1)
        if block["end"] == OPEN and episode[0] is not None:
            self._open[episode] = b

    def _join_turns(self, last: int, first: int, steps: int) -> None:
        """Settle the turns around an observation whose `to_play` came as an annotation, in the later block."""
        players, present = (self.columns[part, "to_play"].data for part in ("extras", "present"))
        if present[first]:
            rows = [last - 1, *range(first, first + min(steps, 1) + 1)]
            self.columns[TURNS].data[rows[:-1]] = turn_changes(players[rows], present[rows])

    def _packed(self) -> NDArray[np.int32]:
        return self.columns[PACKED].data if PACKED in self.columns else _NOTHING_PACKED

    def _evict(self) -> None:
        row_bytes = self._row_bytes() if self.limits[2] < UNLIMITED else 0
        gaps = tables.evict(self.table, self.totals, self._packed(), self.limits, row_bytes)
        if len(gaps) and PRIORITIES in self.columns:
            self.set_priorities(spans(gaps[::2], gaps[1::2]), 0.0)
        if self.used > 2 * self.totals[N_ROWS]:  # gaps would slow the sampling down
            self._make_room(0, 0)
        if len(gaps) and not self.totals[N_EPISODES]:
            raise ValueError(f"EpisodeMemory cannot hold even one step in max_bytes={self.limits[2]:,}")

    def _make_room(self, rows: int, blocks: int) -> None:
        if self.totals[N_ROWS] < self.used:
            self._close_gaps()
        capacity = _with_spare(self.used, rows, self._capacity)
        if capacity != self._capacity:
            self._capacity = min(capacity, self._capacity)  # true of every column, should one fail to grow
            for column in self.columns.values():
                column.resize(capacity)
            self._capacity = capacity
        size = _with_spare(len(self.table), blocks, len(self._whole_table))
        whole = self._whole_table if size == len(self._whole_table) else np.zeros(size, BLOCK)
        whole[: len(self.table)] = self.table
        self.table, self._whole_table, self._tree = whole[: len(self.table)], whole, None

    def _close_gaps(self) -> None:
        is_held = self.table["end"] != EVICTED
        places = np.append(np.where(is_held, is_held.cumsum() - 1, NONE), NONE)  # NONE indexes the last
        table = self.table.compress(is_held)
        table["previous"], table["next"] = places[table["previous"]], places[table["next"]]
        self._open = {episode: places.item(b) for episode, b in self._open.items() if is_held[b]}
        edges = np.append(0, (table["steps"] + 1).cumsum())
        shifts = table["row"] - edges[:-1]
        runs = np.flatnonzero(np.diff(shifts, prepend=-1))  # the first of each set of adjoining blocks
        moves = table["row"][runs], edges[runs], np.diff(edges[runs], append=edges[-1])
        for column in self.columns.values():
            column.close_gaps(*moves)
        table["row"] = edges[:-1]
        for name, column in self.columns.items():
            if name == PRIORITIES or isinstance(column, PackedColumn):
                column.data[edges[-1] : self.used] = 0
        self.table, self.used = table, edges.item(-1)
        self.totals[[FIRST, OLDEST]] = 0


def _with_spare(used: int, incoming: int, capacity: int) -> int:
    """Return a capacity with about a twentieth to spare: the present one if that is near enough."""
    spare = used // 20 + 16
    wanted = used + max(spare, incoming + spare // 2)
    return capacity if wanted - spare // 4 <= capacity <= wanted + spare // 8 else wanted
