"""Many games of Connect Four in one compiled step."""

from typing import Any, Literal

from gymnasium.vector import AutoresetMode, VectorEnv

from gym_wrappers_plus.envs.callable_opponent import Policy
from gym_wrappers_plus.envs.connect4.base import Connect4
from gym_wrappers_plus.envs.game.vector import GameVectorEnv


class Connect4VectorEnv(Connect4, GameVectorEnv, VectorEnv[Any, Any, Any]):
    """`Connect4Env` in a batch, with the same arguments and those below.

    Env `i` plays the games of a single env seeded `seed + i`.

    Args:
        num_envs: How many games there are, up to 2**20.
        autoreset_mode: NEXT_STEP, SAME_STEP or DISABLED, as the enum or its name.
        **keywords: `max_episode_steps`, `evaluation` and `disable_env_checker`, as on every ID.

    Examples:
        >>> envs = gym.make_vec("Connect4-v0", 2, opponent=None)
        >>> observations, infos = envs.reset(options={"moves": [[3], [3, 3]]})
        >>> observations.shape, infos["to_play"]
        ((2, 84), array([1, 0]))
    """

    def __init__(
        self,
        num_envs: int = 1,
        opponent: str | Policy | None = "greedy",
        *,
        depth: int = 4,
        first: Literal["agent", "opponent", "random"] = "agent",
        observation: Literal["flat", "planes", "dict"] = "flat",
        on_illegal: Literal["forfeit", "raise"] = "forfeit",
        reward: Literal["score", "outcome"] = "score",
        render_mode: str | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        **keywords: Any,
    ) -> None:
        setup = self._set_up(opponent, observation)
        super().__init__(num_envs, setup, render_mode, autoreset_mode, **keywords)
        self.depth, self.first, self.on_illegal, self.reward = depth, first, on_illegal, reward
        self.opponent = opponent
