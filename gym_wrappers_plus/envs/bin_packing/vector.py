"""Many packing tasks in one compiled step."""

from typing import Any

from gymnasium.vector import AutoresetMode

from gym_wrappers_plus.core.autoreset import Infos, Mask, put_info
from gym_wrappers_plus.envs.bin_packing.bins import METADATA, NAME, Bins
from gym_wrappers_plus.vector.native import NativeVectorEnv


class BinPackingVectorEnv(Bins, NativeVectorEnv):
    """`BinPackingEnv` in a batch, with the same keywords. Env `i` gets the tasks of a single env seeded `seed + i`."""

    metadata = METADATA

    def __init__(
        self,
        num_envs: int = 1,
        n_items: int = 10,
        side: int = 10,
        render_mode: str | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    ) -> None:
        NativeVectorEnv.__init__(
            self, NAME, num_envs, autoreset_mode, *self._configure(n_items, side, render_mode)
        )
        self._allocate(self.num_envs)

    def render(self) -> tuple[Any, ...]:
        return self._frames()

    def _describe(self, chosen: Mask) -> Infos:
        infos: Infos = {}
        put_info(infos, "action_mask", self._masks(chosen), chosen)
        return infos
