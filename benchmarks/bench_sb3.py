"""`gwp.sb3.make_vec_env` beside SB3's own `make_vec_env`, on the same IDs."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import closing

import numpy as np
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv

import gym_wrappers_plus as gwp
from benchmarks.timing import Row, race

CASES = [
    ("R2-Connect4-v0", 8),
    ("R2-Connect4-v0", 256),
    ("R2-Connect4-v0", 2560),
    ("R2-BinPacking-v0", 256),
    ("R2-CartPole-v0", 8),
    ("R2-CartPole-v0", 80),
    ("History-Pendulum-v0", 80),
    ("PomdpRam-Seaquest-v0", 16),
]


def stepping(env: VecEnv) -> Callable[[], object]:
    env.action_space.seed(0)
    actions = itertools.cycle(
        [np.array([env.action_space.sample() for _ in range(env.num_envs)]) for _ in range(31)]
    )
    env.reset()
    return lambda: env.step(next(actions))


def rows() -> Iterator[Row]:
    for id, n in CASES:
        no_warm_up = {"warmup_episodes": 1} if id.startswith("R2") else {}
        with (
            closing(gwp.sb3.make_vec_env(id, n, 0, **no_warm_up)) as adapted,
            closing(make_vec_env(id, n, 0, env_kwargs={"render_mode": None, **no_warm_up})) as stock,
        ):
            ours, peer = race(stepping(adapted), stepping(stock))
        yield Row(f"`{id}`, a step of {n:,} envs", ours, "SB3's `make_vec_env`", peer)
