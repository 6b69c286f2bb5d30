"""Generalised advantage estimation (Schulman et al. 2016) and lambda-returns."""

import numpy as np
from numpy.typing import ArrayLike

from gym_wrappers_plus.core.checks import check_float, check_int
from gym_wrappers_plus.targets.rollout import Rollout, check_rollout
from gym_wrappers_plus.targets.scans import AnyFloats, window_sums


def gae(
    rewards: ArrayLike,
    values: ArrayLike,
    next_values: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike,
    *,
    discount: ArrayLike,
    lam: float,
    horizon: int | None = None,
) -> AnyFloats:
    """Return the advantages A[t] = sum over k < horizon of (discount lam)^k delta[t+k], which stop at any end.

    The TD error is delta[t] = rewards[t] + discount next_values[t] - values[t].

    Args:
        rewards: (T,) or (T, N), time first.
        values: Like `rewards`, the value of the observation at each step.
        next_values: Like `rewards`, the value of the observation that each step really led to.
        terminated: Like `rewards`, whether the step ended its episode by the rules, so that nothing is bootstrapped.
        truncated: Like `rewards`, whether the step cut its episode short.
        discount: From -1 to 1, a number or like `rewards`. A negative one hands the turn to an opponent.
        lam: The weight of each further TD error, from 0 to 1.
        horizon: The most TD errors in one sum.

    Returns:
        An array like `rewards`: float32 if every numeric input is, and otherwise float64.

    Examples:
        >>> gwp.targets.gae([1, 1], [2, 4], [4, 0], [0, 1], [0, 0], discount=0.5, lam=0.5)
        array([ 0.25, -3.  ])
    """
    rollout = check_rollout("gae", rewards, values, next_values, terminated, truncated, discount)
    return rollout.result(_advantages("gae", rollout, lam, horizon))


def lambda_returns(
    rewards: ArrayLike,
    values: ArrayLike,
    next_values: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike,
    *,
    discount: ArrayLike,
    lam: float,
    horizon: int | None = None,
) -> AnyFloats:
    """Return `gae` plus `values`: one-step TD targets at `lam=0`, and Monte Carlo returns at `lam=1`.

    Args:
        rewards: (T,) or (T, N), time first.
        values: Like `rewards`, the value of the observation at each step.
        next_values: Like `rewards`, the value of the observation that each step really led to.
        terminated: Like `rewards`, whether the step ended its episode by the rules, so that nothing is bootstrapped.
        truncated: Like `rewards`, whether the step cut its episode short.
        discount: From -1 to 1, a number or like `rewards`. A negative one hands the turn to an opponent.
        lam: The weight of each further TD error, from 0 to 1.
        horizon: The most TD errors in one sum.

    Returns:
        An array like `rewards`: float32 if every numeric input is, and otherwise float64.

    Examples:
        >>> gwp.targets.lambda_returns([1, 1], [2, 4], [4, 0], [0, 1], [0, 0], discount=0.5, lam=1)
        array([1.5, 1. ])
    """
    rollout = check_rollout("lambda_returns", rewards, values, next_values, terminated, truncated, discount)
    targets = _advantages("lambda_returns", rollout, lam, horizon)
    targets += rollout.values
    return rollout.result(targets)


def _advantages(owner: str, rollout: Rollout, lam: float, horizon: int | None) -> AnyFloats:
    lam = check_float(owner, "lam", lam, 0, 1)
    if horizon is None or check_int(owner, "horizon", horizon, 1) >= len(rollout.rewards):
        return rollout.trace(lam)
    errors = rollout.rewards + rollout.bootstraps() - rollout.values
    return window_sums(errors, rollout.carries() * lam, np.zeros(errors.shape), int(horizon))
