"""Stack observations, then freeze, blank and blur a copy of the stack (DI-engine's POMDP Atari)."""

from typing import Any, ClassVar, SupportsFloat, TypeAlias

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from gym_wrappers_plus.core.autoreset import Infos, Mask, StepKinds
from gym_wrappers_plus.core.checks import check_float, check_int
from gym_wrappers_plus.core.draws import Stream, open_key, uniform
from gym_wrappers_plus.core.jit import kernel
from gym_wrappers_plus.core.score import ScoreKeeper, with_score
from gym_wrappers_plus.core.splitmix import random_below
from gym_wrappers_plus.core.vector_layer import AnyVectorEnv, VectorSeed
from gym_wrappers_plus.wrappers.corruptor import (
    Corrupted,
    Corruption,
    Corruptor,
    Keys,
    VectorCorruptor,
    box_of,
    holding_zero,
)
from gym_wrappers_plus.wrappers.observation_noise import (
    add_noise,
    add_noise_to_rows,
    flat_bounds,
    noisy_space,
)
from gym_wrappers_plus.wrappers.reward_noise import reward_draw, reward_draws

MAX_STACK_SIZE = 2**28  # values in one stack

Screens: TypeAlias = tuple[NDArray[np.uint8], ...]  # the pictures that go with a stack's frames


@kernel
def _draw_faults(stream: Stream, key: int, n: int, zero_p: float, duplicate_p: float) -> tuple[bool, int]:
    """Draw whether a stack of `n` frames is blanked, and how many of its newest frames are frozen."""
    open_key(stream, key)
    duplicated = uniform(stream) < duplicate_p
    frozen = random_below(stream, 0, n - 1)  # n - 1 - k, for k from 1 to n - 1
    return uniform(stream) < zero_p, frozen if duplicated else 0


@kernel
def _corrupt_stack(
    stack: NDArray[Any], key: int, n: int, zero_p: float, duplicate_p: float, std: float, bounds: NDArray[Any]
) -> tuple[bool, int]:
    """Corrupt a flat stack of `n` frames in place."""
    stream = np.empty(1, np.int64)
    blanked, frozen = _draw_faults(stream, key, n, zero_p, duplicate_p)
    width = len(stack) // n
    if blanked:
        stack[:] = 0
    else:
        for j in range((n - frozen) * width, len(stack)):
            stack[j] = stack[j - width]
    if std:
        add_noise(stack, stream, std, bounds)
    return blanked, frozen


