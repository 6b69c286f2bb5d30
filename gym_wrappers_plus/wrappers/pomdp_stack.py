"""Stack observations, then freeze, blank and blur a copy of the stack (DI-engine's POMDP Atari)."""

from collections.abc import Callable
from typing import Any, ClassVar, SupportsFloat, TypeAlias

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from gym_wrappers_plus.core.autoreset import Infos, Mask
from gym_wrappers_plus.core.checks import check_float, check_int
from gym_wrappers_plus.core.jit import kernel
from gym_wrappers_plus.core.score import ScoreWriter, VectorScoreWriter
from gym_wrappers_plus.core.settings import Fixed, Setting
from gym_wrappers_plus.core.splitmix import random_below
from gym_wrappers_plus.core.vector_layer import AnyVectorEnv, LayerState, vector_form_of
from gym_wrappers_plus.observations.corruption import (
    Corruption,
    Picture,
    Report,
    Seeds,
    Strength,
    Target,
    check_strength,
    kernel_dtype,
)
from gym_wrappers_plus.observations.draws import Stream, open_stream, uniform
from gym_wrappers_plus.observations.frame_stack import Shape, StackLayout, holding_zero, stacked_space
from gym_wrappers_plus.observations.gaussian_noise import (
    Stds,
    add_noise,
    draw_noise,
    noise_arguments,
    noisy_space,
)
from gym_wrappers_plus.observations.observation_history import (
    MAX_VALUES,
    ObservationHistory,
    SeparateFrames,
    flat_layout,
    time_layout,
)
from gym_wrappers_plus.observations.observation_parts import Finals, Keys, ObservationParts
from gym_wrappers_plus.observations.stacked_goals import compute_reward_from_stacks
from gym_wrappers_plus.wrappers.corrupt import Corrupt, CorruptionSetting, VectorCorrupt, with_clean
from gym_wrappers_plus.wrappers.reward_noise import reward_draw, reward_draws

# The pictures that go with a stack's frames; kept only while rendering.
Screens: TypeAlias = tuple[Picture, ...]


@kernel
def _draw_faults(stream: Stream, seed: int, n: int, zero_p: float, duplicate_p: float) -> tuple[bool, int]:
    """Draw whether a stack of `n` frames is blanked, and how many of its newest frames are frozen."""
    open_stream(stream, seed)
    duplicated = uniform(stream) < duplicate_p
    frozen = random_below(stream, 0, n - 1)  # n - 1 - k, for k from 1 to n - 1
    return uniform(stream) < zero_p, frozen if duplicated else 0


@kernel
def _corrupt_stack(
    stack: NDArray[Any],
    seed: int,
    n: int,
    zero_p: float,
    duplicate_p: float,
    salt: int,
    std: Stds,
    low: NDArray[Any],
    high: NDArray[Any],
) -> tuple[bool, int]:
    """Corrupt a flat stack of `n` frames in place."""
    stream = np.empty(1, np.int64)
    blanked, frozen = _draw_faults(stream, seed, n, zero_p, duplicate_p)
    width = len(stack) // n
    if blanked:
        stack[:] = 0
    else:
        for j in range((n - frozen) * width, len(stack)):
            stack[j] = stack[j - width]
    draw_noise(stack, stream, salt, std, low, high)
    return blanked, frozen


@kernel
def _corrupt_stacks(
    stacks: NDArray[Any],
    seeds: Seeds,
    n: int,
    zero_p: float,
    duplicate_p: float,
    salt: int,
    std: Stds,
    low: NDArray[Any],
    high: NDArray[Any],
) -> tuple[Mask, NDArray[np.int64]]:
    blanked, frozen = np.empty(len(seeds), np.bool_), np.empty(len(seeds), np.int64)
    for i in range(len(seeds)):
        blanked[i], frozen[i] = _corrupt_stack(
            stacks[i], seeds[i], n, zero_p, duplicate_p, salt, std, low, high
        )
    return blanked, frozen


def _layout(frame: Shape, length: int) -> StackLayout:
    return (flat_layout if len(frame) == 1 else time_layout)(frame, length)


