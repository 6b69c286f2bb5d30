"""Reading and replacing the variables that a lambda or an inner function has captured."""

import contextlib
import types
from typing import Any


def captured_values(function: Any) -> dict[int, Any]:
    """Return the values in a function's closure, by their place in it."""
    values = {}
    for place, cell in enumerate(function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # a variable that has no value yet
            values[place] = cell.cell_contents
    return values


def with_captured_values(function: Any, values: dict[int, Any]) -> Any:
    """Return a function like this one, with other values at some places of its closure."""
    if not values:
        return function
    cells = [
        types.CellType(values[i]) if i in values else cell for i, cell in enumerate(function.__closure__)
    ]
    twin = types.FunctionType(function.__code__, function.__globals__, None, function.__defaults__, (*cells,))
    twin.__kwdefaults__, twin.__dict__ = function.__kwdefaults__, function.__dict__
    return twin
