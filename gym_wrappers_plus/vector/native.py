"""The base of the compiled vector envs: seeding, checks and the three autoreset modes, around a game's kernels."""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from gym_wrappers_plus.core.actions import check_actions
from gym_wrappers_plus.core.autoreset import (
    Infos,
    Mask,
    parse_mode,
    put_final_observations,
    put_info,
    reset_mask,
)
from gym_wrappers_plus.core.checks import check_int
from gym_wrappers_plus.core.streams import env_seeds
from gym_wrappers_plus.core.vector_layer import AttributeAccess, VectorSeed, VectorStep

MAX_ENVS = 2**20


class NativeVectorEnv(AttributeAccess, gym.vector.VectorEnv[Any, Any, Any]):
    """Steps a batch of games with discrete, masked actions. The games end by termination only."""

    per_env: ClassVar[frozenset[str]] = frozenset({"render", "action_masks"})

    def __init__(
        self,
        name: str,
        num_envs: int,
        autoreset_mode: AutoresetMode | str,
        observation_space: gym.Space[Any],
        n_actions: int,
    ) -> None:
        self.num_envs = check_int(name, "num_envs", num_envs, 1, MAX_ENVS)
        self.autoreset_mode = parse_mode(name, autoreset_mode)
        self.metadata = self.metadata | {"autoreset_mode": self.autoreset_mode}
        self.single_observation_space = observation_space
        self.single_action_space = gym.spaces.Discrete(n_actions)
        self.observation_space = batch_space(observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._name, self._n_actions = name, n_actions
        self._everyone = np.ones(self.num_envs, np.bool_)
        self._awaiting_reset: Mask | None = self._everyone  # None where no env is

    def _start(self, chosen: Mask, seeds: list[int | None] | None, options: dict[str, Any] | None) -> None:
        """Start a new game in the chosen envs."""
        raise NotImplementedError

    def _advance(self, actions: NDArray[np.int64]) -> tuple[NDArray[np.float64], Mask]:
        """Play an action in each game, or restart it if it was over. Return the rewards and the ends."""
        raise NotImplementedError

    def _observe(self, chosen: Mask | None) -> Any:
        """Return the observations of the chosen envs, or of all."""
        raise NotImplementedError

    def _describe(self, chosen: Mask) -> Infos:
        """Return the vector infos of the chosen envs."""
        raise NotImplementedError

    def action_masks(self) -> NDArray[np.bool_]:
        """Return the legal actions, (num_envs, n_actions)."""
        masks: NDArray[np.bool_] = self._describe(self._everyone)["action_mask"].view(np.bool_)
        return masks

    def reset(self, *, seed: VectorSeed = None, options: dict[str, Any] | None = None) -> tuple[Any, Infos]:
        chosen = reset_mask(options, self.num_envs)
        seeds = None if seed is None else env_seeds(seed, self.num_envs)
        self._start(chosen, seeds, options)
        super().reset(seed=seeds[0] if seeds else None)
        if self._awaiting_reset is not None:
            waiting = self._awaiting_reset & ~chosen
            self._awaiting_reset = waiting if waiting.any() else None
        return self._observe(None), self._describe(chosen)

    def step(self, actions: Any) -> VectorStep:
        if self._awaiting_reset is not None:
            waiting = np.array2string(self._awaiting_reset.nonzero()[0], threshold=8)
            raise gym.error.ResetNeeded(
                f"{self._name} has no game in progress in the envs {waiting}: reset them"
            )
        rewards, ended = self._advance(check_actions(self._name, actions, self._n_actions, self.num_envs))
        final: Infos = {}
        if self.autoreset_mode is not AutoresetMode.NEXT_STEP and np.count_nonzero(ended):
            if self.autoreset_mode is AutoresetMode.DISABLED:
                self._awaiting_reset = ended.copy()
            else:
                put_final_observations(final, ended, _unbatch(self._observe(ended)))
                put_info(final, "final_info", self._describe(ended), ended)
                self._start(ended, None, None)
        infos = self._describe(self._everyone)
        infos.update(final)
        return self._observe(None), rewards, ended, np.zeros(self.num_envs, np.bool_), infos


def _unbatch(observations: Any) -> Any:
    if isinstance(observations, dict):
        return [
            dict(zip(observations, parts, strict=True)) for parts in zip(*observations.values(), strict=True)
        ]
    return observations
