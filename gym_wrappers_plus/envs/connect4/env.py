"""One game of Connect Four as a Gymnasium env."""

from typing import Any, Literal

import gymnasium as gym

from gym_wrappers_plus.envs.callable_opponent import Policy
from gym_wrappers_plus.envs.connect4.base import Connect4
from gym_wrappers_plus.envs.game.env import GameEnv


class Connect4Env(Connect4, GameEnv, gym.Env[Any, Any]):
    """Connect Four. A step is the agent's move and the reply; the end pays +-(22 - the winner's stones) / 18.

    Args:
        opponent: "random", "greedy", "minimax", "perfect", a callable `(observations, masks) -> actions` on a batch
            of games, or None for two players, where a step is one move.
        depth: How many plies "minimax" looks ahead.
        first: Who opens.
        observation: "planes" is (2, 6, 7), own stones first; "flat" is the same as (84,); "dict" adds the mask.
        on_illegal: Whether a move into a full column loses the game or raises.
        reward: With "outcome" the end pays +1, 0 or -1 in place of the score.
        render_mode: "ansi" or "rgb_array".
        evaluation: Taken as on every ID. It changes nothing here, since the rewards are raw.

    Examples:
        >>> env = gym.make("Connect4-v0", render_mode="ansi")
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

    def __init__(
        self,
        opponent: str | Policy | None = "greedy",
        *,
        depth: int = 4,
        first: Literal["agent", "opponent", "random"] = "agent",
        observation: Literal["flat", "planes", "dict"] = "flat",
        on_illegal: Literal["forfeit", "raise"] = "forfeit",
        reward: Literal["score", "outcome"] = "score",
        render_mode: str | None = None,
        evaluation: bool = False,
    ) -> None:
        super().__init__(self._set_up(opponent, observation), render_mode, evaluation)
        self.depth, self.first, self.on_illegal, self.reward = depth, first, on_illegal, reward
        self.opponent = opponent
