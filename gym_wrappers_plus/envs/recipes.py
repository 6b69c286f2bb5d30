"""The recipe of every ID that is one wrapper on a base env."""

import inspect
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from gym_wrappers_plus.core.autoreset import parse_mode
from gym_wrappers_plus.core.checks import check_bool, check_int
from gym_wrappers_plus.core.streams import check_seed
from gym_wrappers_plus.core.vector_layer import AnyVectorEnv
from gym_wrappers_plus.envs.lookup import find_spec, has_own_vector_env
from gym_wrappers_plus.wrappers.ranked_reward import RankedReward
from gym_wrappers_plus.wrappers.track_score import TrackScore

_WRAPPED = f"{__name__}:wrapped"
_ATARI = "gym_wrappers_plus.envs.atari.recipes:"


def wrapped(*, base: str, wrapper: str | type, evaluation: bool = False, **kwargs: Any) -> gym.Env[Any, Any]:
    """Build `wrapper(TimeLimit(base))`. A keyword goes to the wrapper if it takes it, or else to the base env."""
    stack, base_kwargs = _plan(base, wrapper, evaluation, kwargs)
    env = _base_env(base, **base_kwargs)
    for layer, layer_kwargs in stack:
        env = layer(env, **layer_kwargs)
    if kwargs.get("render_mode") == "human" != env.render_mode:
        env = gym.wrappers.HumanRendering(env)
    return env


# `make` reads this before the base is known. The base env has the last word on a mode.
vars(wrapped)["metadata"] = {"render_modes": ["human", "ansi", "rgb_array", "depth_array", "rgbd_tuple"]}


def wrapped_vector(
    num_envs: int,
    *,
    base: str,
    wrapper: str | type,
    evaluation: bool = False,
    autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    **kwargs: Any,
) -> AnyVectorEnv:
    """Build the wrapper's vector form on the base's fastest vector env that plays the episodes of "sync"."""
    num_envs = check_int("make_vec", "num_envs", num_envs, 1)
    mode = parse_mode("make_vec", autoreset_mode)
    stack, base_kwargs = _plan(base, wrapper, evaluation, kwargs)
    if not all(_vector_form(layer) for layer, _ in stack):
        return _sync(
            partial(wrapped, base=base, wrapper=wrapper, evaluation=evaluation, **kwargs), num_envs, mode
        )
    spec = find_spec(base)
    env: AnyVectorEnv
    if has_own_vector_env(spec) and (spec.entry_point == _WRAPPED or "time_limit" not in base_kwargs):
        env = _creator(spec.vector_entry_point)(num_envs, autoreset_mode=mode, **spec.kwargs | base_kwargs)
    else:
        env = _sync(partial(_base_env, base, **base_kwargs), num_envs, mode)
    for layer, layer_kwargs in stack:
        env = _vector_form(layer)(env, **layer_kwargs)
    return env


class TaskTimeLimit(gym.wrappers.TimeLimit[Any, Any]):
    """A `TimeLimit` inside a recipe. It stays out of the spec, or `spec.make()` would add a second one outside."""

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        return self.env.spec

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        return super().reset(seed=check_seed(seed), options=options)  # every ID takes a NumPy integer


def _plan(
    base: str, wrapper: str | type, evaluation: bool, kwargs: dict[str, Any]
) -> tuple[list[tuple[Any, dict[str, Any]]], dict[str, Any]]:
    """Return the wrappers to apply with their keywords, innermost first, and the keywords of the base env."""
    layer = _creator(f"gym_wrappers_plus:{wrapper}") if isinstance(wrapper, str) else wrapper
    taken = inspect.signature(layer).parameters
    own = {name: value for name, value in kwargs.items() if name in taken}
    rest = {name: value for name, value in kwargs.items() if name not in taken}
    if "max_episode_steps" in rest:
        raise TypeError(
            "This ID keeps its time limit inside the wrapper: pass time_limit=, not max_episode_steps="
        )
    if not check_bool("make", "evaluation", evaluation):
        return [(layer, own)], rest
    raw = [] if layer is RankedReward else [(layer, own | getattr(layer, "evaluation_kwargs", {}))]
    recipe = find_spec(base).entry_point
    if str(recipe).startswith((_WRAPPED, _ATARI)):  # these report the score themselves
        return raw, rest | {"evaluation": True}
    if "evaluation" in inspect.signature(_creator(recipe)).parameters:
        rest["evaluation"] = True
    return [(TrackScore, {}), *raw], rest


def _base_env(id: str, *, time_limit: int | None = None, **kwargs: Any) -> gym.Env[Any, Any]:
    """Build an ID as `make` does, but without the checkers, which `make` adds around the whole recipe."""
    spec = find_spec(id)
    create = _creator(spec.entry_point)
    modes = getattr(create, "metadata", {}).get("render_modes", ())
    if kwargs.get("render_mode") == "human" and "human" not in modes and "rgb_array" in modes:
        kwargs["render_mode"] = "rgb_array"
    if spec.entry_point == _WRAPPED and time_limit is not None:  # the limit belongs inside all the wrappers
        kwargs["time_limit"], time_limit = time_limit, None
    env: gym.Env[Any, Any] = create(**spec.kwargs | kwargs)
    limit = spec.max_episode_steps if time_limit is None else check_int("make", "time_limit", time_limit, 1)
    if limit is not None:
        env = TaskTimeLimit(env, limit)
    for extra in spec.additional_wrappers:
        env = _creator(extra.entry_point)(env, **extra.kwargs or {})
    return env


def _sync(create: Callable[[], gym.Env[Any, Any]], num_envs: int, mode: AutoresetMode) -> AnyVectorEnv:
    """Step envs in a loop. With no lambda among its parts, the vector env pickles."""
    return SyncVectorEnv([partial(_ordered, create)] * num_envs, autoreset_mode=mode)


def _ordered(create: Callable[[], gym.Env[Any, Any]]) -> gym.Env[Any, Any]:
    return gym.wrappers.OrderEnforcing(create())


def _vector_form(layer: type) -> Any:
    return getattr(sys.modules[layer.__module__], f"Vector{layer.__name__}", None)


def _creator(entry_point: Any) -> Any:
    return load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
