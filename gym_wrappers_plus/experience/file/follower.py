"""Copying the new blocks of recordings into a memory."""

import sqlite3
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import zstandard
from numpy.typing import NDArray

from gym_wrappers_plus.experience.blocks import Blocks, concatenate
from gym_wrappers_plus.experience.file import database
from gym_wrappers_plus.experience.file.codec import Header
from gym_wrappers_plus.experience.file.reader import DamagedBlockError, Reader
from gym_wrappers_plus.experience.storage import Storage
from gym_wrappers_plus.experience.trees import Columns

_BYTES_AT_ONCE = 2**18
_WRITER_SHIFT = 40  # an episode's number in the memory has its writer in the high bits


class Follower:
    """Remembers the last block taken from each recording, which it knows by its token and not by its path."""

    def __init__(self) -> None:
        self._taken: dict[bytes, int] = {}

    def follow(self, path: Path, storage: Storage) -> int:
        """Append the blocks that are new, and return their number of steps."""
        if not path.exists():
            return 0
        before = storage.next_key
        with database.reading(path) as connection:
            if not database.is_recording(connection, path):
                return 0
            database.check_wal(connection, path)
            reader = Reader(connection, path)
            token, gone = reader.token, reader.gone_writers(connection)
            headers = reader.headers(connection, self._taken.get(token, 0))
            for group in _groups(connection, reader, headers):
                storage.append(_join(reader, group))
                self._taken[token] = group[-1][0].id
        if len(headers):
            self._taken[token] = headers["id"].item(-1)
        storage.abandon(lambda source, episode: source == token and episode >> _WRITER_SHIFT in gone)
        return storage.next_key - before


def _groups(
    connection: sqlite3.Connection, reader: Reader, headers: NDArray[Any]
) -> Iterator[list[tuple[Header, Columns]]]:
    decompressor, group, size = zstandard.ZstdDecompressor(), [], 0
    for record in headers:
        header = Header._make(record.item())
        try:
            group.append((header, reader.columns(connection, header, decompressor)))
        except DamagedBlockError as error:
            warnings.warn(f"skipped a block: {error}", stacklevel=4)
            continue
        size += sum([column.nbytes for column in group[-1][1].values()])
        if size > _BYTES_AT_ONCE:
            yield group
            group, size = [], 0
    if group:
        yield group


def _join(reader: Reader, group: list[tuple[Header, Columns]]) -> Blocks:
    numbers = [(h.steps, h.ending, h.start, h.writer << _WRITER_SHIFT | h.episode) for h, _ in group]
    steps, ends, starts, episodes = np.array(numbers, np.int64).T.copy()
    columns = concatenate([columns for _, columns in group], (steps + 1).tolist())
    return Blocks(reader.structure, columns, steps, ends, starts, episodes, reader.token)
