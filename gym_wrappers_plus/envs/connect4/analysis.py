"""The score of each move in a position: 22 minus the winner's stones, negative for a loss, and 0 for a draw."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_wrappers_plus.core.checks import check_bool, check_int
from gym_wrappers_plus.envs.connect4 import boards
from gym_wrappers_plus.envs.connect4.bitboard import CELLS, COLUMNS, in_column, playable, position
from gym_wrappers_plus.envs.connect4.minimax import move_score
from gym_wrappers_plus.envs.connect4.solver.scores import move_scores, position_scores

MAX_DEPTH = 20
MAX_CELLS_AT_ANY_DEPTH = 24
MAX_THREADS = 1024


def analyse(moves: Iterable[int], depth: int | None = None) -> dict[int, int]:
    """Score each move of the side that is to move after `moves`.

    A score is 22 minus the winner's stones under perfect play: positive for a win, negative for a loss, and 0 for a
    draw. The exact scores of a position with fewer than 8 stones need the extra `solver`.

    Args:
        moves: The columns played so far, from 0 to 6. The game must not be over.
        depth: None for the exact scores. Otherwise the search stops after this many plies, and an end that is out
            of sight scores 0. It is at most 20, unless it reaches the end of the game or at most 24 cells are free.

    Returns:
        The score of each column that is not full.

    Examples:
        >>> gwp.connect4.analyse([3, 0, 3, 0, 3], depth=2)
        {0: -18, 1: -18, 2: -18, 3: 0, 4: -18, 5: -18, 6: -18}
        >>> gwp.connect4.analyse([3, 3, 3, 3, 3, 2, 2, 2, 2, 4, 4, 4, 4, 1])
        {0: 0, 1: -4, 2: 0, 3: -12, 4: 0, 5: 14, 6: 0}
    """
    own, filled, _ = position(moves)
    free = CELLS - filled.bit_count()
    depth = free if depth is None else check_int("analyse", "depth", depth, 1)
    if depth >= free:
        (scores,) = move_scores(np.array([own]), np.array([filled]), None).tolist()
        return {column: int(score) for column, score in enumerate(scores) if not math.isnan(score)}
    if depth > MAX_DEPTH and free > MAX_CELLS_AT_ANY_DEPTH:
        raise ValueError(
            f"analyse needs a depth of at most {MAX_DEPTH} while more than {MAX_CELLS_AT_ANY_DEPTH} cells are free, "
            f"or the search would not finish; got depth {depth} with {free} free. With no depth it is exact."
        )
    cells = {column: in_column(playable(filled), column) for column in range(COLUMNS)}
    return {column: move_score(own, filled, cell, depth, -CELLS) for column, cell in cells.items() if cell}


def solve(observations: Any, *, each_move: bool = True, n_threads: int | None = None) -> NDArray[np.float64]:
    """Give the exact scores of `analyse` for a batch of positions, on all cores. Ctrl-C stops it.

    Args:
        observations: What the env returns, in any of its layouts: (N, 84), (N, 2, 6, 7) or a dict with "obs". The
            result for a single observation has no batch axis.
        each_move: If False, give only each position's own score, which is that of its best move. That is
            several times quicker.
        n_threads: The default is one for each usable core.

    Returns:
        Scores for the side to move, (N, 7), or (N,) without `each_move`. A full column has NaN, and so has a game
        that is over.

    Examples:
        >>> envs = gym.make_vec("Connect4-v0", 1)
        >>> observations, _ = envs.reset(options={"moves": [3, 3, 3, 3, 3, 3, 2, 2, 2, 2, 4, 4]})
        >>> gwp.connect4.solve(observations)
        array([[14., 15., 14., nan, 14., 15., 14.]])
    """
    each_move = check_bool("solve", "each_move", each_move)
    n_threads = None if n_threads is None else check_int("solve", "n_threads", n_threads, 1, MAX_THREADS)
    flat = boards.as_flat_boards("solve", observations)
    own, filled, is_over = boards.read_positions("solve", np.atleast_2d(flat))
    scores = np.full((len(own), COLUMNS) if each_move else len(own), np.nan)
    score = move_scores if each_move else position_scores
    scores[~is_over] = score(own[~is_over], filled[~is_over], n_threads)
    return scores if flat.ndim == 2 else scores.squeeze(axis=0)
