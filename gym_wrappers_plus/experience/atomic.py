"""Changes that stay whole under Ctrl-C, threads and forks.

The rule throughout `experience/` is to prepare a change where no reader looks, and then publish it with `at_once`.
A kernel that Python calls writes into arrays that it is given and returns none, since Numba turns a Ctrl-C during
that return into a `SystemError`.
"""

import collections
import functools
import itertools
import operator
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Protocol, TypeAlias, TypeVar, cast

Call: TypeAlias = tuple[Any, ...]  # a function written in C, followed by its arguments

_Method = TypeVar("_Method", bound=Callable[..., Any])


def at_once(*calls: Call) -> None:
    """Make several calls with no `KeyboardInterrupt` between them.

    Python raises from a signal only while it runs Python code, and here none runs. So each function must be written
    in C, as `setattr` and `list.append` are. Only the first may fail, or be a kernel, whose first call compiles it.

    >>> waiting, done = ["block"], []
    >>> at_once((done.append, waiting[0]), (waiting.pop, 0))
    >>> waiting, done
    ([], ['block'])
    """
    collections.deque(itertools.starmap(operator.call, calls), 0)


def setting(owner: object, **attributes: Any) -> Call:
    """Return the call that sets some attributes, for `at_once`."""
    return vars(owner).update, attributes


def locked(method: _Method) -> _Method:
    """Run a method under its object's `_lock`, which is an `RLock` or a `FairLock`.

    A `with` statement would not do: on Python 3.14, Ctrl-C as it is entered leaves the lock held.
    """

    @functools.wraps(method)
    def run(*args: Any, **kwargs: Any) -> Any:
        lock = args[0]._lock  # naming `self` would have each call build the arguments anew
        try:
            lock.acquire()
            return method(*args, **kwargs)
        finally:
            try:  # noqa: SIM105 (`suppress` is Python code, which Ctrl-C could stop before the release)
                lock.release()
            except RuntimeError:  # interrupted while it waited for the lock
                pass

    return cast(_Method, run)


class FairLock:
    """A lock that threads get in turn. A busy thread would take a plain one back before the others wake.

    A thread that holds it must not ask for it again.
    """

    def __init__(self) -> None:
        self.after_fork()
        notify_after_fork(self)

    def after_fork(self) -> None:
        """Start afresh, since a thread that held the lock does not exist in the child."""
        self._lock = threading.RLock()  # held by the thread that is next in line
        self._turn = threading.RLock()
        self.release = self._turn.release

    @locked
    def acquire(self) -> None:
        """Wait for this thread's turn."""
        self._turn.acquire()


class _ForkAware(Protocol):
    def after_fork(self) -> None: ...


_fork_aware: weakref.WeakSet[_ForkAware] = weakref.WeakSet()


def notify_after_fork(listener: _ForkAware) -> None:
    """Have `listener.after_fork()` called in each forked child, for as long as the listener lives."""
    _fork_aware.add(listener)


def _notify() -> None:
    for listener in list(_fork_aware):
        listener.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_notify)
