"""A writer's connection to a recording: its transactions, and the care of the -wal that they go to."""

import contextlib
import os
import sqlite3
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from gym_wrappers_plus.experience.atomic import Call, at_once, locked
from gym_wrappers_plus.experience.file import database
from gym_wrappers_plus.experience.file.locks import ConnectionLocks

_Result = TypeVar("_Result")

_connected: set["WriterConnection"] = set()


class WriterConnection:
    """Connects when it is needed, and anew after a fork or if its side files were taken away."""

    _lock = threading.RLock()  # one for the process: held while any of these is in use, and across a fork

    def __init__(self, path: Path) -> None:
        self.path = path
        self.n_connections = 0  # so far; the recording may have changed in any way between two
        self._connection: sqlite3.Connection | None = None
        self._locks: ConnectionLocks | None = None
        self._side_files = [os.fspath(database.side_file(path, suffix)) for suffix in ("wal", "shm")]
        self._inodes: list[int] | None = None  # of the side files, once the connection is ready
        self._is_in_turn = False

    @locked
    def create(self) -> None:
        """Make an empty database, unless the file exists."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        try:
            database.connect(self.path, "mode=rwc").close()
        except sqlite3.Error as error:
            raise database.explain(self.path, error) from error

    def commit(self, change: Callable[[sqlite3.Connection], list[Call]]) -> None:
        """Run `change` in a transaction. The calls that it returns are made with the commit, or not at all."""

        def transact(connection: sqlite3.Connection) -> None:
            connection.execute("BEGIN IMMEDIATE")
            at_once((connection.commit,), *change(connection))

        self._in_turn(transact)

    def seconds_since_sync(self) -> float:
        """Return how long ago any writer called `sync`."""
        (then,) = self._in_turn(
            lambda connection: connection.execute("SELECT time FROM checkpoint").fetchone()
        )
        return time.time() - float(then)

    def sync(self) -> None:
        """Make all commits durable, and merge the -wal into the main file unless a reader is using it."""
        self._in_turn(_sync)

    @locked
    def close(self) -> None:
        """Disconnect. If no writer is left, the recording becomes a single file."""
        had_locks = self._locks is not None
        self._disconnect()
        if had_locks:  # they kept SQLite from tidying up
            with (
                contextlib.suppress(OSError, database.RecordingError),
                database.reading(self.path) as reader,
            ):
                reader.execute("PRAGMA schema_version")

    @locked
    def _in_turn(self, work: Callable[[sqlite3.Connection], _Result]) -> _Result:
        """Run `work` while no other writer, in any process, is writing."""
        try:
            self._is_in_turn = True
            if self._inodes is None or self._inodes != _inodes(self._side_files):
                self._reconnect()
            assert self._connection is not None and self._locks is not None  # noqa: PT018
            self._locks.take_turn()
            if self._connection.in_transaction:  # as repeated Ctrl-C can leave it
                self._connection.rollback()
            return work(self._connection)
        except sqlite3.Error as error:
            raise database.explain(self.path, error) from error
        finally:
            try:
                self._end_turn()
            except BaseException:  # Ctrl-C again, and other writers must not be left waiting
                self._end_turn()
                raise

    def _end_turn(self) -> None:
        if self._connection is not None and self._connection.in_transaction:
            self._connection.rollback()
        if self._locks is not None:
            self._locks.end_turn()
        self._is_in_turn = False

    def _reconnect(self) -> None:
        if self._inodes is not None:
            self._rescue_wal()
        self._disconnect()
        self.n_connections += 1
        _connected.add(self)
        self._connection = connection = database.connect(self.path, "mode=rw")
        # Refuses another program's file before anything changes it.
        database.is_recording(connection, self.path)
        _turn_on_wal(connection)
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute("PRAGMA wal_autocheckpoint = 0")
        connection.execute("PRAGMA schema_version").fetchall()  # opens the side files
        self._locks = ConnectionLocks(self.path)
        self._inodes = _inodes(self._side_files)

    def _rescue_wal(self) -> None:
        """Merge a -wal that was deleted, which this connection still has open, unless another has been begun."""
        assert self._connection is not None and self._locks is not None  # noqa: PT018
        self._locks.take_turn()
        if not database.wal_size(self.path):
            is_blocked, _, _ = self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
            if is_blocked:
                raise OSError(f"{self.path}-wal was deleted, and a reader keeps its steps from being saved")
        for each in [each for each in _connected if each.path == self.path]:
            each._disconnect()  # the connections of one process share the side files

    def _disconnect(self) -> None:
        self._inodes = None
        if (connection := self._connection) is not None:
            self._connection = None
            database.disconnect(connection, self.path)
        if self._locks is not None:
            self._locks.close()
            self._locks = None
        _connected.discard(self)


def is_writing() -> bool:
    """Tell whether this process is in the midst of writing to a recording."""
    return any(each._is_in_turn for each in list(_connected))


def _sync(connection: sqlite3.Connection) -> None:
    """Sync and merge the -wal, and renew the mark by which `database.check_wal` tells a merged -wal from a lost one."""
    try:
        connection.execute("PRAGMA synchronous = FULL")
        # As the newest page, the mark reaches the main file only if all others do.
        connection.execute("UPDATE checkpoint SET time = ?, is_whole = 1", (time.time(),))
        connection.execute("PRAGMA synchronous = NORMAL")
        _, n_pages, n_merged = connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
        if n_merged < n_pages:
            return
        # A crash from here to the last statement leaves the mark 0 in the -wal too, so that time is kept short.
        connection.execute("UPDATE checkpoint SET is_whole = 0")
        connection.execute("PRAGMA synchronous = OFF")
        _, n_pages, _ = connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
        if n_pages > 1:  # the -wal still holds old pages, which must not come back after a power cut
            connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute("UPDATE checkpoint SET is_whole = 1")
    finally:
        connection.execute("PRAGMA synchronous = NORMAL")


def _turn_on_wal(connection: sqlite3.Connection) -> None:
    """Repeat this pragma, which does not wait for other processes by itself."""
    deadline = time.monotonic() + database.PATIENCE
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
        time.sleep(0.005)


def _inodes(paths: list[str]) -> list[int]:
    try:
        return [os.stat(each).st_ino for each in paths]  # noqa: PTH116 (at every commit, so speed counts)
    except FileNotFoundError:
        return []


def _before_fork() -> None:
    """Disconnect. A child would believe that it held an inherited connection's locks, and could corrupt the file."""
    WriterConnection._lock.acquire()
    for each in list(_connected):
        each._disconnect()


def _after_fork_in_parent() -> None:
    WriterConnection._lock.release()


def _after_fork_in_child() -> None:
    WriterConnection._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
    )
