"""Actions in [-1, 1], scaled rewards and standardised observations (rlkit's NormalizedBoxEnv)."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box
from gymnasium.utils import RecordConstructorArgs
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike, NDArray

from gym_wrappers_plus.core.autoreset import Infos, final_observations, put_final_observations
from gym_wrappers_plus.core.checks import check_bool, check_float, check_space
from gym_wrappers_plus.core.goals import compute_reward_of
from gym_wrappers_plus.core.jit import kernel
from gym_wrappers_plus.core.learned import Learner
from gym_wrappers_plus.core.score import ScoreWriter, VectorScoreWriter, is_score_kept
from gym_wrappers_plus.core.settings import Fixed
from gym_wrappers_plus.core.single_layer import SingleLayer, Step
from gym_wrappers_plus.core.vector_layer import (
    AnyVectorEnv,
    LayerState,
    VectorLayer,
    VectorSeed,
    VectorStep,
    vector_form_of,
)

NAME = "NormalizeBox"
Doubles = NDArray[np.float64]
_KERNEL_DTYPES = frozenset(map(np.dtype, (np.float32, np.float64, np.uint8)))  # others go through float64
# How many values a kernel takes at one go: enough for the compiler's vector instructions to pay.
_RUN_LENGTH = 512


def _repeated(first: NDArray[Any], second: NDArray[Any]) -> Doubles:
    """Stack two of one env's coefficients as flat rows, repeated to cover a run of several envs.

    A kernel takes them as one array, because each argument adds to the time of a single env's step.
    """
    rows = np.array([first.ravel(), second.ravel()], np.float64)
    return np.tile(rows, max(1, _RUN_LENGTH // max(1, first.size)))


@kernel
def _stretch(actions: NDArray[Any], bounds: Doubles, out: NDArray[Any]) -> bool:
    """Map actions, laid end to end, from [-1, 1] to the bounds. Tell whether all were numbers."""
    lows, highs = bounds[0], bounds[1]  # plain unpacking would hide from Numba that the rows are contiguous
    has_nan = False
    for start in range(0, len(actions), len(lows)):
        run, target = actions[start : start + len(lows)], out[start : start + len(lows)]
        for i in range(len(run)):
            action, low, high = np.float64(run[i]), lows[i], highs[i]
            has_nan |= action != action
            share = _clip((action + 1.0) * 0.5, 0.0, 1.0)
            target[i] = _clip(low * (1.0 - share) + high * share, low, high)  # exact at both ends
    return not has_nan


@kernel
def _clip(value: float, low: float, high: float) -> float:
    value = value if value > low else low  # `min` and `max` compile to slower code, for NaN's sake
    return value if value < high else high


@kernel
def _standardize(observations: NDArray[Any], coefficients: Doubles, out: NDArray[np.float32]) -> None:
    """Standardise observations, laid end to end."""
    means, gains = coefficients[0], coefficients[1]
    for start in range(0, len(observations), len(means)):
        run, target = observations[start : start + len(means)], out[start : start + len(means)]
        for i in range(len(run)):
            target[i] = (run[i] - means[i]) * gains[i]


class _Statistics(NamedTuple):
    """Flat, and replaced but never changed."""

    mean: Doubles
    std: Doubles
    coefficients: Doubles  # for `_standardize`


class _ActionMap:
    """Maps [-1, 1] onto the bounds of a Box, for one action (`batch` is ()) or many."""

    def __init__(self, space: gym.Space[Any], batch: tuple[int, ...]) -> None:
        box = check_space(NAME, "action", space, Box)
        self._dtype, self._shape = box.dtype, batch + box.shape
        self._is_native = box.dtype in (np.float32, np.float64)
        self._rounds = not np.issubdtype(box.dtype, np.floating)
        self._bounds = _repeated(box.low, box.high)
        is_inexact = self._rounds and (np.abs(self._bounds) > 2**53).any()
        if is_inexact or not (box.is_bounded() and box.low.size):
            raise ValueError(
                f"{NAME} needs an action space with finite bounds (integers up to 2**53), got {box}"
            )
        self.space = Box(-1, 1, box.shape, np.float64 if box.dtype == np.float64 else np.float32)

    def apply(self, action: ArrayLike) -> NDArray[Any]:
        given = np.asarray(action)
        if given.shape != self._shape:
            raise ValueError(f"{NAME} needs an action of shape {self._shape}, got {action!r}")
        if given.dtype not in _KERNEL_DTYPES:
            given = given.astype(np.float64)
        point = np.empty(self._shape, self._dtype if self._is_native else np.float64)
        if not _stretch(given.ravel(), self._bounds, point.ravel()):
            raise ValueError(f"{NAME} needs an action without NaN, got {action!r}")
        if self._is_native:
            return point
        return (np.rint(point, out=point) if self._rounds else point).astype(self._dtype)


class _Normalizing(Learner):
    """What the single and the vector form share: the reward's scale and the observation's statistics."""

    env: Any
    evaluation_kwargs: ClassVar[dict[str, Any]] = {"reward_scale": 1.0}
    normalize_obs = Fixed(check_bool)

    def _configure(
        self,
        observation_space: gym.Space[Any],
        reward_scale: float,
        normalize_obs: bool,
        obs_mean: ArrayLike | None,
        obs_std: ArrayLike | None,
    ) -> gym.Space[Any]:
        """Check the arguments, and return the space of one observation."""
        self._reward_scale = check_float(NAME, "reward_scale", reward_scale)
        if self._reward_scale != 1.0:
            self.keeps_score = True
        is_given = obs_mean is not None or obs_std is not None
        self.normalize_obs = check_bool(NAME, "normalize_obs", normalize_obs) or is_given
        self._statistics: _Statistics | None = None
        if not self.normalize_obs:
            return observation_space
        self._raw_space = check_space(NAME, "observation", observation_space, Box)
        self._shape = self._raw_space.shape
        if is_given:
            self._set_statistics(0.0 if obs_mean is None else obs_mean, 1.0 if obs_std is None else obs_std)
        return Box(-np.inf, np.inf, self._shape, np.float32)  # it has to hold for any later statistics

    @property
    def reward_scale(self) -> float:
        """What rewards are multiplied by."""
        return self._reward_scale

    @reward_scale.setter
    def reward_scale(self, reward_scale: float) -> None:
        reward_scale = check_float(NAME, "reward_scale", reward_scale)
        if reward_scale != 1.0 and not is_score_kept(self):  # type: ignore[arg-type]
            raise AttributeError(
                f"{NAME} was built with reward_scale=1 and keeps no raw score, so it cannot change to {reward_scale}: "
                "build it with another scale, or on a TrackScore"
            )
        self._reward_scale = reward_scale

    @property
    def compute_reward(self) -> Callable[..., Any]:
        """A goal env's `compute_reward`, scaled like the rewards."""
        compute_reward = compute_reward_of(self.env)
        return lambda *args, **kwargs: compute_reward(*args, **kwargs) * self.reward_scale

    @property
    def obs_mean(self) -> Doubles | None:
        """The mean that is subtracted, or None until there is one."""
        return None if self._statistics is None else self._statistics.mean.reshape(self._shape).copy()

    @obs_mean.setter
    def obs_mean(self, obs_mean: ArrayLike) -> None:
        self._set_statistics(obs_mean, 1.0 if self.obs_std is None else self.obs_std)

    @property
    def obs_std(self) -> Doubles | None:
        """The deviation that is divided by, or None until there is one."""
        return None if self._statistics is None else self._statistics.std.reshape(self._shape).copy()

    @obs_std.setter
    def obs_std(self, obs_std: ArrayLike) -> None:
        self._set_statistics(0.0 if self.obs_mean is None else self.obs_mean, obs_std)

    def estimate_obs_stats(self, batch: ArrayLike, override: bool = False) -> None:
        """Set the mean and the deviation of the observations.

        Args:
            batch: Raw observations, with one or more batch axes in front.
            override: Whether to replace earlier statistics, which is otherwise an error.
        """
        if not self.normalize_obs:
            raise ValueError(f"{NAME} needs normalize_obs=True to apply estimated statistics")
        if self._statistics is not None and not check_bool(NAME, "override", override):
            raise ValueError(f"{NAME} already has statistics; pass override=True to replace them")
        rows, shape = _finite("the batch", batch), self._shape
        if rows.ndim <= len(shape) or rows.shape[rows.ndim - len(shape) :] != shape or not rows.size:
            raise ValueError(f"{NAME} needs a batch of observations of shape {shape}, got shape {rows.shape}")
        rows = rows.reshape(-1, *shape)
        shifted = rows - rows[0]  # so that a constant feature has exactly no deviation
        self._set_statistics(rows[0] + shifted.mean(axis=0), shifted.std(axis=0))

    def to_checkpoint(self) -> dict[str, Any]:
        return {"obs_mean": np.asarray(self.obs_mean).tolist(), "obs_std": np.asarray(self.obs_std).tolist()}

    def load_checkpoint(self, data: dict[str, Any]) -> None:
        if data["obs_mean"] is None and data["obs_std"] is None:
            self._statistics = None
        else:
            self._set_statistics(data["obs_mean"], data["obs_std"])

    def get_learned_state(self) -> _Statistics | None:
        return self._statistics

    def set_learned_state(self, state: _Statistics | None) -> None:
        self._statistics = state

    def _set_statistics(self, obs_mean: ArrayLike, obs_std: ArrayLike) -> None:
        if not self.normalize_obs:
            raise ValueError(f"{NAME} needs normalize_obs=True to apply statistics")
        mean, std = self._statistic("obs_mean", obs_mean), self._statistic("obs_std", obs_std)
        if (std < 0).any():
            raise ValueError(f"{NAME} needs obs_std to be at least 0, got {obs_std!r}")
        dtype = self._raw_space.dtype
        epsilon = np.finfo(dtype if np.issubdtype(dtype, np.floating) else np.float64).eps
        varies = std > np.maximum(epsilon * np.abs(mean), np.finfo(np.float64).tiny)
        gain = 1 / np.where(varies, std, 1.0)  # a constant is only centred
        self._statistics = _Statistics(mean, std, _repeated(mean, gain))

    def _statistic(self, name: str, value: ArrayLike) -> Doubles:
        array, shape = _finite(name, value), self._shape
        if array.shape not in ((), shape):
            raise ValueError(
                f"{NAME} needs {name} to be one number or of shape {shape}, got shape {array.shape}"
            )
        return np.full(shape, array).ravel()

    def _normalize(self, observations: Any) -> Any:
        statistics = self._statistics
        if statistics is None:
            return np.array(observations, np.float32) if self.normalize_obs else observations
        raw = np.asarray(observations)
        shape = raw.shape
        if shape != self._shape and shape[len(shape) - len(self._shape) :] != self._shape:
            raise ValueError(f"{NAME} needs observations of shape {self._shape}, got shape {shape}")
        if raw.dtype not in _KERNEL_DTYPES:
            raw = raw.astype(np.float64)
        scaled = np.empty(shape, np.float32)
        _standardize(raw.ravel(), statistics.coefficients, scaled.ravel())
        return scaled


