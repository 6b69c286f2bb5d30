"""Appending blocks to a recording."""

import contextlib
import math
import os
import secrets
import sqlite3
import threading
import time
import weakref
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import zstandard

from gym_wrappers_plus.experience.blocks import REWARDS, Blocks
from gym_wrappers_plus.experience.file import database
from gym_wrappers_plus.experience.file.codec import MAX_BLOCK_BYTES, EnvInfo, Header, Layout, data_checksum
from gym_wrappers_plus.experience.file.database import RecordingError
from gym_wrappers_plus.experience.file.reader import Reader

_Packed = tuple[Header, str, bytes]  # a header that lacks its ids, a layout, and compressed columns


class Writer:
    """Appends to a recording, which it creates if need be. After `close`, or in another process, it enrols anew."""

    def __init__(self, path: Path, env: EnvInfo, spec: str) -> None:
        self._path, self._env, self._spec = path, env, spec
        self._backlog: list[_Packed] = []  # what a full disk refused
        self._enrolment: _Enrolment | None = None
        self._enrolled()

    def write(self, blocks: Blocks) -> None:
        """Commit blocks. If that fails, they are tried again with the next ones and at `close`."""
        enrolment = self._enrolled()
        self._backlog += enrolment.pack(blocks)
        self._flush(enrolment)

    def close(self) -> None:
        """Mark this writer as done. The last to do so leaves the recording as a single file."""
        if self._enrolment is not None and self._enrolment.pid == os.getpid():
            self._flush(self._enrolment)
            self._enrolment.close()
        self._enrolment = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_enrolment": None, "_backlog": []}

    def _flush(self, enrolment: "_Enrolment") -> None:
        if self._backlog:
            enrolment.commit(self._backlog)
            self._backlog = []

    def _enrolled(self) -> "_Enrolment":
        if self._enrolment is None or self._enrolment.pid != os.getpid():
            self._enrolment, self._backlog = _Enrolment(self._path, self._env, self._spec), []
            weakref.finalize(self, self._enrolment.close_quietly)
        return self._enrolment


