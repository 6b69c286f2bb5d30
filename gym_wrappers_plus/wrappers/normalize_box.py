"""Actions in [-1, 1], scaled rewards and standardised observations (rlkit's NormalizedBoxEnv)."""

import math
from typing import Any, ClassVar, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box
from gymnasium.utils import RecordConstructorArgs
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike, NDArray

from gym_wrappers_plus.core.autoreset import Infos, final_observations, put_final_observations
from gym_wrappers_plus.core.checks import check_bool, check_float, check_space
from gym_wrappers_plus.core.learned import Learner
from gym_wrappers_plus.core.score import ScoreKeeper, report_score
from gym_wrappers_plus.core.vector_layer import AnyVectorEnv, VectorLayer, VectorSeed, VectorStep

NAME = "NormalizeBox"
Floats = NDArray[np.float64]


class _ActionMap:
    """Maps [-1, 1] onto the bounds of a Box, for one action (`batch` is ()) or many."""

    def __init__(self, space: gym.Space[Any], batch: tuple[int, ...]) -> None:
        box = check_space(NAME, "action", space, Box)
        self._dtype, self._shape = box.dtype, batch + box.shape
        self._rounds = not np.issubdtype(box.dtype, np.floating)
        # A copy for each env: NumPy is slow to broadcast over a short last axis.
        self._low, self._high = (np.full(self._shape, bound, np.float64) for bound in (box.low, box.high))
        if not box.is_bounded() or (self._rounds and np.abs([self._low, self._high]).max() > 2**53):
            raise ValueError(
                f"{NAME} needs an action space with finite bounds (integers up to 2**53), got {box}"
            )
        self._centre = self._high / 2 + self._low / 2
        self._radius = np.where(self._high > self._low, self._high / 2 - self._low / 2, 1.0)  # inf * 0 is NaN
        self.space = Box(-1, 1, box.shape, np.float64 if box.dtype == np.float64 else np.float32)

    def __call__(self, action: ArrayLike) -> NDArray[Any]:
        point = np.array(action, np.float64)
        if point.shape != self._shape:
            raise ValueError(f"{NAME} needs an action of shape {self._shape}, got {action!r}")
        point *= self._radius
        point += self._centre
        np.minimum(np.maximum(point, self._low, out=point), self._high, out=point)
        if math.isnan(np.vdot(point, point)):
            raise ValueError(f"{NAME} needs an action without NaN, got {action!r}")
        return (np.rint(point, out=point) if self._rounds else point).astype(self._dtype, copy=False)


