"""What the single and the vector env share: the settings, the games, and the calls to a callable opponent."""

from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from gym_wrappers_plus.core.autoreset import Mask
from gym_wrappers_plus.core.checks import check_choice, check_int, check_option
from gym_wrappers_plus.core.opponent import CallableOpponent, Policy, SharesOpponent
from gym_wrappers_plus.core.streams import new_streams, seed_streams
from gym_wrappers_plus.envs.connect4 import games, opponents, rules
from gym_wrappers_plus.envs.connect4.games import FILLED, STATUS, STREAM, TO_PLAY, Ints
from gym_wrappers_plus.envs.connect4.rules import CELLS, COLUMNS, ROWS

NAME = "Connect4"
METADATA: dict[str, Any] = {"render_modes": ["ansi", "rgb_array"], "render_fps": 2}
FIRST = {"agent": games.AGENT_FIRST, "opponent": games.OPPONENT_FIRST, "random": games.EITHER_FIRST}
PLANES = (2, ROWS, COLUMNS)


class Table(SharesOpponent):
    """A batch of games against one opponent."""

    def _set_up(
        self,
        n_games: int,
        opponent: str | Policy | None,
        depth: int,
        first: str,
        observation: str,
        on_illegal: str,
        render_mode: str | None,
    ) -> None:
        self.two_players = opponent is None
        self.set_opponent(opponent, depth)
        self._first = FIRST[check_choice(NAME, "first", first, FIRST)]
        self._form = observation
        self._raises = check_choice(NAME, "on_illegal", on_illegal, ("forfeit", "raise")) == "raise"
        self.render_mode = check_choice(NAME, "render_mode", render_mode, (None, *METADATA["render_modes"]))
        self._games = np.zeros((n_games, games.N_FIELDS), np.int64)
        self._games[:, STATUS] = games.FINISHED
        self._games[:, STREAM] = new_streams(n_games)

    def set_opponent(self, opponent: str | Policy | None, depth: int | None = None) -> None:
        """Swap the opponent, also in the middle of a game. `depth` changes how far "minimax" looks."""
        kind = opponents.CALLABLE
        if not callable(opponent):
            kind = opponents.BY_NAME[
                check_choice(NAME, "opponent (if not a callable)", opponent, opponents.BY_NAME)
            ]
        if (opponent is None) != self.two_players:
            raise ValueError(f"{NAME} cannot change between one player and two, got opponent={opponent!r}")
        if depth is not None:
            self._depth = check_int(NAME, "depth", depth, 1, opponents.MAX_DEPTH)
        self._opponent = kind
        self._policy = CallableOpponent(opponent) if callable(opponent) else None

    def _start(self, chosen: Mask, seeds: list[int | None] | None, options: dict[str, Any] | None) -> None:
        moves = check_option(NAME, options, "moves")
        position = None if moves is None else rules.position(moves)
        table = self._games.copy()  # an opponent that raises leaves the games as they were
        seed_streams(table[:, STREAM], chosen, seeds, NAME)
        if position is None:
            games.start_each(table, chosen, self._first, self._opponent, self._depth)
            self._ask_opponent(table, np.empty(len(table)))
        else:
            to_play = rules.count(position[1]) % 2 if self.two_players else 0
            table[chosen, :STREAM] = (*position, to_play, games.PLAYING)
        self._games = table

    def _advance(self, actions: Ints) -> tuple[NDArray[np.float64], Mask]:
        if self._raises:
            self._refuse_full_columns(actions)
        rewards, ended = np.empty(len(actions)), np.empty(len(actions), np.bool_)
        table = self._games if self._policy is None else self._games.copy()
        games.turn_each(table, actions, self._first, self._opponent, self._depth, rewards, ended)
        if self._policy is not None:
            self._ask_opponent(table, rewards)
            self._games, ended = table, table[:, STATUS] >= games.FINISHED
        return rewards, ended

    def _ask_opponent(self, table: Ints, rewards: NDArray[np.float64]) -> None:
        if self._policy is None:
            return
        waiting = (table[:, STATUS] == games.AWAITING_REPLY).nonzero()[0]
        if waiting.size:
            awaiting = table[waiting]
            replies = self._policy(self._observations(awaiting), _masks(awaiting).view(np.bool_))
            games.reply_each(table, waiting, replies, rewards)

    def _refuse_full_columns(self, actions: Ints) -> None:
        top_cells = self._games[:, FILLED] >> (rules.STRIDE * actions + ROWS - 1)
        illegal = (top_cells & (self._games[:, STATUS] == games.PLAYING)).nonzero()[0]
        if illegal.size:
            where = f" in env {illegal[0]}" if len(actions) > 1 else ""
            raise ValueError(f"{NAME} got a move into column {actions[illegal[0]]}{where}, which is full")

    def _observations(self, table: Ints) -> Any:
        planes = np.empty((len(table), 2 * CELLS), np.float32)
        games.write_each_planes(table, planes)
        if self._form == "dict":
            return {"action_mask": _masks(table), "obs": planes}
        return planes.reshape(-1, *PLANES) if self._form == "planes" else planes

    def _frames(self) -> tuple[Any, ...]:
        if self.render_mode is None:
            return (None,) * len(self._games)
        from gym_wrappers_plus.envs.connect4 import render  # loads OpenCV

        draw = render.as_text if self.render_mode == "ansi" else render.as_image
        return tuple(
            draw(own ^ filled if to_play else own, filled, last_cell)
            for own, filled, last_cell, to_play in self._games[:, : TO_PLAY + 1].tolist()
        )


def observation_space(form: str) -> spaces.Space[Any]:
    """Return the space of one game's observations."""
    check_choice(NAME, "observation", form, ("flat", "planes", "dict"))
    board = spaces.Box(0, 1, PLANES if form == "planes" else (2 * CELLS,), np.float32)
    return (
        spaces.Dict({"obs": board, "action_mask": spaces.MultiBinary(COLUMNS)}) if form == "dict" else board
    )


def _masks(table: Ints) -> NDArray[np.int8]:
    masks = np.empty((len(table), COLUMNS), np.int8)
    games.write_each_info(table, np.ones(len(table), np.bool_), masks, np.empty(len(table), np.bool_))
    return masks
