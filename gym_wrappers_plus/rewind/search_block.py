"""`with env.search():`, which leaves the env as it was wherever an error or a Ctrl-C falls."""

import contextlib
import inspect
import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from gym_wrappers_plus.core.checks import check_bool


class SearchBlock:
    """In a `with` statement, gives the state of a single or vector `Rewindable`, and restores it on the way out.

    No `try` can cover the first instruction of `__exit__`. So for the length of the block a signal handler stands in
    for the user's, and puts off a first Ctrl-C that falls within `__enter__` or `__exit__`.
    """

    def __init__(self, env: Any, planning: bool, set_planning: Callable[[bool], bool]) -> None:
        self._env, self._set_planning = env, set_planning
        self._switches_planning = check_bool("Rewindable", "planning", planning)
        self._root: Any = None
        self._users_handler: Any = None
        self._held_signal: tuple[Any, ...] | None = None  # the arguments for the user's handler

    def __enter__(self) -> Any:
        self._users_handler = _ctrl_c_handler()
        if self._users_handler is not None:
            signal.signal(signal.SIGINT, self._on_ctrl_c)
        try:
            if self._switches_planning:
                # A search around this one may have it on.
                self._switches_planning = not self._set_planning(True)
            self._root = self._env.get_state()
            if self._held_signal is not None:
                self._deliver_held_signal()
        except BaseException:
            self.__exit__()
            raise
        return self._root

    def __exit__(self, *error: object) -> None:
        try:
            self._go_back()
        except KeyboardInterrupt:
            self._go_back()
            raise
        finally:
            if _ctrl_c_handler() == self._on_ctrl_c:  # else the block has installed one of its own
                signal.signal(signal.SIGINT, self._users_handler)
            if self._held_signal is not None:
                self._deliver_held_signal()

    def _go_back(self) -> None:
        if self._root is not None:
            self._env.set_state(self._root)
        if self._switches_planning:
            self._set_planning(False)

    def _on_ctrl_c(self, *arguments: Any) -> None:
        if self._held_signal is None and self._is_entering_or_exiting():
            self._held_signal = arguments
        else:
            self._users_handler(*arguments)

    def _is_entering_or_exiting(self) -> bool:
        methods = SearchBlock.__enter__.__code__, SearchBlock.__exit__.__code__
        frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
        return any(frame.f_code in methods and frame.f_locals["self"] is self for frame in frames)

    def _deliver_held_signal(self) -> None:
        arguments, self._held_signal = self._held_signal, None
        self._users_handler(*arguments or ())


@contextlib.contextmanager
def holding_back_ctrl_c() -> Iterator[None]:
    """Put off a first Ctrl-C until the end of a block that must not be cut short. A second gets through."""
    handler = _ctrl_c_handler()
    if handler is None:
        yield
        return
    held: list[tuple[Any, ...]] = []

    def hold(*arguments: Any) -> None:
        held.append(arguments)
        signal.signal(signal.SIGINT, handler)

    signal.signal(signal.SIGINT, hold)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        for arguments in held:
            handler(*arguments)


def _ctrl_c_handler() -> Callable[..., Any] | None:
    """Return the Python function that handles Ctrl-C, or None if Ctrl-C cannot interrupt this thread."""
    handler = signal.getsignal(signal.SIGINT)
    return handler if callable(handler) and threading.current_thread() is threading.main_thread() else None
