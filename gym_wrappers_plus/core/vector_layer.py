"""The base of our vector wrappers, and how a single wrapper names its vector form."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import load_env_creator
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from gym_wrappers_plus.core.attributes import AttributeAccess
from gym_wrappers_plus.core.autoreset import EpisodeTracker, Infos, Mask, parse_mode, reset_mask
from gym_wrappers_plus.core.foreign import ForeignReader
from gym_wrappers_plus.core.streams import check_seed, env_seeds

AnyVectorEnv: TypeAlias = gym.vector.VectorEnv[Any, Any, Any]
VectorSeed: TypeAlias = int | Sequence[int | None] | None
VectorStep: TypeAlias = tuple[Any, NDArray[Any], Mask, Mask, Infos]
LayerState: TypeAlias = dict[str, NDArray[Any]]  # axis 0 of each array is the env
ClassT = TypeVar("ClassT", bound=type)


def autoreset_mode_of(env: AnyVectorEnv) -> AutoresetMode:
    """Return the autoreset mode of any vector env."""
    mode = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    if env.metadata is env.unwrapped.metadata:
        # ale-py's vector envs share one dict, which the latest has set.
        mode = getattr(env.unwrapped, "autoreset_mode", mode)
    return parse_mode(type(env).__name__, mode)


def vector_form_of(single: type) -> Callable[[ClassT], ClassT]:
    """Decorate a vector wrapper, to make it the `vector_form` that `make_vec` uses in place of `single`."""

    def name_it(vector: ClassT) -> ClassT:
        setattr(single, "vector_form", vector)  # noqa: B010 (`type` declares no such attribute)
        return vector

    return name_it


def find_vector_form(single: type) -> Any:
    """Return the class that a wrapper names as its `vector_form`, directly or as "module:Class", or None."""
    form = vars(single).get("vector_form")  # not an inherited one, which would skip what a subclass adds
    return load_env_creator(form) if isinstance(form, str) else form


class VectorLayer(AttributeAccess, gym.vector.VectorWrapper[Any, Any, Any, Any, Any]):
    """The base of our vector wrappers.

    A subclass reaches the env below through `reset_envs` and `step_envs`, which give every vector env the layout of
    ours (see `ForeignReader`). It may write into the infos that they return, and into their `final_info`.
    `self.episodes.step(terminated, truncated)` tells what a step was for each env.
    """

    replaces_observations = False  # if it never hands on the array that it got, that needs no copy

    def __init__(self, env: AnyVectorEnv) -> None:
        super().__init__(env)
        self.autoreset_mode = autoreset_mode_of(env)
        self.episodes = EpisodeTracker(self.autoreset_mode, env.num_envs)
        self._foreign: ForeignReader | None = None
        if not getattr(env, "has_our_layout", False):
            self._foreign = ForeignReader(env, self.autoreset_mode, not self.replaces_observations)

    def reset(self, *, seed: VectorSeed = None, options: dict[str, Any] | None = None) -> tuple[Any, Infos]:
        observations, infos, _ = self.reset_envs(seed, options)
        return observations, infos

    def step(self, actions: Any) -> VectorStep:
        return self.step_envs(actions)

    def reset_envs(self, seed: VectorSeed, options: dict[str, Any] | None) -> tuple[Any, Infos, Mask]:
        """Reset the layers below. Return their observations and infos, and which envs were restarted."""
        started = reset_mask(options, self.num_envs)
        if options and "reset_mask" in options:
            options = options | {"reset_mask": started}  # a copy: Gymnasium pops the key
        is_list = isinstance(seed, Sequence | np.ndarray)  # either way, Gymnasium takes only Python ints
        inner_seed: Any = env_seeds(seed, self.num_envs) if is_list else check_seed(seed)
        if self._foreign is None:
            observations, infos = self.env.reset(seed=inner_seed, options=options)
        else:
            observations, infos = self._foreign.reset(self.env, inner_seed, options, started)
        self.episodes.reset(started)
        return observations, infos, started

    def step_envs(self, actions: Any) -> VectorStep:
        """Step the layers below."""
        return self.env.step(actions) if self._foreign is None else self._foreign.step(self.env, actions)

    def get_layer_state(self) -> LayerState:
        """Return copies of the state. A subclass adds entries; a random stream's key starts with "stream"."""
        return {"awaiting_reset": self.episodes.awaiting_reset.copy()}

    def set_layer_state(self, state: LayerState) -> None:
        """Restore what `get_layer_state` returned, or rows gathered from it. Keep and change none of the arrays."""
        self.episodes.awaiting_reset = state["awaiting_reset"].copy()
        self.forget_observations()

    def forget_observations(self) -> None:
        """Note that the envs below were restored, so that their latest observations no longer describe them."""
        if self._foreign is not None:
            self._foreign.reset_guard.latest_observations = None

    def reseed_layer(self, seeds: NDArray[np.int64]) -> None:
        """Redraw this layer's random streams, if it has any, from one seed for each env."""
