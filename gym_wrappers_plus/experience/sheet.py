"""The rows that a recorder fills, and where it sends them."""

import math
import os
import secrets
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from gymnasium.envs.registration import EnvSpec
from numpy.typing import NDArray

from gym_wrappers_plus.core.checks import check_int
from gym_wrappers_plus.experience.blocks import REWARDS, Blocks, Ints, check_shape
from gym_wrappers_plus.experience.columns import Column
from gym_wrappers_plus.experience.file.codec import EnvInfo, spec_json
from gym_wrappers_plus.experience.file.database import full_path
from gym_wrappers_plus.experience.file.writer import Writer
from gym_wrappers_plus.experience.memory import EpisodeMemory
from gym_wrappers_plus.experience.trees import Columns, Name, as_numbers, fill, flatten, label

OWNER = "Recorder"

# Blocks are made shorter than `block_size` where their rows would take more than this.
_BLOCK_BYTES, _SHEET_BYTES = 2**28, 2**30


class Settings(NamedTuple):
    """The keywords of a `Recorder`."""

    memory: EpisodeMemory | None
    path: str | os.PathLike[str] | None
    info_keys: Iterable[str]
    final_value: Callable[[Any], Any] | None
    block_size: int


class Leaf:
    """One array of an observation or an action, and its column."""

    def __init__(self, name: Name, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.name, self.keys, self.shape, self.dtype = name, name[1:], shape, dtype
        self.column = Column(shape, dtype, 0)

    def pick(self, tree: Any, batch: tuple[int, ...] = ()) -> NDArray[Any]:
        """Return this leaf of a value, or of a batch: in the space's dtype, unless that would lose something."""
        try:
            for key in self.keys:
                tree = tree[key]
        except (LookupError, TypeError):
            raise ValueError(f"{OWNER} needs {label(self.name)}, as in the space, got {tree!r:.80}") from None
        array = np.asarray(tree)
        if array.dtype is not self.dtype:
            array = self._convert(as_numbers(OWNER, label(self.name), tree))
        if array.shape != batch + self.shape:
            if array.squeeze().shape != tuple(size for size in batch + self.shape if size != 1):
                raise ValueError(
                    f"{OWNER} needs {label(self.name)} of shape {batch + self.shape}, got shape {array.shape}"
                )
            return array.reshape(batch + self.shape)
        return array

    def _convert(self, array: NDArray[Any]) -> NDArray[Any]:
        if array.dtype.kind != "f":
            converted = array.astype(self.dtype)
            if (converted == array).all():
                return converted
        return array


class Sheet:
    """Row t * n_envs + i holds observation t of env i's current block, with its extras and the step taken from it."""

    def __init__(self, env: EnvInfo, spec: EnvSpec | None, n_envs: int, settings: Settings) -> None:
        memory, path, info_keys, self.final_value, block_size = settings
        self.block_size = check_int(OWNER, "block_size", block_size, 1)
        self.info_keys = _check_names([info_keys] if isinstance(info_keys, str) else info_keys)
        if not (self.final_value is None or callable(self.final_value)):
            raise TypeError(
                f"{OWNER} needs final_value to be a function of an observation, got {self.final_value!r}"
            )
        if not isinstance(memory, EpisodeMemory | None):
            raise TypeError(f"{OWNER} needs memory to be an EpisodeMemory, got {memory!r:.80}")
        self.memory = EpisodeMemory() if memory is None and path is None else memory
        self.n_envs, self.depth, self.structure = n_envs, 0, env.structure()
        leaves = [Leaf(name, space.shape, space.dtype) for name, space in flatten(env.trees()).items()]
        self.observations = [leaf for leaf in leaves if leaf.name[0] == "observations"]
        self.actions = [leaf for leaf in leaves if leaf.name[0] == "actions"]
        self.rewards = Column((), np.dtype(np.float64), 0)
        self.columns = {leaf.name: leaf.column for leaf in leaves} | {REWARDS: self.rewards}
        self.step_columns = [self.rewards, *(leaf.column for leaf in self.actions)]
        self.extras: dict[str, tuple[Column, Column]] = {}  # the values, and whether each was given
        self._watched = tuple(dict.fromkeys([*self.info_keys, "to_play", "action_mask"]))
        self._source = secrets.token_hex(8)
        self._check_memory({leaf.name: leaf.shape for leaf in leaves})
        self._limit_block_size()
        self.deepen()
        self._writer = None if path is None else Writer(full_path(path), env, spec_json(spec))

    def deepen(self) -> None:
        """Make room for longer blocks."""
        self.depth = max(min(2 * self.depth + 16, self.block_size + 1), self.depth + 1)
        for column in self.columns.values():
            column.resize(self.depth * self.n_envs)

    def check_extra(self, name: str, value: Any, batch: tuple[int, ...] = ()) -> NDArray[Any]:
        """Return an annotation or an info entry as an array of the shape that its name had before."""
        array = np.asarray(value) if type(value) is float else as_numbers(OWNER, repr(name), value)
        shape = array.shape[len(batch) :]
        if array.shape[: len(batch)] != batch:
            raise ValueError(f"{OWNER} needs {name!r} for each of {batch[0]} envs, got shape {array.shape}")
        if name in self.extras:
            check_shape(("extras", name), self.extras[name][0].shape, shape)
        else:
            self._check_memory({("extras", name): shape})
            if name == "to_play" and math.prod(shape) != 1:
                raise ValueError(f"{OWNER} needs to_play to be one number, got shape {shape}")
        return array

    def put_extra(self, name: str, rows: int | Ints, array: NDArray[Any]) -> None:
        """Write what `check_extra` returned."""
        if name not in self.extras:
            shape, capacity = array.shape[np.ndim(rows) :], self.depth * self.n_envs
            self.extras[name] = Column(shape, array.dtype, capacity), Column((), np.dtype(np.bool_), capacity)
            self.columns["extras", name], self.columns["present", name] = self.extras[name]
            self._limit_block_size()
        values, present = self.extras[name]
        values.put(rows, array)
        present.data[rows] = True

    def watched(self, info: dict[str, Any]) -> list[str]:
        """List the keys of an info that are to be recorded. A mask in several parts is, only if asked for."""
        return [
            key
            for key in self._watched
            if key in info and (key != "action_mask" or key in self.info_keys or _is_array(info[key]))
        ]

    def lacks_value(self, row: int) -> bool:
        """Tell whether `final_value` should supply the value of a row."""
        return self.final_value is not None and not (
            "value" in self.extras and self.extras["value"][1].data[row]
        )

    def put_final_value(self, row: int) -> None:
        """Ask `final_value` about the observation in a row."""
        assert self.final_value is not None
        observation = fill(self.structure.observations, lambda name: self.columns[name].data[row].copy())
        value = as_numbers(OWNER, "the result of final_value", self.final_value(observation))
        if value.size == 1:
            value = value.reshape(self.extras["value"][0].shape if "value" in self.extras else ())
        self.put_extra("value", row, self.check_extra("value", value))

    def clear_extras(self, rows: slice | Ints) -> None:
        """Forget the extras of some rows."""
        for values, present in self.extras.values():
            values.data[rows], present.data[rows] = 0, False

    def blocks(
        self, columns: Columns, steps: Ints, ends: Ints, starts: Ints, episodes: Ints, scores: Any
    ) -> Blocks:
        """Label rows of this sheet."""
        return Blocks(self.structure, columns, steps, ends, starts, episodes, self._source, scores)

    def deliver(self, blocks: Blocks) -> None:
        """Hand blocks to the file and to the memory. Each gets them even if the other fails."""
        try:
            if self._writer is not None:
                self._writer.write(blocks)
        finally:
            if self.memory is not None:
                self.memory.store_blocks(blocks)

    def close(self) -> None:
        """Close the file, if there is one."""
        if self._writer is not None:
            self._writer.close()

    def _check_memory(self, shapes: dict[Name, tuple[int, ...]]) -> None:
        if self.memory is not None:
            self.memory.check_fit(self.structure, shapes)

    def _limit_block_size(self) -> None:
        row_bytes = sum(column.row_bytes for column in self.columns.values())
        fitting = min(_BLOCK_BYTES, _SHEET_BYTES // self.n_envs) // row_bytes
        self.block_size = max(min(self.block_size, fitting), 1)


def _is_array(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype != object or all(each is None or _is_array(each) for each in value.flat)
    return isinstance(value, list) and all(np.isscalar(each) for each in value)


def _check_names(names: Iterable[str]) -> list[str]:
    listed = list(names)
    if not all(isinstance(name, str) for name in listed):
        raise TypeError(f"{OWNER} needs info_keys to be strings, got {listed!r}")
    return listed