def _finite(name: str, value: ArrayLike) -> Doubles:
    try:
        array = np.asarray(value, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{NAME} needs {name} to be an array of numbers: {error}") from None
    if not np.isfinite(array).all():
        raise ValueError(f"{NAME} needs {name} to be finite, but it holds NaN or infinity")
    return array


class NormalizeBox(_Normalizing, SingleLayer, RecordConstructorArgs):
    """Take actions in [-1, 1], mapped to the bounds and clipped, and multiply rewards by `reward_scale`.

    Args:
        env: An env whose action space is a Box with finite bounds.
        reward_scale: Where it is not 1, `info["score"]` keeps the raw score.
        normalize_obs: Whether observations become float32 (x - obs_mean) / obs_std. Either statistic implies it. Until
            `estimate_obs_stats` has set missing statistics, observations are only cast.
        obs_mean: One number, or an array of the observation's shape.
        obs_std: Likewise. A feature with no deviation is only centred.

    Examples:
        >>> env = gwp.NormalizeBox(gym.make("Pendulum-v1"), obs_std=[1, 1, 8])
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
        SingleLayer.__init__(self, env)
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
        self._score = None if self.reward_scale == 1.0 else ScoreWriter(env)

    def action(self, action: ArrayLike) -> NDArray[Any]:
        """Return the point of the env's Box that `action` stands for."""
        return self._map.apply(action)

    def observation(self, observation: Any) -> Any:
        """Return a raw observation as the agent sees it."""
        return self._normalize(observation)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Infos]:
        observation, info = self.reset_env(seed=seed, options=options)
        return self._normalize(observation), info if self._score is None else self._score.reset(info)

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.step_env(self._map.apply(action))
        if self._score is not None:
            info = self._score.step(info, reward, terminated or truncated)
        if self._reward_scale != 1.0:
            reward = float(reward) * self._reward_scale
        return self._normalize(observation), reward, terminated, truncated, info

    def get_layer_state(self) -> float:
        return 0.0 if self._score is None else self._score.total

    def set_layer_state(self, state: float) -> None:
        if self._score is not None:
            self._score.total = state