class _Normalizing(Learner):
    """What the single and the vector form share: the reward's scale and the observation's statistics."""

    evaluation_kwargs: ClassVar[dict[str, Any]] = {"reward_scale": 1.0}

    def _configure(
        self,
        observation_space: gym.Space[Any],
        reward_scale: float,
        normalize_obs: bool,
        obs_mean: ArrayLike | None,
        obs_std: ArrayLike | None,
    ) -> gym.Space[Any]:
        """Check the arguments, and return the space of one observation."""
        self.reward_scale = check_float(NAME, "reward_scale", reward_scale)
        is_given = obs_mean is not None or obs_std is not None
        self.normalize_obs = check_bool(NAME, "normalize_obs", normalize_obs) or is_given
        self._statistics: tuple[Floats, Floats, Floats] | None = None  # mean, deviation, divisor
        if not self.normalize_obs:
            return observation_space
        self._raw_space = check_space(NAME, "observation", observation_space, Box)
        if is_given:
            self._set_statistics(0.0 if obs_mean is None else obs_mean, 1.0 if obs_std is None else obs_std)
        return Box(
            -np.inf, np.inf, self._raw_space.shape, np.float32
        )  # it has to hold for any later statistics

    @property
    def obs_mean(self) -> Floats | None:
        """The mean that is subtracted, or None until there is one."""
        return None if self._statistics is None else self._statistics[0].copy()

    @property
    def obs_std(self) -> Floats | None:
        """The deviation that is divided by, or None until there is one."""
        return None if self._statistics is None else self._statistics[1].copy()

    def estimate_obs_stats(self, batch: ArrayLike, override: bool = False) -> None:
        """Set the mean and the deviation from raw observations. Replacing earlier ones takes `override`."""
        if not self.normalize_obs:
            raise ValueError(f"{NAME} needs normalize_obs=True to apply estimated statistics")
        if self._statistics is not None and not check_bool(NAME, "override", override):
            raise ValueError(f"{NAME} already has statistics; pass override=True to replace them")
        rows, shape = _finite("the batch", batch), self._raw_space.shape
        if rows.ndim <= len(shape) or rows.shape[rows.ndim - len(shape) :] != shape or not rows.size:
            raise ValueError(f"{NAME} needs a batch of observations of shape {shape}, got shape {rows.shape}")
        rows = rows.reshape(-1, *shape)
        shifted = rows - rows[0]  # so that a constant feature has exactly no deviation
        self._set_statistics(rows[0] + shifted.mean(axis=0), shifted.std(axis=0))

    def get_layer_learned(self) -> dict[str, Any]:
        if self._statistics is None:
            return {"obs_mean": None, "obs_std": None}
        return {"obs_mean": self._statistics[0].tolist(), "obs_std": self._statistics[1].tolist()}

    def set_layer_learned(self, data: dict[str, Any]) -> None:
        if data["obs_mean"] is None and data["obs_std"] is None:
            self._statistics = None
        elif self.normalize_obs:
            self._set_statistics(data["obs_mean"], data["obs_std"])
        else:
            raise ValueError(f"{NAME} needs normalize_obs=True to apply saved statistics")

    def _set_statistics(self, obs_mean: ArrayLike, obs_std: ArrayLike) -> None:
        mean, std = self._statistic("obs_mean", obs_mean), self._statistic("obs_std", obs_std)
        if (std < 0).any():
            raise ValueError(f"{NAME} needs obs_std to be at least 0, got {obs_std!r}")
        dtype = self._raw_space.dtype
        rounding = np.finfo(dtype if np.issubdtype(dtype, np.floating) else np.float64).eps * np.abs(mean)
        self._statistics = mean, std, np.where(std > rounding, std, 1.0)  # a constant feature is only centred

    def _statistic(self, name: str, value: ArrayLike) -> Floats:
        array, shape = _finite(name, value), self._raw_space.shape
        if array.shape not in ((), shape):
            raise ValueError(
                f"{NAME} needs {name} to be one number or of shape {shape}, got shape {array.shape}"
            )
        return np.full(shape, array)

    def _normalize(self, observations: Any) -> Any:
        if self._statistics is None:
            return np.array(observations, np.float32) if self.normalize_obs else observations
        mean, _, divisor = self._statistics
        scaled = np.array(observations, np.float64)
        scaled -= mean
        scaled /= divisor
        return scaled.astype(np.float32)


