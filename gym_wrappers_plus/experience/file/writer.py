"""Appending blocks to a recording."""

import functools
import itertools
import secrets
import sqlite3
import time
import zlib
from io import FileIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import zstandard

from gym_wrappers_plus.experience.atomic import Call, notify_after_fork
from gym_wrappers_plus.experience.blocks import REWARDS, Blocks
from gym_wrappers_plus.experience.copying import pack_runs
from gym_wrappers_plus.experience.file import database, locks
from gym_wrappers_plus.experience.file.codec import (
    MAX_BLOCK_BYTES,
    EnvInfo,
    Header,
    Layout,
    WriterInfo,
    header_checksums,
    stored_floats,
)
from gym_wrappers_plus.experience.file.database import RecordingError
from gym_wrappers_plus.experience.file.journal import SYNC_SECONDS, Journal
from gym_wrappers_plus.experience.file.reader import Reader

_WAL_BYTES = 2**24  # about the most that one writer adds to the -wal before it merges it
_COMMIT_BYTES = 3 * 4096  # the pages that any commit adds
_ROWS_AT_ONCE = 32  # in one INSERT, which SQLite takes faster than single rows
_SMALL_BLOCK_BYTES = 2**14


class LateScore(NamedTuple):
    """The score of a game that turned out, in the next reset, to have ended with an episode."""

    episode: int
    score: float


class _Commit(NamedTuple):
    """A writer's latest block, and the connection through which it was committed."""

    block: int
    data_checksum: int
    connection_number: int


