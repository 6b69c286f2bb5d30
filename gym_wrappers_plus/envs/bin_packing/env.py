"""One packing task as a Gymnasium env."""

from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gym_wrappers_plus.core.actions import check_action
from gym_wrappers_plus.core.streams import check_seed, stream_seed
from gym_wrappers_plus.envs.bin_packing.bins import METADATA, NAME, Bins
from gym_wrappers_plus.envs.bin_packing.rules import HOME_X, HOME_Y, is_over

ONLY_BIN = np.ones(1, np.bool_)


class BinPackingEnv(Bins, gym.Env[Any, Any]):
    """Drop `n_items` rectangles, cut from a square, into as tight a box as possible.

    The action `(2 * item + rotated) * side + left` drops an item with its left edge at column `left`. The last
    step pays 4 sqrt(area) over the perimeter of the bounding box, which is 1 for the square.

    >>> env = BinPackingEnv(n_items=2, side=3, render_mode="ansi")
    >>> _ = env.reset(options={"items": [(3, 1), (2, 3)]})
    >>> env.step(0)[1], env.step(9)[1]
    (0.0, 1.0)
    >>> print(env.render())
    B B B . .
    B B B . .
    A A A . .
    """

    metadata = METADATA

    def __init__(self, n_items: int = 10, side: int = 10, render_mode: str | None = None) -> None:
        self.observation_space, self._n_actions = self._configure(n_items, side, render_mode)
        self.action_space = gym.spaces.Discrete(self._n_actions)
        self._allocate(1)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._start(ONLY_BIN, [seed], options)
        super().reset(seed=check_seed(seed))
        return self._observe(None)[0], self._info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        index = check_action(NAME, action, self._n_actions)
        if is_over(self._items[0]):
            raise gym.error.ResetNeeded(f"{NAME} has no task in progress: call reset() before step()")
        reward, ended = self._advance(np.array([index]))
        return self._observe(None)[0], reward.item(), ended.item(), False, self._info()

    def action_masks(self) -> NDArray[np.bool_]:
        """Return the actions of the items that are not yet placed."""
        return self._masks(ONLY_BIN).ravel().view(np.bool_)

    def solution(self) -> list[int]:
        """Return the actions that rebuild the square from an empty bin."""
        items = self._items[0]
        if items[0, HOME_X] < 0:
            raise ValueError(f"{NAME} knows a solution only for the items that it cut itself")
        return [int(2 * k * self.side + items[k, HOME_X]) for k in items[:, HOME_Y].argsort(kind="stable")]

    def render(self) -> Any:
        return self._frames()[0]

    def _info(self) -> dict[str, Any]:
        return {"action_mask": self._masks(ONLY_BIN)[0]}

    def get_layer_state(self) -> tuple[bytes, ...]:
        return self._items.tobytes(), self._heights.tobytes(), self._streams.tobytes()

    def set_layer_state(self, state: tuple[bytes, ...]) -> None:
        for array, data in zip((self._items, self._heights, self._streams), state, strict=True):
            array.data.cast("B")[:] = data

    def reseed_layer(self, seed: int) -> None:
        self._streams[0] = stream_seed(seed, NAME)
