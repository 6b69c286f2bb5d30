"""Blocks, the form in which steps travel between a recorder, a memory and a file."""

import itertools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_wrappers_plus.experience.episode import Episode
from gym_wrappers_plus.experience.trees import Columns, Name, fill, label, outline

# How a block ends. The first two add up; with neither, the episode stops there for no stated reason.
TERMINATED, TRUNCATED, OPEN = 1, 2, 4

REWARDS: Name = ("rewards",)
STEP_PARTS = "actions", "rewards"  # these have nothing for the last observation

Ints = NDArray[np.int64]


class Structure(NamedTuple):
    """The `outline`s of an observation and an action."""

    observations: Any
    actions: Any

    @classmethod
    def of(cls, observations: Any, actions: Any) -> "Structure":
        """Outline two trees."""
        return cls(outline(observations, ("observations",)), outline(actions, ("actions",)))


@dataclass
class Blocks:
    """Runs of consecutive steps, end to end.

    A block of L steps has L+1 rows in every column, with zeros for the last action and reward. If it is OPEN, its
    last observation comes again as the first of the next block, which also has that observation's annotations.
    """

    structure: Structure
    columns: Columns
    steps: Ints
    ends: Ints
    starts: Ints  # how many steps of the episode came before
    episodes: Ints  # tells the episodes of one source apart
    source: Hashable = None
    scores: NDArray[np.float64] | None = None  # the raw score where a whole game ended, else NaN

    def halves(self) -> Iterator["Blocks"]:
        """Split several blocks in two, without their scores."""
        middle = len(self.steps) // 2
        edge = int(self.steps[:middle].sum()) + middle
        for part, rows in (slice(middle), slice(edge)), (slice(middle, None), slice(edge, None)):
            columns = {name: column[rows] for name, column in self.columns.items()}
            numbers = self.steps[part], self.ends[part], self.starts[part], self.episodes[part]
            yield Blocks(self.structure, columns, *numbers, self.source)


def from_episodes(episodes: Sequence[Episode]) -> Blocks:
    """Make a block of each episode."""
    structure = Structure.of(episodes[0].observations, episodes[0].actions)
    parts = []
    for episode in episodes:
        check_structure(structure, Structure.of(episode.observations, episode.actions))
        parts.append(episode.columns())
    steps = np.array([len(episode) for episode in episodes])
    ends = np.array([TERMINATED * each.terminated + TRUNCATED * each.truncated for each in episodes])
    starts = np.array([episode.start for episode in episodes])
    return Blocks(
        structure, concatenate(parts, (steps + 1).tolist()), steps, ends, starts, np.arange(len(steps))
    )


def concatenate(parts: Sequence[Columns], rows: Sequence[int]) -> Columns:
    """Put sets of columns end to end, each cut or padded with zeros to its number of rows."""
    edges = [0, *itertools.accumulate(rows)]
    joined = {}
    for name in dict.fromkeys(itertools.chain.from_iterable(parts)):
        pieces = [(i, part[name]) for i, part in enumerate(parts) if name in part]
        shape = pieces[0][1].shape[1:]
        column = np.zeros((edges[-1], *shape), np.result_type(*{piece.dtype for _, piece in pieces}))
        for i, piece in pieces:
            check_shape(name, shape, piece.shape[1:])
            column[edges[i] : edges[i] + min(len(piece), rows[i])] = piece[: rows[i]]
        joined[name] = column
    return joined


def to_episode(structure: Structure, columns: Columns, end: int, start: int) -> Episode:
    """Make an episode of T+1 rows. An extra that none of them has is left out."""
    present = {name[1]: rows for name, rows in columns.items() if name[0] == "present" and rows.any()}
    return Episode(
        fill(structure.observations, columns.__getitem__),
        fill(structure.actions, lambda name: columns[name][:-1]),
        columns[REWARDS][:-1],
        bool(end & TERMINATED),
        bool(end & TRUNCATED),
        {name: columns["extras", name] for name in present},
        present,
        start,
    )


def spans(firsts: Ints, lengths: Ints) -> Ints:
    """Return the ranges that begin at `firsts`, end to end."""
    stops = lengths.cumsum()
    rows: Ints = (firsts - stops + lengths).repeat(lengths)
    return rows + np.arange(len(rows))


def check_structure(held: Structure, new: Structure) -> None:
    """Refuse observations or actions that nest differently from those before them."""
    if held != new:
        were, are = (fill(tuple(each), label) for each in (held, new))
        raise ValueError(f"these steps have the columns {are}, but those before them have {were}")


def check_shape(name: Name, held: tuple[int, ...], new: tuple[int, ...]) -> None:
    """Refuse rows of another shape than those before them."""
    if held != new:
        raise ValueError(f"{label(name)} has rows of shape {held}, so it cannot take one of shape {new}")
