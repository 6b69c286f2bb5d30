"""Shrink the screen to a grey square."""

import math
from typing import Any

import cv2
import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box
from gymnasium.utils import RecordConstructorArgs
from numpy.typing import NDArray

from gym_wrappers_plus.core.checks import check_int, check_space
from gym_wrappers_plus.core.jit import kernel


@kernel
def _take_changed_tiles(screen: NDArray[Any], known: NDArray[Any]) -> tuple[NDArray[np.int64], NDArray[Any]]:
    """Update `known` to `screen`. Return the numbers of the tiles that differed, and those tiles, one below another."""
    rows, height, columns, width = screen.shape
    changed, tiles = np.empty(rows * columns, np.int64), np.empty((rows * columns * height, width), np.uint8)
    new, old = screen.reshape(rows, -1), known.reshape(rows, -1)
    n = 0
    for row in range(rows):
        if not _differs(new[row], old[row]):
            continue
        for column in range(columns):
            difference = 0
            for y in range(height):
                difference |= _differs(screen[row, y, column], known[row, y, column])
            if difference:
                for y in range(height):
                    for x in range(width):
                        tiles[n * height + y, x] = screen[row, y, column, x]
                changed[n] = row * columns + column
                n += 1
        for i in range(new.shape[1]):
            old[row, i] = new[row, i]
    return changed[:n], tiles[: n * height]


@kernel
def _differs(one: NDArray[Any], other: NDArray[Any]) -> bool:
    bits = np.uint8(0)
    for i in range(len(one)):  # with no early exit, this compiles to vector instructions
        bits = np.uint8(bits | (one[i] ^ other[i]))
    return bool(bits)


@kernel
def _put_tiles(tiles: NDArray[Any], numbers: NDArray[np.int64], image: NDArray[Any]) -> None:
    _, height, columns, width = image.shape
    for n in range(len(numbers)):
        row, column = divmod(numbers[n], columns)
        for y in range(height):
            for x in range(width):
                image[row, y, column, x] = tiles[n * height + y, x]


class WarpFrame(gym.ObservationWrapper[Any, Any, Any], RecordConstructorArgs):
    """Resize a grey or RGB screen to a grey one of `size` by `size`, with `cv2.INTER_AREA`.

    >>> from gym_wrappers_plus.envs.atari import Emulator
    >>> WarpFrame(Emulator("Pong", obs_type="grayscale")).observation_space
    Box(0, 255, (84, 84), uint8)
    """

    def __init__(self, env: gym.Env[Any, Any], size: int = 84) -> None:
        self._size = check_int("WarpFrame", "size", size, 1, 4096)
        space = check_space("WarpFrame", "observation", env.observation_space, Box)
        if space.dtype != np.uint8 or len(space.shape) < 2 or space.shape[2:] not in ((), (3,)):
            raise ValueError(f"WarpFrame needs uint8 screens of shape (H, W) or (H, W, 3), got {space}")
        RecordConstructorArgs.__init__(self, size=self._size)
        gym.ObservationWrapper.__init__(self, env)
        self.observation_space = Box(0, 255, (self._size, self._size), np.uint8)
        # Tiles shrink independently (5x40 to 2x21, for 210x160 to 84x84), so only those that changed are redone.
        height, width = space.shape[:2]
        shrinks = self._size <= min(height, width)
        rows, columns = (math.gcd(side, self._size) if shrinks else 1 for side in (height, width))
        self._screen = np.zeros((rows, height // rows, columns, width // columns), np.uint8)
        self._warped = np.zeros((rows, self._size // rows, columns, self._size // columns), np.uint8)

    def observation(self, observation: NDArray[Any]) -> NDArray[np.uint8]:
        grey = cv2.cvtColor(observation, cv2.COLOR_RGB2GRAY) if observation.ndim == 3 else observation
        changed, tiles = _take_changed_tiles(
            np.ascontiguousarray(grey).reshape(self._screen.shape), self._screen
        )
        if len(changed):
            _, height, _, width = self._warped.shape
            warped = cv2.resize(tiles, (width, len(changed) * height), interpolation=cv2.INTER_AREA)
            _put_tiles(warped, changed, self._warped)
        return self._warped.reshape(self._size, self._size).copy()

    def get_layer_state(self) -> None:
        """The last screen only saves work: no observation depends on it."""

    def set_layer_state(self, state: None) -> None:
        pass
