"""`getScreenGrayscale`, quicker: most of an Atari screen repeats the row above."""

import numpy as np
from ale_py import ALEInterface
from numpy.typing import NDArray

from gym_wrappers_plus.core.jit import kernel

_UNKNOWN = 256  # in the palette, for a colour that has not been seen
_ROW_WORDS = 20  # every screen is 160 pixels wide, and a word holds eight


class GreyScreen:
    """Reads the screen in grey. ALE does not give out its palette, so each colour is learnt when first seen."""

    def __init__(self, ale: ALEInterface) -> None:
        self._ale = ale
        self._palette = np.full(256, _UNKNOWN, np.uint64)

    def __call__(self, earlier: NDArray[np.uint8] | None = None) -> NDArray[np.uint8]:
        """Return the screen. Given an `earlier` one, write the maximum of the two into that, and return it."""
        colours = self._ale.getScreen()
        grey = np.zeros(colours.shape, np.uint8) if earlier is None else earlier
        while not _brighten(grey, colours, self._palette):
            self._palette[colours] = self._ale.getScreenGrayscale()
        return grey


@kernel
def _brighten(grey: NDArray[np.uint8], colours: NDArray[np.uint8], palette: NDArray[np.uint64]) -> bool:
    """Raise each pixel of `grey` to the level of its colour. Stop and return False at an unknown colour."""
    words = colours.view(np.uint64)
    row_words = np.empty(_ROW_WORDS, np.uint64)  # the levels of the current row
    row = row_words.view(np.uint8)
    for y in range(len(words)):
        changes = np.uint64(y == 0)
        for x in range(_ROW_WORDS):
            changes |= words[y, x] ^ words[y - 1, x]
        for x in range(_ROW_WORDS if changes else 0):
            if y == 0 or words[y, x] != words[y - 1, x]:
                levels, seen = np.uint64(0), np.uint64(0)
                for shift in range(0, 64, 8):
                    level = palette[(words[y, x] >> np.uint64(shift)) & np.uint64(255)]
                    seen |= level
                    levels |= level << np.uint64(shift)
                if seen >= _UNKNOWN:
                    return False
                row_words[x] = levels
        for x in range(8 * _ROW_WORDS):
            grey[y, x] = max(grey[y, x], row[x])
    return True
