"""The spaces that can be recorded, as trees and as plain data."""

import math
from typing import Any

import numpy as np
from gymnasium import Space, spaces

MAX_ITEMS = 2**26  # in one observation or action


def space_tree(owner: str, role: str, space: Space[Any]) -> Any:
    """Return a space as nested dicts and tuples of spaces of arrays."""
    if isinstance(space, spaces.Dict):
        return {key: space_tree(owner, role, inner) for key, inner in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(space_tree(owner, role, inner) for inner in space)
    if not isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        raise TypeError(
            f"{owner} needs an {role} space of Box, Discrete, MultiDiscrete, MultiBinary, Dict and Tuple, got {space}"
        )
    _check_size(space.shape or ())
    return space


def to_data(space: Any) -> dict[str, Any]:
    """Describe a space in terms that JSON can hold."""
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "spaces": [[key, to_data(inner)] for key, inner in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "spaces": [to_data(inner) for inner in space]}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    dtype = {"dtype": space.dtype.name}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)} | dtype
    if isinstance(space, spaces.MultiDiscrete):
        return {"type": "MultiDiscrete", "nvec": space.nvec.tolist(), "start": space.start.tolist()} | dtype
    low, high = (
        each.item(0) if len(np.unique(each)) == 1 else each.tolist() for each in (space.low, space.high)
    )
    return {"type": "Box", "shape": list(space.shape), "low": low, "high": high} | dtype


def from_data(data: dict[str, Any]) -> Space[Any]:
    """Rebuild what `to_data` described."""
    match data["type"]:
        case "Dict":
            return spaces.Dict([(key, from_data(inner)) for key, inner in data["spaces"]])
        case "Tuple":
            return spaces.Tuple(map(from_data, data["spaces"]))
        case "MultiBinary":
            return spaces.MultiBinary(data["n"])
        case "Discrete":
            return spaces.Discrete(data["n"], start=data["start"], dtype=data["dtype"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(data["nvec"], start=data["start"], dtype=data["dtype"])
        case "Box":
            _check_size(data["shape"])
            low, high = (np.full(data["shape"], data[bound], data["dtype"]) for bound in ("low", "high"))
            return spaces.Box(low, high, dtype=data["dtype"])
    raise ValueError(f"no space is called {data['type']!r}")


def _check_size(shape: tuple[int, ...]) -> None:
    if math.prod(shape) > MAX_ITEMS:
        raise ValueError(f"a recorded array holds at most {MAX_ITEMS:,} numbers, got shape {shape}")
