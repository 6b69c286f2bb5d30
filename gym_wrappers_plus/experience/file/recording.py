"""Recordings as a lazy sequence of episodes."""

import contextlib
import os
import sqlite3
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import zstandard
from numpy.typing import NDArray

from gym_wrappers_plus.experience.blocks import OPEN, TERMINATED, TRUNCATED, concatenate, to_episode
from gym_wrappers_plus.experience.episode import Episode
from gym_wrappers_plus.experience.file import database
from gym_wrappers_plus.experience.file.codec import Header
from gym_wrappers_plus.experience.file.database import RecordingError
from gym_wrappers_plus.experience.file.reader import DamagedBlockError, Reader
from gym_wrappers_plus.experience.sequence import LazyEpisodes

AnyPath: TypeAlias = str | os.PathLike[str]

_BYTES_AT_ONCE, _EPISODES_AT_ONCE, _FILES_AT_ONCE = 2**24, 256, 32  # the most that is read ahead
_ENTRY = np.dtype(
    [(name, np.int64) for name in ("file", "first", "stop", "time", "steps", "ending")]
    + [("reward", float), ("score", float)]
)


class Recording(LazyEpisodes):
    """The episodes that some files held when `load` was called. Each is read when it is asked for.

    Iterating skips a damaged episode with a warning, and indexing it raises.
    """

    def __init__(self, paths: Sequence[Path], partial: bool) -> None:
        self.paths = list(paths)
        self._files = [_File(path, partial) for path in paths]
        self.specs = [spec for file in self._files for spec in file.specs]  # of each writer's env
        self.n_active_writers = sum(file.n_active_writers for file in self._files)
        first = self._files[0].reader.env
        self.env_id, self.observation_space, self.action_space = first
        for i, file in enumerate(self._files):
            file.entries["file"] = i
            if file.reader.env[1:] != first[1:]:
                raise RecordingError(
                    f"load needs recordings with the same spaces: {paths[0]} is of {first}, "
                    f"and {paths[i]} is of {file.reader.env}"
                )
        entries = np.concatenate([file.entries for file in self._files])
        self._entries = entries[entries["time"].argsort(kind="stable")]

    @property
    def lengths(self) -> NDArray[np.int64]:
        """Each episode's number of steps. Like the next three, it comes from the index alone."""
        return self._entries["steps"].copy()

    @property
    def total_rewards(self) -> NDArray[np.float64]:
        """Each episode's sum of rewards."""
        return self._entries["reward"].copy()

    @property
    def scores(self) -> NDArray[np.float64]:
        """`info["score"]` where an episode ended a whole game, else NaN."""
        return self._entries["score"].copy()

    @property
    def terminated(self) -> NDArray[np.bool_]:
        """Whether each episode ended in a termination."""
        return np.array(self._entries["ending"] & TERMINATED, np.bool_)

    @property
    def extra_names(self) -> list[str]:
        """The names of the annotations and info entries that were recorded."""
        names: set[str] = set()
        for file in self._files:
            with database.reading(file.reader.path) as connection:
                names |= file.reader.extra_names(connection)
        return sorted(names)

    def verify(self) -> None:
        """Read every episode, and raise at the first that is damaged."""
        for _ in self._read(range(len(self)), skip_damaged=False):
            pass

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return f"<Recording of {self.env_id or 'an env with no ID'}: {len(self):,} episodes>"

    def _read_one(self, index: int) -> Episode:
        return next(self._read([index], skip_damaged=False))

    def _read(self, indices: Sequence[int], skip_damaged: bool = True) -> Iterator[Episode]:
        decompressor, done = zstandard.ZstdDecompressor(), 0
        while done < len(indices):
            episodes, size = [], 0
            with contextlib.ExitStack() as stack:
                connections: dict[int, sqlite3.Connection] = {}
                for index in indices[done : done + _EPISODES_AT_ONCE]:
                    number, first, stop = self._entries.item(index)[:3]
                    file, done = self._files[number], done + 1
                    if number not in connections:
                        connections[number] = stack.enter_context(database.reading(file.reader.path))
                    try:
                        episodes.append(file.read(connections[number], first, stop, decompressor))
                        size += episodes[-1].nbytes
                    except DamagedBlockError as error:
                        if not skip_damaged:
                            raise
                        warnings.warn(f"skipped an episode: {error}", stacklevel=2)
                    if size > _BYTES_AT_ONCE or len(connections) == _FILES_AT_ONCE:
                        break
            yield from episodes


class _File:
    """The index of one file: its headers, episode by episode, and an entry for each episode that has ended."""

    def __init__(self, path: Path, partial: bool) -> None:
        with database.reading(path) as connection:
            if not database.is_recording(connection, path):
                raise RecordingError(f"{path} is empty: nothing has been recorded in it")
            if not partial:
                database.check_wal(connection, path)
            self.reader = Reader(connection, path)
            gone = self.reader.gone_writers(connection)
            headers = self.reader.headers(connection)
            self.specs: list[dict[str, Any] | None] = self.reader.specs(connection)
        self.n_active_writers = len(self.specs) - len(gone)
        headers["time"] = np.maximum.accumulate(headers["time"])  # the clock may have been set back
        self._headers = headers = headers[np.lexsort((headers["episode"], headers["writer"]))]
        is_first = (np.diff(headers["episode"], prepend=-1) | np.diff(headers["writer"], prepend=-1)) != 0
        entries = np.zeros(np.count_nonzero(is_first), _ENTRY)
        entries["first"], entries["stop"] = (
            np.flatnonzero(is_first),
            np.flatnonzero(np.roll(is_first, -1)) + 1,
        )
        lasts = headers[entries["stop"] - 1]
        for name in "steps", "reward":
            entries[name] = np.add.reduceat(headers[name], entries["first"])
        for name in "time", "ending", "score":
            entries[name] = lasts[name]
        has_ended = (lasts["ending"] != OPEN) | np.isin(lasts["writer"], list(gone)) | partial
        kept = np.flatnonzero(has_ended & (entries["steps"] > 0))
        self.entries = entries[kept[lasts["id"][kept].argsort()]]

    def read(
        self, connection: sqlite3.Connection, first: int, stop: int, decompressor: zstandard.ZstdDecompressor
    ) -> Episode:
        blocks = list(map(Header._make, self._headers[first:stop].tolist()))
        rows = [block.steps for block in blocks]
        rows[-1] += 1
        columns = concatenate(
            [self.reader.columns(connection, block, decompressor) for block in blocks], rows
        )
        end = TRUNCATED if blocks[-1].ending == OPEN else blocks[-1].ending
        return to_episode(self.reader.structure, columns, end, blocks[0].start)


def load(path: AnyPath | Iterable[AnyPath], *more: AnyPath, partial: bool = False) -> Recording:
    """Open one or several recordings as a lazy sequence of episodes, in the order in which they ended.

    An episode that is still being recorded is left out, and one whose writer is gone counts as truncated. `partial`
    takes whatever is there: unfinished episodes too, and a file that has lost its -wal.
    """
    paths = [path, *more] if isinstance(path, str | os.PathLike) else [*path, *more]
    if not paths:
        raise ValueError("load needs at least one path, got none")
    return Recording([database.full_path(each) for each in paths], partial)