class _Enrolment:
    """One row of the table `writers`, with the lock that shows it to be alive."""

    def __init__(self, path: Path, env: EnvInfo, spec: str) -> None:
        self.path, self.pid = path, os.getpid()
        self._connection: sqlite3.Connection | None = None
        self._lock: sqlite3.Connection | None = None
        self._layout_ids: dict[str, int] = {}
        self._layout: tuple[Any, str] = None, ""
        self._compress = zstandard.ZstdCompressor(level=1).compress
        self._mutex = threading.RLock()
        try:
            self._enrol(env, spec)
        except BaseException:
            self._release()
            raise
        _enrolments.add(self)

    def pack(self, blocks: Blocks) -> list[_Packed]:
        """Compress blocks."""
        columns = blocks.columns
        kinds = [(name, rows.dtype, rows.shape[1:]) for name, rows in columns.items()]
        if kinds != self._layout[0]:
            self._layout = kinds, Layout.text_of(columns)
        layout, packed, stop = self._layout[1], [], 0
        scores = [math.nan] * len(blocks.steps) if blocks.scores is None else blocks.scores.tolist()
        numbers = (
            blocks.episodes.tolist(),
            blocks.starts.tolist(),
            blocks.steps.tolist(),
            blocks.ends.tolist(),
        )
        for episode, start, steps, end, score in zip(*numbers, scores, strict=True):
            first, stop = stop, stop + steps + 1
            raw = b"".join([rows[first:stop] for rows in columns.values()])  # type: ignore[misc]
            if len(raw) > MAX_BLOCK_BYTES:
                raise ValueError(f"a block takes at most {MAX_BLOCK_BYTES:,} bytes, got {len(raw):,}")
            data, reward = self._compress(raw), float(np.add.reduce(columns[REWARDS][first : stop - 1]))
            header = Header(
                0, 0, episode, start, steps, end, 0, 0, data_checksum(layout.encode(), data), reward, score
            )
            packed.append((header, layout, data))
        return packed

    def commit(self, packed: list[_Packed]) -> None:
        """Add blocks in one transaction."""
        layout_ids = dict(self._layout_ids)
        with self._transaction() as connection:
            now = time.time_ns()
            for header, layout, data in packed:
                if layout not in layout_ids:
                    connection.execute("INSERT OR IGNORE INTO layouts VALUES (NULL, ?)", (layout,))
                    found = connection.execute("SELECT id FROM layouts WHERE columns = ?", (layout,))
                    (layout_ids[layout],) = found.fetchone()
                block = connection.execute("INSERT INTO data VALUES (NULL, ?)", (data,)).lastrowid
                row = Header._make((block, self._id, *header[2:6], now, layout_ids[layout], *header[8:]))
                connection.execute(
                    "INSERT INTO blocks VALUES (?,?,?,?,?,?,?,?,?,?,?,?)", (*row, row.checksum())
                )
        self._layout_ids = layout_ids

    def close(self) -> None:
        """Mark this writer as closed, and any that were killed too: their -wal is in hand."""
        if self._lock is None or self.pid != os.getpid():
            return
        try:
            with self._transaction() as connection:
                for writer in database.unclosed_writers(connection):
                    if writer == self._id or not database.is_alive(self.path, writer):
                        connection.execute("UPDATE writers SET closed = 1 WHERE id = ?", (writer,))
                        if writer != self._id:
                            database.lock_path(self.path, writer).unlink(missing_ok=True)
            with self._connected() as connection:
                _checkpoint(connection)
        finally:
            self._release()

    def close_quietly(self) -> None:
        """Close for an owner that never did. If that fails, the -wal stays, and nothing is lost."""
        with contextlib.suppress(OSError, RecordingError):
            self.close()

    def disconnect(self) -> None:
        """Drop the connection until it is next needed."""
        with self._mutex:
            if self._connection is not None:
                database.disconnect(self._connection, self.path)
                self._connection = None

    def _enrol(self, env: EnvInfo, spec: str) -> None:
        text = env.to_json()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self._connected("mode=rwc") as connection:
            if not database.is_recording(connection, self.path):
                _persist(connection, "PRAGMA journal_mode = WAL", b"wal")
        with self._transaction() as connection:
            if database.is_recording(connection, self.path):
                database.check_wal(connection, self.path)
                if (held := Reader(connection, self.path).env) != EnvInfo.from_json(text):
                    raise RecordingError(f"{self.path} is a recording of {held}, so it cannot take {env}")
            else:
                for statement in database.SCHEMA:
                    connection.execute(statement)
                token = secrets.token_hex(16)
                checksum = zlib.crc32((token + text).encode())
                connection.execute("INSERT INTO recording VALUES (?, ?, ?)", (token, text, checksum))
            added = connection.execute(
                "INSERT INTO writers VALUES (NULL, ?, ?, 0)", (spec, zlib.crc32(spec.encode()))
            )
            self._id = added.lastrowid or 0
            self._lock = database.hold_lock(self.path, self._id)
        with self._connected() as connection:
            _checkpoint(connection)  # so that the main file alone shows that it is not whole

    def _release(self) -> None:
        self.disconnect()
        if self._lock is not None:
            self._lock.close()
            self._lock = None
            database.lock_path(self.path, self._id).unlink(missing_ok=True)

    @contextlib.contextmanager
    def _connected(self, options: str = "mode=rw") -> Iterator[sqlite3.Connection]:
        with self._mutex:
            try:
                if self._connection is None:
                    self._connection = database.connect(self.path, options)
                    self._connection.execute("PRAGMA synchronous = NORMAL")
                yield self._connection
            except sqlite3.Error as error:
                raise database.explain(self.path, error) from error

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._connected() as connection, connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection


def _checkpoint(connection: sqlite3.Connection) -> None:
    _persist(connection, "PRAGMA wal_checkpoint(FULL)", 0)


def _persist(connection: sqlite3.Connection, pragma: str, success: object) -> None:
    """Repeat a pragma that does not wait for other processes by itself."""
    deadline = time.monotonic() + database.PATIENCE
    while time.monotonic() < deadline:
        try:
            if connection.execute(pragma).fetchone()[0] == success:
                return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                raise
        time.sleep(0.005)
    raise TimeoutError(f"another process has kept the recording locked, so {pragma} could not run")


def _disconnect_all() -> None:
    """A forked child would believe that it held the locks of an inherited connection, and could corrupt the file."""
    for enrolment in list(_enrolments):
        enrolment.disconnect()


_enrolments: weakref.WeakSet[_Enrolment] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_disconnect_all)
