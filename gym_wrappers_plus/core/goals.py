"""The `compute_reward` of a goal env, with which hindsight replay relabels steps, as seen through a wrapper."""

from collections.abc import Callable
from typing import Any

from gym_wrappers_plus.core.attributes import call_each, has_attribute


class GoalRewards:
    """For a wrapper, single or vector, that changes rewards or goals. It extends `_compute_reward` to match."""

    env: Any

    @property
    def compute_reward(self) -> Callable[..., Any]:
        """A goal env's `compute_reward`, for the goals and the rewards that this wrapper shows."""
        if not has_attribute(self.env, "compute_reward"):
            raise AttributeError(f"{self.env} has no compute_reward")
        return self._compute_reward

    def _compute_reward(self, *args: Any, **kwargs: Any) -> Any:
        return call_each(self.env, "compute_reward", *args, **kwargs)[0]
