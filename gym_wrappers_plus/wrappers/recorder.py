"""Record every step, losslessly, into a memory, a file or both."""

import contextlib
import os
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, SupportsFloat

import gymnasium as gym
from gymnasium.utils import RecordConstructorArgs

from gym_wrappers_plus.core.autoreset import Infos, reset_mask
from gym_wrappers_plus.core.layers import layers
from gym_wrappers_plus.core.vector_layer import AnyVectorEnv, VectorLayer, VectorSeed, VectorStep
from gym_wrappers_plus.experience.file.codec import EnvInfo
from gym_wrappers_plus.experience.memory import EpisodeMemory
from gym_wrappers_plus.experience.sheet import Settings, Sheet
from gym_wrappers_plus.experience.tape import Tape
from gym_wrappers_plus.experience.vector_tape import VectorTape
from gym_wrappers_plus.wrappers.rewindable import Rewindable


class Recorder(gym.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Copy every step into `memory`, the file at `path`, or both; with neither, into a new `.memory`.

    The entries `info_keys` of each info are kept as extras, as are `to_play` and `action_mask`.
    `final_value(observation)` supplies the last `value` at a truncation. A long episode is handed over in blocks of
    `block_size` steps. One cut by `reset` or `close` is kept as truncated.

    >>> env = Recorder(gym.make("CartPole-v1"))
    >>> _ = env.reset(seed=0)
    >>> for _ in range(3):
    ...     env.annotate(value=0.5)
    ...     _ = env.step(0)
    >>> env.close()
    >>> env.memory[0], env.memory[0].present["value"]
    (<Episode: 3 steps, total reward 3, truncated>, array([ True,  True,  True, False]))
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        *,
        memory: EpisodeMemory | None = None,
        path: str | os.PathLike[str] | None = None,
        info_keys: Iterable[str] = (),
        final_value: Callable[[Any], Any] | None = None,
        block_size: int = 1000,
    ) -> None:
        if isinstance(env, gym.vector.VectorEnv):
            raise TypeError(f"Recorder needs a single env, got {env}: use gwp.vector.Recorder")
        gym.Wrapper.__init__(self, env)
        info = EnvInfo(env.spec.id if env.spec else None, env.observation_space, env.action_space)
        sheet = Sheet(info, env.spec, 1, Settings(memory, path, info_keys, final_value, block_size))
        # Not the memory or the function: every outer wrapper's spec would deep-copy them.
        RecordConstructorArgs.__init__(
            self, path=path and os.fspath(path), info_keys=sheet.info_keys, block_size=int(block_size)
        )
        self._tape = Tape(sheet)
        self._places = _Places([env])

    @property
    def memory(self) -> EpisodeMemory | None:
        """The memory that the episodes go to, if any."""
        return self._tape.sheet.memory

    def annotate(self, /, **values: Any) -> None:
        """Attach named numbers or arrays to the current observation. Call it before `step`."""
        self._tape.annotate(values)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Infos]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._places.note()
        try:
            self._tape.cut()
        finally:
            self._tape.begin(observation, info)
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, Infos]:
        copied = self._tape.copy_action(action)
        result: tuple[Any, SupportsFloat, bool, bool, Infos] = self._places.step(self.env, action)
        self._tape.add(copied, result)
        return result

    def close(self) -> None:
        with contextlib.closing(self.env), contextlib.closing(self._tape.sheet):
            self._tape.cut()

    def get_layer_state(self) -> NoReturn:
        """Refuse to be rewound."""
        raise TypeError("it would record the search. Put the Recorder outside the Rewindable")


class VectorRecorder(VectorLayer):
    """`Recorder` for a vector env, with the same episodes in every autoreset mode.

    `final_value` is given one observation at a time.
    """

    def __init__(
        self,
        env: AnyVectorEnv,
        *,
        memory: EpisodeMemory | None = None,
        path: str | os.PathLike[str] | None = None,
        info_keys: Iterable[str] = (),
        final_value: Callable[[Any], Any] | None = None,
        block_size: int = 1000,
    ) -> None:
        super().__init__(env)
        base = layers(env)[-1]
        sub_envs = base.envs if isinstance(base, gym.vector.SyncVectorEnv) else []
        spec = env.spec or (sub_envs[0].spec if sub_envs else None)
        info = EnvInfo(spec.id if spec else None, env.single_observation_space, env.single_action_space)
        settings = Settings(memory, path, info_keys, final_value, block_size)
        self._places = _Places(sub_envs)
        self._tape = VectorTape(Sheet(info, spec, env.num_envs, settings))

    @property
    def memory(self) -> EpisodeMemory | None:
        """The memory that the episodes go to, if any."""
        return self._tape.sheet.memory

    def annotate(self, /, **values: Any) -> None:
        """Attach named (N, ...) arrays to the current observations. Call it before `step`."""
        self._tape.annotate(values)

    def reset(self, *, seed: VectorSeed = None, options: dict[str, Any] | None = None) -> tuple[Any, Infos]:
        observations, infos, started = self.reset_envs(seed, options)
        self._places.note()
        try:
            self._tape.cut(started)
        finally:
            self._tape.begin(started, observations, infos)
        return observations, infos

    def step(self, actions: Any) -> VectorStep:
        copied = self._tape.copy_actions(actions)
        result: VectorStep = self._places.step(self.env, actions)
        self._tape.add(copied, result, self.episodes.step(result[2], result[3]))
        return result

    def close(self, **kwargs: Any) -> None:
        with contextlib.ExitStack() as afterwards:
            afterwards.callback(self.env.close, **kwargs)
            afterwards.callback(self._tape.sheet.close)
            self._tape.cut(reset_mask(None, self.num_envs))


class _Places:
    """Where the `Rewindable`s under a recorder were when it last saw them."""

    def __init__(self, envs: Iterable[gym.Env[Any, Any]]) -> None:
        self._rewindables = [layer for env in envs for layer in layers(env) if isinstance(layer, Rewindable)]
        self.note()

    def note(self) -> None:
        self._positions = [each.position for each in self._rewindables]

    def step(self, env: Any, action: Any) -> Any:
        if not self._rewindables:
            return env.step(action)
        if self._positions != [each.position for each in self._rewindables]:
            raise RuntimeError(
                "the Rewindable under this Recorder is not where the Recorder left it, so this step would not follow "
                "from the last. Search inside `with rewindable.search():`, or restore the root with set_state"
            )
        result = env.step(action)
        self.note()
        return result
