"""`info["score"]`, the raw whole-game score so far, and `info["game_over"]`, true when it is final.

Each layer that changes rewards or episode ends keeps the score of what it receives. The innermost one writes
it; the others find it there and leave it.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_wrappers_plus.core.autoreset import Infos, Mask, StepKinds, put_info


def with_score(info: Infos, score: float, game_over: bool) -> Infos:
    """Return a copy of `info` with the score, unless a layer further in has written it.

    An env that hands out the same dict again would otherwise bring back a stale score.
    """
    info = info.copy()
    if "game_over" not in info:
        info["score"] = score
        info["game_over"] = game_over
    return info


class ScoreKeeper:
    """Sums the rewards of each env of a vector, and reports them as `with_score` does."""

    def __init__(self, num_envs: int) -> None:
        self._scores = np.zeros(num_envs)
        self._everyone = np.ones(num_envs, np.bool_)

    def reset(self, infos: Infos, started: Mask) -> None:
        """Start from 0 in the envs that were reset."""
        self._scores[started] = 0.0
        _report(infos, np.zeros(len(started)), np.zeros(len(started), np.bool_), started)

    def step(self, infos: Infos, rewards: NDArray[Any], kinds: StepKinds) -> NDArray[np.float64]:
        """Add the rewards, and return each env's score after its transition."""
        scores: NDArray[np.float64] = self._scores + rewards
        self._scores = scores.copy()
        self._scores[kinds.started] = 0.0
        if "final_info" in infos:
            _report(infos["final_info"], np.where(kinds.ended, scores, 0.0), kinds.ended.copy(), kinds.ended)
        _report(infos, self._scores.copy(), kinds.ended & ~kinds.started, self._everyone)
        return scores


def _report(infos: Infos, scores: NDArray[np.float64], game_over: Mask, present: Mask) -> None:
    if "game_over" not in infos:
        put_info(infos, "score", scores, present)
        put_info(infos, "game_over", game_over, present)
