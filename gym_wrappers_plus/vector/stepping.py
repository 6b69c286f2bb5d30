"""Stepping separate envs one after another, with Gymnasium's autoreset rules."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import iterate

from gym_wrappers_plus.core.autoreset import Infos
from gym_wrappers_plus.core.copies import copy_observation, copy_output
from gym_wrappers_plus.core.vector_layer import AnyVectorEnv


def split_actions(envs: AnyVectorEnv, actions: Any) -> Any:
    """Return a sequence with the action of each env. An array stays one array, which is quicker to send."""
    is_array = type(actions) is np.ndarray and actions.ndim and envs.single_action_space.shape is not None
    each = actions if is_array else list(iterate(envs.action_space, actions))
    if len(each) != envs.num_envs:
        raise ValueError(f"{type(envs).__name__} needs {envs.num_envs} actions, got {len(each)}")
    return each


def step_each(
    envs: Sequence[gym.Env[Any, Any]], actions: Any, restart: Sequence[bool], same_step: bool
) -> tuple[list[Any], list[float], list[bool], list[bool], list[Infos]]:
    """Step each env, or reset it where `restart` says so. Under `same_step`, an env that ends is reset at once.

    Returns:
        Lists of the envs' observations, rewards, terminations, truncations and infos.
    """
    observations, infos = [], []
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
                    final = {"final_obs": copy_observation(observation), "final_info": copy_output(info)}
                    observation, info = env.reset()
                    info = {**final, **info}
        observations.append(observation)
        infos.append({**info})  # envs of one class may all fill the same dict
    return observations, rewards, terminations, truncations, infos
