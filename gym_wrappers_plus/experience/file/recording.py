"""Recordings as a lazy sequence of episodes."""

import heapq
import itertools
import math
import os
import sqlite3
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, overload

import numpy as np
import zstandard
from numpy.typing import NDArray

from gym_wrappers_plus.experience.blocks import OPEN, TERMINATED, TRUNCATED, concatenate, to_episode
from gym_wrappers_plus.experience.episode import Episode
from gym_wrappers_plus.experience.file import database
from gym_wrappers_plus.experience.file.codec import Header
from gym_wrappers_plus.experience.file.database import RecordingError
from gym_wrappers_plus.experience.file.reader import DamagedBlockError, Reader

AnyPath: TypeAlias = str | os.PathLike[str]

_BYTES_AT_ONCE, _EPISODES_AT_ONCE = 2**24, 256  # read ahead through one connection


class _Entry(NamedTuple):
    reader: Reader
    blocks: list[Header]


class Recording(Sequence[Episode]):
    """The episodes that some files held when `load` was called. Each is read when it is asked for.

    Iterating skips a damaged episode with a warning, and indexing it raises.
    """

    def __init__(self, paths: Sequence[Path], partial: bool) -> None:
        self.paths = list(paths)
        self.specs: list[dict[str, Any] | None] = []  # of each writer's env
        self.n_active_writers = 0
        readers, indexes = zip(*(self._index(path, partial) for path in paths), strict=True)
        self.env_id, self.observation_space, self.action_space = readers[0].env
        for reader in readers:
            if reader.env[1:] != readers[0].env[1:]:
                raise RecordingError(
                    f"load needs recordings with the same spaces: {paths[0]} is of {readers[0].env}, "
                    f"and {reader.path} is of {reader.env}"
                )
        self._entries: list[_Entry] = list(heapq.merge(*indexes, key=lambda entry: entry.blocks[-1].time))

    @property
    def lengths(self) -> NDArray[np.int64]:
        """Each episode's number of steps. Like the next three, it comes from the index alone."""
        return np.array([sum(block.steps for block in blocks) for _, blocks in self._entries], np.int64)

    @property
    def total_rewards(self) -> NDArray[np.float64]:
        """Each episode's sum of rewards."""
        return np.array(
            [sum(_number(block.reward) for block in blocks) for _, blocks in self._entries], float
        )

    @property
    def scores(self) -> NDArray[np.float64]:
        """`info["score"]` where an episode ended a whole game, else NaN."""
        return np.array([_number(blocks[-1].score) for _, blocks in self._entries], float)

    @property
    def terminated(self) -> NDArray[np.bool_]:
        """Whether each episode ended in a termination."""
        return np.array([blocks[-1].ending & TERMINATED for _, blocks in self._entries], np.bool_)

    @property
    def extra_names(self) -> list[str]:
        """The names of the annotations and info entries that were recorded."""
        names: set[str] = set()
        for reader in {entry.reader for entry in self._entries}:
            with database.reading(reader.path) as connection:
                names |= reader.extra_names(connection)
        return sorted(names)

    def verify(self) -> None:
        """Read every episode, and raise at the first that is damaged."""
        for _ in _read_all(self._entries, skip_damaged=False):
            pass

    def __len__(self) -> int:
        return len(self._entries)

    @overload
    def __getitem__(self, index: int) -> Episode: ...
    @overload
    def __getitem__(self, index: slice) -> list[Episode]: ...
    def __getitem__(self, index: int | slice) -> Episode | list[Episode]:
        if isinstance(index, slice):
            return list(_read_all(self._entries[index]))
        if not -len(self) <= index < len(self):
            raise IndexError(f"a recording of {len(self)} episodes has no index {index}")
        entry = self._entries[index]
        with database.reading(entry.reader.path) as connection:
            return _read(connection, entry, zstandard.ZstdDecompressor())

    def __iter__(self) -> Iterator[Episode]:
        return _read_all(self._entries)

    def __repr__(self) -> str:
        return f"<Recording of {self.env_id or 'an env with no ID'}: {len(self):,} episodes>"

    def _index(self, path: Path, partial: bool) -> tuple[Reader, list[_Entry]]:
        with database.reading(path) as connection:
            if not database.is_recording(connection, path):
                raise RecordingError(f"{path} is empty: nothing has been recorded in it")
            if not partial:
                database.check_wal(connection, path)
            reader = Reader(connection, path)
            gone = reader.gone_writers(connection)
            episodes: dict[tuple[int, int], list[Header]] = {}
            for header in reader.headers(connection):
                episodes.setdefault((header.writer, header.episode), []).append(header)
            specs = reader.specs(connection)
        self.specs += specs
        self.n_active_writers += len(specs) - len(gone)
        ended = [
            _Entry(reader, blocks)
            for blocks in episodes.values()
            if (blocks[-1].ending != OPEN or blocks[-1].writer in gone or partial)
            and (blocks[0].steps or len(blocks) > 1)
        ]
        return reader, sorted(ended, key=lambda entry: entry.blocks[-1].id)


def load(path: AnyPath | Iterable[AnyPath], *more: AnyPath, partial: bool = False) -> Recording:
    """Open one or several recordings as a lazy sequence of episodes, in the order in which they ended.

    An episode that is still being recorded is left out, and one whose writer is gone counts as truncated. `partial`
    takes whatever is there: unfinished episodes too, and a file that has lost its -wal.
    """
    paths = [path, *more] if isinstance(path, str | os.PathLike) else [*path, *more]
    if not paths:
        raise ValueError("load needs at least one path, got none")
    return Recording([database.full_path(each) for each in paths], partial)


def _number(value: float | None) -> float:
    return math.nan if value is None else value


def _read(connection: sqlite3.Connection, entry: _Entry, decompressor: zstandard.ZstdDecompressor) -> Episode:
    reader, blocks = entry
    rows = [block.steps for block in blocks]
    rows[-1] += 1
    columns = concatenate([reader.columns(connection, block, decompressor) for block in blocks], rows)
    end = TRUNCATED if blocks[-1].ending == OPEN else blocks[-1].ending
    return to_episode(reader.structure, columns, end, blocks[0].start)


def _read_all(entries: list[_Entry], skip_damaged: bool = True) -> Iterator[Episode]:
    decompressor, done = zstandard.ZstdDecompressor(), 0
    while done < len(entries):
        episodes, size, reader = [], 0, entries[done].reader
        with database.reading(reader.path) as connection:
            run = entries[done : done + _EPISODES_AT_ONCE]
            for entry in itertools.takewhile(lambda entry: entry.reader is reader, run):  # noqa: B023
                done += 1
                try:
                    episodes.append(_read(connection, entry, decompressor))
                except DamagedBlockError as error:
                    if not skip_damaged:
                        raise
                    warnings.warn(f"skipped an episode: {error}", stacklevel=2)
                    continue
                size += episodes[-1].nbytes
                if size > _BYTES_AT_ONCE:
                    break
        yield from episodes
