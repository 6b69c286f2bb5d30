"""The corruption wrappers against the same NumPy under Gymnasium's transforms, on an env that costs nothing."""

from collections.abc import Callable, Iterator
from functools import partial

import gymnasium as gym
import numpy as np
from gymnasium import wrappers

import gym_wrappers_plus as gwp
from benchmarks.bench_control import Idle, IdleVector
from benchmarks.timing import Row, race

RNG = np.random.default_rng(0)
FLOATS, SCREEN = gym.spaces.Box(-1, 1, (17,), seed=0), gym.spaces.Box(0, 255, (84, 84), np.uint8, seed=0)
N_ENVS = 1024


def noise(x: np.ndarray, std: float) -> np.ndarray:
    noisy = x + std * RNG.standard_normal(x.shape, np.float32)
    return np.rint(noisy).clip(0, 255).astype(np.uint8) if x.dtype == np.uint8 else noisy.clip(-1.6, 1.6)


def dropout(x: np.ndarray) -> np.ndarray:
    return x * (RNG.random(x.shape, np.float32) >= 0.1)


def pomdp(stack: np.ndarray) -> np.ndarray:
    if RNG.random() < 0.2:
        k = RNG.integers(1, 4)
        stack[k:] = stack[k]
    return noise(stack.ravel() * (RNG.random() >= 0.2), 0.01)


def compare(work: str, ours: gym.Env, peer: gym.Env) -> Row:
    for env in (ours, peer):
        env.reset(seed=0)
    ours_time, peer_time = race(partial(ours.step, 0), partial(peer.step, 0))
    return Row(work, ours_time, f"{type(peer).__name__} with NumPy", peer_time)


def observation_rows(name: str, transform: Callable, space: gym.spaces.Box, **kwargs: float) -> Iterator[Row]:
    what = "17 floats" if space is FLOATS else "84x84 bytes"
    ours = getattr(gwp, name)(Idle(space), **kwargs)
    yield compare(f"{name} on {what}", ours, wrappers.TransformObservation(Idle(space), transform, space))
    if space is FLOATS:
        ours = getattr(gwp.vector, name)(IdleVector(space, N_ENVS), **kwargs)
        peer = wrappers.vector.TransformObservation(IdleVector(space, N_ENVS), transform)
        yield compare(f"vector.{name}, {N_ENVS} envs of {what}", ours, peer)


def rows() -> Iterator[Row]:
    for space, std in ((FLOATS, 0.1), (SCREEN, 10.0)):
        yield from observation_rows("ObservationNoise", partial(noise, std=std), space, std=std)
        yield from observation_rows("SensorDropout", dropout, space)
    yield from observation_rows("Flicker", lambda x: x * (RNG.random((*x.shape[:-1], 1)) >= 0.5), FLOATS)
    stock = wrappers.TransformObservation(wrappers.FrameStackObservation(Idle(FLOATS), 4), pomdp, None)
    yield compare("PomdpStack on 17 floats", gwp.PomdpStack(Idle(FLOATS)), stock)
    stock = wrappers.TransformReward(Idle(FLOATS), lambda reward: reward + RNG.normal(0, 0.1))
    yield compare("RewardNoise", gwp.RewardNoise(Idle(FLOATS), 0.1), stock)
