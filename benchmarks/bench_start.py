"""Whole processes: the import, the command line, and a feature's first call with and without Numba's cache."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.timing import Row, race

GWP = Path(sys.executable).with_name("gwp")
STEP = "env.reset(); env.step(env.action_space.sample())"
RECORD = (
    f"env = gwp.Recorder(gym.make('CartPole-v1')); env.reset(); env.annotate(value=0.0); {STEP}; env.close()"
)
FIRST_CALLS = {
    "`R2-Connect4-v0`": f"env = gym.make('R2-Connect4-v0'); {STEP}",
    "`R2-BinPacking-v0`, vector": f"env = gym.make_vec('R2-BinPacking-v0', 64); {STEP}",
    "`PomdpRam-Pong-v0`": f"env = gym.make('PomdpRam-Pong-v0'); {STEP}",
    "`DeepMind-Pong-v0`": f"env = gym.make('DeepMind-Pong-v0'); {STEP}",
    "`Normalized-Pendulum-v0`": f"env = gym.make('Normalized-Pendulum-v0', obs_std=2); {STEP}",
    "`gae`": "gwp.targets.gae([1.0], [1.0], [1.0], [False], [False], discount=0.9, lam=0.9)",
    "`Recorder` and `sample_unrolls`": f"{RECORD}; env.memory.sample_unrolls(4, target='return')",
}
PLAIN_LOOP = """
import gymnasium as gym
env = gym.make('{id}')
for _ in range({episodes}):
    info, over = env.reset()[1], False
    while not over:
        _, _, terminated, truncated, info = env.step(env.action_space.sample(info.get('action_mask')))
        over = terminated or truncated
"""
ROLLOUTS = [
    ("CartPole-v1", 1000),
    ("CartPole-v1", 10_000),
    ("Taxi-v4", 100),
    ("gym_wrappers_plus:Connect4-v0", 10_000),
]


def process(*command: object, **variables: str) -> Callable[[], object]:
    return lambda: subprocess.run(
        list(map(str, command)), env=os.environ | variables, capture_output=True, check=True
    )


def python(program: str, **variables: str) -> Callable[[], object]:
    return process(sys.executable, "-c", program, **variables)


def once(side: Callable[[], object]) -> float:
    start = time.perf_counter()
    side()
    return time.perf_counter() - start


def alternate(*sides: Callable[[], object]) -> list[float]:
    """Return each side's median of three runs, which also discounts a first one that compiles."""
    runs = [[once(side) for side in sides] for _ in range(3)]
    return [statistics.median(times) for times in zip(*runs, strict=True)]


def rollout(id: str, episodes: int, *options: object) -> Callable[[], object]:
    return process(GWP, "rollout", id, "--episodes", episodes, *options)


def command_rows() -> Iterator[Row]:
    for id, episodes in ROLLOUTS:
        ours, peer = alternate(rollout(id, episodes), python(PLAIN_LOOP.format(id=id, episodes=episodes)))
        yield Row(f"`gwp rollout {id}`, {episodes:,} episodes", ours, "a plain script", peer)

    for episodes in (1000, 10_000):
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "episodes.db")
            ours, peer = alternate(
                rollout("CartPole-v1", episodes, "--record", path), rollout("CartPole-v1", episodes)
            )
            yield Row(f"`gwp rollout --record`, {episodes:,} CartPole episodes", ours, "not recorded", peer)
            ours, peer = alternate(process(GWP, "inspect", path), python("import gymnasium"))
            yield Row(f"`gwp inspect`, {3 * episodes:,} episodes", ours, "`import gymnasium`", peer)

    for games in (100, 1000):
        ours, peer = alternate(
            rollout("R2-Connect4-v0", games, "--search", 100), rollout("R2-Connect4-v0", games)
        )
        yield Row(f"`gwp rollout --search 100`, {games:,} games of Connect Four", ours, "random play", peer)


def rows() -> Iterator[Row]:
    ours, listing, peer = race(
        python("import gym_wrappers_plus"), process(GWP, "list"), python("import gymnasium"), rounds=21
    )
    yield Row("`import gym_wrappers_plus`", ours, "`import gymnasium`", peer, 1 / 1.3)
    yield Row("`gwp list`", listing, "`import gymnasium`", peer)
    yield from command_rows()
    for name, program in FIRST_CALLS.items():
        with tempfile.TemporaryDirectory() as cache:
            side = python(
                f"import gymnasium as gym, gym_wrappers_plus as gwp; {program}", NUMBA_CACHE_DIR=cache
            )
            yield Row(f"{name}, first call with a cold cache", once(side), "the next process", once(side))