class Writer:
    """Appends to a recording, which it creates if need be.

    After `close`, as a copy, or in a forked child, it enrols anew as another of the recording's writers.
    """

    def __init__(self, path: Path, env: EnvInfo, info: WriterInfo) -> None:
        self._path, self._env, self._info = path, env, info
        self.queue: list[Blocks | LateScore] = []  # what is still to be committed
        self.sync_due: float | None = None  # by `time.monotonic`
        self._journal = Journal(path)
        self._id: int | None = None  # in the table `writers`
        self._life_lock: FileIO | sqlite3.Connection | None = None
        self._latest = _Commit(0, 0, 0)
        self._unmerged_bytes = 0
        self._layout_ids: dict[bytes, int] = {}
        self._kinds: list[Any] = []  # the names, dtypes and shapes of the latest columns
        self._layout = b""  # their text
        # Entropy coding costs a small block more time than everything else, and saves it few bytes.
        quick = zstandard.ZstdCompressionParameters.from_level(-4, hash_log=9, min_match=7)
        self._compress_small = zstandard.ZstdCompressor(compression_params=quick).compress
        self._compress_large = zstandard.ZstdCompressor(level=1).compress
        notify_after_fork(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Writer, (self._path, self._env, self._info)

    def after_fork(self) -> None:
        """Leave the queue and the lock to the parent."""
        if self._life_lock is not None:
            self._life_lock.close()
        self.queue.clear()
        self._id, self._life_lock, self.sync_due = None, None, None

    def enrol(self) -> None:
        """Become one of the recording's writers, or refuse the file."""
        self._journal.create()
        try:
            self._journal.commit(self._add_writer)
            self._sync()  # so that the main file alone shows that it is not whole
        except BaseException:
            self._leave()
            raise

    def flush(self) -> None:
        """Commit the queue, and sync if that is due. What fails stays in the queue, and is committed only once."""
        if self.queue and self._id is None:
            self.enrol()
        while self.queue:
            self.sync_due = self.sync_due or time.monotonic() + SYNC_SECONDS
            if isinstance(item := self.queue[0], LateScore):
                self._journal.commit(lambda connection: self._set_score(connection, item))
            else:
                self._commit_blocks(item)
        if self._unmerged_bytes > _WAL_BYTES:
            self._sync()
        elif self.sync_due and time.monotonic() >= self.sync_due:
            age = self._journal.seconds_since_sync()
            if (
                0 <= age < SYNC_SECONDS
            ):  # another writer has synced, which covers all that was committed by then
                self.sync_due = time.monotonic() + SYNC_SECONDS - age
            else:
                self._sync()

    def close(self) -> None:
        """Commit the queue, and mark this writer as done. If that fails, it can be tried again."""
        self.flush()
        if self._id is not None:
            self._journal.commit(self._mark_closed)
            self._sync()
        self._leave()

    def _sync(self) -> None:
        self._journal.sync()
        self.sync_due, self._unmerged_bytes = None, 0

    def _leave(self) -> None:
        if self._life_lock is not None:
            self._life_lock.close()
        if self._id is not None:
            locks.life_file(self._path, self._id).unlink(missing_ok=True)
        self._id, self._life_lock, self.sync_due = None, None, None
        self._journal.close()

    def _add_writer(self, connection: sqlite3.Connection) -> list[Call]:
        env_text, info_text = self._env.to_json(), self._info.to_json()
        if database.is_recording(connection, self._path):
            database.check_wal(connection, self._path)
            if (held := Reader(connection, self._path).env) != EnvInfo.from_json(env_text):
                raise RecordingError(f"{self._path} is a recording of {held}, so it cannot take {self._env}")
        else:
            for statement in database.CREATION:
                connection.execute(statement)
            token = secrets.token_hex(16)
            checksum = zlib.crc32((token + env_text).encode())
            connection.execute("INSERT INTO recording VALUES (?, ?, ?)", (token, env_text, checksum))
        connection.execute(database.CHECKPOINT_TABLE)
        row = info_text, zlib.crc32(info_text.encode())
        writer = connection.execute("INSERT INTO writers VALUES (NULL, ?, ?, 0)", row).lastrowid or 0
        self._life_lock, self._layout_ids = locks.show_alive(self._path, writer), {}
        return [(vars(self).update, {"_id": writer, "_latest": _Commit(0, 0, self._journal.n_connections)})]

    def _mark_closed(self, connection: sqlite3.Connection) -> list[Call]:
        """Mark this writer as closed, and any that were killed too, since what they committed is all here."""
        self._check_nothing_lost(connection)
        for writer in database.unclosed_writers(connection):
            if writer == self._id or not locks.is_alive(self._path, writer):
                connection.execute("UPDATE writers SET closed = 1 WHERE id = ?", (writer,))
                if writer != self._id:
                    locks.life_file(self._path, writer).unlink(missing_ok=True)
        return []

    def _check_nothing_lost(self, connection: sqlite3.Connection) -> None:
        """After connecting anew, make sure that the file still has this writer and its latest block."""
        latest = self._latest
        if latest.connection_number == self._journal.n_connections:
            return
        is_listed = connection.execute("UPDATE writers SET closed = 0 WHERE id = ?", (self._id,)).rowcount
        query = "SELECT 1 FROM blocks WHERE id = ? AND data_checksum = ?"
        has_block = (
            not latest.block or connection.execute(query, (latest.block, latest.data_checksum)).fetchall()
        )
        if not (is_listed and has_block):
            raise RecordingError(f"{self._path} has lost steps of this recorder: it or its -wal was replaced")
        self._unmerged_bytes += _WAL_BYTES  # the main file may need its mark again

    def _commit_blocks(self, blocks: Blocks) -> None:
        layout, data = self._layout_of(blocks), self._compress(blocks)
        self._journal.commit(lambda connection: self._insert(connection, blocks, layout, data))

    def _layout_of(self, blocks: Blocks) -> bytes:
        kinds = [(name, rows.dtype, rows.shape[1:]) for name, rows in blocks.columns.items()]
        if kinds != self._kinds:
            vars(self).update(_kinds=kinds, _layout=Layout.text_of(blocks.columns).encode())
        return self._layout

    def _compress(self, blocks: Blocks) -> list[bytearray]:
        """Return the data of each block. SQLite's module takes a bytearray faster than bytes."""
        columns: list[Any] = list(blocks.columns.values())
        is_single = len(blocks.summaries) == 1
        raws: list[Any] = [b"".join(columns)] if is_single else pack_runs(columns, blocks.edges())
        largest = max(map(len, raws))
        if largest > MAX_BLOCK_BYTES:
            self.queue.pop(0)
            raise ValueError(f"a block takes at most {MAX_BLOCK_BYTES:,} bytes, got {largest:,}")
        small, large = self._compress_small, self._compress_large
        return [bytearray(small(raw) if len(raw) < _SMALL_BLOCK_BYTES else large(raw)) for raw in raws]

    def _insert(
        self, connection: sqlite3.Connection, blocks: Blocks, layout: bytes, data: list[bytearray]
    ) -> list[Call]:
        self._check_nothing_lost(connection)
        layout_id = self._layout_ids.get(layout) or _add_layout(connection, layout.decode())
        n, last_id = len(data), _insert_rows(connection, "data (columns)", 1, data)
        episodes, starts, steps, endings, _, scores = zip(*blocks.summaries.tolist(), strict=True)
        data_checksums = list(map(zlib.crc32, data, [zlib.crc32(layout)] * n))
        columns: list[Any] = [
            range(last_id - n + 1, last_id + 1),
            [self._id] * n,
            episodes,
            starts,
            steps,
            endings,
        ]
        columns += [time.time_ns()] * n, [layout_id] * n, data_checksums
        columns += stored_floats(_reward_sums(blocks)), stored_floats(scores)
        rows = zip(*columns, header_checksums(*columns), strict=True)
        _insert_rows(connection, "blocks", len(columns) + 1, list(itertools.chain.from_iterable(rows)))
        self._unmerged_bytes += _COMMIT_BYTES + sum(map(len, data))
        return [
            (self.queue.pop, 0),
            (self._layout_ids.setdefault, layout, layout_id),
            (setattr, self, "_latest", _Commit(last_id, data_checksums[-1], self._journal.n_connections)),
        ]

    def _set_score(self, connection: sqlite3.Connection, late: LateScore) -> list[Call]:
        query = "SELECT * FROM blocks WHERE writer = ? AND episode = ? ORDER BY id DESC LIMIT 1"
        for *fields, checksum in connection.execute(query, (self._id, late.episode)).fetchall():
            header = Header._make(fields)
            if header.score is None and header.checksum() == checksum:
                values = late.score, header._replace(score=late.score).checksum(), header.id
                connection.execute("UPDATE blocks SET score = ?, checksum = ? WHERE id = ?", values)
        return [(self.queue.pop, 0)]


def _reward_sums(blocks: Blocks) -> list[float]:
    if len(blocks.summaries) == 1:
        return [float(np.add.reduce(blocks.columns[REWARDS]))]
    sums: list[float] = np.add.reduceat(blocks.columns[REWARDS], blocks.edges()[:-1]).tolist()
    return sums


def _add_layout(connection: sqlite3.Connection, text: str) -> int:
    connection.execute("INSERT OR IGNORE INTO layouts VALUES (NULL, ?)", (text,))
    (layout_id,) = connection.execute("SELECT id FROM layouts WHERE columns = ?", (text,)).fetchone()
    return int(layout_id)


def _insert_rows(connection: sqlite3.Connection, table: str, width: int, values: list[Any]) -> int:
    """Insert rows whose `width` values stand end to end, and return the id of the last."""
    for first in range(0, len(values), _ROWS_AT_ONCE * width):
        some = values[first : first + _ROWS_AT_ONCE * width]
        cursor = connection.execute(_insert_statement(table, width, len(some) // width), some)
    return cursor.lastrowid or 0


@functools.cache
def _insert_statement(table: str, width: int, n_rows: int) -> str:
    row = f"({', '.join('?' * width)})"
    return f"INSERT INTO {table} VALUES {', '.join([row] * n_rows)}"
