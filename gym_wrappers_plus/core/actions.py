"""Checks of discrete actions, cheap enough for a hot step, and a space to draw random ones from."""

import copy
import operator
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

_INT64, _UINT64 = np.dtype(np.int64), np.dtype(np.uint64)  # NumPy converts a type anew at each call


def check_action(owner: str, action: Any, n: int) -> int:
    """Return `action` as a Python int in [0, n)."""
    try:
        index = operator.index(action)
    except TypeError:
        index = -1
    if not 0 <= index < n:
        raise ValueError(f"{owner} needs the action to be one integer from 0 to {n - 1}, got {action!r}")
    return index


def check_actions(owner: str, actions: Any, n: int, num_envs: int) -> NDArray[np.int64]:
    """Return `actions` as a contiguous int64 array of shape (num_envs,), each in [0, n)."""
    batch = np.asarray(actions)
    if batch.shape == (num_envs,) and batch.dtype.kind in "iu":
        batch = np.ascontiguousarray(batch, _INT64)
        unsigned = batch.view(_UINT64)  # a negative action turns huge, so one comparison does
        if unsigned.item(unsigned.argmax()) < n:  # quicker than `max`
            return batch
    raise ValueError(
        f"{owner} needs the actions to be integers from 0 to {n - 1} in shape ({num_envs},), got {actions!r}"
    )


def seeded_copy(space: gym.Space[Any], seed: int) -> gym.Space[Any]:
    """Copy a space to draw actions from, leaving the stream of the env's own space to the user and the env."""
    space = copy.deepcopy(space)
    space.seed(seed)
    return space