@kernel
def _push_and_corrupt(
    stack: NDArray[Any],
    frame: NDArray[Any],
    shown: NDArray[Any],
    key: int,
    zero_p: float,
    duplicate_p: float,
    std: float,
    bounds: NDArray[Any],
) -> tuple[bool, int, float]:
    """Do one env's whole step in one call. `shown` comes in as a copy of `stack`."""
    newer, newest = shown[len(frame) :], stack[-len(frame) :]
    for j in range(len(newer)):
        stack[j] = newer[j]
    for j in range(len(frame)):
        newest[j] = frame[j]
    for j in range(len(stack)):
        shown[j] = stack[j]
    blanked, frozen = _corrupt_stack(shown, key, len(stack) // len(frame), zero_p, duplicate_p, std, bounds)
    return blanked, frozen, reward_draw(key)


@kernel
def _corrupt_stacks(
    stacks: NDArray[Any],
    keys: Keys,
    n: int,
    zero_p: float,
    duplicate_p: float,
    std: float,
    bounds: NDArray[Any],
) -> tuple[Mask, NDArray[np.int64]]:
    blanked, frozen = np.empty(len(keys), np.bool_), np.empty(len(keys), np.int64)
    for i in range(len(keys)):
        blanked[i], frozen[i] = _corrupt_stack(stacks[i], keys[i], n, zero_p, duplicate_p, std, bounds)
    return blanked, frozen


class _Pomdp(Corruption):
    evaluation_kwargs: ClassVar[dict[str, Any]] = {"reward_noise": 0.0}

    _screens: list[Screens]  # for each env, and only while rendering

    def _configure(
        self,
        env: gym.Env[Any, Any] | AnyVectorEnv,
        n_frames: int,
        noise_scale: float,
        zero_p: float,
        duplicate_p: float,
        reward_noise: float,
    ) -> None:
        frame = box_of("PomdpStack", env)
        self._width = frame.low.size
        self._n = check_int("PomdpStack", "n_frames", n_frames, 1, MAX_STACK_SIZE // max(self._width, 1))
        self.noise_scale = check_float("PomdpStack", "noise_scale", noise_scale, 0)
        self.zero_p = check_float("PomdpStack", "zero_p", zero_p, 0, 1)
        self.duplicate_p = check_float("PomdpStack", "duplicate_p", duplicate_p, 0, 1)
        self.reward_noise = check_float("PomdpStack", "reward_noise", reward_noise, 0)
        if self._n < 3 and self.duplicate_p and not (self.zero_p or self.noise_scale):
            raise ValueError(
                f"PomdpStack needs n_frames of at least 3 to freeze frames, got {n_frames}: "
                "with zero_p and noise_scale at 0, nothing would be corrupted"
            )
        join = np.concatenate if len(frame.shape) == 1 else np.stack
        stack = Box(join([frame.low] * self._n), join([frame.high] * self._n), dtype=frame.low.dtype.type)
        self._space = noisy_space("PomdpStack", "noise_scale", holding_zero(stack), self.noise_scale)
        self._bounds = flat_bounds(self._space)
        self._rendering = env.render_mode == "rgb_array"
        # On the screen, the range of the observations spans 0 to 255. Without a range, no noise is shown.
        span = float(frame.high.max()) - float(frame.low.min())
        self._levels_per_unit = 255 / span if span else 0.0

    def _push_screen(self, screens: Screens, picture: Any) -> Screens:
        picture = np.array(picture)
        return (*screens[1:], picture) if screens else (picture,) * self._n

    def _corrupt_picture(self, picture: NDArray[np.uint8], key: int, env: int) -> NDArray[np.uint8]:
        blanked, frozen = _draw_faults(np.empty(1, np.int64), key, self._n, self.zero_p, self.duplicate_p)
        if frozen and self._screens[env]:
            picture = self._screens[env][-1 - frozen]
        shown = np.zeros(picture.shape, np.uint8) if blanked else picture.astype(np.uint8, order="C")
        bounds = np.repeat(np.array([[0], [255]], np.uint8), shown.size, axis=1)
        add_noise_to_rows(
            shown.reshape(1, -1), np.array([key]), self.noise_scale * self._levels_per_unit, bounds
        )
        return shown


class PomdpStack(_Pomdp, Corruptor):
    """Stack the last `n_frames` observations, oldest first, and show a corrupted copy of the stack.

    1. With probability `duplicate_p`, draw k from 1 to n - 1 and give the frames after k the value of frame k.
    2. With probability `zero_p`, zero the whole stack.
    3. Add Gaussian noise of deviation `noise_scale`, as `ObservationNoise` does.

    The reward gets noise of deviation `reward_noise`. `info["frozen_frames"]` counts the frames that step 1
    replaced, and `info["blanked"]` tells of step 2. The stack itself stays clean, so what one step hides is back
    in the next. Vectors are joined end to end; other shapes gain a first axis.

    >>> env = PomdpStack(gym.make("CartPole-v1"), zero_p=1.0)
    >>> observation, info = env.reset(seed=0)
    >>> observation.shape, info["blanked"]
    ((16,), True)
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        n_frames: int = 4,
        noise_scale: float = 0.01,
        zero_p: float = 0.2,
        duplicate_p: float = 0.2,
        reward_noise: float = 0.01,
    ) -> None:
        self._configure(env, n_frames, noise_scale, zero_p, duplicate_p, reward_noise)
        super().__init__(
            env,
            n_frames=self._n,
            noise_scale=self.noise_scale,
            zero_p=self.zero_p,
            duplicate_p=self.duplicate_p,
            reward_noise=self.reward_noise,
        )
        self._stack = np.zeros_like(self._bounds[0])
        self._screens = [()]
        self._score = 0.0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Infos]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._stack.reshape(self._n, -1)[:] = np.ravel(observation)
        self._screens, self._score = [()], 0.0
        info = with_score(info, 0.0, False)
        return self._show(observation, info, self._take_key(seed))[0], info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, Infos]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._score += float(reward)
        info = with_score(info, self._score, bool(terminated or truncated))
        shown, draw = self._show(observation, info, self._take_key())
        return shown, float(reward) + self.reward_noise * draw, terminated, truncated, info

    def _show(self, observation: Any, info: Infos, key: int) -> tuple[NDArray[Any], float]:
        """Push a frame. Return the corrupted stack, and the draw for the reward."""
        if self._rendering:
            self._screens = [self._push_screen(self._screens[0], self.env.render())]
        stack, shown = self._stack, self._stack.copy()
        frame = np.ascontiguousarray(observation, stack.dtype).reshape(self._width)
        blanked, frozen, draw = _push_and_corrupt(
            stack, frame, shown, key, self.zero_p, self.duplicate_p, self.noise_scale, self._bounds
        )
        info["blanked"] = blanked or info.get("blanked", False)
        info["frozen_frames"] = max(frozen, info.get("frozen_frames", 0))
        return np.asarray(shown, self._space.dtype).reshape(self._space.shape), draw

    def get_layer_state(self) -> tuple[Any, ...]:
        return self._key, self._next_key, self._stack.copy(), self._screens, self._score

    def set_layer_state(self, state: tuple[Any, ...]) -> None:
        self._key, self._next_key, self._stack[:], self._screens, self._score = state


class VectorPomdpStack(_Pomdp, VectorCorruptor):
    """`PomdpStack` for a vector env."""

    def __init__(
        self,
        env: AnyVectorEnv,
        n_frames: int = 4,
        noise_scale: float = 0.01,
        zero_p: float = 0.2,
        duplicate_p: float = 0.2,
        reward_noise: float = 0.01,
    ) -> None:
        self._configure(env, n_frames, noise_scale, zero_p, duplicate_p, reward_noise)
        super().__init__(env)
        self._stacks = np.zeros((env.num_envs, self._n, self._width), self._bounds.dtype)
        self._screens = [()] * env.num_envs
        self._scores = ScoreKeeper(env.num_envs)

    def reset_envs(self, seed: VectorSeed, options: dict[str, Any] | None) -> tuple[Any, Infos, Mask]:
        observations, infos, started = super().reset_envs(seed, options)
        self._scores.reset(infos, started)
        return observations, infos, started

    def _pay(self, rewards: NDArray[Any], infos: Infos, kinds: StepKinds) -> NDArray[Any]:
        self._scores.step(infos, rewards, kinds)
        noisy: NDArray[Any] = rewards + self.reward_noise * reward_draws(self._keys, kinds.stepped)
        return noisy

    def _clean(self, observations: NDArray[Any], started: Mask, moved: Mask) -> NDArray[Any]:
        frames = observations.reshape(self.num_envs, 1, self._width)
        if moved.all():  # else this is a partial reset, where only the envs in `started` moved
            self._stacks = self._pushed(self._stacks, frames)
        self._stacks[started] = frames[started]
        if self._rendering:
            for i, picture in enumerate(self.env.render() or ()):
                if moved[i]:
                    self._screens[i] = self._push_screen(() if started[i] else self._screens[i], picture)
        return self._stacks

    def _clean_finals(self, finals: NDArray[Any], envs: NDArray[np.intp]) -> NDArray[Any]:
        return self._pushed(self._stacks[envs], finals.reshape(len(envs), 1, self._width))

    def _pushed(self, stacks: NDArray[Any], frames: NDArray[Any]) -> NDArray[Any]:
        return np.concatenate((stacks[:, 1:], frames), axis=1, dtype=stacks.dtype, casting="unsafe")

    def _corrupt(self, observations: NDArray[Any], keys: Keys) -> Corrupted:
        shown = observations.reshape(len(keys), -1).copy()
        blanked, frozen = _corrupt_stacks(
            shown, keys, self._n, self.zero_p, self.duplicate_p, self.noise_scale, self._bounds
        )
        corrupted = np.asarray(shown, self._space.dtype).reshape(-1, *self._space.shape)
        return corrupted, {"blanked": blanked, "frozen_frames": frozen}
