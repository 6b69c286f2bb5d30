"""SplitMix64 (Steele, Lea and Flood 2014) for kernels: a stream is one int64, so each env can own one."""

import numpy as np
from numpy.typing import NDArray

from gym_wrappers_plus.core.jit import lean_kernel

INCREMENT = np.uint64(0x9E3779B97F4A7C15)  # what a draw adds to a stream


@lean_kernel
def scramble(state: np.uint64) -> np.uint64:
    """Turn the state of a stream into its 64 random bits."""
    z = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@lean_kernel
def random_bits(streams: NDArray[np.int64], i: int) -> np.uint64:
    """Advance the stream `streams[i]` and return 64 random bits."""
    state = np.uint64(streams[i]) + INCREMENT
    streams[i] = np.int64(state)
    return scramble(state)


@lean_kernel
def random_below(streams: NDArray[np.int64], i: int, n: int) -> int:
    """Draw an integer from [0, n), for n far below 2**32."""
    return int(np.int64(((random_bits(streams, i) >> np.uint64(32)) * np.uint64(n)) >> np.uint64(32)))
