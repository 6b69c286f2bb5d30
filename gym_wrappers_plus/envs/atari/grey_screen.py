"""`getScreenGrayscale`, quicker: most of an Atari screen repeats the row above."""

import numpy as np
from ale_py import ALEInterface
from numpy.typing import NDArray

from gym_wrappers_plus.core.jit import kernel

_UNKNOWN = 256


class GreyScreen:
    """Reads the screen in grey. ALE does not give out its palette, so each colour is learnt when first seen."""

    def __init__(self, ale: ALEInterface) -> None:
        self._ale = ale
        self._colours = ale.getScreen()
        self._words = self._colours.view(np.uint64)  # every screen is 160 wide
        self._palette = np.full(256, _UNKNOWN, np.uint64)

    def __call__(self) -> NDArray[np.uint8]:
        self._ale.getScreen(self._colours)
        words = np.empty_like(self._words)
        if _translate(self._words, self._palette, words):
            return words.view(np.uint8)
        grey = self._ale.getScreenGrayscale()
        self._palette[self._colours] = grey
        return grey


@kernel
def _translate(colours: NDArray[np.uint64], palette: NDArray[np.uint64], grey: NDArray[np.uint64]) -> bool:
    """Fill `grey`, eight pixels at a time. Tell whether the palette knew every colour."""
    seen = np.uint64(0)
    for y in range(colours.shape[0]):
        for x in range(colours.shape[1]):
            if y and colours[y, x] == colours[y - 1, x]:
                grey[y, x] = grey[y - 1, x]
                continue
            word = np.uint64(0)
            for shift in range(0, 64, 8):
                level = palette[(colours[y, x] >> np.uint64(shift)) & np.uint64(255)]
                seen |= level
                word |= level << np.uint64(shift)
            grey[y, x] = word
    return bool(seen < _UNKNOWN)
