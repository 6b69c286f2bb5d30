"""Drawing the steps of a batch, uniformly or by priority, among those whose windows have arrived."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_wrappers_plus.core.jit import kernel
from gym_wrappers_plus.core.splitmix import random_bits
from gym_wrappers_plus.experience.blocks import OPEN, Ints, spans
from gym_wrappers_plus.experience.priorities import Masses, descend
from gym_wrappers_plus.experience.storage import Storage
from gym_wrappers_plus.experience.table import EVICTED, N_STEPS, NONE, Table, search

_ONE = np.ones(1)
_NO_NODES, _NO_LEVELS = np.zeros(0, np.float32), np.zeros(0, np.int64)


class Draw(NamedTuple):
    """Where each sampled step lies, and its importance weight."""

    blocks: Ints
    rows: Ints
    keys: Ints
    weights: NDArray[np.float64]


def draw(
    storage: Storage, stream: Ints, size: int, ahead: int, behind: int, alpha: float, beta: float
) -> Draw:
    """Draw steps, with replacement, that have `ahead` more observations and `behind` earlier ones to read."""
    if not storage.totals[N_STEPS]:
        raise ValueError("EpisodeMemory is empty, so there is nothing to sample")
    nodes, levels = _NO_NODES, _NO_LEVELS
    if alpha:
        tree = storage.tree(alpha)
        nodes, levels = tree.nodes, tree.levels
    found = np.empty((3, size), np.int64)
    if not _draw_and_reject(storage.table, storage.used, nodes, levels, stream, ahead, behind, found):
        _draw_from_list(storage.table, nodes, stream, ahead, behind, found)
    rows = found[1]
    if not alpha:
        return Draw(found[0], rows, found[2], _ONE.repeat(size))
    masses = nodes[rows].astype(np.float64)
    return Draw(found[0], rows, found[2], (masses.min() / masses) ** beta)


def _draw_from_list(table: Table, nodes: Masses, stream: Ints, ahead: int, behind: int, found: Ints) -> None:
    """List every step that is ready. That takes a pass over the memory, so it is for when few are."""
    first, stop = _ready_spans(table, ahead, behind)
    rows = spans(first, np.maximum(stop - first, 0))
    if not len(rows):
        raise ValueError(
            "EpisodeMemory has no step to sample yet: each needs steps of its episode that have not arrived"
        )
    totals = np.cumsum(nodes[rows] if len(nodes) else np.ones(len(rows)), dtype=np.float64)
    if not totals[-1]:
        raise ValueError("EpisodeMemory cannot sample by priority: every step that is ready has priority 0")
    found[1] = rows[totals.searchsorted(_shares(stream, found.shape[1]) * totals[-1], "right")]
    found[0] = search(table["row"], found[1])
    found[2] = table["key"][found[0]] + found[1] - table["row"][found[0]]


@kernel
def _shares(stream: Ints, count: int) -> NDArray[np.float64]:
    shares = np.empty(count)
    for i in range(count):
        shares[i] = np.int64(random_bits(stream, 0) >> np.uint64(12)) * 2.0**-52
    return shares


@kernel
def _ready_span(table: Table, b: int, ahead: int, behind: int) -> tuple[int, int]:
    """Return the first row of a block that can be sampled, and the row after the last."""
    block = table[b]
    first, stop = block["row"], block["row"] + block["steps"]
    if block["end"] == EVICTED:
        return first, first
    later, last = 0, b
    while later < ahead and table[last]["next"] != NONE:
        last = table[last]["next"]
        later += table[last]["steps"]
    if later < ahead and table[last]["end"] == OPEN:  # the latest observation still awaits its annotations
        stop -= ahead - later
    earlier, head = 0, b
    while earlier < behind and table[head]["previous"] != NONE:
        head = table[head]["previous"]
        earlier += table[head]["steps"]
    if earlier < behind and table[head]["start"] > 0:  # the observations to stack were evicted
        first += behind - earlier
    return first, stop


@kernel
def _ready_spans(table: Table, ahead: int, behind: int) -> Ints:
    out = np.empty((2, len(table)), np.int64)
    for b in range(len(table)):
        out[0, b], out[1, b] = _ready_span(table, b, ahead, behind)
    return out


@kernel
def _draw_and_reject(
    table: Table, n_rows: int, nodes: Masses, levels: Ints, stream: Ints, ahead: int, behind: int, found: Ints
) -> bool:
    """Fill `found` with blocks, rows and keys by drawing any row and keeping the ready ones, or give up."""
    size, filled = len(found[0]), 0
    tries_left = 32 * size + 256
    while filled < size and tries_left > 0:
        shares = _shares(stream, size - filled)
        tries_left -= len(shares)
        if len(nodes):
            rows = descend(nodes, levels, shares)
        else:
            rows = np.empty(len(shares), np.int64)
            for i in range(len(rows)):
                rows[i] = shares[i] * n_rows
        blocks = search(table["row"], rows)
        for i in range(len(rows)):
            b, row = blocks[i], rows[i]
            first, stop = _ready_span(table, b, ahead, behind)
            if first <= row < stop and (not len(nodes) or nodes[row] > 0):
                found[0, filled], found[1, filled] = b, row
                found[2, filled] = table[b]["key"] + row - table[b]["row"]
                filled += 1
    return filled == size
