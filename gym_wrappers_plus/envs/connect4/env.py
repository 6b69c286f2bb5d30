"""One game of Connect Four as a Gymnasium env."""

from typing import Any, Literal

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gym_wrappers_plus.core.actions import check_action
from gym_wrappers_plus.core.opponent import Policy
from gym_wrappers_plus.core.streams import check_seed, stream_seed
from gym_wrappers_plus.envs.connect4 import games
from gym_wrappers_plus.envs.connect4.games import FORFEITED, PLAYING, STATUS, STREAM, TO_PLAY
from gym_wrappers_plus.envs.connect4.rules import CELLS, COLUMNS
from gym_wrappers_plus.envs.connect4.table import METADATA, NAME, PLANES, Table, observation_space

# Copying is the quickest way to a new small array.
BLANK_PLANES, BLANK_MASK = np.zeros(2 * CELLS, np.float32), np.zeros(COLUMNS, np.int8)


class Connect4Env(Table, gym.Env[Any, Any]):
    """Connect Four. A step is the agent's move and the reply; the end pays +-(22 - the winner's stones) / 18.

    Args:
        opponent: "random", "greedy", "minimax", a callable `(observations, masks) -> actions` on a batch of
            games, or None for two players, where a step is one move.
        depth: How many plies "minimax" looks ahead.
        first: Who opens.
        observation: "planes" is (2, 6, 7), own stones first; "flat" is the same as (84,); "dict" adds the mask.
        on_illegal: Whether a move into a full column loses the game or raises.
        render_mode: "ansi" or "rgb_array".

    >>> env = Connect4Env(render_mode="ansi")
    >>> _ = env.reset(options={"moves": [3, 2, 3, 2, 3, 2]})
    >>> env.step(3)[1:3]
    (1.0, True)
    >>> print(env.render())
    . . . . . . .
    . . . . . . .
    . . . X . . .
    . . O X . . .
    . . O X . . .
    . . O X . . .
    0 1 2 3 4 5 6
    """

    metadata = METADATA

    def __init__(
        self,
        opponent: str | Policy | None = "greedy",
        *,
        depth: int = 4,
        first: Literal["agent", "opponent", "random"] = "agent",
        observation: Literal["flat", "planes", "dict"] = "flat",
        on_illegal: Literal["forfeit", "raise"] = "forfeit",
        render_mode: str | None = None,
    ) -> None:
        self.observation_space = observation_space(observation)
        self.action_space = gym.spaces.Discrete(COLUMNS)
        self._set_up(1, opponent, depth, first, observation, on_illegal, render_mode)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if seed is None and not options and self._policy is None:
            games.start(self._games[0], self._first, self._opponent, self._depth)
        else:
            self._start(np.ones(1, np.bool_), [seed], options)
            super().reset(seed=check_seed(seed))
        return self._present(*self._look())

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        column = check_action(NAME, action, COLUMNS)
        if self._games.item(STATUS) != PLAYING:
            raise gym.error.ResetNeeded(f"{NAME} has no game in progress: call reset() before step()")
        if self._policy is None and not self._raises:
            planes, mask = BLANK_PLANES.copy(), BLANK_MASK.copy()
            reward = games.turn_and_show(self._games, column, self._opponent, self._depth, planes, mask)
        else:
            reward = self._advance(np.array([column]))[0].item()
            planes, mask = self._look()
        observation, info = self._present(planes, mask)
        return observation, reward, self._games.item(STATUS) != PLAYING, False, info

    def action_masks(self) -> NDArray[np.bool_]:
        """Return the columns that have room."""
        return self._look()[1].view(np.bool_)

    def render(self) -> Any:
        return self._frames()[0]

    def _look(self) -> tuple[NDArray[np.float32], NDArray[np.int8]]:
        planes, mask = BLANK_PLANES.copy(), BLANK_MASK.copy()
        games.show(self._games, planes, mask)
        return planes, mask

    def _present(self, planes: NDArray[np.float32], mask: NDArray[np.int8]) -> tuple[Any, dict[str, Any]]:
        info = {"action_mask": mask, "illegal_action": self._games.item(STATUS) == FORFEITED}
        if self.two_players:
            info["to_play"] = self._games.item(TO_PLAY)
        if self._form == "flat":
            return planes, info
        if self._form == "planes":
            return planes.reshape(PLANES), info
        return {"action_mask": mask.copy(), "obs": planes}, info

    def get_layer_state(self) -> tuple[int, ...]:
        return tuple(self._games[0].tolist())

    def set_layer_state(self, state: tuple[int, ...]) -> None:
        self._games[0] = state

    def reseed_layer(self, seed: int) -> None:
        self._games[0, STREAM] = stream_seed(seed, NAME)
