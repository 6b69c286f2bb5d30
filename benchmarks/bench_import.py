"""The time of a whole process that imports the package."""

import subprocess
import sys
from collections.abc import Callable, Iterator

from benchmarks.timing import Row, race


def importing(module: str) -> Callable[[], object]:
    return lambda: subprocess.run([sys.executable, "-c", f"import {module}"], check=True)


def rows() -> Iterator[Row]:
    ours, peer = race(importing("gym_wrappers_plus"), importing("gymnasium"), rounds=21)
    yield Row("`import gym_wrappers_plus`, whole process", ours, "`import gymnasium`", peer, 1 / 1.3)
