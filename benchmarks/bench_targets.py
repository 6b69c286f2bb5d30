"""Advantages against a jitted JAX scan and SB3's rollout buffer, from NumPy arrays to a NumPy array."""

import jax
import jax.numpy as jnp
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import RolloutBuffer

import gym_wrappers_plus as gwp
from benchmarks.timing import Row, race

DISCOUNT, LAM = 0.99, 0.95


@jax.jit
def jax_gae(rewards, values, next_values, terminated, truncated):
    errors = rewards + DISCOUNT * next_values * ~terminated - values
    carries = DISCOUNT * LAM * ~(terminated | truncated)

    def step(total, inputs):
        total = inputs[0] + inputs[1] * total
        return total, total

    return jax.lax.scan(step, jnp.zeros(rewards.shape[1]), (errors, carries), reverse=True)[1]


def rollout(shape):
    rng = np.random.default_rng(0)
    return *rng.standard_normal((3, *shape), np.float32), *(rng.random((2, *shape)) < 0.01)


def against_jax(shape, goal):
    steps = rollout(shape)
    sides = lambda: gwp.targets.gae(*steps, discount=DISCOUNT, lam=LAM), lambda: np.asarray(jax_gae(*steps))
    np.testing.assert_allclose(sides[0](), sides[1](), atol=1e-4)
    ours, peer = race(*sides)
    return Row(f"`gae` at {shape}", ours, "jitted `jax.lax.scan`", peer, goal)


def against_sb3(shape):
    steps = rollout(shape)
    buffer = RolloutBuffer(shape[0], spaces.Discrete(2), spaces.Discrete(2), "cpu", LAM, DISCOUNT, shape[1])
    buffer.rewards, buffer.values = steps[:2]
    last_values, dones = torch.as_tensor(steps[2][-1]), steps[3][-1]
    ours, peer = race(
        lambda: gwp.targets.gae(*steps, discount=DISCOUNT, lam=LAM),
        lambda: buffer.compute_returns_and_advantage(last_values, dones),
    )
    return Row(f"`gae` at {shape}", ours, "SB3's `RolloutBuffer`", peer)


def long_against_short_windows():
    rewards, _, next_values, *ends = rollout((100_000, 4))
    long, short = race(
        lambda: gwp.targets.n_step_returns(rewards, next_values, *ends, discount=DISCOUNT, n=5000),
        lambda: gwp.targets.n_step_returns(rewards, next_values, *ends, discount=DISCOUNT, n=5),
    )
    return Row("`n_step_returns` at (100000, 4), n = 5,000", long, "ours, n = 5", short)


def rows():
    for shape in (2048, 1), (128, 8), (1024, 1024):
        yield against_jax(shape, 2)
    for shape in (5, 16), (50_000, 3):
        yield against_jax(shape, None)
    yield against_sb3((128, 8))
    yield long_against_short_windows()
