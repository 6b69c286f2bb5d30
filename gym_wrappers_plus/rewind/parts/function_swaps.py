"""Noticing the functions that a layer's own steps swap, such as its phase or the reward of its task."""

import copy
from collections.abc import Iterable
from typing import Any

from gym_wrappers_plus.rewind.values.classify import holds_only, is_network, is_stateless


class FunctionSwaps:
    """Tells the attributes whose functions are state from those whose functions are settings.

    A function that the user sets, such as an opponent, is a setting. It is state once a step or a reset has set it.
    The same holds for a list, tuple or dict of functions, and for a network that takes another's place.

    Attributes:
        first_values: For each attribute that is state, the functions that it held before that, if any.
    """

    def __init__(self, attributes: dict[str, Any]) -> None:
        self.first_values: dict[str, Any] = {}
        self._attributes = attributes
        self.find_candidates()

    def find_candidates(self) -> None:
        """Choose the attributes to watch, since reading them all would take longer than a light step."""
        self._size = len(self._attributes)
        self._candidates = [
            name
            for name, value in self._attributes.items()
            if is_empty(value) or holds_only(_is_function, value)
        ]

    def read(self) -> dict[str, Any]:
        """Return the attributes that hold functions now, and are not yet known to be state."""
        attributes, held = self._attributes, {}
        if len(attributes) != self._size:
            self.find_candidates()
        for name in self._candidates:
            value = attributes.get(name)
            if value is not None and name not in self.first_values and holds_only(_is_function, value):
                held[name] = _own_copy(value)
        return held

    def note_changes(self, before: dict[str, Any]) -> None:
        """Count as state the attributes that differ from what `read` gave before a step."""
        after = self.read()
        if after != before:
            # A network that is loaded on first use would weigh on every pickled state.
            names = before.keys() | {name for name, value in after.items() if not is_network(type(value))}
            self.add([name for name in names if before.get(name) != after.get(name)], before)

    def add(self, names: Iterable[str], held: dict[str, Any]) -> None:
        """Count some attributes as state, which until now held what `read` gave."""
        for name in names:
            self.first_values.setdefault(name, held.get(name))

    def undo(self, name: str) -> None:
        """Give an attribute back the functions that it held before it was state."""
        if self.first_values[name] is not None:
            self._attributes[name] = _own_copy(self.first_values[name])


def is_empty(value: Any) -> bool:
    """Tell a place where a window, images to draw or functions may be put later."""
    return value is None or (type(value) in (list, dict) and not value)


def _is_function(value: Any) -> bool:
    return callable(value) and is_stateless(type(value))


def _own_copy(value: Any) -> Any:
    return value if callable(value) else copy.copy(value)
