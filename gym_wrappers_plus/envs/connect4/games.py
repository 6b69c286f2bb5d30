"""Games in progress, a row of an int64 array each, and the kernels that start, play and show them."""

import numpy as np
from numpy.typing import NDArray

from gym_wrappers_plus.core.jit import lean_kernel
from gym_wrappers_plus.core.splitmix import random_below
from gym_wrappers_plus.envs.connect4.opponents import CALLABLE, NOBODY, best_cells
from gym_wrappers_plus.envs.connect4.rules import (
    BEST_SCORE,
    BOARD,
    CELLS,
    COLUMNS,
    ROWS,
    STRIDE,
    count,
    in_column,
    playable,
    win_score,
    winning_cells,
)

Ints = NDArray[np.int64]

# The fields of a game. OWN belongs to TO_PLAY; the agent is player 0.
OWN, FILLED, LAST_CELL, TO_PLAY, STATUS, STREAM = range(6)
N_FIELDS = 6
PLAYING, AWAITING_REPLY, FINISHED, FORFEITED = range(4)
AGENT_FIRST, OPPONENT_FIRST, EITHER_FIRST = range(3)

# The bit of each cell in the order of an observation: by rows, from the top.
CELL_BITS = np.array([STRIDE * column + row for row in reversed(range(ROWS)) for column in range(COLUMNS)])


@lean_kernel
def start(game: Ints, first: int, opponent: int, depth: int) -> None:
    """Clear the board, and let the opponent open if it is to."""
    game[OWN] = game[FILLED] = game[LAST_CELL] = game[TO_PLAY] = 0
    game[STATUS] = PLAYING
    if first == EITHER_FIRST:
        first = random_below(game, STREAM, 2)
    if first == OPPONENT_FIRST and opponent != NOBODY:
        game[TO_PLAY] = 1
        _reply(game, opponent, depth)


@lean_kernel
def turn(game: Ints, column: int, opponent: int, depth: int) -> float:
    """Play the agent's move and the reply; return the agent's reward."""
    score = _place(game, in_column(playable(game[FILLED]), column))
    if opponent != NOBODY:
        if game[STATUS] == PLAYING:
            score = -_reply(game, opponent, depth)
        else:
            _pass_turn(game)  # the agent sees the end from its own side
    return score / BEST_SCORE


@lean_kernel
def _reply(game: Ints, opponent: int, depth: int) -> int:
    if opponent == CALLABLE:
        game[STATUS] = AWAITING_REPLY
        return 0
    cells = best_cells(game[OWN], game[FILLED], opponent, depth)
    skip = random_below(game, STREAM, count(cells))
    for index in range(COLUMNS - 1):  # a fixed number of rounds leaves no branch to mispredict
        cells &= cells - (index < skip)
    return _place(game, cells & -cells)


@lean_kernel
def _place(game: Ints, cell: int) -> int:
    """Put the mover's stone on `cell`, which is 0 for a full column; return the mover's score."""
    wins = cell & winning_cells(game[OWN])
    score = win_score(count(game[FILLED])) if wins else 0 if cell else -BEST_SCORE
    game[OWN] |= cell
    game[FILLED] |= cell
    game[LAST_CELL] = cell
    game[STATUS] = FINISHED if wins or game[FILLED] == BOARD else PLAYING if cell else FORFEITED
    _pass_turn(game)
    return score


@lean_kernel
def _pass_turn(game: Ints) -> None:
    game[OWN] ^= game[FILLED]
    game[TO_PLAY] ^= 1


@lean_kernel
def write_planes(game: Ints, planes: NDArray[np.float32]) -> None:
    """Fill 84 floats: the stones of the side to move, then the other side's."""
    own, other = game[OWN], game[OWN] ^ game[FILLED]
    for cell in range(CELLS):
        planes[cell] = (own >> CELL_BITS[cell]) & 1
        planes[CELLS + cell] = (other >> CELL_BITS[cell]) & 1


@lean_kernel
def write_mask(game: Ints, mask: NDArray[np.int8]) -> None:
    """Mark the columns that have room, or all of them on a full board: no mask may be empty."""
    moves = playable(game[FILLED]) if game[FILLED] != BOARD else BOARD
    for column in range(COLUMNS):
        mask[column] = in_column(moves, column) != 0


@lean_kernel
def turn_and_show(
    games: Ints, column: int, opponent: int, depth: int, planes: NDArray[np.float32], mask: NDArray[np.int8]
) -> float:
    """A whole step of the first game, in one call from Python."""
    reward = turn(games[0], column, opponent, depth)
    show(games, planes, mask)
    return reward


@lean_kernel
def show(games: Ints, planes: NDArray[np.float32], mask: NDArray[np.int8]) -> None:
    """Write the observation and the mask of the first game."""
    write_planes(games[0], planes)
    write_mask(games[0], mask)


@lean_kernel
def start_each(games: Ints, chosen: NDArray[np.bool_], first: int, opponent: int, depth: int) -> None:
    """Start the chosen games."""
    for i in range(len(games)):
        if chosen[i]:
            start(games[i], first, opponent, depth)


@lean_kernel
def turn_each(
    games: Ints,
    columns: Ints,
    first: int,
    opponent: int,
    depth: int,
    rewards: NDArray[np.float64],
    ended: NDArray[np.bool_],
) -> None:
    """Play a turn in each game, or start it again if it was over."""
    for i in range(len(games)):
        if games[i, STATUS] == PLAYING:
            rewards[i] = turn(games[i], columns[i], opponent, depth)
        else:
            rewards[i] = 0.0
            start(games[i], first, opponent, depth)
        ended[i] = games[i, STATUS] >= FINISHED


@lean_kernel
def reply_each(games: Ints, waiting: Ints, columns: Ints, rewards: NDArray[np.float64]) -> None:
    """Play the legal replies of a callable opponent in the games `waiting`, and write the agent's rewards."""
    for k in range(len(waiting)):
        game = games[waiting[k]]
        rewards[waiting[k]] = -_place(game, in_column(playable(game[FILLED]), columns[k])) / BEST_SCORE


@lean_kernel
def write_each_planes(games: Ints, planes: NDArray[np.float32]) -> None:
    """Write the planes of each game."""
    for i in range(len(games)):
        write_planes(games[i], planes[i])


@lean_kernel
def write_each_info(
    games: Ints, chosen: NDArray[np.bool_], masks: NDArray[np.int8], forfeited: NDArray[np.bool_]
) -> None:
    """Write the mask of each chosen game, and whether it was forfeited."""
    for i in range(len(games)):
        if chosen[i]:
            write_mask(games[i], masks[i])
            forfeited[i] = games[i, STATUS] == FORFEITED
