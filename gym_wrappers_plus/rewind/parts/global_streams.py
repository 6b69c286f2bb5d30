"""An env's own `np.random`, `random` and `action_space.sample()`, apart from its caller's."""

import itertools
import threading
from collections.abc import Callable
from typing import Any

from gym_wrappers_plus.core.streams import stream_seed
from gym_wrappers_plus.rewind.parts.base import Part
from gym_wrappers_plus.rewind.parts.spaces import SharedSpaces
from gym_wrappers_plus.rewind.values.raw_memory import GlobalState, global_generators, seeded_global_state

_swapping = threading.RLock()  # swaps that ended out of order would leave the caller with an env's streams
_unseeded_envs = itertools.count()


class GlobalStreams(Part):
    """Swaps the env's own state into the global generators while it steps, so that it can be rewound alone.

    The env gets that state at a seeded reset or at the first capture. Until then it draws from the caller's.
    """

    def __init__(self, spaces: SharedSpaces) -> None:
        self._spaces, self._generators = spaces, global_generators()
        self._own: GlobalState | None = None
        self._callers: GlobalState | None = None  # set aside while the env's own is swapped in

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function that steps or resets the env, on the env's own streams."""
        if self._own is None:
            return function(*arguments)
        generators = self._generators
        try:
            _swapping.acquire()  # on Python 3.14, Ctrl-C can leave a lock held as `with` is entered
            try:
                self._callers = generators.read()
                generators.write(self._own)
                self._spaces.lend(generators.generator)
                return function(*arguments)
            finally:
                own = generators.read()
                if self._callers is not None and own != self._own:  # else all states share one copy
                    self._own = own
                self._swap_back()
        finally:
            try:  # noqa: SIM105 (`suppress` is Python code, which Ctrl-C could stop before the release)
                _swapping.release()
            except RuntimeError:  # interrupted while it waited
                pass

    def capture(self, saver: object = None) -> GlobalState:
        if self._own is None:
            self._own = _derive_from(self._generators.read())
        return self._own

    def restore(self, saved: GlobalState | None, loader: object = None) -> None:
        self._swap_back()  # in case a Ctrl-C cut that short
        self._own = saved

    def reseed_layer(self, seed: int) -> None:
        """Redraw the env's streams."""
        self._own = seeded_global_state(stream_seed(seed, "global generators"))

    def get_stream_state(self) -> GlobalState | None:
        """Return where the env's streams stand."""
        return self._own

    def _swap_back(self) -> None:
        if self._callers is not None:
            self._generators.write(self._callers)
            self._spaces.take_back(self._generators.generator)
            self._callers = None


def _derive_from(callers: GlobalState) -> GlobalState:
    """Make an unseeded env's state. A program that seeds either global generator repeats, yet no two envs agree."""
    numpy, _, python, _ = callers
    salt = next(_unseeded_envs)
    numpy, numpy_normal, _, _ = seeded_global_state(stream_seed(salt, numpy.hex()))
    _, _, python, python_normal = seeded_global_state(stream_seed(salt, python.hex()))
    return numpy, numpy_normal, python, python_normal
