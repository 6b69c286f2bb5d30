"""`make_vec` of the locomotion IDs against Gymnasium's two vector envs, with random actions and resets included."""

from collections.abc import Iterator
from contextlib import ExitStack, closing

import gymnasium as gym

import gym_wrappers_plus  # noqa: F401
from benchmarks.stepping import vector_stepper
from benchmarks.timing import Row, race

TASKS = ("Hopper", "Walker2d", "HalfCheetah", "Ant")


def times(id: str, num_envs: int, *modes: str | None) -> list[float]:
    with ExitStack() as stack:
        sides = [stack.enter_context(closing(gym.make_vec(id, num_envs, mode))) for mode in modes]
        return race(*map(vector_stepper, sides), per_call=num_envs, seconds=0.15)


def rows() -> Iterator[Row]:
    for id in (f"PomdpP-{task}-v0" for task in TASKS):
        ours, sync, spread = times(id, 16, None, "sync", "async")
        yield Row(f"{id}, 16 envs, an env step", ours, 'make_vec "sync"', sync, 1.5)
        yield Row(f"{id}, 16 envs, an env step", ours, 'make_vec "async"', spread, 1)
    ours, sync = times("PomdpV-HalfCheetah-v0", 160, None, "sync")
    yield Row("PomdpV-HalfCheetah-v0, 160 envs, an env step", ours, 'make_vec "sync"', sync)
