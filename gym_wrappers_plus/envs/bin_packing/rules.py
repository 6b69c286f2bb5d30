"""The rules, as kernels. One task is `items`, a row of fields for each, and `heights`, the skyline."""

import math

import numpy as np
from numpy.typing import NDArray

from gym_wrappers_plus.core.jit import lean_kernel
from gym_wrappers_plus.core.splitmix import random_below

Ints = NDArray[np.int64]

# Each pair is (horizontal, vertical): the item's size, its corner in the uncut square, and its corner in the bin.
WIDTH, HEIGHT, HOME_X, HOME_Y, X, Y, ROTATED, PLACED = range(8)
N_FIELDS = 8


@lean_kernel
def cut(items: Ints, side: int, streams: Ints, i: int) -> None:
    """Cut the square into `len(items)` pieces, each time along one of all possible straight cuts, and shuffle them."""
    items[:] = 0
    items[0, WIDTH] = items[0, HEIGHT] = side
    n_cuts = 2 * (side - 1)
    for new in range(1, len(items)):
        line, piece, axis = random_below(streams, i, n_cuts), 0, 0
        while line >= items[piece, axis] - 1:
            line -= items[piece, axis] - 1
            piece, axis = piece + axis, 1 - axis
        for field in range(X):
            items[new, field] = items[piece, field]
        items[piece, axis] = line + 1
        items[new, axis] -= line + 1
        items[new, HOME_X + axis] += line + 1
        n_cuts += items[new, 1 - axis] - 2
    for last in range(len(items) - 1, 0, -1):
        other = random_below(streams, i, last + 1)
        for field in range(X):
            items[last, field], items[other, field] = items[other, field], items[last, field]


@lean_kernel
def drop(items: Ints, heights: Ints, action: int, side: int) -> None:
    """Drop an item onto the skyline. An item that is placed stands for the next one that is not."""
    index, rotated, left = action // (2 * side), action // side % 2, action % side
    while items[index, PLACED]:
        index = (index + 1) % len(items)
    item = items[index]
    under = heights[left : left + item[WIDTH + rotated]]
    bottom = _highest(under)
    under[:] = bottom + item[HEIGHT - rotated]
    item[X], item[Y], item[ROTATED], item[PLACED] = left, bottom, rotated, 1


@lean_kernel
def is_over(items: Ints) -> bool:
    """Tell whether every item is placed."""
    waiting = len(items)
    for item in items:
        waiting -= item[PLACED]
    return waiting == 0


@lean_kernel
def score(items: Ints, heights: Ints) -> float:
    """The least perimeter that could hold the items' area, over the perimeter of their bounding box."""
    area, left, right = 0, 0, len(heights)
    for item in items:
        area += item[WIDTH] * item[HEIGHT]
    while not heights[left]:
        left += 1
    while not heights[right - 1]:
        right -= 1
    return 4 * math.sqrt(area) / (2 * (right - left + _highest(heights)))


@lean_kernel
def _highest(heights: Ints) -> int:
    top = 0
    for height in heights:
        top = max(top, height)
    return top


@lean_kernel
def start_each(items: Ints, heights: Ints, streams: Ints, chosen: NDArray[np.bool_], side: int) -> None:
    """Deal a new task to each chosen bin."""
    for i in range(len(items)):
        if chosen[i]:
            cut(items[i], side, streams, i)
            heights[i] = 0


@lean_kernel
def drop_each(
    items: Ints,
    heights: Ints,
    streams: Ints,
    actions: Ints,
    side: int,
    rewards: NDArray[np.float64],
    ended: NDArray[np.bool_],
) -> None:
    """Drop an item into each bin, or deal a new task where the last was over."""
    for i in range(len(items)):
        if is_over(items[i]):
            cut(items[i], side, streams, i)
            heights[i] = 0
        else:
            drop(items[i], heights[i], actions[i], side)
        ended[i] = is_over(items[i])
        rewards[i] = score(items[i], heights[i]) if ended[i] else 0.0


@lean_kernel
def write_observations(items: Ints, heights: Ints, side: int, observations: NDArray[np.float32]) -> None:
    """Write each bin's sizes, placed flags and column heights, with lengths in units of `side`."""
    n = items.shape[1]
    for i in range(len(items)):
        for k in range(n):
            observations[i, 2 * k] = items[i, k, WIDTH] / side
            observations[i, 2 * k + 1] = items[i, k, HEIGHT] / side
            observations[i, 2 * n + k] = items[i, k, PLACED]
        for column in range(heights.shape[1]):
            observations[i, 3 * n + column] = heights[i, column] / side


@lean_kernel
def write_masks(items: Ints, chosen: NDArray[np.bool_], side: int, masks: NDArray[np.int8]) -> None:
    """Allow the actions of the items that wait, or all of them at the end: no mask may be empty."""
    for i in range(len(items)):
        over = is_over(items[i])
        for k in range(items.shape[1]):
            masks[i, 2 * side * k : 2 * side * (k + 1)] = chosen[i] and (over or not items[i, k, PLACED])
