"""What a memory keeps about the turns in its games, so that the samplers can negate returns (see `players.py`)."""

from collections.abc import Iterable
from typing import Any

from gym_wrappers_plus.experience.blocks import HAS_PLAYER, PLAYER, Blocks
from gym_wrappers_plus.experience.players import COMMON, GENERAL, check_two_sides, turn_changes
from gym_wrappers_plus.experience.storage.columns import Column
from gym_wrappers_plus.experience.storage.table import EVICTED, NONE, Table, episode_of, step_rows
from gym_wrappers_plus.experience.trees import Name

# The column that marks the steps after which an opponent is to move.
TURN_CHANGES: Name = ("own", "turn changes")


class TurnChanges:
    """Fills the column `TURN_CHANGES`, and refuses returns for the games that have no two sides."""

    def __init__(self, opponents: Iterable[Any] = (), has_general_sum: bool = False) -> None:
        # Of all the games ever stored. While these show two sides, no episode has to be checked by itself.
        self.opponents, self.has_general_sum = set(opponents), has_general_sum
        self._first_unchecked_key = 0  # every episode whose last block lies before it has two sides at most

    def add(self, columns: dict[Name, Column], table: Table, first: int, blocks: Blocks) -> None:
        """Mark the turns of new blocks, whose rows are written and whose entries begin at `table[first]`."""
        payoffs, last_rows, new = blocks.summaries["payoffs"], blocks.last_rows(), table[first:]
        players = blocks.columns[PLAYER]
        is_opposed = blocks.columns[HAS_PLAYER] & (payoffs != COMMON).repeat(blocks.summaries["steps"] + 1)
        columns[TURN_CHANGES].write(new["row"].item(0), turn_changes(players, is_opposed, last_rows))
        is_opposed[last_rows] = False  # nobody moves there
        self.opponents.update(players[is_opposed].ravel().tolist())
        self.has_general_sum |= GENERAL in payoffs.tolist()
        for b in (new["previous"] != NONE).nonzero()[0].tolist():
            _mark_joint(columns, table[new[b]["previous"]], new[b])

    def check(self, columns: dict[Name, Column], table: Table, owner: str, advice: str) -> None:
        """Refuse to compute returns while an episode is held whose own `returns` would be refused."""
        if len(self.opponents) <= 2 and not self.has_general_sum:
            return
        players, is_given = columns[PLAYER].data, columns[HAS_PLAYER].data
        for b in range(table["key"].searchsorted(self._first_unchecked_key), len(table)):
            block = table[b]
            self._first_unchecked_key = int(block["key"])
            if block["next"] == NONE and block["ending"] != EVICTED and block["payoffs"] != COMMON:
                rows = step_rows(episode_of(table, b))
                movers = set(players[rows[is_given[rows]]].ravel().tolist())
                check_two_sides(owner, bool(movers) and block["payoffs"] == GENERAL, movers, advice)
        self._first_unchecked_key = int(table[-1]["key"] + table[-1]["steps"])


def _mark_joint(columns: dict[Name, Column], before: Any, block: Any) -> None:
    """Mark the steps on both sides of the observation that two blocks share. Its annotations come with the later."""
    players, is_given, row = columns[PLAYER].data, columns[HAS_PLAYER].data, block["row"]
    if before["start"] + before["steps"] == block["start"] and block["payoffs"] != COMMON and is_given[row]:
        rows = [before["row"] + before["steps"] - 1, *range(row, row + min(block["steps"], 1) + 1)]
        columns[TURN_CHANGES].data[rows[:-1]] = turn_changes(players[rows], is_given[rows])[:-1]
