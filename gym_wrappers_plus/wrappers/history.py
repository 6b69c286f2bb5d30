"""The last few observations, with the actions and rewards that led to them (rlkit's HistoryEnv)."""

import math
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box
from gymnasium.utils import RecordConstructorArgs
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from gym_wrappers_plus.core.autoreset import Infos, final_observations, put_final_observations
from gym_wrappers_plus.core.checks import check_bool, check_choice, check_int
from gym_wrappers_plus.core.flat_writer import FlatWriter
from gym_wrappers_plus.core.vector_layer import AnyVectorEnv, VectorLayer, VectorSeed, VectorStep

MAX_VALUES = 2**28  # in one env's history
_LARGE_FRAME = 256  # values
_PADDINGS = ("zero", "reset", "zero_after")


class _Frames:
    """Lays a step out as one row: the observation, then the action, then the reward."""

    def __init__(
        self,
        observation_space: gym.Space[Any],
        action_space: gym.Space[Any] | None,
        rewards: bool,
        pads: bool,
    ) -> None:
        self._observations = FlatWriter("History", "observation", observation_space)
        self._actions = None if action_space is None else FlatWriter("History", "action", action_space)
        self._rewards = rewards
        self.is_observation = isinstance(observation_space, Box) and action_space is None and not rewards

        seen = self._observations.flat_space
        low, high, dtypes = [seen.low], [seen.high], [seen.dtype]
        if pads:
            low, high = [np.minimum(seen.low, 0)], [np.maximum(seen.high, 0)]
        if self._actions is not None:  # an episode's first frame holds zeros
            low.append(np.minimum(self._actions.flat_space.low, 0))
            high.append(np.maximum(self._actions.flat_space.high, 0))
            dtypes += [] if self._actions.is_one_hot else [self._actions.flat_space.dtype]
        if rewards:
            low.append(np.array([-np.inf]))
            high.append(np.array([np.inf]))
            dtypes.append(np.dtype(np.float32))
        self.dtype = np.result_type(*dtypes)
        self.low, self.high = (
            np.concatenate(each, dtype=self.dtype, casting="unsafe") for each in (low, high)
        )
        self.n_seen = seen.low.size
        self._action_span = slice(self.n_seen, self.low.size - rewards)

    def write_action(self, frames: NDArray[Any], action: Any) -> None:
        if self._actions is None:
            return
        target = frames[..., self._action_span]
        if self._actions.is_one_hot:
            self._actions.write(target, action)
            return
        exact = np.empty(target.shape)
        self._actions.write(exact, action)
        # Agents overshoot a Box, and the history has to stay in its space.
        np.minimum(np.maximum(exact, self._actions.flat_space.low), self._actions.flat_space.high, out=exact)
        if math.isnan(np.vdot(exact, exact)):
            raise ValueError(f"History needs an action without NaN, got {action!r}")
        target[...] = exact

    def write_outcome(self, frames: NDArray[Any], observation: Any, reward: Any) -> None:
        self.write_observation(frames, observation)
        if self._rewards:
            frames[..., -1] = reward

    def write_observation(self, frames: NDArray[Any], observation: Any) -> None:
        self._observations.write(frames, observation)


class _Window:
    """The last `length` frames of one env (`batch` is ()) or of many, on a tape that is rewound when it runs out."""

    def __init__(
        self,
        batch: tuple[int, ...],
        observation_space: gym.Space[Any],
        action_space: gym.Space[Any],
        length: int,
        padding: str,
        flatten: bool,
        actions: bool,
        rewards: bool,
    ) -> None:
        self.length = check_int("History", "length", length, 1)
        self._padding = check_choice("History", "padding", padding, _PADDINGS)
        self.frames = frames = _Frames(
            observation_space,
            action_space if check_bool("History", "actions", actions) else None,
            check_bool("History", "rewards", rewards),
            pads=padding != "reset",
        )
        size = frames.low.size
        if self.length * size > MAX_VALUES:
            raise ValueError(
                f"History holds at most {MAX_VALUES:,} values, got {length:,} frames of {size:,}"
            )
        self.frame_shape = (observation_space.shape or ()) if frames.is_observation else (size,)
        shape: tuple[int, ...] = (self.length * size,)
        if not check_bool("History", "flatten", flatten):
            shape = (self.length, *self.frame_shape)
        low, high = (np.tile(bound, self.length).reshape(shape) for bound in (frames.low, frames.high))
        self.space = Box(low, high, dtype=frames.dtype.type)

        if size < _LARGE_FRAME:  # with room to spare, so that rewinding is rare
            self.tape = np.zeros((*batch, 2 * self.length + (0 if batch else 32), size), frames.dtype)
        else:  # stored time first, so that NumPy sees no overlap when rewinding and needs no third copy
            self.tape = np.moveaxis(np.zeros((2 * self.length, *batch, size), frames.dtype), 0, -2)
        self.end = self.length  # the window is tape[..., end - length : end, :]
        self.counts = np.zeros(batch, np.int64)  # of real frames; kept only while `unfilled`
        self.unfilled = 0  # under "zero_after", the steps until every window is full

    def next_frames(self) -> NDArray[Any]:
        """Return the frames that `advance` will bring into the window, to be filled."""
        if self.end == self.tape.shape[-2]:
            self.tape[..., : self.length, :] = self.tape[..., -self.length :, :]
            self.end = self.length
        return self.tape[..., self.end, :]

    def advance(self) -> None:
        self.end += 1
        if self.unfilled:
            self.unfilled -= 1
            self.counts += 1

    def restart(self, envs: Any, frames: NDArray[Any]) -> None:
        """Start the windows of `envs` (`...` for all) from the observations in their `frames`."""
        first = np.array(frames[envs])
        first[..., self.frames.n_seen :] = 0
        window = self.tape[..., self.end - self.length : self.end, :]
        window[envs] = first[..., None, :] if self._padding == "reset" else 0
        window[..., -1, :][envs] = first
        self.counts[envs] = 1
        self.unfilled = self.length - 1 if self._padding == "zero_after" else 0

    def read(self, envs: Any = ...) -> NDArray[Any]:
        """Copy out the windows of `envs`."""
        window = self.tape[envs, self.end - self.length : self.end, :]
        out = window.copy()
        if self.unfilled:
            counts, rows = self.counts[envs].reshape(-1), out.reshape(-1, *out.shape[-2:])
            short = (counts < self.length).nonzero()[0]
            if len(short):
                order = (np.arange(self.length) - counts[short, None]) % self.length
                rows[short] = rows[short[:, None], order]
        return out.reshape(out.shape[:-2] + self.space.shape)


