"""The growable columns of a memory, plain or compressed."""

import math
from typing import Any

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
        if (
            rows.ndim == 1 or self.data.strides[0] <= 16
        ):  # NumPy is as quick with single rows, and with small ones
            return self.data.take(rows, 0)
        out = np.empty(rows.shape + self.shape, self.dtype)
        as_bytes = self.data.reshape(len(self.data), -1).view(np.uint8)
        gather(as_bytes, rows.reshape(len(rows), -1), out.ravel().view(np.uint8))
        return out

    def move(self, source: int, target: int, count: int) -> None:
        """Move rows towards the front."""
        width = math.prod(self.data.shape[1:])
        flat = self.data.reshape(-1)  # NumPy moves overlapping items in place only along a single axis
        flat[target * width : (target + count) * width] = flat[source * width : (source + count) * width]

    def resize(self, capacity: int) -> None:
        """Change the capacity. In place, so that a large column never exists twice."""
        shape = (capacity, *self.data.shape[1:])
        try:
            self.data.resize(shape)
        except ValueError:  # a pickle or a debugger also holds the array
            old, self.data = self.data, np.zeros(shape, self.data.dtype)
            self.data[: len(old)] = old[:capacity]


class PackedColumn(Column):
    """Images, each compressed by itself so that any of them can be sampled."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], capacity: int) -> None:
        self.shape, self.dtype = shape, dtype
        self.data = np.zeros(capacity, object)
        self._dtypes = [
            dtype
        ]  # an image keeps the dtype that it came in; its first byte is a place in this list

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
