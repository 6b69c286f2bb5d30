"""Random generators as raw memory, where their own accessors are too slow.

This is the one place that knows how Python and NumPy lay them out. `tests/rewind/test_raw_memory.py` fails if that
changes.
"""

import ctypes
import functools
import random
import struct
import threading
from typing import Any, TypeAlias

import numpy as np

PYTHON_GLOBAL: Any = random.random.__self__  # type: ignore[attr-defined]
NUMPY_GLOBAL: Any = np.random.random.__self__  # type: ignore[attr-defined]

# Both global generators: NumPy's twister and its spare normal, then Python's twister and its spare normal.
# Normals are drawn in pairs, and the second waits for the next call.
GlobalState: TypeAlias = tuple[bytes, bytes, bytes, float | None]

_WORDS = 624  # of 32 bits, in a Mersenne Twister; beside them lies the index of the next to use
_WORD_BYTES = 4 * _WORDS
_LAST_INDEX = struct.pack("i", _WORDS)  # at which the next draw computes new words
_SPARE_NORMAL = struct.Struct("id")  # in NumPy: whether there is one, and its value
_NO_SPARE_NORMAL = _SPARE_NORMAL.pack(0, 0.0)
_MULTIPLIERS = np.random.PCG64(0).random_raw(_WORDS) | np.uint64(1)
_UNKNOWN_LAYOUT = "Rewindable does not know how this Python or NumPy stores its generators"


def memory_at(address: int, size: int, owner: object = None) -> memoryview:
    """Return a writable view of `size` bytes. It keeps `owner` alive, and nothing else."""
    array: Any = (ctypes.c_char * size).from_address(address)
    array.owner = owner
    return memoryview(array).cast("B")


def _native_fields(value: object) -> memoryview:
    """Return a view of the C fields of an object."""
    header = object.__basicsize__
    return memory_at(id(value) + header, type(value).__basicsize__ - header, value)


class Pcg64State(bytes):
    """A copy of a `pcg64_memory`. It pickles as NumPy's own dict, which is the same on every platform."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        bits = _scratch_pcg64(threading.get_ident())
        pcg64_memory(bits)[:] = self
        return dict, (bits.state,)


@functools.lru_cache(maxsize=4096)
def pcg64_memory(bits: np.random.PCG64) -> memoryview:
    """Return a view of the state of NumPy's default bit generator. It is ten times quicker than `bits.state`."""
    if type(bits) is not np.random.PCG64:
        raise ValueError(f"The state of a PCG64 does not fit a {type(bits).__name__}")
    return _native_fields(bits)[_find_pcg64_state() :]


@functools.lru_cache
def _scratch_pcg64(thread: int) -> np.random.PCG64:
    """Return a bit generator that only one thread writes to. Making a new one would double the time to pickle."""
    return np.random.PCG64(0)


@functools.cache
def _find_pcg64_state() -> int:
    """Find where among its fields a `PCG64` starts its state, by giving one a value to look for."""
    probe, twin, marker = np.random.PCG64(0), np.random.PCG64(1), 0x12345678
    probe.state = {**probe.state, "has_uint32": 1, "uinteger": marker}
    twin.state = probe.state
    start = _native_fields(probe).tobytes().index(struct.pack("iI", 1, marker))
    # The twins would differ if there were more than the state here, such as a pointer.
    if _native_fields(probe)[start:] != _native_fields(twin)[start:]:
        raise RuntimeError(_UNKNOWN_LAYOUT)
    return start


class GlobalGenerators:
    """Reads and writes the state of `np.random` and `random`, in under a microsecond where their accessors take 50.

    Attributes:
        generator: A `Generator` that draws from the same stream as `np.random`.
    """

    def __init__(self) -> None:
        twister = np.random.get_bit_generator()  # type: ignore[attr-defined, unused-ignore]
        if type(twister) is not np.random.MT19937:  # a user's own choice, whose draws then go unseen
            twister = np.random.MT19937()
        self.generator = np.random.Generator(twister)
        size = _WORD_BYTES + len(_LAST_INDEX)
        self._numpy = memory_at(twister.ctypes.state_address, size, twister)
        self._numpy_normal = _native_fields(NUMPY_GLOBAL)[_find_spare_normal() :][: _SPARE_NORMAL.size]
        self._python = _native_fields(PYTHON_GLOBAL)[:size]

        # Check the layout against the accessors, before anything is written.
        numpy, (_, (*words, index), _) = twister.state["state"], PYTHON_GLOBAL.getstate()
        expected = [*numpy["key"].tolist(), numpy["pos"], index, *words]
        if [*self._numpy.cast("I"), *self._python.cast("I")] != expected:
            raise RuntimeError(_UNKNOWN_LAYOUT)

    def __reduce__(self) -> tuple[Any, ...]:
        return global_generators, ()

    def read(self) -> GlobalState:
        """Return where both generators stand."""
        numpy, numpy_normal = self._numpy.tobytes(), self._numpy_normal.tobytes()
        return numpy, numpy_normal, self._python.tobytes(), PYTHON_GLOBAL.gauss_next

    def write(self, state: GlobalState) -> None:
        """Put both generators in a state."""
        self._numpy[:], self._numpy_normal[:], self._python[:], PYTHON_GLOBAL.gauss_next = state


@functools.cache
def global_generators() -> GlobalGenerators:
    """Return the `GlobalGenerators` of this process."""
    return GlobalGenerators()


def seeded_global_state(seed: int) -> GlobalState:
    """Make a state from a seed of 63 well-mixed bits, far more quickly than seeding the generators would."""
    words = (_MULTIPLIERS * np.uint64(seed)).tobytes()
    return words[:_WORD_BYTES] + _LAST_INDEX, _NO_SPARE_NORMAL, _LAST_INDEX + words[_WORD_BYTES:], None


def _find_spare_normal() -> int:
    """Find where among its fields a `RandomState` keeps its spare normal, by giving one a value to look for."""
    probe, marker = np.random.RandomState(0), 0.123456789
    probe.set_state(probe.get_state(legacy=False) | {"has_gauss": 1, "gauss": marker})
    return _native_fields(probe).tobytes().index(_SPARE_NORMAL.pack(1, marker))
