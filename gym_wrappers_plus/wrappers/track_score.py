"""Report the raw score where no other layer does, as under `evaluation=True`."""

from typing import Any, SupportsFloat

import gymnasium as gym
from gymnasium.utils import RecordConstructorArgs

from gym_wrappers_plus.core.autoreset import Infos
from gym_wrappers_plus.core.score import ScoreKeeper, with_score
from gym_wrappers_plus.core.vector_layer import AnyVectorEnv, VectorLayer, VectorSeed, VectorStep


class TrackScore(gym.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Write `info["score"]` and `info["game_over"]`, and change nothing else.

    >>> env = TrackScore(gym.make("CartPole-v1"))
    >>> _ = env.reset(seed=0)
    >>> env.step(0)[-1]
    {'score': 1.0, 'game_over': False}
    """

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)
        self._score = 0.0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Infos]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._score = 0.0
        return observation, with_score(info, 0.0, False)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, Infos]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._score += float(reward)
        return (
            observation,
            reward,
            terminated,
            truncated,
            with_score(info, self._score, bool(terminated or truncated)),
        )


class VectorTrackScore(VectorLayer):
    """`TrackScore` for a vector env."""

    def __init__(self, env: AnyVectorEnv) -> None:
        super().__init__(env)
        self._scores = ScoreKeeper(env.num_envs)

    def reset(self, *, seed: VectorSeed = None, options: dict[str, Any] | None = None) -> tuple[Any, Infos]:
        observations, infos, started = self.reset_envs(seed, options)
        self._scores.reset(infos, started)
        return observations, infos

    def step(self, actions: Any) -> VectorStep:
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        self._scores.step(infos, rewards, self.episodes.step(terminated, truncated))
        return observations, rewards, terminated, truncated, infos
