"""Stepping separate envs one after another, with Gymnasium's autoreset rules."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import iterate

from gym_wrappers_plus.core.autoreset import Infos, Mask, put_info
from gym_wrappers_plus.core.copies import copy_observation, copy_output
from gym_wrappers_plus.core.gymnasium_internals import add_info
from gym_wrappers_plus.core.vector_layer import AnyVectorEnv

FinalStep: TypeAlias = tuple[
    Any, Infos
]  # the last observation and info of an env that was reset on the same step


def split_actions(envs: AnyVectorEnv, actions: Any) -> Any:
    """Return a sequence with the action of each env. An array stays one array, which is quicker to send."""
    is_array = type(actions) is np.ndarray and actions.ndim and envs.single_action_space.shape is not None
    each = actions if is_array else list(iterate(envs.action_space, actions))
    if len(each) != envs.num_envs:
        raise ValueError(f"{type(envs).__name__} needs {envs.num_envs} actions, got {len(each)}")
    return each


def step_each(
    envs: Sequence[gym.Env[Any, Any]],
    actions: Any,
    restart: Sequence[bool],
    same_step: bool,
    store: Callable[[int, Any], None],
) -> tuple[list[float], list[bool], list[bool], list[Infos], list[FinalStep]]:
    """Step each env, or reset it where `restart` says so. Under `same_step`, an env that ends is reset at once.

    `store(i, observation)` is called before the next env moves, and the infos are copies, since envs that wrap one
    native library may all write to the same arrays.

    Returns:
        Lists of the envs' rewards, terminations, truncations and infos, and the final steps of the envs that
        `same_step` has reset.
    """
    infos, finals = [], []
    rewards, terminations, truncations = [0.0] * len(envs), [False] * len(envs), [False] * len(envs)
    for i, env in enumerate(envs):
        if restart[i]:
            observation, info = env.reset()
        else:
            observation, reward, terminated, truncated, info = env.step(actions[i])
            rewards[i] = float(reward)
            if terminated or truncated:
                terminations[i], truncations[i] = bool(terminated), bool(truncated)
                if same_step:  # the reset may write to the env's arrays again
                    finals.append((copy_observation(observation), copy_output(info)))
                    observation, info = env.reset()
        store(i, observation)
        infos.append(copy_output(info) if info else {})
    return rewards, terminations, truncations, infos, finals


def put_final_steps(envs: AnyVectorEnv, infos: Infos, ended: Mask, finals: Sequence[FinalStep]) -> None:
    """Add `final_obs` and `final_info` to the infos of a vector env. `finals` has an entry for each env in `ended`."""
    observations = np.empty(envs.num_envs, object)
    final_infos: Infos = {}
    for env, (observation, info) in zip(ended.nonzero()[0].tolist(), finals, strict=True):
        observations[env] = observation
        add_info(envs, final_infos, info, env)
    put_info(infos, "final_obs", observations, ended)
    put_info(infos, "final_info", final_infos, ended)
