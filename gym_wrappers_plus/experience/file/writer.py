"""Appending blocks to a recording."""

import functools
import secrets
import sqlite3
import time
import zlib
from io import FileIO
from pathlib import Path
from typing import Any, NamedTuple

from gym_wrappers_plus.experience.atomic import Call, notify_after_fork, setting
from gym_wrappers_plus.experience.blocks import Blocks
from gym_wrappers_plus.experience.file import database, locks
from gym_wrappers_plus.experience.file.codec import EncodedBlocks, Encoder, Header
from gym_wrappers_plus.experience.file.connection import WriterConnection
from gym_wrappers_plus.experience.file.database import RecordingError
from gym_wrappers_plus.experience.file.metadata import EnvInfo, WriterInfo
from gym_wrappers_plus.experience.file.reader import Reader

SYNC_SECONDS = 1.0  # the longest that a commit waits to be synced while recording goes on

_WAL_BYTES = 2**24  # about the most that one writer adds to the -wal before it merges it
_COMMIT_BYTES = 3 * 4096  # the pages that any commit adds
_ROWS_AT_ONCE = 32  # in one INSERT, which SQLite takes faster than single rows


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
        self._database = WriterConnection(path)
        self._id: int | None = None  # in the table `writers`
        self._life_lock: FileIO | sqlite3.Connection | None = None
        self._latest = _Commit(0, 0, 0)
        self._unmerged_bytes = 0
        self._layout_ids: dict[bytes, int] = {}
        self._encoder = Encoder()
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
        self._database.create()
        try:
            self._database.commit(self._add_writer)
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
                self._database.commit(lambda connection: self._set_score(connection, item))
            else:
                self._commit_blocks(item)
        if self._unmerged_bytes > _WAL_BYTES:
            self._sync()
        elif self.sync_due and time.monotonic() >= self.sync_due:
            age = self._database.seconds_since_sync()
            if 0 <= age < SYNC_SECONDS:  # another writer has synced all that was committed by then
                self.sync_due = time.monotonic() + SYNC_SECONDS - age
            else:
                self._sync()

    def close(self) -> None:
        """Commit the queue, and mark this writer as done. If that fails, it can be tried again."""
        self.flush()
        if self._id is not None:
            self._database.commit(self._mark_closed)
            self._sync()
        self._leave()

    def _sync(self) -> None:
        self._database.sync()
        self.sync_due, self._unmerged_bytes = None, 0

    def _leave(self) -> None:
        if self._life_lock is not None:
            self._life_lock.close()
        if self._id is not None:
            locks.life_file(self._path, self._id).unlink(missing_ok=True)
        self._id, self._life_lock, self.sync_due = None, None, None
        self._database.close()

    def _add_writer(self, connection: sqlite3.Connection) -> list[Call]:
        env_text, info_text = self._env.to_json(), self._info.to_json()
        if reader := Reader.open(connection, self._path):
            if (held := reader.env) != EnvInfo.from_json(env_text):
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
        return [setting(self, _id=writer, _latest=_Commit(0, 0, self._database.n_connections))]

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
        if latest.connection_number == self._database.n_connections:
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
        try:
            encoded = self._encoder.encode(blocks)
        except ValueError:  # no later try would succeed
            self.queue.pop(0)
            raise
        self._database.commit(lambda connection: self._insert(connection, encoded))

    def _insert(self, connection: sqlite3.Connection, blocks: EncodedBlocks) -> list[Call]:
        assert self._id is not None
        self._check_nothing_lost(connection)
        layout_id = self._layout_ids.get(blocks.layout) or _add_layout(connection, blocks.layout.decode())
        last_id = _insert_rows(connection, "data (columns)", 1, blocks.data)
        headers = blocks.header_values(last_id - len(blocks.data) + 1, self._id, layout_id)
        _insert_rows(connection, "blocks", len(Header._fields) + 1, headers)
        self._unmerged_bytes += _COMMIT_BYTES + sum(map(len, blocks.data))
        latest = _Commit(last_id, blocks.data_checksums[-1], self._database.n_connections)
        return [
            (self.queue.pop, 0),
            (self._layout_ids.setdefault, blocks.layout, layout_id),
            (setattr, self, "_latest", latest),
        ]

    def _set_score(self, connection: sqlite3.Connection, late: LateScore) -> list[Call]:
        query = "SELECT * FROM blocks WHERE writer = ? AND episode = ? ORDER BY id DESC LIMIT 1"
        for *fields, checksum in connection.execute(query, (self._id, late.episode)).fetchall():
            header = Header._make(fields)
            if header.score is None and header.checksum() == checksum:
                values = late.score, header._replace(score=late.score).checksum(), header.id
                connection.execute("UPDATE blocks SET score = ?, checksum = ? WHERE id = ?", values)
        return [(self.queue.pop, 0)]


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
