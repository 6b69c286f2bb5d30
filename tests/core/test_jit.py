import os
import shutil
import subprocess
import sys
from pathlib import Path

import gym_wrappers_plus as gwp

PROGRAM = """
import numpy as np
from gym_wrappers_plus.caller import draw
print(draw(np.zeros(1, np.int64)), sum(draw.stats.cache_hits.values()))
"""
CALLER = """
from gym_wrappers_plus.core.jit import kernel
from gym_wrappers_plus.core.splitmix import random_bits

@kernel
def draw(streams):
    return random_bits(streams, 0)
"""
FIRST_DRAW = str(0xE220A8397B1DCDAF)  # SplitMix64's published first output for seed 0


def install(directory):
    package = directory / "gym_wrappers_plus"
    shutil.copytree(Path(gwp.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "caller.py").write_text(CALLER)
    return package


def run(directory, **variables):
    environment = os.environ | {"NUMBA_CACHE_DIR": ""} | variables
    return subprocess.check_output(
        [sys.executable, "-c", PROGRAM], cwd=directory, env=environment, text=True
    ).split()


def test_a_kernel_is_cached_until_a_kernel_that_it_calls_changes(tmp_path):
    callee = install(tmp_path) / "core" / "splitmix.py"
    assert (run(tmp_path), run(tmp_path)) == ([FIRST_DRAW, "0"], [FIRST_DRAW, "1"])
    callee.write_text(callee.read_text().replace("np.uint64(31)", "np.uint64(30)"))
    assert run(tmp_path)[0] != FIRST_DRAW


def test_kernels_run_where_nothing_can_be_written(tmp_path):
    package = install(tmp_path)
    for blocked in (package / "__pycache__", package / "core" / "__pycache__", tmp_path / "home"):
        blocked.touch()  # a file where the directory would go stops even the superuser
    home = str(tmp_path / "home")
    assert run(tmp_path, HOME=home, XDG_CACHE_HOME=home) == [FIRST_DRAW, "0"]
