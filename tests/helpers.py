"""A scriptable env, and the comparison of a vector env with another."""

import functools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv

every_mode = pytest.mark.parametrize("mode", list(AutoresetMode), ids=lambda mode: mode.name)


class Scripted(gym.Env):
    """Pays `rewards[episode][t]`, round and round. Without rewards, lengths, ends and rewards come from the seed.

    Observations are random points of the space. `actions` lists what the env received.
    """

    def __init__(self, rewards=None, *, observation_space=None, action_space=None, truncate=False):
        self.observation_space = (
            Box(-1, 1, (3,), np.float32) if observation_space is None else observation_space
        )
        self.action_space = Discrete(3) if action_space is None else action_space
        self.script, self.truncate = rewards, truncate
        self.episode, self.actions = -1, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode += 1
        if self.script is None:
            self.rewards = self.np_random.normal(size=self.np_random.integers(1, 8)).tolist()
            self.truncate = bool(self.np_random.random() < 0.4)
        else:
            self.rewards = list(self.script[self.episode % len(self.script)])
        return self.observe(), {}

    def step(self, action):
        self.actions.append(action)
        reward = self.rewards.pop(0)
        over = not self.rewards
        return self.observe(), reward, over and not self.truncate, over and self.truncate, {}

    def observe(self):
        space, seed = self.observation_space, int(self.np_random.integers(2**31))
        if type(space) is Box and space.dtype.kind == "f":  # as below, in a tenth of the time
            low, high = space.low.astype(float), space.high.astype(float)
            if space.bounded_below.all() and space.bounded_above.all():
                return np.asarray(low + (high - low) * _uniform_draws(seed, space.shape), space.dtype)
        space.seed(seed)
        return space.sample()


@functools.lru_cache(4096)
def _uniform_draws(seed, shape):
    return np.random.default_rng(seed).random(shape)


def sync(make_env, mode, num_envs=4):
    return SyncVectorEnv([make_env] * num_envs, autoreset_mode=mode)


def assert_same(ours, expected):
    """Equal in structure, dtype and value."""
    if isinstance(expected, dict):
        assert ours.keys() == expected.keys()
        for key in expected:
            assert_same(ours[key], expected[key])
    elif isinstance(expected, tuple | list) or getattr(expected, "dtype", None) == np.dtype(object):
        for one, other in zip(ours, expected, strict=True):
            assert_same(one, other)
    else:
        a, b = np.asarray(ours), np.asarray(expected)
        # Comparing bytes is far quicker than NumPy's check.
        if (a.dtype, a.shape, a.tobytes()) != (b.dtype, b.shape, b.tobytes()):
            np.testing.assert_array_equal(ours, expected, strict=True)


def assert_same_episodes(ours, expected, *, steps=60, seed=3):
    """Drive two vector envs with the same actions, and compare all that they return, after the fact."""
    assert ours.single_observation_space == expected.single_observation_space
    assert ours.single_action_space == expected.single_action_space
    assert ours.observation_space == expected.observation_space
    assert ours.action_space == expected.action_space
    expected.action_space.seed(seed)
    results = [(ours.reset(seed=seed), expected.reset(seed=seed))]
    for _ in range(steps):
        actions = expected.action_space.sample()
        results.append((ours.step(actions), expected.step(actions)))
        ended = results[-1][1][2] | results[-1][1][3]
        if ended.any() and expected.metadata["autoreset_mode"] is AutoresetMode.DISABLED:
            results.append(tuple(env.reset(options={"reset_mask": ended.copy()}) for env in (ours, expected)))
    for one, other in results:
        assert_same(one, other)
