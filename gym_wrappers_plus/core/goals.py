"""Reaching the `compute_reward` of a goal env, with which hindsight replay relabels steps."""

from collections.abc import Callable
from typing import Any

from gym_wrappers_plus.core.attributes import call_each, has_attribute
from gym_wrappers_plus.core.layers import AnyEnv


def compute_reward_of(env: AnyEnv) -> Callable[..., Any]:
    """Return the `compute_reward` of a single env, or of a vector's first env.

    A wrapper that changes rewards or goals builds its own `compute_reward` property on this one. If `env` is no goal
    env, the AttributeError from here makes that property absent too.
    """
    if not has_attribute(env, "compute_reward"):
        raise AttributeError(f"{env} has no compute_reward")
    return lambda *args, **kwargs: call_each(env, "compute_reward", *args, **kwargs)[0]