class _StackFaults(Corruption):
    """Corrupts stacks of the target's frames. It works in place, since each stack that it gets is a new copy."""

    def __init__(
        self, target: Target, n_frames: int, noise_scale: Strength, zero_p: float, duplicate_p: float
    ) -> None:
        frame, stds = target.require(Box), target.for_each_value("noise_scale", noise_scale)
        check_int(target.owner, "n_frames", n_frames, 1, MAX_VALUES // max(stds.size, 1))
        layout = _layout(frame.shape, n_frames)
        stack_stds = np.broadcast_to(stds, (n_frames, *frame.shape)).reshape(layout.shape)
        stack = holding_zero(stacked_space(frame, n_frames, layout))
        self.space = space = noisy_space(target.owner, "noise_scale", stack, stack_stds)
        self._faults = n_frames, zero_p, duplicate_p
        self._arguments = *self._faults, *noise_arguments(space, stack_stds, target.salt)
        self._dtype, self._size = kernel_dtype(space), stack_stds.size
        # On the screen, the range of the observations spans 0 to 255. Without a range, no noise is shown.
        span = float(frame.high.max()) - float(frame.low.min())
        self._picture_std = float(stds.max()) * (255 / span) if span else 0.0

    def one(self, observation: Any, seed: int, info: Infos) -> Any:
        stack = np.asarray(observation, self._dtype)
        blanked, frozen = _corrupt_stack(stack.ravel(), seed, *self._arguments)
        info["blanked"] = blanked or info.get("blanked", False)
        info["frozen_frames"] = max(frozen, info["frozen_frames"]) if "frozen_frames" in info else frozen
        return np.asarray(stack, self.space.dtype)

    def batch(self, observations: Any, seeds: Seeds, report: Report) -> Any:
        stacks = np.ascontiguousarray(observations, self._dtype)
        rows = stacks.reshape(len(seeds), self._size)
        report["blanked"], report["frozen_frames"] = _corrupt_stacks(rows, seeds, *self._arguments)
        return np.asarray(stacks, self.space.dtype)

    def picture(self, picture: Picture, seed: int) -> Picture:
        blanked, _ = _draw_faults(np.empty(1, np.int64), seed, *self._faults)
        shown = np.zeros(picture.shape, np.uint8) if blanked else picture.astype(np.uint8, order="C")
        black, white = np.zeros(shown.size, np.uint8), np.full(shown.size, 255, np.uint8)
        add_noise(shown.ravel(), seed, 0, np.full(shown.size, self._picture_std), black, white)
        return shown


def _stack_faults(owner: str, space: gym.Space[Any], keys: Keys, **settings: Any) -> Corruption:
    del settings["reward_noise"]  # the wrappers add that
    n_frames = settings["n_frames"]
    if (
        n_frames < 3
        and settings["duplicate_p"]
        and not (settings["zero_p"] or np.any(settings["noise_scale"]))
    ):
        raise ValueError(
            f"{owner} needs n_frames of at least 3 to freeze frames, got {n_frames}: "
            "with zero_p and noise_scale at 0, nothing would be corrupted"
        )
    return _StackFaults.of_parts(owner, space, keys, **settings)


class _StackSettings:
    """The arguments of both forms, and what both do with them."""

    evaluation_kwargs: ClassVar[dict[str, Any]] = {"reward_noise": 0.0}
    keeps_score = True
    n_frames = Fixed(check_int, 1)
    noise_scale = CorruptionSetting(check_strength, 0)
    zero_p = CorruptionSetting(check_float, 0, 1)
    duplicate_p = CorruptionSetting(check_float, 0, 1)
    reward_noise = Setting(check_float, 0)

    @property
    def compute_reward(self) -> Callable[..., Any]:
        """A goal env's `compute_reward`, for goals that are stacked."""
        return compute_reward_from_stacks(self)

    def _new_history(self, batch: Shape, space: gym.Space[Any], keys: Keys) -> ObservationHistory:
        frames = SeparateFrames(
            "PomdpStack", ObservationParts("PomdpStack", space, keys), None, rewards=False
        )
        return ObservationHistory("PomdpStack", batch, frames, self.n_frames, "reset", _layout)

    def _push_screen(self, screens: Screens, picture: Any) -> Screens:
        picture = np.array(picture)
        return (*screens[1:], picture) if screens else (picture,) * self.n_frames

    def _frozen_picture(self, picture: Picture, screens: Screens, seed: int) -> Picture:
        _, frozen = _draw_faults(np.empty(1, np.int64), seed, self.n_frames, self.zero_p, self.duplicate_p)
        return screens[-1 - frozen] if frozen and screens else picture


class PomdpStack(_StackSettings, Corrupt):
    """Stack the last `n_frames` observations, oldest first, and show a corrupted copy of the stack.

    1. With probability `duplicate_p`, draw k from 1 to n - 1 and give the frames after k the value of frame k.
    2. With probability `zero_p`, zero the whole stack.
    3. Add Gaussian noise of deviation `noise_scale`, as `ObservationNoise` does.

    `info["frozen_frames"]` counts the frames that step 1 replaced, and `info["blanked"]` tells of step 2. The stack
    itself stays clean, so what one step hides is back in the next. A vector of shape (size,) gives
    (n_frames * size,), and any other shape (n_frames, *shape).

    Args:
        env: An env whose observations, or their chosen parts, are a Box.
        n_frames: The number of frames.
        noise_scale: One deviation, an array that broadcasts to a frame's shape, or a dict of those by a Dict's keys.
        zero_p: The probability of a blank stack.
        duplicate_p: The probability of drawing frames to freeze.
        reward_noise: The deviation of the noise on each reward. `info["score"]` keeps the raw sum.
        keys: The parts of a Dict or Tuple to stack, which freeze and blank together. The default is all of them.
        keep_clean: Put the env's newest observation, untouched, in `info["clean_observation"]`.

    Examples:
        >>> env = gwp.PomdpStack(gym.make("CartPole-v1"), zero_p=1.0)
        >>> observation, info = env.reset(seed=0)
        >>> observation.shape, info["blanked"]
        ((16,), True)
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        n_frames: int = 4,
        noise_scale: Strength = 0.01,
        zero_p: float = 0.2,
        duplicate_p: float = 0.2,
        reward_noise: float = 0.01,
        *,
        keys: Keys = None,
        keep_clean: bool = False,
    ) -> None:
        super().__init__(
            env,
            _stack_faults,
            n_frames=n_frames,
            noise_scale=noise_scale,
            zero_p=zero_p,
            duplicate_p=duplicate_p,
            reward_noise=reward_noise,
            keys=keys,
            keep_clean=keep_clean,
        )
        self._history, self._score = self._new_history((), env.observation_space, self.keys), ScoreWriter(env)
        self._is_rendering = env.render_mode == "rgb_array"
        self._screens: Screens = ()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Infos]:
        observation, info = self.reset_env(seed=seed, options=options)
        self._seeds.reseed(seed)
        self._screens = self._push_screen((), self.env.render()) if self._is_rendering else ()
        info = self._score.reset(with_clean(info, observation) if self.keep_clean else info)
        return self._corruption.one(self._history.restart(observation), self._seeds.advance(), info), info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, Infos]:
        observation, reward, terminated, truncated, info = self.step_env(action)
        if self._is_rendering:
            self._screens = self._push_screen(self._screens, self.env.render())
        if self.keep_clean:
            info = with_clean(info, observation)
        info, seed = self._score.step(info, reward, terminated or truncated), self._seeds.advance()
        shown = self._corruption.one(self._history.step(observation), seed, info)
        return shown, float(reward) + self.reward_noise * reward_draw(seed), terminated, truncated, info

    def get_layer_state(self) -> Any:
        return super().get_layer_state(), self._history.get_state(), self._screens, self._score.total

    def set_layer_state(self, state: Any) -> None:
        seeds, history, self._screens, self._score.total = state
        super().set_layer_state(seeds)
        self._history.set_state(history)

    def _clean_picture(self) -> Any:
        return self._frozen_picture(super()._clean_picture(), self._screens, self._seeds.latest)


@vector_form_of(PomdpStack)
class VectorPomdpStack(_StackSettings, VectorCorrupt):
    """`PomdpStack` for a vector env, with the same arguments. Every shape gains a first axis of `num_envs`.

    Examples:
        >>> gwp.vector.PomdpStack(gym.make_vec("CartPole-v1", 8)).reset(seed=0)[0].shape
        (8, 16)
    """

    def __init__(
        self,
        env: AnyVectorEnv,
        n_frames: int = 4,
        noise_scale: Strength = 0.01,
        zero_p: float = 0.2,
        duplicate_p: float = 0.2,
        reward_noise: float = 0.01,
        *,
        keys: Keys = None,
        keep_clean: bool = False,
    ) -> None:
        super().__init__(
            env,
            _stack_faults,
            n_frames=n_frames,
            noise_scale=noise_scale,
            zero_p=zero_p,
            duplicate_p=duplicate_p,
            reward_noise=reward_noise,
            keys=keys,
            keep_clean=keep_clean,
        )
        self._history = self._new_history((env.num_envs,), env.single_observation_space, self.keys)
        self._scores = VectorScoreWriter(env)
        self._is_rendering = env.render_mode == "rgb_array"
        self._screens = np.fromiter([()] * env.num_envs, object)

    def get_layer_state(self) -> LayerState:
        own = {"score": self._scores.totals.copy(), "screens": self._screens.copy()}
        return super().get_layer_state() | self._history.get_state() | own

    def set_layer_state(self, state: LayerState) -> None:
        super().set_layer_state(state)
        self._history.set_state(state)
        self._scores.totals, self._screens = state["score"].copy(), state["screens"].copy()

    def _prepare_reset(self, observations: Any, infos: Infos, started: Mask) -> Any:
        self._scores.reset(infos, started)
        self._push_screens(started, started)
        return self._history.restart(observations, started)

    def _prepare_step(
        self,
        observations: Any,
        finals: Finals | None,
        rewards: NDArray[Any],
        terminated: Mask,
        truncated: Mask,
        infos: Infos,
    ) -> tuple[Any, Finals | None, NDArray[Any]]:
        kinds = self.episodes.step(terminated, truncated)
        self._scores.step(infos, rewards, kinds)
        self._push_screens(self._everyone, kinds.started)
        noisy = rewards + self.reward_noise * reward_draws(self._seeds.latest, kinds.stepped)
        return *self._history.step_vector(observations, finals, kinds.started), noisy

    def _push_screens(self, moved: Mask, started: Mask) -> None:
        if self._is_rendering:
            for i, picture in enumerate(self.env.render() or ()):
                if moved[i]:
                    self._screens[i] = self._push_screen(() if started[i] else self._screens[i], picture)

    def _clean_pictures(self) -> Any:
        return map(
            self._frozen_picture, super()._clean_pictures(), self._screens, self._seeds.latest.tolist()
        )
