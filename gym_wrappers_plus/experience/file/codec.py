"""Blocks as the rows of a recording hold them: a header, a layout and compressed columns, each under a CRC-32."""

import itertools
import json
import math
import struct
import time
import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import zstandard

from gym_wrappers_plus.experience.blocks import REWARDS, Blocks
from gym_wrappers_plus.experience.copying import pack_runs
from gym_wrappers_plus.experience.schema import Schema
from gym_wrappers_plus.experience.trees import Columns, Name

MAX_BLOCK_BYTES = 900_000_000  # unpacked; SQLite holds a gigabyte in a row

_SMALL_BLOCK_BYTES = 2**14
_HEADER = struct.Struct("<9q2d")
_DTYPES = {np.dtype(code).newbyteorder(order).str for code in "?bBhHiIqQefdg" for order in ("<", ">")}


class Header(NamedTuple):
    """A row of the table `blocks`, less its checksum."""

    id: int
    writer: int
    episode: int
    start: int
    steps: int
    ending: int
    time: int  # nanoseconds since 1970
    layout: int
    data_checksum: int
    reward: float | None  # SQLite holds NaN as NULL
    score: float | None

    def checksum(self) -> int:
        """Return the CRC-32 of the fields."""
        *integers, reward, score = self
        return zlib.crc32(_HEADER.pack(*integers, *_stored_floats([reward, score])))


def _stored_floats(values: Iterable[float | None]) -> list[float]:
    """Return floats with one NaN, which stands for NULL, and one zero, since SQLite keeps the sign of neither."""
    return [math.nan if each is None or each != each else each + 0.0 for each in values]


HEADERS = np.dtype([(name, float if name in ("reward", "score") else np.int64) for name in Header._fields])


class Layout:
    """The name, dtype and row shape of each column in a block's data."""

    def __init__(self, text: bytes, schema: Schema) -> None:
        self._columns: list[tuple[Name, np.dtype[Any], tuple[int, ...]]] = []
        for name, dtype, shape in json.loads(text):
            if dtype not in _DTYPES or not all(type(size) is int and size >= 0 for size in shape):
                raise ValueError(f"the column {name} has dtype {dtype} and shape {shape}")
            self._columns.append((tuple(name), np.dtype(dtype), tuple(shape)))
        shapes = {name: shape for name, _, shape in self._columns}
        needed = {field.name: field.shape for field in schema.fields()} | {REWARDS: ()}
        for name in [name for name in shapes if name[0] == "extras"]:
            needed |= {name: shapes[name], ("present", name[1]): ()}
        if shapes != needed:
            raise ValueError("its columns do not fit the spaces")
        self._row_bytes = sum(dtype.itemsize * math.prod(shape) for _, dtype, shape in self._columns)

    def unpack(self, data: bytes, n_rows: int, decompressor: zstandard.ZstdDecompressor) -> Columns:
        """Return read-only columns. Nothing is unpacked past the size that the header states."""
        size, frame_size = n_rows * self._row_bytes, zstandard.frame_content_size(data)
        if frame_size != size or size > MAX_BLOCK_BYTES:
            raise ValueError(f"its columns are stated to take {size:,} bytes, and unpack to {frame_size:,}")
        raw, offset, columns = decompressor.decompress(data), 0, {}
        for name, dtype, shape in self._columns:
            columns[name] = np.ndarray((n_rows, *shape), dtype, raw, offset)
            offset += columns[name].nbytes
        return columns


def data_checksum(layout: bytes, data: bytes) -> int:
    """Return the CRC-32 of a layout's text followed by a block's data."""
    return zlib.crc32(data, zlib.crc32(layout))


class EncodedBlocks(NamedTuple):
    """Blocks that are compressed, and wait for their place in a recording."""

    summaries: list[tuple[Any, ...]]  # each as in `SUMMARY`
    rewards: list[float]  # the sum of each
    layout: bytes
    data: list[bytearray]  # SQLite's module takes a bytearray faster than bytes
    data_checksums: list[int]

    def header_values(self, first_id: int, writer: int, layout_id: int) -> list[Any]:
        """Return the rows of the table `blocks` end to end: each `Header`, and then its checksum."""
        episodes, starts, steps, endings, _, scores = zip(*self.summaries, strict=True)
        count = len(self.data)
        columns: list[Any] = [
            range(first_id, first_id + count),
            [writer] * count,
            episodes,
            starts,
            steps,
            endings,
        ]
        columns += [time.time_ns()] * count, [layout_id] * count, self.data_checksums
        columns += _stored_floats(self.rewards), _stored_floats(scores)
        checksums = map(zlib.crc32, map(_HEADER.pack, *columns))
        return list(itertools.chain.from_iterable(zip(*columns, checksums, strict=True)))


class Encoder:
    """Compresses blocks for one writer."""

    def __init__(self) -> None:
        # Entropy coding costs a small block more time than everything else, and saves it few bytes.
        quick = zstandard.ZstdCompressionParameters.from_level(-4, hash_log=9, min_match=7)
        self._compress_small = zstandard.ZstdCompressor(compression_params=quick).compress
        self._compress_large = zstandard.ZstdCompressor(level=1).compress
        self._layouts: dict[tuple[Any, ...], bytes] = {}  # by the names, dtypes and shapes of the columns

    def encode(self, blocks: Blocks) -> EncodedBlocks:
        """Compress each block by itself, or refuse one that is too large."""
        columns: list[Any] = list(blocks.columns.values())
        raws: list[Any]
        if len(blocks.summaries) == 1:
            raws, rewards = [b"".join(columns)], [float(np.add.reduce(blocks.columns[REWARDS]))]
        else:
            edges = blocks.edges()
            raws = pack_runs(columns, edges)
            rewards = np.add.reduceat(blocks.columns[REWARDS], edges[:-1]).tolist()
        if (largest := max(map(len, raws))) > MAX_BLOCK_BYTES:
            raise ValueError(f"a block takes at most {MAX_BLOCK_BYTES:,} bytes, got {largest:,}")
        small, large, layout = self._compress_small, self._compress_large, self._layout_of(blocks.columns)
        data = [bytearray(small(raw) if len(raw) < _SMALL_BLOCK_BYTES else large(raw)) for raw in raws]
        checksums = list(map(zlib.crc32, data, itertools.repeat(zlib.crc32(layout))))  # as `data_checksum`
        return EncodedBlocks(blocks.summaries.tolist(), rewards, layout, data, checksums)

    def _layout_of(self, columns: Columns) -> bytes:
        kinds = tuple([(name, rows.dtype, rows.shape[1:]) for name, rows in columns.items()])
        if (layout := self._layouts.get(kinds)) is None:
            listed = [[name, dtype.str, shape] for name, dtype, shape in kinds]
            layout = self._layouts[kinds] = json.dumps(listed).encode()
        return layout
