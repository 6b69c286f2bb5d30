"""What the rows of a recording hold: headers, layouts, compressed columns and the env, each under a CRC-32."""

import dataclasses
import json
import math
import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import zstandard
from gymnasium import Space
from gymnasium.envs.registration import EnvSpec, WrapperSpec

from gym_wrappers_plus.experience.blocks import REWARDS
from gym_wrappers_plus.experience.file import spaces
from gym_wrappers_plus.experience.players import known_payoffs
from gym_wrappers_plus.experience.schema import Schema
from gym_wrappers_plus.experience.trees import Columns, Name

MAX_BLOCK_BYTES = 900_000_000  # unpacked; SQLite holds a gigabyte in a row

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
        return zlib.crc32(_HEADER.pack(*integers, *stored_floats([reward, score])))


def header_checksums(*columns: Iterable[Any]) -> Iterator[int]:
    """Yield the checksums of many headers, given field by field, with the floats as `stored_floats` gives them."""
    return map(zlib.crc32, map(_HEADER.pack, *columns))


def stored_floats(values: Iterable[float | None]) -> list[float]:
    """Return floats with one NaN, which stands for NULL, and one zero, since SQLite keeps the sign of neither."""
    return [math.nan if each is None or each != each else each + 0.0 for each in values]


HEADERS = np.dtype([(name, float if name in ("reward", "score") else np.int64) for name in Header._fields])


class EnvInfo(NamedTuple):
    """What every writer of a file must agree on."""

    id: str | None
    observation_space: Space[Any]
    action_space: Space[Any]

    @classmethod
    def from_json(cls, text: str | bytes) -> "EnvInfo":
        """Read what `to_json` wrote."""
        data = json.loads(text)
        return cls(
            data["id"],
            spaces.space_from_data(data["observation_space"]),
            spaces.space_from_data(data["action_space"]),
        )

    def to_json(self) -> str:
        """Write the ID and the spaces."""
        observations, actions = (
            spaces.space_to_data(self.observation_space),
            spaces.space_to_data(self.action_space),
        )
        return json.dumps({"id": self.id, "observation_space": observations, "action_space": actions})

    def schema(self) -> Schema:
        """Describe the observations and the actions."""
        return Schema.of_spaces("Recorder", self.observation_space, self.action_space)

    def __str__(self) -> str:
        return f"{self.id or 'an env with no ID'} ({self.observation_space}, {self.action_space})"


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

    @staticmethod
    def text_of(columns: Columns) -> str:
        """Write the layout of some columns."""
        return json.dumps([[name, rows.dtype.str, rows.shape[1:]] for name, rows in columns.items()])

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


class WriterInfo(NamedTuple):
    """What the writers of one file may differ in."""

    spec: dict[str, Any] | None  # of the env under the recorder
    payoffs: str | None

    @classmethod
    def of(cls, spec: EnvSpec | None, payoffs: str | None) -> "WriterInfo":
        """Describe an env. What JSON cannot hold becomes the name of its type."""
        return cls(_plain(spec), payoffs)

    @classmethod
    def from_json(cls, text: str | bytes) -> "WriterInfo":
        """Read what `to_json` wrote."""
        spec = dict(json.loads(text) or {})
        payoffs = known_payoffs(spec.pop("payoffs", None))
        return cls(spec or None, payoffs)

    def to_json(self) -> str:
        """Write the spec, with the payoffs as one more entry."""
        return json.dumps((self.spec or {}) | {"payoffs": self.payoffs} if self.payoffs else self.spec)


def _plain(value: Any) -> Any:
    if isinstance(value, EnvSpec | WrapperSpec):
        return {
            field.name: _plain(getattr(value, field.name))
            for field in dataclasses.fields(value)
            if field.init
        }
    if isinstance(value, dict):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, np.ndarray):
        return _plain(value.tolist())
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    return value if isinstance(value, str | int | float | None) else type(value).__name__
