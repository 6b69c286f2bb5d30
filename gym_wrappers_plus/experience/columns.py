"""The growable columns of a memory: plain, in a ring, or compressed."""

import copy
import itertools
import math
from typing import Any, Self

import numpy as np
import zstandard
from numpy.typing import NDArray

from gym_wrappers_plus.experience.blocks import Ints
from gym_wrappers_plus.experience.gather import gather

_BYTES_OBJECT = 56  # what Python adds to each compressed image


class Column:
    """Rows of one shape. Its dtype widens to hold whatever it is given."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], capacity: int) -> None:
        self.shape, self.dtype = shape, dtype
        self.data: NDArray[Any] = np.zeros((capacity, *shape), dtype)

    @property
    def row_bytes(self) -> int:
        """The bytes that every row takes, whatever it holds."""
        return self.data.itemsize * math.prod(self.data.shape[1:])

    def widen(self, dtype: np.dtype[Any]) -> None:
        """Make the column able to hold `dtype` exactly."""
        self.dtype = np.promote_types(self.dtype, dtype)
        self.data = self.data.astype(self.dtype, copy=False)

    def write(self, row: int, values: NDArray[Any]) -> None:
        """Set consecutive rows."""
        self.put(slice(row, row + len(values)), values)

    def put(self, rows: int | slice | Ints, values: NDArray[Any]) -> None:
        """Set any rows of a plain column."""
        if values.dtype is not self.dtype:
            self.widen(values.dtype)
        self.data[rows] = values

    def take(self, rows: Ints) -> NDArray[Any]:
        """Return a copy of some rows."""
        # NumPy is as quick with single rows, and with small ones.
        if rows.ndim == 1 or self.data.strides[0] <= 16:
            return self.data.take(rows, 0)
        out = np.empty(rows.shape + self.shape, self.dtype)
        as_bytes = self.data.reshape(len(self.data), -1).view(np.uint8)
        gather(as_bytes, rows.reshape(len(rows), -1), out.ravel().view(np.uint8))
        return out

    def close_gaps(self, sources: Ints, targets: Ints, counts: Ints) -> None:
        """Move runs of rows, given in ascending order, towards the front."""
        width = math.prod(self.data.shape[1:])
        flat = self.data.reshape(-1)  # NumPy moves overlapping items in place only along a single axis
        for source, target, count in zip(sources * width, targets * width, counts * width, strict=True):
            if source != target:
                flat[target : target + count] = flat[source : source + count]

    def trimmed(self, count: int) -> Self:
        """Return a column that shares at least the first `count` rows."""
        column = copy.copy(self)
        column.data = self.data[:count]
        return column

    def resize(self, capacity: int) -> None:
        """Change the capacity. In place, so that a large column never exists twice."""
        shape = (capacity, *self.data.shape[1:])
        try:
            self.data.resize(shape)
        except ValueError:  # a pickle or a debugger also holds the array
            old, self.data = self.data, np.zeros(shape, self.data.dtype)
            self.data[: len(old)] = old[:capacity]


class RingColumn(Column):
    """Wide rows, which are costly to move. Row 0 may lie anywhere, so the gaps at the front close by turning."""

    _origin = 0  # the place of row 0 in `data`

    @staticmethod
    def suits(shape: tuple[int, ...], dtype: np.dtype[Any]) -> bool:
        """Tell whether rows are so wide that finding their places costs little beside reading them."""
        return math.prod(shape) * dtype.itemsize >= 256

    def write(self, row: int, values: NDArray[Any]) -> None:
        place = self._place(row)
        room = len(self.data) - place
        super().write(place, values[:room])
        if room < len(values):
            super().write(0, values[room:])

    def take(self, rows: Ints) -> NDArray[Any]:
        return super().take((rows + self._origin) % len(self.data) if self._origin else rows)

    def close_gaps(self, sources: Ints, targets: Ints, counts: Ints) -> None:
        """Leave the longest run where it is, and move the others up to it."""
        if not len(counts):
            return
        longest = int(counts.argmax())
        turn = int(sources[longest] - targets[longest])
        for i in [*reversed(range(longest)), *range(longest + 1, len(counts))]:
            self._move_around(sources[i], targets[i] + turn, counts[i])
        self._origin = self._place(turn)

    def trimmed(self, count: int) -> Self:
        return super().trimmed(len(self.data) if self._origin else count)

    def resize(self, capacity: int) -> None:
        """Change the capacity. The rows from the origin to the end of `data` go along with that end."""
        old = len(self.data)
        if capacity > old:
            super().resize(capacity)
        if self._origin:
            origin = max(self._origin + capacity - old, 0)
            self._move(self._origin, origin, min(old - self._origin, capacity))
            self._origin = origin
        if capacity < old:
            super().resize(capacity)

    def _place(self, row: int) -> int:
        return (row + self._origin) % len(self.data)

    def _move(self, source: int, target: int, count: int) -> None:
        rows = self.data.reshape(-1).view(f"V{self.row_bytes}")  # NumPy moves to the back one item at a time
        rows[target : target + count] = rows[source : source + count]

    def _move_around(self, source: int, target: int, count: int) -> None:
        """Move rows in pieces that do not cross the end of `data`."""
        end = len(self.data) - self._origin
        cuts = sorted({0, count, *(end - row for row in (source, target) if 0 < end - row < count)})
        for first, stop in sorted(itertools.pairwise(cuts), reverse=bool(target > source)):
            self._move(self._place(source + first), self._place(target + first), stop - first)


class PackedColumn(Column):
    """Images, each compressed by itself so that any of them can be sampled."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], capacity: int) -> None:
        self.shape, self.dtype = shape, dtype
        self.data = np.zeros(capacity, object)
        # An image keeps the dtype that it came in; its first byte is a place in this list.
        self._dtypes = [dtype]

    @staticmethod
    def suits(shape: tuple[int, ...], dtype: np.dtype[Any]) -> bool:
        """Tell whether rows are images, and large enough to gain."""
        return len(shape) >= 2 and math.prod(shape) * dtype.itemsize >= 512

    def write(self, row: int, values: NDArray[Any]) -> None:
        if values.dtype not in self._dtypes:
            self._dtypes.append(values.dtype)
            self.dtype = np.promote_types(self.dtype, values.dtype)
        tag, compress = bytes([self._dtypes.index(values.dtype)]), zstandard.ZstdCompressor(level=1).compress
        self.data[row : row + len(values)] = [tag + compress(image.tobytes()) for image in values]

    def sizes(self, row: int, count: int) -> NDArray[np.int32]:
        """Return the bytes that the images in some consecutive rows take."""
        return np.fromiter(map(len, self.data[row : row + count]), np.int32, count) + _BYTES_OBJECT

    def take(self, rows: Ints) -> NDArray[Any]:
        out = np.empty((rows.size, math.prod(self.shape)), self.dtype)
        decompress = zstandard.ZstdDecompressor().decompress
        unpacked: dict[int, int] = {}  # stacks and windows overlap
        for i, row in enumerate(rows.ravel().tolist()):
            if unpacked.setdefault(row, i) == i:
                packed = self.data[row]
                out[i] = np.frombuffer(decompress(packed[1:]), self._dtypes[packed[0]])
            else:
                out[i] = out[unpacked[row]]
        return out.reshape(rows.shape + self.shape)