def _finite(name: str, value: ArrayLike) -> Floats:
    try:
        array = np.asarray(value, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{NAME} needs {name} to be an array of numbers: {error}") from None
    if not np.isfinite(array).all():
        raise ValueError(f"{NAME} needs {name} to be finite, but it holds NaN or infinity")
    return array


class NormalizeBox(_Normalizing, gym.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Take actions in [-1, 1], mapped to the bounds and clipped, and multiply rewards by `reward_scale`.

    With `normalize_obs`, which either statistic implies, observations become float32 (x - obs_mean) / obs_std. A
    constant feature is only centred. Until `estimate_obs_stats` has set missing statistics, they are only cast.

    >>> env = NormalizeBox(gym.make("Pendulum-v1"), obs_std=[1, 1, 8])
    >>> env.action([0.5]), env.action([3.0])
    (array([1.], dtype=float32), array([2.], dtype=float32))
    >>> env.observation([1.0, 0.0, 4.0])
    array([1. , 0. , 0.5], dtype=float32)
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        *,
        reward_scale: float = 1.0,
        normalize_obs: bool = False,
        obs_mean: ArrayLike | None = None,
        obs_std: ArrayLike | None = None,
    ) -> None:
        gym.Wrapper.__init__(self, env)
        self._map = _ActionMap(env.action_space, ())
        self.action_space = self._map.space
        self.observation_space = self._configure(
            env.observation_space, reward_scale, normalize_obs, obs_mean, obs_std
        )
        RecordConstructorArgs.__init__(
            self,
            reward_scale=self.reward_scale,
            normalize_obs=bool(normalize_obs),
            obs_mean=np.asarray(obs_mean).tolist(),
            obs_std=np.asarray(obs_std).tolist(),
        )
        self._score = 0.0

    def action(self, action: ArrayLike) -> NDArray[Any]:
        """Return the point of the env's Box that `action` stands for."""
        return self._map(action)

    def observation(self, observation: Any) -> Any:
        """Return a raw observation as the agent sees it."""
        return self._normalize(observation)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Infos]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._score = 0.0
        if self.reward_scale != 1.0:
            report_score(info, 0.0, False)
        return self._normalize(observation), info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, Infos]:
        observation, reward, terminated, truncated, info = self.env.step(self._map(action))
        if self.reward_scale != 1.0:
            self._score += float(reward)
            report_score(info, self._score, bool(terminated or truncated))
            reward = float(reward) * self.reward_scale
        return self._normalize(observation), reward, terminated, truncated, info

    def get_layer_state(self) -> float:
        """Return the score so far, for `Rewindable`."""
        return self._score

    def set_layer_state(self, state: float) -> None:
        """Restore what `get_layer_state` returned."""
        self._score = state

    def get_learned_state(self) -> tuple[Floats, Floats, Floats] | None:
        """Return the statistics, which are replaced but never changed, for `Rewindable`."""
        return self._statistics

    def set_learned_state(self, state: tuple[Floats, Floats, Floats] | None) -> None:
        """Restore what `get_learned_state` returned."""
        self._statistics = state


class VectorNormalizeBox(_Normalizing, VectorLayer):
    """`NormalizeBox` for a vector env, with one set of statistics."""

    def __init__(
        self,
        env: AnyVectorEnv,
        *,
        reward_scale: float = 1.0,
        normalize_obs: bool = False,
        obs_mean: ArrayLike | None = None,
        obs_std: ArrayLike | None = None,
    ) -> None:
        VectorLayer.__init__(self, env)
        self._map = _ActionMap(env.single_action_space, (env.num_envs,))
        self.single_action_space = self._map.space
        self.action_space = batch_space(self._map.space, env.num_envs)
        self.single_observation_space = self._configure(
            env.single_observation_space, reward_scale, normalize_obs, obs_mean, obs_std
        )
        self.observation_space = batch_space(self.single_observation_space, env.num_envs)
        self._scores = ScoreKeeper(env.num_envs)

    def reset(self, *, seed: VectorSeed = None, options: dict[str, Any] | None = None) -> tuple[Any, Infos]:
        observations, infos, started = self.reset_envs(seed, options)
        if self.reward_scale != 1.0:
            self._scores.reset(infos, started)
        return self._normalize(observations), infos

    def step(self, actions: Any) -> VectorStep:
        observations, rewards, terminated, truncated, infos = self.env.step(self._map(actions))
        if self.reward_scale != 1.0:
            self._scores.step(infos, rewards, self.episodes.step(terminated, truncated))
            rewards = np.multiply(rewards, self.reward_scale, dtype=np.float64)
        if self.normalize_obs and "final_obs" in infos:
            put_final_observations(infos, infos["_final_obs"], self._normalize(final_observations(infos)[1]))
        return self._normalize(observations), rewards, terminated, truncated, infos
