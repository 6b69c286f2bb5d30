"""The base of our vector envs and wrappers: `call`, `get_attr`, `set_attr` and the autoreset mode."""

from collections.abc import Sequence
from typing import Any, ClassVar, TypeAlias

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from gym_wrappers_plus.core.autoreset import EpisodeTracker, Infos, Mask, parse_mode, reset_mask
from gym_wrappers_plus.core.layers import layers
from gym_wrappers_plus.core.streams import check_seed, env_seeds

AnyVectorEnv: TypeAlias = gym.vector.VectorEnv[Any, Any, Any]
VectorSeed: TypeAlias = int | Sequence[int | None] | None
VectorStep: TypeAlias = tuple[Any, NDArray[Any], Mask, Mask, Infos]

# Asked of a vector, these mean what they mean on one env.
_SINGLE_NAMES = {"observation_space": "single_observation_space", "action_space": "single_action_space"}


class AttributeAccess:
    """`call`, `get_attr` and `set_attr` as on `SyncVectorEnv`: a result an env, from the first layer that has it."""

    per_env: ClassVar[frozenset[str]] = frozenset({"render"})  # the names whose value has a row for each env

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Call a method, or read an attribute. A method of a batched layer runs once, for all envs."""
        layer, is_own = find_layer(self, _SINGLE_NAMES.get(name, name))
        if not is_own:
            return tuple(layer.call(name, *args, **kwargs))
        value = getattr(layer, _SINGLE_NAMES.get(name, name))
        if callable(value):
            value = value(*args, **kwargs)
        if value is not None and name in getattr(layer, "per_env", AttributeAccess.per_env):
            return tuple(value)
        return (value,) * int(layer.num_envs)

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """Read an attribute."""
        return self.call(name)

    def has_attr(self, name: str) -> bool:
        """Tell whether some layer has an attribute. Asking a worker process for a missing one would end it."""
        try:
            layer, is_own = find_layer(self, name)
        except AttributeError:
            return False
        return is_own or all(layer.call("has_wrapper_attr", name))

    def set_attr(self, name: str, values: Any) -> None:
        """Set an attribute to one value, or to a list with a value for each env."""
        layer, is_own = find_layer(self, name)
        if not is_own:
            layer.set_attr(name, values)
        elif not isinstance(values, list | tuple):
            setattr(layer, name, values)
        elif len(values) == layer.num_envs and all(np.array_equal(each, values[0]) for each in values):
            setattr(layer, name, values[0])
        else:
            raise ValueError(f"{type(layer).__name__} has one {name} for all its envs, got {values!r}")


def find_layer(env: Any, name: str) -> tuple[Any, bool]:
    """Return the first layer that has `name` as its own, or else the vector env that can ask its sub-envs."""
    *wrappers, base = layers(env)
    for wrapper in wrappers:
        forwarded = hasattr(gym.vector.VectorWrapper, name) and name not in _SINGLE_NAMES.values()
        if hasattr(wrapper, name) and not forwarded:
            return wrapper, True
    if hasattr(base, "call") and not isinstance(base, AttributeAccess):
        return base, False
    if not hasattr(base, name):
        raise AttributeError(f"no layer of {env} has an attribute {name!r}")
    return base, True


class VectorLayer(AttributeAccess, gym.vector.VectorWrapper[Any, Any, Any, Any, Any]):
    """A vector wrapper that knows its autoreset mode. `self.episodes.step(...)` tells what a step was."""

    def __init__(self, env: AnyVectorEnv) -> None:
        super().__init__(env)
        mode = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self.autoreset_mode = parse_mode(type(self).__name__, mode)
        self.episodes = EpisodeTracker(self.autoreset_mode, env.num_envs)

    def reset(self, *, seed: VectorSeed = None, options: dict[str, Any] | None = None) -> tuple[Any, Infos]:
        observations, infos, _ = self.reset_envs(seed, options)
        return observations, infos

    def reset_envs(self, seed: VectorSeed, options: dict[str, Any] | None) -> tuple[Any, Infos, Mask]:
        """Reset the layers below. Return their observations and infos, and which envs were restarted."""
        started = reset_mask(options, self.num_envs)
        if options and "reset_mask" in options:
            options = options | {"reset_mask": started}  # a copy: Gymnasium pops the key
        is_list = isinstance(seed, Sequence | np.ndarray)  # either way, Gymnasium takes only Python ints
        inner_seed: Any = env_seeds(seed, self.num_envs) if is_list else check_seed(seed)
        observations, infos = self.env.reset(seed=inner_seed, options=options)
        self.episodes.reset(started)
        return observations, infos, started
