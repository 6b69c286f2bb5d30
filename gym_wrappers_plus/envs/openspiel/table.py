"""Shimmy's OpenSpiel env, mended for play against an opponent. Importing this module needs the extra."""

import difflib
import math
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_wrappers_plus.core.extras import import_extra

pyspiel = import_extra("pyspiel", "openspiel")
_observation = import_extra("open_spiel.python.observation", "openspiel")
# Importing Shimmy imports dm_control, where that is installed, which warns on a machine with no display.
with warnings.catch_warnings(action="ignore"):
    _Shimmy: Any = import_extra("shimmy.openspiel_compatibility", "openspiel").OpenSpielCompatibilityV0

NAME = "OpenSpiel"


def load(name: str) -> Any:
    """Load a game such as "go(board_size=9)", or say why it does not fit."""
    if not isinstance(name, str):
        raise TypeError(
            f"{NAME} needs game to be a name such as 'othello' or 'go(board_size=9)', got {name!r}"
        )
    short_name = name.partition("(")[0]
    if short_name not in pyspiel.registered_names():
        near = difflib.get_close_matches(short_name, pyspiel.registered_names(), 1)
        hint = f"did you mean {near[0]!r}?" if near else "pyspiel.registered_names() lists them"
        raise ValueError(f"{NAME} has no game {short_name!r}; {hint}")
    try:
        game = pyspiel.load_game(name)
    except (pyspiel.SpielError, IndexError) as error:
        raise ValueError(f"{NAME} cannot load {name!r}: {error}") from None
    kind = game.get_type()
    if kind.dynamics == kind.Dynamics.SIMULTANEOUS:
        raise ValueError(
            f"{NAME} needs a turn-based game, but {name!r} has simultaneous moves; "
            f"try game='turn_based_simultaneous_game(game={game})'"
        )
    if kind.dynamics != kind.Dynamics.SEQUENTIAL:
        raise ValueError(f"{NAME} needs a turn-based game, but {name!r} is a mean-field game")
    if kind.chance_mode == kind.ChanceMode.SAMPLED_STOCHASTIC:
        raise ValueError(f"{NAME} cannot seed or rewind {name!r}, which draws its chance out of sight")
    if not (kind.provides_observation_tensor or kind.provides_information_state_tensor):
        raise ValueError(f"{NAME} needs a game with tensor observations, but {name!r} has none")
    return game


class Table(_Shimmy):  # type: ignore[misc]
    """One game under Shimmy's `reset` and `step`, with chance drawn from `stream`.

    After each move Shimmy rebuilds its spaces and every player's view, though not after the last move. Here a view
    is made when it is asked for.
    """

    def __init__(self, name: str, stream: np.random.Generator) -> None:
        self.name, self.stream = name, stream
        self.game = load(name)
        try:
            # Shimmy reloads by the short name at each reset, and would lose parameters that are not in `config`.
            super().__init__(game_name=self.game.get_type().short_name, config=self.game.get_parameters())
            super()._update_observation_spaces()
            super()._update_action_spaces()
        except (NotImplementedError, pyspiel.SpielError) as error:
            raise ValueError(f"{NAME} cannot play {name!r}: {error}") from None
        self.shape: tuple[int, ...] = self.observation_space(self.possible_agents[0]).shape
        self.n_actions = int(self.action_space(self.possible_agents[0]).n)
        self._observer = self._quick_observer()
        self.reset()

    def view(self, player: int) -> NDArray[np.float32]:
        """Return what `player` sees, flat."""
        if self._observer is not None:
            self._observer.set_from(self.game_state, player)
            return np.array(self._observer.tensor, np.float32)
        if self.game_type.provides_observation_tensor:
            return np.array(self.game_state.observation_tensor(player), np.float32)
        return np.array(self.game_state.information_state_tensor(player), np.float32)

    def mask(self) -> NDArray[np.int8]:
        """Return the legal moves, or all moves once the game is over, so that an agent always has one."""
        if self.game_state.is_terminal():
            return np.ones(self.n_actions, np.int8)
        mask = np.zeros(self.n_actions, np.int8)
        mask.put(self.game_state.legal_actions(), 1)
        return mask

    def go_to(self, game_state: Any) -> None:
        """Continue from `game_state`, which is taken over."""
        self.game_state = game_state
        self._execute_chance_node()
        self._choose_next_agent()

    def search(self, simulations: int) -> int:
        """Return the move of OpenSpiel's MCTS. The bot is new each time, so `stream` is all its state."""
        rollout_seed, tree_seed = self.stream.integers(2**31, size=2).tolist()
        exploration = self.game.max_utility() - self.game.min_utility()
        evaluator = pyspiel.RandomRolloutEvaluator(1, rollout_seed)
        bot = pyspiel.MCTSBot(self.game, evaluator, exploration, simulations, 1000, True, tree_seed, False)
        return int(bot.step(self.game_state))

    def __reduce__(self) -> tuple[Any, ...]:
        spare = np.random.default_rng(0)  # building deals a game, which must not use up `stream`
        return Table, (self.name, spare), (self.stream, self.game_state)

    def __setstate__(self, state: tuple[np.random.Generator, Any]) -> None:
        self.stream = state[0]
        self.go_to(state[1])

    def _quick_observer(self) -> Any:
        """Return an observer that fills an array, where `observation_tensor` would build a list."""
        if not self.game_type.provides_observation_tensor:
            return None
        observer = _observation.make_observation(self.game)
        fits = (
            observer is not None
            and observer.tensor is not None
            and observer.tensor.size == math.prod(self.shape)
        )
        return observer if fits else None

    def _execute_chance_node(self) -> None:
        state = self.game_state
        while state.is_chance_node():
            state.apply_action(pyspiel.sample_action(state.chance_outcomes(), self.stream.random())[0])

    def _choose_next_agent(self) -> None:
        if not self.game_state.is_terminal():
            self.agent_selection = self.possible_agents[self.game_state.current_player()]

    def _skip(self) -> None:
        """Leave out one of Shimmy's updates."""

    _update_observation_spaces = _update_action_spaces = _update_observations = _update_action_masks = _skip
    # Shimmy counts chance events toward the game's length, and so cuts games short. `game_state` knows the end.
    _update_termination_truncation = _update_rewards = _accumulate_rewards = _skip