@vector_form_of(NormalizeBox)
class VectorNormalizeBox(_Normalizing, VectorLayer):
    """`NormalizeBox` for a vector env, with the same arguments and one set of statistics for all envs.

    Examples:
        >>> envs = gwp.vector.NormalizeBox(gym.make_vec("Pendulum-v1", 2), obs_std=[1, 1, 8])
        >>> envs.single_action_space
        Box(-1.0, 1.0, (1,), float32)
    """

    def __init__(
        self,
        env: AnyVectorEnv,
        *,
        reward_scale: float = 1.0,
        normalize_obs: bool = False,
        obs_mean: ArrayLike | None = None,
        obs_std: ArrayLike | None = None,
    ) -> None:
        self.replaces_observations = bool(normalize_obs) or obs_mean is not None or obs_std is not None
        VectorLayer.__init__(self, env)
        self._map = _ActionMap(env.single_action_space, (env.num_envs,))
        self.single_action_space = self._map.space
        self.action_space = batch_space(self._map.space, env.num_envs)
        self.single_observation_space = self._configure(
            env.single_observation_space, reward_scale, normalize_obs, obs_mean, obs_std
        )
        self.observation_space = batch_space(self.single_observation_space, env.num_envs)
        self._scores = None if self.reward_scale == 1.0 else VectorScoreWriter(env)

    def reset(self, *, seed: VectorSeed = None, options: dict[str, Any] | None = None) -> tuple[Any, Infos]:
        observations, infos, started = self.reset_envs(seed, options)
        if self._scores is not None:
            self._scores.reset(infos, started)
        return self._normalize(observations), infos

    def step(self, actions: Any) -> VectorStep:
        observations, rewards, terminated, truncated, infos = self.step_envs(self._map.apply(actions))
        if self._scores is not None:
            self._scores.step(infos, rewards, self.episodes.step(terminated, truncated))
        if self._reward_scale != 1.0:
            rewards = np.multiply(rewards, self._reward_scale, dtype=np.float64)
        if self.normalize_obs and "final_obs" in infos:
            _, finals = final_observations(infos)
            put_final_observations(infos, infos["_final_obs"], self._normalize(finals))
        return self._normalize(observations), rewards, terminated, truncated, infos

    def get_layer_state(self) -> LayerState:
        return super().get_layer_state() | (
            {} if self._scores is None else {"score": self._scores.totals.copy()}
        )

    def set_layer_state(self, state: LayerState) -> None:
        super().set_layer_state(state)
        if self._scores is not None:
            self._scores.totals = state["score"].copy()
