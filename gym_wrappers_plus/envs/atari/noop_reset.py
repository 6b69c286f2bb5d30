"""Start each game after a random wait."""

from typing import Any

import gymnasium as gym

from gym_wrappers_plus.core.autoreset import Infos
from gym_wrappers_plus.core.checks import check_int
from gym_wrappers_plus.core.streams import stream_name, stream_seed
from gym_wrappers_plus.envs.atari.emulator import MAX_FRAMES, Emulator
from gym_wrappers_plus.envs.atari.stage import Stage, Step


class NoopReset(Stage):
    """Play 1 to `noop_max` no-ops at reset. Directly on an `Emulator`, the game needs no NOOP action.

    >>> env = NoopReset(Emulator("Pong"), noop_max=30)
    >>> 1 <= env.reset(seed=0)[1]["episode_frame_number"] <= 30
    True
    """

    def __init__(self, env: gym.Env[Any, Any], noop_max: int = 30) -> None:
        self.noop_max = check_int("NoopReset", "noop_max", noop_max, 1, MAX_FRAMES)
        super().__init__(env, noop_max=self.noop_max)
        self._noop = None if isinstance(env, Emulator) else self._find_action("NOOP")
        self._draw = stream_seed(None, "")  # each draw is a hash of the last: one int is the whole stream

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Infos]:
        if seed is not None:
            self.reseed_layer(seed)
        return self._reset_and_open(self._wait, seed, options)

    def _wait(self) -> Step:
        self._draw = stream_seed(self._draw, "")
        noops = 1 + self._draw % self.noop_max
        if isinstance(self.env, Emulator):
            return self.env.idle(noops)
        for _ in range(noops):
            step = self.env.step(self._noop)
            if step[2] or step[3]:
                break
        return step

    def reseed_layer(self, seed: int) -> None:
        self._draw = stream_seed(seed, stream_name(self))
