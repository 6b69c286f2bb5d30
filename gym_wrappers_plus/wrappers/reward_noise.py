"""Add Gaussian noise to rewards."""

from typing import Any, ClassVar, SupportsFloat

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gym_wrappers_plus.core.autoreset import Infos, Mask
from gym_wrappers_plus.core.checks import check_float
from gym_wrappers_plus.core.draws import normal, open_key
from gym_wrappers_plus.core.jit import kernel
from gym_wrappers_plus.core.score import with_score
from gym_wrappers_plus.core.vector_layer import AnyVectorEnv, VectorStep
from gym_wrappers_plus.wrappers.keyed import Keyed, VectorKeyed
from gym_wrappers_plus.wrappers.track_score import VectorTrackScore


@kernel
def reward_draw(key: int) -> float:
    """Draw the standard normal of a step's reward."""
    stream = np.empty(1, np.int64)
    open_key(stream, ~key)  # apart from the draws for the same step's observation
    return normal(stream)


@kernel
def reward_draws(keys: NDArray[np.int64], stepped: Mask) -> NDArray[np.float64]:
    """Draw for each env that made a transition; the others get 0."""
    draws = np.zeros(len(keys))
    for i in range(len(keys)):
        if stepped[i]:
            draws[i] = reward_draw(keys[i])
    return draws


class RewardNoise(Keyed):
    """Add Gaussian noise of deviation `std` to each reward. `info["score"]` keeps the raw sum.

    >>> env = RewardNoise(gym.make("CartPole-v1"), std=0.1)
    >>> _ = env.reset(seed=0)
    >>> _, reward, _, _, info = env.step(0)
    >>> round(reward, 2), info["score"]
    (1.02, 1.0)
    """

    evaluation_kwargs: ClassVar[dict[str, Any]] = {"std": 0.0}

    def __init__(self, env: gym.Env[Any, Any], std: float) -> None:
        self.std = check_float("RewardNoise", "std", std, 0)
        super().__init__(env, std=self.std)
        self._score = 0.0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Infos]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._take_key(seed)
        self._score = 0.0
        return observation, with_score(info, 0.0, False)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, Infos]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._score += float(reward)
        info = with_score(info, self._score, bool(terminated or truncated))
        noisy = float(reward) + self.std * reward_draw(self._take_key())
        return observation, noisy, terminated, truncated, info


class VectorRewardNoise(VectorKeyed, VectorTrackScore):
    """`RewardNoise` for a vector env."""

    evaluation_kwargs = RewardNoise.evaluation_kwargs

    def __init__(self, env: AnyVectorEnv, std: float) -> None:
        self.std = check_float("RewardNoise", "std", std, 0)
        super().__init__(env)

    def step(self, actions: Any) -> VectorStep:
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        kinds = self.episodes.step(terminated, truncated)
        self._scores.step(infos, rewards, kinds)
        self._keys += 1
        noisy = rewards + self.std * reward_draws(self._keys, kinds.stepped)
        self._keys += kinds.ended & kinds.started  # a reset on the same step takes a key too
        return observations, noisy, terminated, truncated, infos
