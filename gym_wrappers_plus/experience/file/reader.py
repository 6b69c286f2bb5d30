"""Reading the rows of a recording, and checking each."""

import json
import sqlite3
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import zstandard
from numpy.typing import NDArray

from gym_wrappers_plus.experience.file import database
from gym_wrappers_plus.experience.file.codec import HEADERS, EnvInfo, Header, Layout, data_checksum
from gym_wrappers_plus.experience.file.database import RecordingError, damaged
from gym_wrappers_plus.experience.trees import Columns

# What parsing raises on rows that are not as the format says.
_MALFORMED = (
    ValueError,
    TypeError,
    LookupError,
    ArithmeticError,
    AssertionError,
    RecursionError,
    zstandard.ZstdError,
)


class DamagedBlockError(RecordingError):
    """The data of one block cannot be read, though the rest of the file can."""


class Reader:
    """What is fixed about one recording. Its methods take a connection to it."""

    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        self.path = path
        row = connection.execute("SELECT token, env, checksum FROM recording").fetchone()
        try:
            self.token: bytes = row[0]
            self.env = EnvInfo.from_json(_checked(row[0] + row[1], row[2])[len(self.token) :])
        except _MALFORMED as error:
            raise damaged(path, "the description of its env cannot be read") from error
        self.structure = self.env.structure()
        self._layouts: dict[bytes, Layout] = {}

    def specs(self, connection: sqlite3.Connection) -> list[dict[str, Any] | None]:
        """Return the env spec of each writer."""
        rows = connection.execute("SELECT spec, checksum FROM writers ORDER BY id").fetchall()
        try:
            return [json.loads(_checked(*row)) for row in rows]
        except _MALFORMED as error:
            raise damaged(self.path, "the env spec of a writer cannot be read") from error

    def extra_names(self, connection: sqlite3.Connection) -> set[str]:
        """Return the names of the extras in any block."""
        layouts = connection.execute("SELECT columns FROM layouts").fetchall()
        try:
            return {
                str(name[1]) for (text,) in layouts for name, _, _ in json.loads(text) if name[0] == "extras"
            }
        except _MALFORMED as error:
            raise damaged(self.path, "the layout of its columns cannot be read") from error

    def gone_writers(self, connection: sqlite3.Connection) -> set[int]:
        """Return the writers that will add nothing more. Ask before reading headers, so as to see all of theirs."""
        writers = connection.execute("SELECT id, closed FROM writers").fetchall()
        return {writer for writer, closed in writers if closed or not database.is_alive(self.path, writer)}

    def headers(self, connection: sqlite3.Connection, after: int = 0) -> NDArray[Any]:
        """Return the headers of the blocks that follow the block `after`, as records."""
        return np.fromiter(self._sound_headers(connection, after), HEADERS)

    def columns(
        self, connection: sqlite3.Connection, header: Header, decompressor: zstandard.ZstdDecompressor
    ) -> Columns:
        """Return the read-only columns of a block."""
        query = "SELECT layouts.columns, data.columns FROM layouts, data WHERE layouts.id = ? AND data.id = ?"
        row = connection.execute(query, (header.layout, header.id)).fetchone()
        try:
            if row is None or data_checksum(*row) != header.data_checksum:
                raise ValueError("its checksum does not match")
            if row[0] not in self._layouts:
                self._layouts[row[0]] = Layout(row[0], self.env)
            return self._layouts[row[0]].unpack(row[1], header.steps + 1, decompressor)
        except _MALFORMED as error:
            raise DamagedBlockError(f"block {header.id} of {self.path} is damaged: {error}") from error

    def _sound_headers(self, connection: sqlite3.Connection, after: int) -> Iterator[Header]:
        (last,) = connection.execute("SELECT coalesce(max(id), 0) FROM data").fetchone()
        for row in connection.execute("SELECT * FROM blocks WHERE id > ? ORDER BY id", (after,)):
            after += 1
            try:
                header = Header._make(row[:-1])
                is_sound = header.checksum() == row[-1] and header.id == after
            except (TypeError, struct.error):
                is_sound = False
            if not is_sound or min(header[:8]) < 0 or header.steps >= 2**31 or header.ending > 4:
                raise damaged(self.path, f"the header of block {after} cannot be read")
            yield header
        if after < last:
            raise damaged(self.path, f"the header of block {after + 1} is missing")


def _checked(text: bytes, checksum: int) -> bytes:
    if zlib.crc32(text) != checksum:
        raise ValueError("its checksum does not match")
    return text
