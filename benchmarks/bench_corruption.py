"""The corruption wrappers against the same NumPy under Gymnasium's transforms, on an env that costs nothing."""

from collections.abc import Callable, Iterator
from functools import partial

import gymnasium as gym
import numpy as np
from gymnasium import wrappers
from gymnasium.vector.utils import batch_space

import gym_wrappers_plus as gwp
from benchmarks.timing import Row, race

RNG = np.random.default_rng(0)
FLOATS, SCREEN = gym.spaces.Box(-1, 1, (17,), seed=0), gym.spaces.Box(0, 255, (84, 84), np.uint8, seed=0)
N_ENVS = 1024


class Still(gym.Env):
    def __init__(self, space: gym.spaces.Box) -> None:
        self.observation_space, self.action_space = space, gym.spaces.Discrete(1)
        self.observation = space.sample()

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        return self.observation, {}

    def step(self, action: int) -> tuple:
        return self.observation, 1.0, False, False, {}


class VectorStill(gym.vector.VectorEnv):
    def __init__(self, space: gym.spaces.Box) -> None:
        self.num_envs, self.metadata = N_ENVS, {"autoreset_mode": gym.vector.AutoresetMode.NEXT_STEP}
        self.single_observation_space, self.observation_space = space, batch_space(space, N_ENVS)
        self.results = self.observation_space.sample(), np.ones(N_ENVS), *np.zeros((2, N_ENVS), bool)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        return self.results[0], {}

    def step(self, actions: int) -> tuple:
        return *self.results, {}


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
    ours = getattr(gwp, name)(Still(space), **kwargs)
    yield compare(f"{name} on {what}", ours, wrappers.TransformObservation(Still(space), transform, space))
    if space is FLOATS:
        ours = getattr(gwp.vector, name)(VectorStill(space), **kwargs)
        peer = wrappers.vector.TransformObservation(VectorStill(space), transform)
        yield compare(f"vector.{name}, {N_ENVS} envs of {what}", ours, peer)


def rows() -> Iterator[Row]:
    for space, std in ((FLOATS, 0.1), (SCREEN, 10.0)):
        yield from observation_rows("ObservationNoise", partial(noise, std=std), space, std=std)
        yield from observation_rows("SensorDropout", dropout, space)
    yield from observation_rows("Flicker", lambda x: x * (RNG.random((*x.shape[:-1], 1)) >= 0.5), FLOATS)
    stock = wrappers.TransformObservation(wrappers.FrameStackObservation(Still(FLOATS), 4), pomdp, None)
    yield compare("PomdpStack on 17 floats", gwp.PomdpStack(Still(FLOATS)), stock)
    stock = wrappers.TransformReward(Still(FLOATS), lambda reward: reward + RNG.normal(0, 0.1))
    yield compare("RewardNoise", gwp.RewardNoise(Still(FLOATS), 0.1), stock)
