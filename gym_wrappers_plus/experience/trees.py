"""Nested dicts and tuples of arrays, as Dict and Tuple spaces give them, and their flat form."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Name: TypeAlias = tuple[Any, ...]  # the keys that lead to a leaf, such as ("observations", "board")
Columns: TypeAlias = dict[Name, NDArray[Any]]


def map_leaves(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """Apply `function` to each leaf of `tree` and the same leaf of the `others`."""
    if isinstance(tree, dict):
        return {key: map_leaves(function, tree[key], *(each[key] for each in others)) for key in tree}
    if isinstance(tree, tuple):
        return tuple(map_leaves(function, *parts) for parts in zip(tree, *others, strict=True))
    return function(tree, *others)


def flatten(tree: Any, name: Name = ()) -> dict[Name, Any]:
    """Return the leaves of a tree by name."""
    if not isinstance(tree, dict | tuple):
        return {name: tree}
    branches = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return {path: leaf for key, branch in branches for path, leaf in flatten(branch, (*name, key)).items()}


def outline(tree: Any, name: Name = ()) -> Any:
    """Return a tree like `tree` whose leaves are their own names, each in a list so that it counts as a leaf."""
    if isinstance(tree, dict):
        return {key: outline(branch, (*name, key)) for key, branch in tree.items()}
    if isinstance(tree, tuple):
        return tuple(outline(branch, (*name, key)) for key, branch in enumerate(tree))
    return [name]


def fill(tree: Any, leaf: Callable[[Name], Any]) -> Any:
    """Build the tree of an `outline` from a function that gives each leaf."""
    return leaf(tree[0]) if type(tree) is list else map_leaves(lambda holder: leaf(holder[0]), tree)


def label(name: Name) -> str:
    """Write a name as it would be indexed: observations['board']."""
    return str(name[0]) + "".join(f"[{key!r}]" for key in name[1:])


def as_numbers(owner: str, what: str, value: Any) -> NDArray[Any]:
    """Return `value` as an array of bools, integers or floats."""
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{owner} needs {what} to be numbers of one shape: {error}") from None
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{owner} needs {what} to be a number or an array of numbers, got {value!r:.80}")
    return array


def same(one: Mapping[Name, NDArray[Any]], other: Mapping[Name, NDArray[Any]]) -> bool:
    """Tell whether two sets of columns hold the same values. NaN equals NaN."""
    return one.keys() == other.keys() and all(np.array_equal(one[n], other[n], equal_nan=True) for n in one)
