"""Reading scattered rows of a large column, where the time goes to waiting for memory."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from gym_wrappers_plus.core.jit import kernel
from gym_wrappers_plus.experience.blocks import Ints

_CACHE_LINE, _MOST_PREFETCHED = 64, 1024  # bytes; the processor itself follows a longer read
LOOK_AHEAD = 16  # windows


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(typing_context: Any, address: Any) -> Any:
    """Ask the processor to fetch an address. It is only a hint, and never faults."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading, keep_close, is_data = map(cgutils.int32_t, (0, 3, 1))
        builder.call(
            function, [builder.inttoptr(arguments[0], cgutils.voidptr_t), for_reading, keep_close, is_data]
        )

    return types.void(types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def _copy(typing_context: Any, target: Any, source: Any, size: Any) -> Any:
    """Call memcpy on two addresses."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointers = (builder.inttoptr(address, cgutils.voidptr_t) for address in arguments[:2])
        cgutils.raw_memcpy(builder, *pointers, arguments[2], 1)

    return types.void(types.int64, types.int64, types.int64), generate


@kernel
def prefetch(column: NDArray[Any], row: int, count: int) -> None:
    """Start fetching `count` rows of a contiguous column."""
    first = np.int64(column.ctypes.data) + row * column.strides[0]
    stop = first + min(count * column.strides[0], _MOST_PREFETCHED)
    for address in range(first & -_CACHE_LINE, stop, _CACHE_LINE):
        _prefetch(address)


@kernel
def gather(column: NDArray[np.uint8], rows: Ints, out: NDArray[np.uint8]) -> None:
    """Copy the rows of each window, a line of `rows`. Consecutive rows go in one piece."""
    width = rows.shape[1]
    size, source, target = column.shape[1], np.int64(column.ctypes.data), np.int64(out.ctypes.data)
    for i in range(len(rows)):
        if i + LOOK_AHEAD < len(rows):
            prefetch(column, rows[i + LOOK_AHEAD, 0], width)
        k = 0
        while k < width:
            row, count = rows[i, k], 1
            while k + count < width and rows[i, np.uint64(k + count)] == row + count:
                count += 1
            _copy(target, source + row * size, count * size)
            target += count * size
            k += count
