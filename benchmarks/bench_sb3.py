"""The trainers' interfaces: `gwp.sb3.make_vec_env` and `gwp.cleanrl.make_vec` beside what each trainer builds."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import closing

import gymnasium as gym
import numpy as np
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv

import gym_wrappers_plus as gwp
from benchmarks.stepping import vector_stepper
from benchmarks.timing import Row, race

SB3_CASES = [
    ("R2-Connect4-v0", 8),
    ("R2-Connect4-v0", 256),
    ("R2-Connect4-v0", 2560),
    ("R2-BinPacking-v0", 256),
    ("R2-CartPole-v0", 8),
    ("CartPole-v1", 8),
    ("R2-CartPole-v0", 80),
    ("History-Pendulum-v0", 80),
]
SB3_GOALS = {("R2-CartPole-v0", 8): 1.2, ("CartPole-v1", 8): 1.2}
CLEANRL_CASES = [
    ("CartPole-v1", 4),
    ("R2-CartPole-v0", 4),
    ("R2-CartPole-v0", 40),
    ("R2-Connect4-v0", 256),
    ("R2-Connect4-v0", 2560),
    ("Hopper-v5", 8),
    ("DeepMind-Pong-v0", 8),
]


def sb3_stepper(env: VecEnv) -> Callable[[], object]:
    env.action_space.seed(0)
    actions = itertools.cycle(
        [np.array([env.action_space.sample() for _ in range(env.num_envs)]) for _ in range(31)]
    )
    env.reset()
    return lambda: env.step(next(actions))


def no_warm_up(id: str) -> dict[str, int]:
    return {"warmup_episodes": 1} if id.startswith("R2") else {}


def sb3_rows() -> Iterator[Row]:
    for id, n in SB3_CASES:
        with (
            closing(gwp.sb3.make_vec_env(id, n, 0, **no_warm_up(id))) as adapted,
            closing(make_vec_env(id, n, 0, env_kwargs={"render_mode": None, **no_warm_up(id)})) as stock,
        ):
            ours, peer = race(sb3_stepper(adapted), sb3_stepper(stock), rounds=21)
        yield Row(f"`{id}`, a step of {n:,} envs", ours, "SB3's `make_vec_env`", peer, SB3_GOALS.get((id, n)))


def subprocess_row(id: str, n: int) -> Row:
    """For an env as slow as Atari, an SB3 user would take a process for each env."""
    with (
        closing(gwp.sb3.make_vec_env(id, n, 0)) as adapted,
        closing(
            make_vec_env(
                f"gym_wrappers_plus:{id}",
                n,
                0,
                env_kwargs={"render_mode": None},
                vec_env_cls=SubprocVecEnv,
                vec_env_kwargs={"start_method": "fork"},  # spares each process the import of PyTorch
            )
        ) as stock,
    ):
        ours, peer = race(sb3_stepper(adapted), sb3_stepper(stock), rounds=21)
    return Row(f"`{id}`, a step of {n:,} envs", ours, "SB3's `make_vec_env` with `SubprocVecEnv`", peer)


def cleanrl_rows() -> Iterator[Row]:
    for id, n in CLEANRL_CASES:
        with (
            closing(gwp.cleanrl.make_vec(id, n, **no_warm_up(id))) as envs,
            closing(
                gym.make_vec(
                    id,
                    n,
                    "sync",
                    {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP},
                    [gym.wrappers.RecordEpisodeStatistics],
                    **no_warm_up(id),
                )
            ) as stock,
        ):
            ours, peer = race(vector_stepper(envs), vector_stepper(stock), rounds=21)
        yield Row(
            f"`cleanrl.make_vec`, `{id}`, a step of {n:,} envs", ours, "CleanRL's `SyncVectorEnv`", peer
        )


def rows() -> Iterator[Row]:
    yield from sb3_rows()
    yield subprocess_row("PomdpRam-Seaquest-v0", 16)
    yield from cleanrl_rows()
