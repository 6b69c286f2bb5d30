"""`SyncVectorEnv` with a cheaper step, for envs such as CartPole whose own step takes only microseconds."""

import copy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array

from gym_wrappers_plus.core.gymnasium_internals import get_sync_state, set_sync_state
from gym_wrappers_plus.core.vector_layer import VectorStep
from gym_wrappers_plus.vector.info_columns import join_columns, to_columns
from gym_wrappers_plus.vector.stepping import put_final_steps, split_actions, step_each


class QuickSyncVectorEnv(SyncVectorEnv[Any, Any]):
    """Gives the results of `SyncVectorEnv`, with a copy in `final_obs` where that has the env's own array."""

    has_our_layout = True  # so no `ForeignReader` needs to read its steps

    def step(self, actions: Any) -> VectorStep:
        actions = split_actions(self, actions)
        observations, ended = get_sync_state(self)
        if self.autoreset_mode is AutoresetMode.DISABLED and ended.any():
            raise gym.error.ResetNeeded(f"{self} needs a reset of the envs {ended.nonzero()[0].tolist()}")
        same_step = self.autoreset_mode is AutoresetMode.SAME_STEP
        restart = [False] * self.num_envs if same_step else ended.tolist()
        rewards, terminations, truncations, each_info, finals = step_each(
            self.envs, actions, restart, same_step, observations.__setitem__
        )
        terminated, truncated = np.array(terminations, np.bool_), np.array(truncations, np.bool_)
        ended = terminated | truncated
        set_sync_state(self, observations, ended)  # the inherited `reset` reads these
        infos = join_columns(self, [to_columns(each_info)]) if any(each_info) else {}
        if finals:
            put_final_steps(self, infos, ended, finals)
        return self._batch(observations), np.array(rewards, np.float64), terminated, truncated, infos

    def _batch(self, observations: list[Any]) -> Any:
        space = self.single_observation_space
        if type(space) is Box:
            batch = np.array(observations)
            if batch.dtype == space.dtype and batch.shape[1:] == space.shape:
                return batch
        empty: Any = create_empty_array(space, self.num_envs)
        return copy.deepcopy(concatenate(space, observations, empty))
