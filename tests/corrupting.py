"""An env whose clean observations are known, for the tests of the corruption wrappers."""

import gymnasium as gym
import numpy as np


class Counter(gym.Env):
    """Fills its observation and its picture with `start` plus `stride` times the step, and pays 1 for ever."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, space=None, start=1, stride=1, render_mode=None):
        self.observation_space = space or gym.spaces.Box(1, 1e6, (2,), np.float64)
        self.action_space = gym.spaces.Discrete(1)
        self.start, self.stride, self.render_mode = start, stride, render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.value = self.start - self.stride
        return self.step(0)[0], {}

    def step(self, action):
        self.value += self.stride
        space = self.observation_space
        return np.full(space.shape, self.value, space.dtype), 1.0, False, False, {}

    def render(self):
        return np.full((20, 30, 3), self.value, np.uint8)


def collect(env, steps):
    """Return the observations, the rewards and the infos of the steps after a seeded reset."""
    env.reset(seed=0)
    observations, rewards, _, _, infos = zip(*(env.step(0) for _ in range(steps)), strict=True)
    return (
        np.array(observations),
        np.array(rewards),
        {key: np.array([i[key] for i in infos]) for key in infos[0]},
    )
