"""Learning targets, as pure functions on time-major arrays: (T,) or (T, N), float32 or float64.

`next_values[t]` is the value of the observation that step t really led to. A termination bootstraps nothing, and
wins where both flags are set. A truncation and the end of the array bootstrap, and cut the trace. `discount` is a
number or an array like `rewards`; a negative one hands the turn to the other player.
"""

from gym_wrappers_plus.targets.advantages import gae, lambda_returns
from gym_wrappers_plus.targets.age import lam_for_age, n_for_age
from gym_wrappers_plus.targets.measurements import future_measurements
from gym_wrappers_plus.targets.returns import discounted_returns, n_step_returns

__all__ = [
    "discounted_returns",
    "future_measurements",
    "gae",
    "lam_for_age",
    "lambda_returns",
    "n_for_age",
    "n_step_returns",
]
