"""Sums of discounted rewards."""

import numpy as np
from numpy.typing import ArrayLike

from gym_wrappers_plus.core.checks import check_int
from gym_wrappers_plus.targets.rollout import check_rollout, no_values
from gym_wrappers_plus.targets.scans import AnyFloats, window_sums


def discounted_returns(
    rewards: ArrayLike, terminated: ArrayLike, truncated: ArrayLike, *, discount: ArrayLike
) -> AnyFloats:
    """Return the plain sums G[t] = r[t] + discount G[t+1], which stop at any end.

    Args:
        rewards: (T,) or (T, N), time first.
        terminated: Like `rewards`, whether the step ended its episode by the rules, so that nothing is bootstrapped.
        truncated: Like `rewards`, whether the step cut its episode short.
        discount: From -1 to 1, a number or like `rewards`. A negative one hands the turn to an opponent.

    Returns:
        An array like `rewards`: float32 if every numeric input is, and otherwise float64.

    Examples:
        >>> gwp.targets.discounted_returns([1, 2, 4, 8], [0, 0, 0, 1], [0, 0, 0, 0], discount=0.5)
        array([4., 6., 8., 8.])
    """
    zeros = no_values(rewards)
    rollout = check_rollout("discounted_returns", rewards, zeros, zeros, terminated, truncated, discount)
    return rollout.result(rollout.trace(1.0))


def n_step_returns(
    rewards: ArrayLike,
    next_values: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike,
    *,
    discount: ArrayLike,
    n: int,
) -> AnyFloats:
    """Return G[t] = r[t] + ... + discount^(n-1) r[t+n-1] + discount^n next_values[t+n-1], shortened at any end.

    Args:
        rewards: (T,) or (T, N), time first.
        next_values: Like `rewards`, the value of the observation that each step really led to.
        terminated: Like `rewards`, whether the step ended its episode by the rules, so that nothing is bootstrapped.
        truncated: Like `rewards`, whether the step cut its episode short.
        discount: From -1 to 1, a number or like `rewards`. A negative one hands the turn to an opponent.
        n: How many rewards to sum.

    Returns:
        An array like `rewards`: float32 if every numeric input is, and otherwise float64.

    Examples:
        >>> gwp.targets.n_step_returns([1, 2, 4, 8], [200, 300, 400, 0], [0, 0, 0, 1], [0, 0, 0, 0], discount=0.5, n=2)
        array([ 77., 104.,   8.,   8.])
    """
    zeros = no_values(rewards)
    rollout = check_rollout("n_step_returns", rewards, zeros, next_values, terminated, truncated, discount)
    n = min(check_int("n_step_returns", "n", n, 1), len(rollout.rewards) + 1)
    terms = rollout.rewards.astype(np.float64)
    return rollout.result(window_sums(terms, rollout.carries(), rollout.bootstraps(), n))
