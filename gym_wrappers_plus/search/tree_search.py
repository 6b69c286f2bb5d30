"""`TreeSearch`: its settings, and the way to each kind of model."""

from typing import Any

import gymnasium as gym
from numpy.typing import ArrayLike

from gym_wrappers_plus.core.checks import check_bool, check_float, check_int, check_space
from gym_wrappers_plus.core.settings import Setting
from gym_wrappers_plus.core.streams import new_stream
from gym_wrappers_plus.search.evaluation import Evaluate
from gym_wrappers_plus.search.forest import SearchSettings, check_size
from gym_wrappers_plus.search.game_model import GameModel
from gym_wrappers_plus.search.learnt_model import Expand, LearntModel
from gym_wrappers_plus.search.model import Model
from gym_wrappers_plus.search.plan import Plan, read_plan, unsearched_plan
from gym_wrappers_plus.search.single_env_model import SingleEnvModel
from gym_wrappers_plus.search.vector_env_model import VectorEnvModel
from gym_wrappers_plus.wrappers.rewindable import Rewindable
from gym_wrappers_plus.wrappers.vector_rewindable import VectorRewindable

NAME = "TreeSearch"
MAX_SIMULATIONS = 2**24


def _check_evaluate(owner: str, name: str, evaluate: Evaluate | None) -> Evaluate | None:
    if not (evaluate is None or callable(evaluate)):
        raise TypeError(f"{owner} needs {name} to be a function or None, got {evaluate!r}")
    return evaluate


class TreeSearch:
    """Gumbel tree search (Danihelka et al. 2022) on a rewindable env, a batch of them, or a learnt model.

    Args:
        evaluate: `evaluate(observations, masks) -> (logits, values)`. It gets a batch of B observations in the env's
            layout and their legal actions, bool (B, A). It returns (B, A) and (B,), as arrays or CPU tensors, with
            values for the player to move. B is at most the number of envs. With None, the prior is uniform and a
            value is the return of a random playout.
        simulations: How many times the search walks down from each root.
        candidates: How many of a root's actions it considers.
        discount: What a step's delay does to a value, from 0 to 1.
        explore: Whether the candidates are drawn from the prior, as in training. If not, they are the likeliest.
        seed: Seeds the noise, the playouts and the chance that the search imagines.

    Examples:
        >>> env = gwp.Rewindable(gym.make("Connect4-v0", opponent=None))
        >>> _ = env.reset(seed=0, options={"moves": [3, 0, 3, 0, 3]})
        >>> gwp.TreeSearch(simulations=200, seed=0)(env).actions  # the only move that does not lose at once
        3
    """

    evaluate: Setting[Evaluate | None] = Setting(_check_evaluate)
    simulations = Setting(check_int, 1, MAX_SIMULATIONS)
    candidates = Setting(check_int, 1, MAX_SIMULATIONS)
    discount = Setting(check_float, 0, 1)
    explore = Setting(check_bool)

    def __init__(
        self,
        evaluate: Evaluate | None = None,
        *,
        simulations: int = 32,
        candidates: int = 16,
        discount: float = 1.0,
        explore: bool = True,
        seed: int | None = None,
    ) -> None:
        self.evaluate, self.simulations, self.candidates = evaluate, simulations, candidates
        self.discount, self.explore = discount, explore
        self._rng = new_stream(None if seed is None else check_int(NAME, "seed", seed, 0), NAME)

    def __call__(self, env: Rewindable | VectorRewindable) -> Plan:
        """Search from the current state of an env, or of each env of a vector, and leave it as it was.

        Args:
            env: A `Rewindable`, single or vector, with `Discrete` actions. It must have been reset.
        """
        space = _check_env(env)
        game = GameModel.of(env.env, self._settings)
        if game is not None:
            plan = _search(game)
        else:
            model = SingleEnvModel if isinstance(env, Rewindable) else VectorEnvModel
            with env.search(planning=True):
                plan = _search(model(env, self._settings))
        plan.actions[:] += space.start
        if isinstance(env, VectorRewindable):
            return plan
        return Plan(*(field[0] if field.ndim > 1 else field.item() for field in vars(plan).values()))

    def plan(self, expand: Expand, states: ArrayLike, masks: ArrayLike) -> Plan:
        """Search a model of your own, as in MuZero. `evaluate` then gets its states in place of observations.

        Args:
            expand: `expand(states, actions) -> Expansion` steps a batch of B states by their actions, (B,).
            states: (N, ...) The roots, as an array of any dtype or a CPU tensor.
            masks: (N, A) The roots' legal actions.

        Examples:
            >>> def expand(states, actions):
            ...     return gwp.search.Expansion(states + actions, rewards=states + actions == 2)
            >>> def evaluate(states, masks):
            ...     return np.zeros(masks.shape), np.zeros(len(states))
            >>> search = gwp.TreeSearch(evaluate, simulations=3, explore=False)
            >>> search.plan(expand, [0, 1], np.ones((2, 3))).actions
            array([2, 1])
        """
        return _search(LearntModel(expand, states, masks, self._settings))

    @property
    def _settings(self) -> SearchSettings:
        noisy_values = self.evaluate is None
        return SearchSettings(
            self.evaluate,
            self.simulations,
            self.candidates,
            self.discount,
            self.explore,
            noisy_values,
            self._rng,
        )


def _search(model: Model | GameModel) -> Plan:
    plan = unsearched_plan(model.masks)
    if len(model.in_play):
        check_size(model.masks[model.in_play], model.settings.simulations, model.state_bytes)
        for forest, envs in model.search():
            read_plan(forest, plan, envs)
    return plan


def _check_env(env: object) -> gym.spaces.Discrete[Any]:
    """Return the action space of an env that can be searched."""
    if not isinstance(env, Rewindable | VectorRewindable):
        raise TypeError(
            f"{NAME} needs a gwp.Rewindable or a gwp.vector.Rewindable, got {env}. "
            "If there are wrappers around it, such as a Recorder, step those and search the Rewindable"
        )
    space = env.action_space if isinstance(env, Rewindable) else env.single_action_space
    space = check_space(NAME, "action", space, gym.spaces.Discrete)
    if env.position is None:
        raise gym.error.ResetNeeded(f"{NAME} needs an env that has been reset")
    if isinstance(env, Rewindable) and env.awaiting_reset:
        raise gym.error.ResetNeeded(
            f"{NAME} needs an episode in progress, but this one has ended: call reset()"
        )
    return space
