"""Many games of Connect Four in one compiled step."""

from typing import Any, Literal

import numpy as np
from gymnasium.vector import AutoresetMode

from gym_wrappers_plus.core.autoreset import Infos, Mask, put_info
from gym_wrappers_plus.core.opponent import Policy
from gym_wrappers_plus.envs.connect4 import games
from gym_wrappers_plus.envs.connect4.rules import COLUMNS
from gym_wrappers_plus.envs.connect4.table import METADATA, NAME, Table, observation_space
from gym_wrappers_plus.vector.native import NativeVectorEnv


class Connect4VectorEnv(Table, NativeVectorEnv):
    """`Connect4Env` in a batch, with the same keywords. Env `i` plays the games of a single env seeded `seed + i`."""

    metadata = METADATA

    def __init__(
        self,
        num_envs: int = 1,
        opponent: str | Policy | None = "greedy",
        *,
        depth: int = 4,
        first: Literal["agent", "opponent", "random"] = "agent",
        observation: Literal["flat", "planes", "dict"] = "flat",
        on_illegal: Literal["forfeit", "raise"] = "forfeit",
        render_mode: str | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    ) -> None:
        NativeVectorEnv.__init__(
            self, NAME, num_envs, autoreset_mode, observation_space(observation), COLUMNS
        )
        self._set_up(self.num_envs, opponent, depth, first, observation, on_illegal, render_mode)

    def render(self) -> tuple[Any, ...]:
        return self._frames()

    def _observe(self, chosen: Mask | None) -> Any:
        return self._observations(self._games if chosen is None else self._games[chosen])

    def _describe(self, chosen: Mask) -> Infos:
        masks, forfeited = np.zeros((len(chosen), COLUMNS), np.int8), np.zeros(len(chosen), np.bool_)
        games.write_each_info(self._games, chosen, masks, forfeited)
        infos: Infos = {}
        put_info(infos, "action_mask", masks, chosen)
        put_info(infos, "illegal_action", forfeited, chosen)
        if self.two_players:
            put_info(infos, "to_play", self._games[:, games.TO_PLAY] * chosen, chosen)
        return infos
