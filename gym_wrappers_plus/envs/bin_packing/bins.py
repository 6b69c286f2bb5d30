"""What the single and the vector env share: a batch of bins."""

from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from gym_wrappers_plus.core.autoreset import Mask
from gym_wrappers_plus.core.checks import check_choice, check_int, check_option
from gym_wrappers_plus.core.streams import new_streams, seed_streams
from gym_wrappers_plus.envs.bin_packing import rules
from gym_wrappers_plus.envs.bin_packing.rules import HEIGHT, PLACED, Ints

NAME = "BinPacking"
METADATA: dict[str, Any] = {"render_modes": ["ansi", "rgb_array"], "render_fps": 2}
MAX_SIDE = MAX_ITEMS = 1000


class Bins:
    """A batch of packing tasks."""

    # Read-only, since the kernels index by them.
    @property
    def side(self) -> int:
        """The side of the square."""
        return self._side

    @property
    def n_items(self) -> int:
        """How many items a task has."""
        return self._n_items

    def _configure(self, n_items: int, side: int, render_mode: str | None) -> tuple[spaces.Box, int]:
        """Check the settings; return the observation space and the number of actions of one bin."""
        self._side = check_int(NAME, "side", side, 1, MAX_SIDE)
        self._n_items = check_int(NAME, f"n_items (at side={side})", n_items, 1, min(self.side**2, MAX_ITEMS))
        self.render_mode = check_choice(NAME, "render_mode", render_mode, (None, *METADATA["render_modes"]))
        self._n_columns = 2 * self.side - 1  # the widest item, at the last left edge
        high = np.repeat(np.array([1, self.n_items], np.float32), [3 * self.n_items, self._n_columns])
        return spaces.Box(np.zeros_like(high), high), self.n_items * 2 * self.side

    def _allocate(self, n_bins: int) -> None:
        self._items = np.zeros((n_bins, self.n_items, rules.N_FIELDS), np.int64)
        self._items[..., PLACED], self._items[..., rules.HOME_X] = 1, -1  # no task, and so no solution
        self._heights = np.zeros((n_bins, self._n_columns), np.int64)
        self._streams = new_streams(n_bins)

    def _start(self, chosen: Mask, seeds: list[int | None] | None, options: dict[str, Any] | None) -> None:
        given = check_option(NAME, options, "items")
        items = None if given is None else self._own_items(given)
        seed_streams(self._streams, chosen, seeds, NAME)
        rules.start_each(self._items, self._heights, self._streams, chosen, self._side)
        if items is not None:
            self._items[chosen] = items

    def _own_items(self, given: Any) -> Ints:
        sizes = np.asarray(given, object)
        if sizes.ndim != 2 or sizes.shape[1] != 2 or not 1 <= len(sizes) <= self._n_items:
            raise ValueError(
                f"{NAME} needs items to be 1 to {self._n_items} (width, height) pairs, got {given!r}"
            )
        items = np.zeros((self._n_items, rules.N_FIELDS), np.int64)
        for k, size in enumerate(sizes):
            items[k, : HEIGHT + 1] = [
                check_int(NAME, f"a side of items[{k}]", each, 1, self._side) for each in size
            ]
        items[len(sizes) :, PLACED] = 1  # a spare slot is an item of no size that is already in the bin
        items[:, rules.HOME_X] = -1
        return items

    def _advance(self, actions: Ints) -> tuple[NDArray[np.float64], Mask]:
        rewards, ended = np.empty(len(actions)), np.empty(len(actions), np.bool_)
        rules.drop_each(self._items, self._heights, self._streams, actions, self._side, rewards, ended)
        return rewards, ended

    def _observe(self, chosen: Mask | None) -> NDArray[np.float32]:
        items, heights = (
            (self._items, self._heights) if chosen is None else (self._items[chosen], self._heights[chosen])
        )
        observations = np.empty((len(items), 3 * self._n_items + self._n_columns), np.float32)
        rules.write_observations(items, heights, self._side, observations)
        return observations

    def _masks(self, chosen: Mask) -> NDArray[np.int8]:
        masks = np.empty((len(chosen), self._n_items * 2 * self._side), np.int8)
        rules.write_masks(self._items, chosen, self._side, masks)
        return masks

    def _frames(self) -> tuple[Any, ...]:
        if self.render_mode is None:
            return (None,) * len(self._items)
        from gym_wrappers_plus.envs.bin_packing import render  # loads OpenCV

        draw = render.as_text if self.render_mode == "ansi" else render.as_image
        return tuple(draw(items, self._side) for items in self._items)
