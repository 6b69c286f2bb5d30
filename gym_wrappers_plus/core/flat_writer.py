"""Gymnasium's `flatten`, for one value or a whole batch, written straight into an array."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray


class FlatWriter:
    """Writes values of a space in the layout of `gymnasium.spaces.flatten`."""

    def __init__(self, owner: str, role: str, space: Space[Any]) -> None:
        flat: Space[Any]
        try:
            flat = spaces.flatten_space(space)
        except NotImplementedError:
            flat = space
        if not isinstance(flat, spaces.Box):
            raise TypeError(f"{owner} needs an {role} space that flattens to a Box, got {space}")
        self.flat_space: spaces.Box = flat
        self._complaint = f"{owner} needs the {role} to be a point of"
        self._leaves: list[tuple[tuple[Any, ...], Space[Any], slice]] = []
        self._add_leaves(space, ())

    @property
    def is_one_hot(self) -> bool:
        """Whether only zeros and ones are written, which any dtype holds."""
        kinds = spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
        return all(isinstance(space, kinds) for _, space, _ in self._leaves)

    def write(self, out: NDArray[Any], value: Any) -> None:
        """Fill `out`, of shape (size,) for one value or (N, size) for a batch."""
        for path, space, span in self._leaves:
            leaf, target = value, out[..., span]
            for key in path:
                leaf = leaf[key]
            if isinstance(space, spaces.Box | spaces.MultiBinary):
                array = np.asarray(leaf)
                if array.size != target.size:
                    raise ValueError(f"{self._complaint} {space}, got {leaf!r}")
                target[...] = array.reshape(target.shape)
            elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
                self._write_one_hot(target, space, leaf)
            elif out.ndim == 1:
                target[...] = spaces.flatten(space, leaf)
            else:
                target[...] = [spaces.flatten(space, each) for each in leaf]

    def _write_one_hot(self, out: NDArray[Any], space: Any, value: Any) -> None:
        out[...] = 0
        is_discrete = isinstance(space, spaces.Discrete)
        if is_discrete and out.ndim == 1 and isinstance(value, int | np.integer):  # the common case
            index = int(value) - int(space.start)
            if 0 <= index < len(out):
                out[index] = 1
                return
        values = np.asarray(value)
        if values.shape == out.shape[:-1] + space.shape and values.dtype.kind in "iu":
            sizes = np.ravel(space.n if is_discrete else space.nvec).astype(np.int64)
            indices = (values.astype(np.int64) - space.start).reshape(*out.shape[:-1], -1)
            if ((indices >= 0) & (indices < sizes)).all():
                np.put_along_axis(out, indices + (sizes.cumsum() - sizes), 1, axis=-1)
                return
        raise ValueError(f"{self._complaint} {space}, got {value!r}")

    def _add_leaves(self, space: Space[Any], path: tuple[Any, ...]) -> None:
        if isinstance(space, spaces.Dict | spaces.Tuple):
            for key, inner in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
                self._add_leaves(inner, (*path, key))
        else:
            start = self._leaves[-1][2].stop if self._leaves else 0
            self._leaves.append((path, space, slice(start, start + spaces.flatdim(space))))
