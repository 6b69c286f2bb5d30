"""Comparing what a replayed step returned with what it returned before."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

UNSEEN_STATE = (
    "Some state lies outside the layers' attributes: look for a closure, a class attribute, a global variable, "
    "an unseeded generator made in a step, or an incomplete get_state."
)


class Difference(NamedTuple):
    """Where two results differ."""

    path: str
    before: Any
    after: Any

    def __str__(self) -> str:
        return f"{self.path} is {self.after!r} where it was {self.before!r}"


def differences(path: str, before: Any, after: Any) -> Iterator[Difference]:
    """Yield each place where two observations, rewards, flags or infos differ. NaN equals NaN."""
    if isinstance(before, dict) and isinstance(after, dict) and before.keys() == after.keys():
        for key in before:
            yield from differences(f"{path}[{key!r}]", before[key], after[key])
    elif isinstance(before, tuple | list) and type(after) is type(before) and len(before) == len(after):
        for i, pair in enumerate(zip(before, after, strict=True)):
            yield from differences(f"{path}[{i}]", *pair)
    elif type(before) is not type(after) or isinstance(before, dict | tuple | list):
        yield Difference(path, before, after)
    elif isinstance(before, gym.Space):
        if before != after:
            yield Difference(path, before, after)
    # Without an `__eq__` of their own, the two could only be told apart by address.
    elif any("__eq__" in vars(base) for base in type(before).__mro__[:-1]):
        has_floats = np.asarray(before).dtype.kind == "f"
        if not np.array_equal(before, after, equal_nan=has_floats):
            yield Difference(path, before, after)