class History(gym.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Observe the last `length` observations, oldest first, for any space that flattens to a Box.

    Until an episode has that many, `padding` fills in: "zero" and "reset" (the first frame) in front, "zero_after"
    behind. `actions` and `rewards` join to each observation the action (one-hot if discrete) and the reward that led
    to it. `flatten=False` keeps time as the first axis.

    >>> env = History(gym.make("CartPole-v1"), 3, flatten=False, actions=True)
    >>> _ = env.reset(seed=0)
    >>> env.step(1)[0][:, 4:]
    array([[0., 0.],
           [0., 0.],
           [0., 1.]], dtype=float32)
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        length: int,
        *,
        padding: str = "zero",
        flatten: bool = True,
        actions: bool = False,
        rewards: bool = False,
    ) -> None:
        self._window = window = _Window(
            (), env.observation_space, env.action_space, length, padding, flatten, actions, rewards
        )
        RecordConstructorArgs.__init__(
            self,
            length=window.length,
            padding=padding,
            flatten=bool(flatten),
            actions=bool(actions),
            rewards=bool(rewards),
        )
        gym.Wrapper.__init__(self, env)
        self.observation_space = window.space
        self._is_plain = window.frames.is_observation and len(window.frame_shape) == 1
        self._flattens = bool(flatten)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Infos]:
        observation, info = self.env.reset(seed=seed, options=options)
        frame = self._window.next_frames()
        self._window.frames.write_observation(frame, observation)
        self._window.restart(..., frame)
        return self._window.read(), info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, Infos]:
        window = self._window
        if self._is_plain and window.end < len(window.tape) and not window.unfilled:
            # The common case, without the calls below.
            observation, reward, terminated, truncated, info = self.env.step(action)
            window.tape[window.end] = observation
            window.end = end = window.end + 1
            frames = window.tape[end - window.length : end]
            return frames.flatten() if self._flattens else frames.copy(), reward, terminated, truncated, info
        frame = window.next_frames()
        window.frames.write_action(frame, action)
        observation, reward, terminated, truncated, info = self.env.step(action)
        window.frames.write_outcome(frame, observation, reward)
        window.advance()
        return window.read(), reward, terminated, truncated, info

    def get_layer_state(self) -> tuple[NDArray[Any], int, int]:
        """Return the window, for `Rewindable`."""
        window = self._window
        return (
            window.tape[window.end - window.length : window.end].copy(),
            int(window.counts),
            window.unfilled,
        )

    def set_layer_state(self, state: tuple[NDArray[Any], int, int]) -> None:
        """Restore what `get_layer_state` returned."""
        window = self._window
        window.end = window.length
        window.tape[: window.length], window.counts[...], window.unfilled = state


class VectorHistory(VectorLayer):
    """`History` for a vector env."""

    def __init__(
        self,
        env: AnyVectorEnv,
        length: int,
        *,
        padding: str = "zero",
        flatten: bool = True,
        actions: bool = False,
        rewards: bool = False,
    ) -> None:
        super().__init__(env)
        spaces = env.single_observation_space, env.single_action_space
        self._window = _Window((env.num_envs,), *spaces, length, padding, flatten, actions, rewards)
        self.single_observation_space = self._window.space
        self.observation_space = batch_space(self._window.space, env.num_envs)

    def reset(self, *, seed: VectorSeed = None, options: dict[str, Any] | None = None) -> tuple[Any, Infos]:
        observations, infos, started = self.reset_envs(seed, options)
        frames = self._window.next_frames()
        self._window.frames.write_observation(frames, observations)
        self._window.restart(started, frames)
        return self._window.read(), infos

    def step(self, actions: Any) -> VectorStep:
        window = self._window
        frames = window.next_frames()
        window.frames.write_action(frames, actions)
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        kinds = self.episodes.step(terminated, truncated)
        window.frames.write_outcome(frames, observations, rewards)
        window.advance()
        ended, finals = final_observations(infos)
        if finals:
            firsts = frames[ended]
            for i, final in zip(ended.tolist(), finals, strict=True):
                window.frames.write_observation(frames[i], final)
            put_final_observations(infos, infos["_final_obs"], window.read(ended))
            frames[ended] = firsts
        started = kinds.started.nonzero()[0]
        if len(started):
            window.restart(started, frames)
        return window.read(), rewards, terminated, truncated, infos
