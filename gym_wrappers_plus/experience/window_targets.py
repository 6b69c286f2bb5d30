"""The returns of sampled windows, read straight from a memory's columns."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_wrappers_plus.core.jit import kernel
from gym_wrappers_plus.experience.blocks import TERMINATED, Ints
from gym_wrappers_plus.experience.table import Table, walk
from gym_wrappers_plus.targets.scans import weigh

Doubles, Flags = NDArray[np.float64], NDArray[np.bool_]


@kernel
def _discount(discount: float, turns: Flags, row: int) -> float:
    return -discount if len(turns) and turns[np.uint64(row)] else discount


@kernel
def reward_sums(
    table: Table,
    blocks: Ints,
    rows: Ints,
    width: int,
    ns: Ints,
    rewards: Doubles,
    turns: Flags,
    discount: float,
) -> tuple[Doubles, Doubles, Ints]:
    """Sum `ns[i]` rewards from each position of window i. Also return the discount and row to bootstrap with."""
    sums, discounts = np.zeros((len(rows), width)), np.zeros((len(rows), width))
    reached = np.empty((len(rows), width), np.int64)
    path = np.empty(width + ns.max(), np.int64)
    for i in range(len(rows)):
        n_steps, end = walk(table, blocks[i], rows[i], path[: width + ns[i]])
        t, total, weight = -1, 0.0, 0.0
        for k in range(width - 1, -1, -1):
            stop = min(k + ns[i], n_steps)
            reached[i, k] = path[stop]
            if k >= n_steps:
                continue
            if t < 0 or stop == k + ns[i]:  # else the position after this one stopped at the same end
                t, total, weight = stop, 0.0, 0.0 if stop == n_steps and end & TERMINATED else 1.0
            while t > k:
                t -= 1
                gamma = _discount(discount, turns, path[t])
                total, weight = rewards[path[t]] + weigh(gamma, total), gamma * weight
            sums[i, k], discounts[i, k] = total, weight
    return sums, discounts, reached


@kernel
def value_targets(
    table: Table,
    blocks: Ints,
    rows: Ints,
    ns: Ints,
    lams: Doubles,
    rewards: Doubles,
    turns: Flags,
    discount: float,
    values: NDArray[Any],
    known: Flags,
    out: Doubles,
) -> bool:
    """Fill `out` with lambda-returns over `ns[i]` steps: n-step returns where lambda is 1.

    Return whether every value that they needed was known.
    """
    width = out.shape[1]
    path = np.empty(width + ns.max(), np.int64)
    paid, gammas, following = np.empty(len(path)), np.empty(len(path)), np.empty(len(path))
    complete = True
    for i in range(len(rows)):
        n, lam = ns[i], lams[i]
        n_steps, end = walk(table, blocks[i], rows[i], path[: width + n])
        n_used = min(n_steps, width + n - 1)
        first_needed = min(n, n_used) - 1 if lam == 1 else 0
        for t in range(n_used):
            row, after = np.uint64(path[t]), np.uint64(path[t + 1])
            paid[t], gammas[t], following[t] = rewards[row], _discount(discount, turns, row), values[after]
            if t + 1 == n_steps and end & TERMINATED:
                following[t] = 0.0
            elif t + 1 == n_steps and not known[after]:  # the last known value, from the next player's side
                following[t] = _discount(1.0, turns, row) * values[row]
                complete &= known[row]
            elif t >= first_needed:
                complete &= known[after]
        t, total = -1, 0.0
        for k in range(min(width, n_steps) - 1, -1, -1):
            stop = min(k + n, n_steps)
            if t < 0 or stop == k + n:  # else the position after this one stopped at the same end
                t, total = stop, following[stop - 1]
            while t > k:
                t -= 1
                u = np.uint64(t)
                if lam != 1:
                    total = (1 - lam) * following[u] + weigh(lam, total)
                total = paid[u] + (gammas[u] * total if discount != 0 else 0.0)
            out[i, k] = total
    return complete
