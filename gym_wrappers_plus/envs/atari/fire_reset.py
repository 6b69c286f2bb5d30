"""Press FIRE to start each episode."""

from typing import Any

import gymnasium as gym

from gym_wrappers_plus.core.autoreset import Infos
from gym_wrappers_plus.envs.atari.stage import Stage


class FireReset(Stage):
    """Take one step of FIRE at each reset, for games that wait for it.

    >>> from gym_wrappers_plus.envs.atari import Emulator
    >>> FireReset(Emulator("Breakout")).reset(seed=0)[1]["episode_frame_number"]
    1
    """

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        self._fire = self._find_action("FIRE")

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Infos]:
        return self._reset_and_open(lambda: self.env.step(self._fire), seed, options)
