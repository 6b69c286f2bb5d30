"""A bin as text and as a picture."""

import colorsys
import math
import string

import cv2
import numpy as np
from numpy.typing import NDArray

from gym_wrappers_plus.envs.bin_packing.rules import HEIGHT, PLACED, ROTATED, WIDTH, Ints, X, Y

Colour = tuple[int, int, int]
Box = tuple[int, int, int, int]  # left, bottom, width, height
PANEL, TRAY, MARGIN = 400, 208, 16  # pixels
PAPER: Colour = (247, 248, 250)
TARGET: Colour = (226, 231, 238)
INK: Colour = (40, 48, 62)


def as_text(items: Ints, side: int) -> str:
    """Draw the bin with a letter for each item, then list the sizes of the items that wait."""
    boxes = _boxes(items)
    grid = np.full((max([1, *(y + h for _, y, _, h in boxes.values())]), 2 * side - 1), ".")
    for k, (x, y, w, h) in boxes.items():
        grid[y : y + h, x : x + w] = _letter(k)
    waiting = [
        f"{_letter(k)} {item[WIDTH]}x{item[HEIGHT]}" for k, item in enumerate(items) if not item[PLACED]
    ]
    return "\n".join([*map(" ".join, grid[::-1]), *(["waiting: " + ", ".join(waiting)] if waiting else [])])


def as_image(items: Ints, side: int) -> NDArray[np.uint8]:
    """Draw the bin, with the square to aim for and the bounding box so far, beside a tray of the items that wait."""
    image = np.full((PANEL + 2 * MARGIN, PANEL + TRAY + 3 * MARGIN, 3), PAPER, np.uint8)
    boxes = _boxes(items)
    top = max([0, *(y + h for _, y, _, h in boxes.values())])
    scale, floor = PANEL / max(2 * side - 1, top), PANEL + MARGIN  # zooms out for a tall pile
    _draw(image, (0, 0, side, side), (MARGIN, floor), scale, TARGET, cv2.FILLED)
    for k, box in boxes.items():
        _draw_item(image, k, box, (MARGIN, floor), scale)
    if boxes:
        left, right = min(x for x, *_ in boxes.values()), max(x + w for x, _, w, _ in boxes.values())
        _draw(image, (left, 0, right - left, top), (MARGIN, floor), scale, INK, 1)
    cv2.line(image, (MARGIN, floor + 1), (MARGIN + PANEL, floor + 1), INK, 2)

    per_row = math.ceil(math.sqrt(len(items) * TRAY / PANEL))
    slot = min(TRAY / per_row, PANEL / math.ceil(len(items) / per_row))
    for k, item in enumerate(items.tolist()):
        if not item[PLACED]:
            corner = PANEL + 2 * MARGIN + round(k % per_row * slot), MARGIN + round((k // per_row + 1) * slot)
            _draw_item(image, k, (0, 0, item[WIDTH], item[HEIGHT]), corner, 0.9 * slot / side)
    return image


def _boxes(items: Ints) -> dict[int, Box]:
    return {
        k: (item[X], item[Y], item[WIDTH + item[ROTATED]], item[HEIGHT - item[ROTATED]])
        for k, item in enumerate(items.tolist())
        if item[PLACED] and item[WIDTH]
    }


def _letter(k: int) -> str:
    return string.ascii_uppercase[k % 26]


def _draw_item(image: NDArray[np.uint8], k: int, box: Box, origin: tuple[int, int], scale: float) -> None:
    red, green, blue = (
        round(255 * part) for part in colorsys.hsv_to_rgb(k * 0.618 % 1, 0.55, 0.95 - k % 3 / 10)
    )
    _draw(image, box, origin, scale, (red, green, blue), cv2.FILLED)
    _draw(image, box, origin, scale, PAPER, 1)


def _draw(
    image: NDArray[np.uint8], box: Box, origin: tuple[int, int], scale: float, colour: Colour, line: int
) -> None:
    x, y, w, h = box
    corners = [
        (origin[0] + round(scale * u), origin[1] - round(scale * v)) for u, v in ((x, y), (x + w, y + h))
    ]
    cv2.rectangle(image, corners[0], corners[1], colour, line)
