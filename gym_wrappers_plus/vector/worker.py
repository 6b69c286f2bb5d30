"""A child process that holds a `Share` and runs its methods on request."""

import contextlib
import os
import pickle
import signal
import time
import traceback
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
from gymnasium.vector.utils import clear_mpi_env_vars

from gym_wrappers_plus.vector.share import Share

SPIN_SECONDS = 0.0005  # a core that sleeps between steps wakes slowly, so poll for this long first


class WorkerDiedError(RuntimeError):
    """A worker process of a vector env is gone."""


class Worker:
    """The parent's end. Each `send` is answered by one `receive`."""

    def __init__(self, context: Any, name: str, *share_args: Any) -> None:
        self._pipe, child_pipe = context.Pipe()
        self._process = context.Process(
            target=_serve, args=(child_pipe, self._pipe, share_args), name=name, daemon=True
        )
        self._has_answered = False
        with child_pipe, clear_mpi_env_vars():
            self._process.start()

    def send(self, request: bytes) -> None:
        """Send a pickled pair: the name of a method of `Share`, and its arguments."""
        try:
            self._pipe.send_bytes(request)
        except OSError:
            raise self._death() from None

    def receive(self) -> list[Any] | Exception:
        """Return the results of the request, or the exception that it raised."""
        try:
            reply: list[Any] | Exception = pickle.loads(_await(self._pipe))
        except (EOFError, OSError):
            raise self._death() from None
        self._has_answered = True
        return reply

    def dismiss(self) -> None:
        """Ask the process to close its envs and end."""
        with self._pipe, contextlib.suppress(OSError):
            self._pipe.send_bytes(b"")

    def join(self, deadline: float) -> None:
        """Wait for the process to end, and kill it if `time.monotonic()` reaches `deadline` first."""
        self._process.join(max(0.0, deadline - time.monotonic()))
        self._process.kill()
        self._process.join()

    def _death(self) -> WorkerDiedError:
        self._process.join(1)
        code = self._process.exitcode
        cause = f"signal {-code}, {signal.strsignal(-code)}" if code and code < 0 else f"exit code {code}"
        hint = "" if self._has_answered else ' as it started (a script needs `if __name__ == "__main__":`)'
        return WorkerDiedError(f"{self._process.name} died{hint}: {cause}. The vector env is now closed.")


def _await(pipe: Connection) -> bytes:
    deadline = time.perf_counter() + SPIN_SECONDS
    while hasattr(os, "sched_yield") and time.perf_counter() < deadline and not pipe.poll():
        os.sched_yield()  # the other end may be waiting for this very core
    return pipe.recv_bytes()


def _serve(pipe: Connection, parent_pipe: Connection, share_args: tuple[Any, ...]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # an inherited handler could keep the parent from exiting
    parent_pipe.close()  # so that the parent's death shows as the end of the pipe
    with contextlib.closing(Share(*share_args)) as share, contextlib.suppress(EOFError, OSError):
        while request := _await(pipe):
            pipe.send_bytes(_answer(share, request))


def _answer(share: Share, request: bytes) -> bytes:
    try:
        method, args = pickle.loads(request)
        return dumps(getattr(share, method)(*args))
    except Exception as error:
        note = f"Raised in a worker process:\n{traceback.format_exc()}"
        try:
            portable = pickle.loads(dumps(error))
        except Exception:  # not every exception survives pickling
            portable = RuntimeError(repr(error))
        portable.add_note(note)
        return dumps(portable)


def dumps(message: Any) -> bytes:
    """Pickle a message, which may hold lambdas and classes that were defined in a notebook."""
    return bytes(cloudpickle.dumps(message))
