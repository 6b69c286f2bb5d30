"""Large attributes that steps leave alone, such as a graph or a map, are neither saved nor loaded again.

Telling that nothing changed takes a few passes at C speed, where copying takes a Python call for each container.
"""

import itertools
import operator
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from gym_wrappers_plus.rewind.values import saving
from gym_wrappers_plus.rewind.values.classify import IMMUTABLE_TYPES, slots_of
from gym_wrappers_plus.rewind.values.saving import Loader, Saver

LARGE = 16  # containers and objects in one attribute
_USES_TO_PAY_OFF = 4  # captures and restores that must skip an attribute, to repay the making of its watch
_PAUSE = 64  # captures before an attribute is watched again, after a watch that did not pay off
_NEVER_CHANGE = (
    saving.SavedReference,
    saving.SavedReadOnlyArray,
    saving.SavedHandle,
    saving.SavedLocalFunction,
)


class LargeAttributes:
    """Watches the large attributes of a stack. It puts those that have not changed in a memo, as done already."""

    def __init__(self) -> None:
        self.watches: dict[tuple[int, str], _Watch] = {}
        self._pauses: dict[tuple[int, str], int] = {}

    def watch(self, saver: Saver) -> None:
        """Start to watch the large attributes that a saver has just saved."""
        for attributes, name in saver.large:
            key = id(attributes), name
            self._pauses[key] = self._pauses.get(key, 0) - 1
            if self._pauses[key] < 0:
                self._pauses[key] = _PAUSE
                watch = _Watch(attributes, name)
                if watch.start(saver.memo):
                    self.watches[key] = watch

    def skip_saving(self, saver: Saver) -> None:
        """Make a saver reuse what was saved of the unchanged attributes."""
        for watch in self._unchanged():
            saver.memo.update(watch.saver_memo)

    def skip_loading(self, loader: Loader) -> None:
        """Make a loader leave the unchanged attributes alone, if its state is one that shares them."""
        for watch in self._unchanged():
            loader.memo.update(watch.loader_memo)

    def _unchanged(self) -> Iterator["_Watch"]:
        for key, watch in [*self.watches.items()]:
            if watch.is_unchanged():
                yield watch
            else:
                del self.watches[key]
                if watch.uses >= _USES_TO_PAY_OFF:
                    self._pauses[key] = 0


class _Watch:
    """All that one attribute held when it was saved. It is unchanged while it holds the very same objects."""

    def __init__(self, attributes: dict[str, Any], name: str) -> None:
        self._attributes, self._name, self._value = attributes, name, attributes[name]
        self.saver_memo: dict[int, Any] = {}
        self.loader_memo: dict[int, Any] = {}
        self.uses = 0
        # Where a change would show.
        self._collections: list[Any] = []
        self._slots: list[tuple[Any, str]] = []
        self._arrays: list[Any] = []
        self._sets: list[tuple[set[Any], list[Any]]] = []  # each with its saved items

    def start(self, memo: dict[int, Any]) -> bool:
        """Note all that the attribute holds, given its saver's memo. Tell whether every change to it would show."""
        pending = [self._value]
        for value in pending:  # which grows
            saved = memo.get(id(value), value)
            if saved is value or id(value) in self.saver_memo or type(saved) in _NEVER_CHANGE:
                continue
            contents = self._add(value, saved)
            if contents is None:
                return False
            self.saver_memo[id(value)], self.loader_memo[id(saved)] = saved, value
            pending += contents
        self._refill_sets()
        self._sizes, self._items = self._read_sizes_and_arrays(), [*self._read_items()]
        return True

    def is_unchanged(self) -> bool:
        if (
            self._attributes.get(self._name) is not self._value
            or self._read_sizes_and_arrays() != self._sizes
            or not all(map(operator.is_, self._read_items(), self._items))
        ):
            return False
        self._refill_sets()
        self.uses += 1
        return True

    def _add(self, value: Any, saved: Any) -> list[Any] | None:
        """Watch one value, and return what is directly inside it. Return None if it cannot be watched."""
        if type(saved) is np.ndarray:
            self._arrays.append(value)
            return []
        if isinstance(value, tuple):
            return [*value]
        if isinstance(value, types.MethodType | types.BuiltinMethodType):
            return [value.__self__]
        if not isinstance(saved, saving.SavedContainer | saving.SavedObject):
            return None
        collections = [value] if isinstance(saved, saving.SavedContainer) else []
        if isinstance(value, dict):
            collections.append(value.values())
        if isinstance(value, set) and isinstance(saved, saving.SavedContainer):
            if not IMMUTABLE_TYPES.issuperset(map(type, value)):
                return None
            self._sets.append((value, saved.items))
        slots = [*slots_of(saved.kind)]
        if hasattr(value, "__dict__"):
            collections += vars(value), vars(value).values()
            self._slots.append((value, "__dict__"))
        self._collections += collections
        self._slots += [(value, name) for name in slots]
        return [*itertools.chain(*collections), *(getattr(value, name, None) for name in slots)]

    def _read_sizes_and_arrays(self) -> list[Any]:
        return [*map(len, self._collections), *[(array.shape, array.tobytes()) for array in self._arrays]]

    def _read_items(self) -> Iterator[Any]:
        in_slots = [getattr(owner, name, self) for owner, name in self._slots]  # `self` marks an empty slot
        return itertools.chain(itertools.chain.from_iterable(self._collections), in_slots)

    def _refill_sets(self) -> None:
        """Do what saving or loading the sets would have done."""
        for container, items in self._sets:
            saving.refill_set(container, items)
