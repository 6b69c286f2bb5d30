"""`OpenSpiel-v0` beside Shimmy's env for the same games."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from shimmy.openspiel_compatibility import OpenSpielCompatibilityV0

from benchmarks.timing import Row, race


def random_games(game: str) -> Row:
    """Whole games of random legal moves on both sides."""
    env, stock = (
        gym.make("gym_wrappers_plus:OpenSpiel-v0", game=game),
        OpenSpielCompatibilityV0(game_name=game),
    )
    rng = np.random.default_rng(0)

    def pick(mask: Any) -> int:
        legal = mask.nonzero()[0]
        return int(legal[int(rng.random() * len(legal))])

    def ours() -> None:
        info, is_over = env.reset()[1], False
        while not is_over:
            _, _, is_over, _, info = env.step(pick(info["action_mask"]))

    def peer() -> None:
        stock.reset()
        while not stock.game_state.is_terminal():
            stock.step(pick(stock.last()[4]["action_mask"]))

    our_time, peer_time = race(ours, peer)
    return Row(f"OpenSpiel-v0, a random game of {game}", our_time, "Shimmy's own env", peer_time)


def rows() -> Iterator[Row]:
    yield random_games("tic_tac_toe")
    yield random_games("othello")
