"""The base of whatever holds episodes and builds each when it is asked for."""

import abc
import operator
from collections.abc import Iterator, Sequence
from typing import overload

from gym_wrappers_plus.experience.episode import Episode


class LazyEpisodes(Sequence[Episode]):
    """Indexing, slicing and iteration, from `__len__` and `_read`."""

    @abc.abstractmethod
    def _read(self, indices: Sequence[int]) -> Iterator[Episode]:
        """Yield the episodes at some valid indices."""

    def _read_one(self, index: int) -> Episode:
        return next(self._read([index]))

    @overload
    def __getitem__(self, index: int) -> Episode: ...
    @overload
    def __getitem__(self, index: slice) -> list[Episode]: ...
    def __getitem__(self, index: int | slice) -> Episode | list[Episode]:
        if isinstance(index, slice):
            return list(self._read(range(len(self))[index]))
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"{self!r} has no index {index}")
        return self._read_one(operator.index(index) % len(self))

    def __iter__(self) -> Iterator[Episode]:
        return self._read(range(len(self)))
