"""One packing task as a Gymnasium env, in two dimensions or three."""

from typing import Any, Literal

import gymnasium as gym

from gym_wrappers_plus.envs.bin_packing import rules
from gym_wrappers_plus.envs.bin_packing.base import NAME, UNKNOWN, BinPacking
from gym_wrappers_plus.envs.game.env import GameEnv
from gym_wrappers_plus.envs.game.interface import NOT_STARTED, STATUS


class BinPackingEnv(BinPacking, GameEnv, gym.Env[Any, Any]):
    """Drop `n_items` rectangles, cut from a square, into as tight a box as possible.

    The action `(2 * item + rotated) * side + left` drops an item with its left edge at column `left`. The last
    step pays 4 sqrt(area) over the perimeter of the bounding box, which is 1 for the square. An observation is
    float32 (3 * n_items + 2 * side - 1,): each item's width and height, each item's placed flag, and the height
    of each column, with lengths in units of `side`.

    Args:
        n_items: How many items the square is cut into, up to 1,000.
        side: The side of the square, up to 1,000.
        render_mode: "ansi" or "rgb_array".
        placements: Under "corners" the mask offers the left edges at 0 and at the steps of the skyline, and each
            shape of an item once. Under "all" it offers every action of the items that wait.
        evaluation: Taken as on every ID. It changes nothing here, since the rewards are raw.

    Examples:
        >>> env = gym.make("BinPacking-v0", n_items=2, side=3, render_mode="ansi")
        >>> _ = env.reset(options={"items": [(3, 1), (2, 3)]})
        >>> env.step(0)[1], env.step(9)[1]
        (0.0, 1.0)
        >>> print(env.render())
        B B B . .
        B B B . .
        A A A . .
    """

    def __init__(
        self,
        n_items: int = 10,
        side: int = 10,
        render_mode: str | None = None,
        *,
        placements: Literal["corners", "all"] = "corners",
        evaluation: bool = False,
    ) -> None:
        super().__init__(self._set_up(n_items, side, placements), render_mode, evaluation)

    def solution(self) -> list[int]:
        """Return the actions that rebuild the uncut block from an empty bin. The mask allows each in its turn."""
        (row,) = self.rows
        cells = rules.task_in(row, self.game_settings).solution
        if row[STATUS] == NOT_STARTED or UNKNOWN in cells:
            raise ValueError(f"{NAME} knows a solution only for the items that it cut itself")
        n_cells = self.side ** (self.n_axes - 1)
        # In this order each item goes to the lowest free cell that is furthest front and left, which is a corner.
        return [int(k * (self.n_actions // self.n_items) + cells[k] % n_cells) for k in cells.argsort()]


class BinPacking3DEnv(BinPackingEnv, gym.Env[Any, Any]):
    """`BinPackingEnv` in three dimensions, with the same arguments and a `side` of up to 32.

    The agent drops `n_items` boxes, cut from a cube, into as tight a box as possible.

    The action `((6 * item + rotation) * side + y) * side + x` drops an item with its front left corner on the
    cell (x, y). The last step pays 3 V^(2/3) / (LW + WH + HL) of the bounding box, which is 1 for the cube. An
    observation is float32 (4 * n_items + (2 * side - 1)**2,): each item's width, depth and height, each item's
    placed flag, and the height of each cell of the floor by [y, x], with lengths in units of `side`.

    Examples:
        >>> env = gym.make("BinPacking3D-v0")
        >>> _ = env.reset(seed=0)
        >>> [env.step(action)[1] for action in env.unwrapped.solution()][-2:]
        [0.0, 1.0]
    """

    n_axes = 3
