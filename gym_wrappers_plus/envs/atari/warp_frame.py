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
        # Bands of rows shrink independently (5 rows to 2, for 210 to 84), so only those that changed are redone.
        # That gives the very same pixels where the scale is exact in binary.
        height, width = space.shape[:2]
        bands = math.gcd(height, self._size)
        if self._size > min(height, width) or (self._size // bands).bit_count() > 1:
            bands = 1
        self._screen = np.zeros((bands, height // bands * width), np.uint8)
        self._warped = np.zeros((bands, self._size // bands * self._size), np.uint8)

    def observation(self, observation: NDArray[Any]) -> NDArray[np.uint8]:
        grey = cv2.cvtColor(observation, cv2.COLOR_RGB2GRAY) if observation.ndim == 3 else observation
        screen = grey.reshape(self._screen.shape)
        changed = (screen != self._screen).any(axis=1).nonzero()[0]
        if len(changed):
            bands = screen.take(changed, axis=0)
            size = (self._size, len(changed) * self._size // len(screen))
            warped = cv2.resize(bands.reshape(-1, grey.shape[1]), size, interpolation=cv2.INTER_AREA)
            self._screen[changed], self._warped[changed] = bands, warped.reshape(len(changed), -1)
        return self._warped.reshape(self._size, self._size).copy()

    def get_layer_state(self) -> None:
        """The last screen only saves work: no observation depends on it."""

    def set_layer_state(self, state: None) -> None:
        pass
