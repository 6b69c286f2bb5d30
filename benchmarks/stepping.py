"""A side of a race that steps a vector env."""

import itertools
from collections.abc import Callable

import gymnasium as gym


def vector_stepper(envs: gym.vector.VectorEnv) -> Callable[[], object]:
    """Reset the envs, and return a function that takes one step of random actions, which were drawn beforehand."""
    envs.reset(seed=0)
    envs.action_space.seed(0)
    actions = itertools.cycle([envs.action_space.sample() for _ in range(101)])
    return lambda: envs.step(next(actions))
