"""The table of a memory's blocks: where each lies, how they join into episodes, and which go first.

Blocks stand in the order of their arrival, so both `row` and `key` ascend.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gym_wrappers_plus.core.jit import kernel
from gym_wrappers_plus.experience.blocks import OPEN, TERMINATED, Ints

BLOCK = np.dtype(
    [
        ("row", np.int64),  # of its first observation, in the columns
        ("key", np.int64),  # of its first step: the number of steps stored before it
        ("start", np.int64),  # the number of steps of its episode before it
        ("steps", np.int32),
        ("previous", np.int32),  # a block, or NONE
        ("next", np.int32),  # a block, or NONE
        ("end", np.int32),  # how the episode ends if this is its last block; or EVICTED
    ]
)
NONE, EVICTED = -1, -1

# The places in the array of totals. Every block before FIRST is evicted, and none before OLDEST is an episode's last.
N_STEPS, N_ROWS, N_EPISODES, PACKED_BYTES, FIRST, OLDEST = range(6)

Table: TypeAlias = NDArray[Any]


@kernel
def search(sorted_values: Ints, wanted: Ints) -> Ints:
    """Return the last index whose value is at most each of `wanted`, or 0.

    The searches advance together and without branches, so that their cache misses overlap.
    """
    found = np.zeros(len(wanted), np.int64)
    size = len(sorted_values)
    while size > 1:
        half = size // 2
        for i in range(len(wanted)):
            found[i] += half * (sorted_values[np.uint64(found[i] + half)] <= wanted[i])
        size -= half
    return found


@kernel
def find(table: Table, keys: Ints) -> tuple[Ints, Ints, Ints]:
    """Return the places among `keys` of those that are still held, and their blocks and rows."""
    blocks = search(table["key"], keys)
    places, rows, count = np.empty(len(keys), np.int64), np.empty(len(keys), np.int64), 0
    for i in range(len(keys) if len(table) else 0):
        block = table[blocks[i]]
        if 0 <= keys[i] - block["key"] < block["steps"] and block["end"] != EVICTED:
            places[count], blocks[count], rows[count] = i, blocks[i], block["row"] + keys[i] - block["key"]
            count += 1
    return places[:count], blocks[:count], rows[:count]


@kernel
def enter(
    table: Table, totals: Ints, first: int, row: int, key: int, steps: Ints, ends: Ints, starts: Ints
) -> int:
    """Describe new blocks from `table[first]` on, each as an episode of its own. Return the next key."""
    for i in range(len(steps)):
        block = table[first + i]
        block["row"], block["key"], block["start"], block["steps"] = row, key, starts[i], steps[i]
        block["previous"], block["next"], block["end"] = NONE, NONE, ends[i]
        row += steps[i] + 1
        key += steps[i]
        totals[N_STEPS] += steps[i]
        totals[N_ROWS] += steps[i] + 1
    totals[N_EPISODES] += len(steps)
    return key


@kernel
def drop(table: Table, totals: Ints, packed: NDArray[np.int32], b: int, rows: int) -> None:
    """Give up the first `rows` rows of block `b`, the first of its episode."""
    block = table[b]
    if len(packed):
        for row in range(block["row"], block["row"] + rows):
            totals[PACKED_BYTES] -= packed[row]
    totals[N_ROWS] -= rows
    totals[N_STEPS] -= min(rows, block["steps"])
    if rows <= block["steps"]:
        block["row"] += rows
        block["key"] += rows
        block["start"] += rows
        block["steps"] -= rows
        return
    block["end"] = EVICTED
    if block["next"] == NONE:
        totals[N_EPISODES] -= 1
    else:
        table[block["next"]]["previous"] = NONE


@kernel
def evict(table: Table, totals: Ints, packed: NDArray[np.int32], limits: Ints, row_bytes: int) -> Ints:
    """Evict until the limits on steps, episodes and bytes hold. Return the first row and length of each gap.

    The oldest episode is the one whose latest block is oldest. It goes whole, unless it is still being played or is
    the only one: then its oldest block goes, or the oldest steps of its only block.
    """
    max_steps, max_episodes, max_bytes = limits[0], limits[1], limits[2]
    gaps = [0][:0]
    while totals[N_EPISODES]:
        extra_steps = totals[N_STEPS] - max_steps
        extra_bytes = totals[N_ROWS] * row_bytes + totals[PACKED_BYTES] - max_bytes
        too_many = totals[N_EPISODES] > max_episodes
        if extra_steps <= 0 and extra_bytes <= 0 and not too_many:
            break
        while table[totals[OLDEST]]["end"] == EVICTED or table[totals[OLDEST]]["next"] != NONE:
            totals[OLDEST] += 1
        while table[totals[FIRST]]["end"] == EVICTED:
            totals[FIRST] += 1
        is_alone, last = totals[N_EPISODES] == 1, totals[OLDEST]
        b = totals[FIRST] if is_alone else last
        while table[b]["previous"] != NONE:
            b = table[b]["previous"]
        goes_whole = too_many or not (is_alone or table[last]["end"] == OPEN)
        while b != NONE:
            block = table[b]
            rows = block["steps"] + 1
            holds_all_steps = b == last or (block["next"] == last and table[last]["steps"] == 0)
            if is_alone and holds_all_steps:
                rows = 0
                while rows < block["steps"] and (rows < extra_steps or extra_bytes > 0):
                    extra_bytes -= row_bytes + (packed[block["row"] + rows] if len(packed) else 0)
                    rows += 1
                rows += rows == block["steps"]
            gaps.append(block["row"])
            gaps.append(rows)
            goes_on = goes_whole or (holds_all_steps and rows > block["steps"])
            drop(table, totals, packed, b, rows)
            b = block["next"] if goes_on else NONE
    return np.array(gaps)


@kernel
def walk(table: Table, b: int, row: int, out: Ints, at: int, length: int) -> tuple[int, int]:
    """Write the rows of `length` consecutive observations, from `row` of block `b`, to `out[at:]`.

    It stops after the last of the episode. Return how many have a step, and how the episode ends if it did stop.
    """
    filled, end = 0, OPEN
    while b != NONE:
        block = table[b]
        count = min(block["row"] + block["steps"] - row, length - filled)
        for k in range(count):
            out[np.uint64(at + filled + k)] = row + k
        filled += count
        b = NONE if filled == length else block["next"]
        if b != NONE:
            row = table[b]["row"]
        elif filled < length:
            out[at + filled], end = row + count, block["end"]
    return filled, end


@kernel
def windows(table: Table, blocks: Ints, rows: Ints, width: int) -> tuple[Ints, NDArray[np.bool_]]:
    """Return the rows of `width` positions from each of `rows`, and masks of the real, absorbing and unknown ones.

    From the last observation of an episode on, positions repeat that row and are not real.
    """
    out = np.empty(len(rows) * width, np.int64)
    masks = np.zeros((3, len(rows), width), np.bool_)
    masks[0] = True
    for i in range(len(rows)):
        n_real, end = walk(table, blocks[i], rows[i], out, i * width, width)
        for k in range(n_real, width):
            out[i * width + k] = out[i * width + n_real]
            masks[0, i, k], masks[1 if end & TERMINATED else 2, i, k] = False, True
    return out.reshape(len(rows), width), masks


@kernel
def stacks(table: Table, rows: Ints, n_stack: int) -> Ints:
    """Return the rows of the last `n_stack` observations at each of `rows`, oldest first."""
    out = np.empty((len(rows), n_stack), np.int64)
    blocks = search(table["row"], rows)
    for i in range(len(rows)):
        b, row = blocks[i], rows[i]
        for k in range(n_stack - 1, -1, -1):
            out[i, k] = row
            if row == table[b]["row"] and table[b]["previous"] != NONE:
                b = table[b]["previous"]
                row = table[b]["row"] + table[b]["steps"]
            row = max(row - 1, table[b]["row"])
    return out
