"""Discrete actions on an even grid over a Box (rlkit's DiscretizeEnv)."""

import math
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from gymnasium.utils import RecordConstructorArgs
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike, NDArray

from gym_wrappers_plus.core.actions import check_action, check_actions
from gym_wrappers_plus.core.autoreset import Infos
from gym_wrappers_plus.core.checks import check_bool, check_int, check_space
from gym_wrappers_plus.core.vector_layer import AnyVectorEnv, VectorLayer, VectorStep

NAME = "DiscretizeBox"
MAX_BINS = 2**22  # over all dimensions together


class _Grid:
    """The values of each dimension, end to end in one array."""

    def __init__(self, space: gym.Space[Any], bins: ArrayLike, multidiscrete: bool) -> None:
        self.box = box = check_space(NAME, "action", space, Box)
        if not (box.is_bounded() and box.low.size):
            raise ValueError(f"{NAME} needs an action space with finite bounds, got {box}")
        self.multidiscrete = check_bool(NAME, "multidiscrete", multidiscrete)
        counts = _check_bins(bins, box)
        self.count = math.prod(counts) if not self.multidiscrete else 0
        if self.count > np.iinfo(np.int64).max:
            raise ValueError(
                f"{NAME} would have about 10^{math.log10(self.count):.0f} actions, more than int64 can count; "
                "use multidiscrete=True"
            )
        self.space: gym.Space[Any] = MultiDiscrete(counts) if self.multidiscrete else Discrete(self.count)
        self.axes = [
            _spread(low, high, n).astype(box.dtype)
            for low, high, n in zip(box.low.ravel().tolist(), box.high.ravel().tolist(), counts, strict=True)
        ]
        self.bins = np.array(counts)
        self._unsigned_bins = self.bins.astype(np.uint64)
        self._values = np.concatenate(self.axes)
        self._starts = self.bins.cumsum() - self.bins
        self.dtype, self.is_flat = box.dtype, len(box.shape) == 1

    def from_indices(self, indices: NDArray[np.int64]) -> NDArray[Any]:
        """Look up Discrete actions, already checked."""
        digits = np.empty((len(self.bins), len(indices)), np.int64)
        for digit, n in zip(digits[::-1], self.bins[::-1].tolist(), strict=True):
            rest = indices // n  # NumPy divides by one number far faster than by an array
            np.subtract(indices, rest * n, out=digit)
            indices = rest
        return self._look_up(digits.T)

    def from_digits(self, actions: Any, batch: tuple[int, ...]) -> NDArray[Any]:
        """Check and look up MultiDiscrete actions."""
        digits = np.asarray(actions)
        if digits.shape == (*batch, len(self.bins)) and digits.dtype.kind in "iu":
            digits = digits.astype(np.int64, copy=False)
            # A negative digit turns huge, so one comparison does.
            if not np.count_nonzero(digits.view(np.uint64) >= self._unsigned_bins):
                return self._look_up(digits)
        raise ValueError(
            f"{NAME} needs integers in shape {(*batch, len(self.bins))}, from 0 to below {self.bins.tolist()}, "
            f"got {actions!r}"
        )

    def _look_up(self, digits: NDArray[np.int64]) -> NDArray[Any]:
        values: NDArray[Any] = self._values.take(digits + self._starts)
        return values.reshape(digits.shape[:-1] + self.box.shape)


def _check_bins(bins: ArrayLike, box: Box) -> list[int]:
    given = np.asarray(bins, object)
    if given.shape not in ((), box.shape, (box.low.size,)):
        raise ValueError(
            f"{NAME} needs bins to be one number, or one for each dimension of {box}, got {bins!r}"
        )
    counts = [check_int(NAME, "bins", n, 2) for n in np.broadcast_to(given.ravel(), box.low.size)]
    if sum(counts) > MAX_BINS:
        raise ValueError(f"{NAME} takes at most {MAX_BINS:,} bins over all dimensions, got {sum(counts):,}")
    return counts


def _spread(low: float, high: float, n: int) -> NDArray[Any]:
    """Return `n` even steps from `low` to `high`, both exact. Integers go to the nearest."""
    if isinstance(low, int):
        return np.array([low + (2 * i * (high - low) + n - 1) // (2 * (n - 1)) for i in range(n)], object)
    shares = np.arange(n) / (n - 1)
    return np.asarray(low * shares[::-1] + high * shares).clip(low, high)  # `high - low` could overflow


class DiscretizeBox(gym.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Choose among `bins` evenly spaced values for each dimension of a Box action, both bounds included.

    `bins` is one number, or one for each dimension. The action is one integer, in which the last dimension varies
    fastest, or with `multidiscrete` an integer for each dimension.

    >>> env = DiscretizeBox(gym.make("Pendulum-v1"), 5)
    >>> env.action_space, env.action(0), env.action(3)
    (Discrete(5), array([-2.], dtype=float32), array([1.], dtype=float32))
    """

    not_state = ("_grid", "_axes")

    def __init__(self, env: gym.Env[Any, Any], bins: ArrayLike, *, multidiscrete: bool = False) -> None:
        self._grid = grid = _Grid(env.action_space, bins, multidiscrete)
        RecordConstructorArgs.__init__(self, bins=np.asarray(bins).tolist(), multidiscrete=grid.multidiscrete)
        gym.Wrapper.__init__(self, env)
        self.action_space = grid.space
        # For one action, Python's integers beat arrays.
        self._axes = [] if grid.multidiscrete else [(axis.tolist(), len(axis)) for axis in grid.axes[::-1]]

    def action(self, action: Any) -> NDArray[Any]:
        """Return the point of the Box that `action` stands for."""
        grid = self._grid
        if grid.multidiscrete:
            return grid.from_digits(action, ())
        index = check_action(NAME, action, grid.count)
        values = []
        for axis, n in self._axes:
            values.append(axis[index % n])
            index //= n
        values.reverse()
        point = np.array(values, grid.dtype)
        return point if grid.is_flat else point.reshape(grid.box.shape)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, Infos]:
        return self.env.step(self.action(action))


class VectorDiscretizeBox(VectorLayer):
    """`DiscretizeBox` for a vector env."""

    def __init__(self, env: AnyVectorEnv, bins: ArrayLike, *, multidiscrete: bool = False) -> None:
        super().__init__(env)
        self._grid = _Grid(env.single_action_space, bins, multidiscrete)
        self.single_action_space = self._grid.space
        self.action_space = batch_space(self._grid.space, env.num_envs)

    def actions(self, actions: Any) -> NDArray[Any]:
        """Return the points of the Box that `actions` stand for."""
        if self._grid.multidiscrete:
            return self._grid.from_digits(actions, (self.num_envs,))
        return self._grid.from_indices(check_actions(NAME, actions, self._grid.count, self.num_envs))

    def step(self, actions: Any) -> VectorStep:
        return self.env.step(self.actions(actions))
