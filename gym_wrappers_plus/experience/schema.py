"""Which arrays make up an observation and an action, and how they nest."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from gymnasium import Space, spaces

from gym_wrappers_plus.experience.trees import Name, flatten, label, map_leaves, map_named_leaves

_MAX_NUMBERS = 2**26  # in one array of an observation or an action


@dataclass(frozen=True, slots=True)
class Field:
    """One array of an observation or an action."""

    name: Name
    shape: tuple[int, ...]
    dtype: np.dtype[Any] = field(compare=False)  # a column widens where values need it


@dataclass(frozen=True, slots=True)
class Schema:
    """An observation and an action, each as a `Field` or as nested dicts and tuples of them."""

    observations: Any
    actions: Any

    @classmethod
    def of(cls, observations: Any, actions: Any, batch_axes: int = 0) -> Self:
        """Describe two trees whose leaves have a `shape`, which starts with `batch_axes` axes, and a `dtype`."""

        def field_of(name: Name, leaf: Any) -> Field:
            return Field(name, tuple(leaf.shape[batch_axes:]), leaf.dtype)

        return cls(
            map_named_leaves(field_of, observations, ("observations",)),
            map_named_leaves(field_of, actions, ("actions",)),
        )

    @classmethod
    def of_spaces(cls, owner: str, observation_space: Space[Any], action_space: Space[Any]) -> Self:
        """Describe the spaces of an env, or refuse those that cannot be recorded."""
        return cls.of(
            _as_tree(owner, "observation", observation_space), _as_tree(owner, "action", action_space)
        )

    def fields(self) -> list[Field]:
        """List the fields of the observation, then those of the action."""
        return list(flatten((self.observations, self.actions)).values())

    def check_fit(self, new: "Schema") -> None:
        """Refuse steps that nest differently from these, or have other shapes."""
        if new is self or new == self:
            return
        were, are = (build((each.observations, each.actions), label) for each in (self, new))
        if were != are:
            raise ValueError(f"these steps have the columns {are}, but those before them have {were}")
        shapes = {each.name: each.shape for each in new.fields()}
        for each in self.fields():
            check_shape(each.name, each.shape, shapes[each.name])


def build(fields: Any, value_of: Callable[[Name], Any]) -> Any:
    """Return a tree like a schema's `observations` or `actions`, with `value_of(name)` in place of each field."""
    return map_leaves(lambda each: value_of(each.name), fields)


def check_shape(name: Name, held: tuple[int, ...], new: tuple[int, ...]) -> None:
    """Refuse rows of another shape than those before them."""
    if held != new:
        raise ValueError(f"{label(name)} has rows of shape {held}, so it cannot take one of shape {new}")


def check_recordable_size(shape: tuple[int, ...]) -> None:
    """Refuse an array that is too large to record."""
    if math.prod(shape) > _MAX_NUMBERS:
        raise ValueError(f"a recorded array holds at most {_MAX_NUMBERS:,} numbers, got shape {shape}")


def _as_tree(owner: str, role: str, space: Space[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _as_tree(owner, role, inner) for key, inner in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_as_tree(owner, role, inner) for inner in space)
    if not isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        raise TypeError(
            f"{owner} needs an {role} space of Box, Discrete, MultiDiscrete, MultiBinary, Dict and Tuple, got {space}"
        )
    check_recordable_size(space.shape or ())
    return space
