"""The former names of `rewind.vector.state`."""

import numpy as np

from gym_wrappers_plus.rewind.vector.state import (
    Indices,
    StateTable,
    VectorState,
    observation_batch,
    observation_rows,
)

__all__ = ["StateList", "observation_batch", "observation_rows"]


class StateList:
    """Keeps whole states, to line up a row from each."""

    def __init__(self) -> None:
        self._states: list[VectorState] = []

    def append(self, state: VectorState) -> int:
        """Keep a state, and return its index."""
        self._states.append(state)
        count, n = len(self._states), len(state)
        grows = count & (count - 1) == 0
        if grows:
            self._table = StateTable(self._states[0], 2 * count * n)
        for i in range(0 if grows else count - 1, count):
            self._table.put(i * n + np.arange(n), self._states[i])
        return count - 1

    def gather(self, which: Indices) -> VectorState:
        """Return the state whose env `i` is that of the state `which[i]`."""
        return self._table.take(which * len(which) + np.arange(len(which)))
