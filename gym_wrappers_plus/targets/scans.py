"""The two backward scans behind every target. Both add in float64.

A cut selects and never multiplies by 0, which would let a NaN through.
"""

import numpy as np
from numpy.typing import NDArray

from gym_wrappers_plus.core.jit import kernel
from gym_wrappers_plus.targets.steps import Flags, Floats


@kernel
def weigh(weight: float, value: float) -> float:
    """Multiply, but let a weight of 0 hide even a NaN."""
    return weight * value if weight != 0 else 0.0


@kernel
def trace_errors(
    rewards: Floats,
    values: Floats,
    next_values: Floats,
    terminated: Flags,
    truncated: Flags,
    discount: float,
    discounts: NDArray[np.float64] | None,
    lam: float,
    out: Floats,
) -> None:
    """Fill `out` with the sum of all later TD errors, each weighed by the discounts and `lam` on the way."""
    n_steps, n_envs = rewards.shape
    if n_envs == 1:  # the running sum stays in a register
        total = 0.0
        for t in range(n_steps - 1, -1, -1):
            gamma = 0.0 if terminated[t, 0] else discount if discounts is None else discounts[t, 0]
            error = rewards[t, 0] + weigh(gamma, next_values[t, 0]) - values[t, 0]
            total = error if truncated[t, 0] or gamma * lam == 0 else error + gamma * lam * total
            out[t, 0] = total
        return
    totals = np.zeros(n_envs)
    for t in range(n_steps - 1, -1, -1):
        for i in range(n_envs):
            gamma = discount if discounts is None else discounts[t, i]
            gamma = 0.0 if terminated[t, i] else gamma
            error = rewards[t, i] + weigh(gamma, next_values[t, i]) - values[t, i]
            total = error + weigh(0.0 if truncated[t, i] else gamma * lam, totals[i])
            totals[i] = total
            out[t, i] = total


@kernel
def window_sums(
    terms: NDArray[np.float64], carries: NDArray[np.float64], tails: NDArray[np.float64], n: int
) -> NDArray[np.float64]:
    """Sum `n` terms from each t on, each weighed by the carries before it, plus the tail of the last step summed.

    A carry of 0 ends a window early, and the last row must have it. Time is cut into spans of `n`, so a window is
    the end of one span and the start of the next (van Herk 1992). Nothing is subtracted, so nothing outside counts.
    """
    n_steps, n_envs = terms.shape
    out, from_start = np.empty((n_steps, n_envs)), np.empty((n_steps, n_envs))
    totals, weights = np.empty(n_envs), np.empty(n_envs)
    for start in range((n_steps - 1) // n * n, -1, -n):
        stop = min(start + n, n_steps)
        for i in range(n_envs):
            totals[i], weights[i] = 0.0, 1.0
        for t in range(start, stop):
            for i in range(n_envs):
                totals[i] += weigh(weights[i], terms[t, i])
                from_start[t, i] = totals[i] + weigh(weights[i], tails[t, i])
                weights[i] *= carries[t, i]
                if carries[t, i] == 0:
                    totals[i] = from_start[t, i]
        for i in range(n_envs):
            out[start, i] = from_start[stop - 1, i]
            totals[i], weights[i] = 0.0, 1.0
        for t in range(stop - 1, start, -1):
            last = min(t + n, n_steps) - 1
            for i in range(n_envs):
                totals[i] = terms[t, i] + (carries[t, i] * totals[i] if carries[t, i] != 0 else tails[t, i])
                weights[i] *= carries[t, i]
                out[t, i] = totals[i] + weigh(weights[i], from_start[last, i])
    return out
