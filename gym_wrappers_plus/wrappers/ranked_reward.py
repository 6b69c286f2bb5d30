"""Ranked rewards (Laterre et al. 2018): a single-player task becomes a game against one's own recent scores."""

import math
import warnings
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, NoReturn

import gymnasium as gym
import numpy as np
from gymnasium.utils import RecordConstructorArgs
from numpy.typing import NDArray

from gym_wrappers_plus.core.attributes import call_each, has_attribute
from gym_wrappers_plus.core.autoreset import Infos, put_info, transition_infos
from gym_wrappers_plus.core.checks import check_bool, check_choice, check_float, check_int
from gym_wrappers_plus.core.goals import GoalRewards
from gym_wrappers_plus.core.learned import Learner
from gym_wrappers_plus.core.masks import check_mask_key
from gym_wrappers_plus.core.score import ScoreWriter, VectorScoreWriter
from gym_wrappers_plus.core.settings import Fixed, Setting, or_none
from gym_wrappers_plus.core.single_layer import SingleLayer, Step
from gym_wrappers_plus.core.spec_keywords import SpecKeywords
from gym_wrappers_plus.core.streams import check_seed, env_seeds, stream_name, stream_seed
from gym_wrappers_plus.core.vector_layer import (
    AnyVectorEnv,
    LayerState,
    VectorLayer,
    VectorSeed,
    VectorStep,
    vector_form_of,
)
from gym_wrappers_plus.ranking.coin import Coin
from gym_wrappers_plus.ranking.random_play import random_returns, vector_random_returns
from gym_wrappers_plus.wrappers.score_buffer import MAX_CAPACITY, ScoreBuffer, check_score, check_scores

NAME = "RankedReward"
CUTS_BEFORE_WARNING = 10
FEW_SCORES = 6  # up to here, a loop beats NumPy


class Bars(NamedTuple):
    """A score from `win_from` up wins, one under `lose_below` loses, and one in between is a tie for the coin."""

    lose_below: float
    win_from: float


class _Ranking(Learner, GoalRewards):
    """The settings and the rule that both forms share."""

    keeps_score = True
    ties: Setting[str] = Setting(check_choice, ("coin", "win"))
    solved_score = Setting(or_none(check_float))
    warmup_episodes = Setting(check_int, 0, MAX_CAPACITY)
    learn = Setting(check_bool)
    planning = Setting(check_bool)
    mask_key: Fixed[str | None] = Fixed()

    def _configure(
        self,
        env: Any,
        percentile: float | None,
        capacity: int | None,
        ties: str,
        solved_score: float | None,
        warmup_episodes: int,
        buffer: ScoreBuffer | None,
        learn: bool,
        mask_key: str | None,
    ) -> None:
        if has_attribute(env, "two_players") and any(call_each(env, "two_players")):
            raise ValueError(f"{NAME} ranks one player's score, so it needs an opponent, got opponent=None")
        given: dict[str, Any] = {}
        if percentile is not None:
            given["percentile"] = check_float(NAME, "percentile", percentile, 0, 100)
        if capacity is not None:
            given["capacity"] = check_int(NAME, "capacity", capacity, 1, MAX_CAPACITY)
        self.buffer = ScoreBuffer(**given) if buffer is None else buffer
        self._owns_buffer = buffer is None
        for name, value in given.items():
            if value != getattr(self.buffer, name):
                raise ValueError(f"{NAME} ranks by its buffer's {name}, {getattr(buffer, name)}, got {value}")
        self.ties, self.solved_score, self.warmup_episodes = ties, solved_score, warmup_episodes
        self.learn, self.planning, self.mask_key = learn, False, check_mask_key(env, mask_key)
        self._stream = stream_name(self)
        self._coin = Coin(stream_seed(None, self._stream))

    @property
    def buffer(self) -> ScoreBuffer:
        """The recent scores. One that is assigned later counts as shared."""
        return self._buffer

    @buffer.setter
    def buffer(self, buffer: ScoreBuffer) -> None:
        if not isinstance(buffer, ScoreBuffer):
            raise TypeError(f"{NAME} needs buffer to be a ScoreBuffer, got {buffer!r}")
        self._buffer, self._owns_buffer = buffer, False

    @property
    def percentile(self) -> float:
        """The buffer's percentile."""
        return self._buffer.percentile

    @percentile.setter
    def percentile(self, percentile: float) -> None:
        self._buffer.percentile = percentile

    @property
    def capacity(self) -> int:
        """The buffer's capacity."""
        return self._buffer.capacity

    @capacity.setter
    def capacity(self, capacity: int) -> None:
        self._buffer.capacity = capacity

    def bars(self) -> Bars:
        """Return the two bounds that would rank a score now: under `lose_below` it loses, from `win_from` it wins."""
        return Bars(*self._bars(self._threshold()))

    def _threshold(self) -> float | None:
        """Return the buffer's threshold, or None where a first score would be its own."""
        return None if self.learn and not self._buffer else self._buffer.threshold

    def _bars(self, threshold: float | None) -> tuple[float, float]:
        lose_below = -math.inf if threshold is None else threshold
        win_from = lose_below
        if self.ties == "coin":
            win_from = math.inf if threshold is None else math.nextafter(threshold, math.inf)
        solved = self.solved_score
        if solved is None or solved > win_from:
            return lose_below, win_from
        return (solved if solved < lose_below else lose_below), solved

    def _pay(self, scores: Any, bars: tuple[float, float], count: int | None = None) -> Any:
        """Return the payment for one score, or for an array of `count`."""
        lose_below, win_from = bars
        wins, loses = scores >= win_from, scores < lose_below
        if self.planning or self.ties == "win":
            return 1.0 * wins - loses
        return 2.0 * (wins | (self._coin.flip(count) > loses)) - 1.0

    def _prepare(self, play: Callable[..., list[float]], env: Any, seed: int | None) -> None:
        """Before a reset: fill a buffer that is still empty, and seed the coin."""
        if self.learn and not self.planning:
            if not self._owns_buffer and self._buffer.is_worker_copy:
                raise ValueError(
                    f"{NAME} would learn into a worker process's copy of the buffer that was passed, and leave "
                    "that one unchanged. Use make_vec's default mode or 'sync', or learn=False, or pass no buffer"
                )
            if self.warmup_episodes and not self._buffer:
                warmup_seed = stream_seed(seed, f"{self._stream}/warm-up")
                self._buffer.extend(play(env, self.warmup_episodes, warmup_seed, self.mask_key))
        if seed is not None:
            self._seed_coin(seed)

    def _compute_reward(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            f"{NAME} pays for whole episodes, so hindsight replay cannot relabel one of its steps"
        )

    def _seed_coin(self, seed: int) -> None:
        self._coin.state = stream_seed(seed, self._stream), 0

    def _check_rewindable(self) -> None:
        if not self._owns_buffer and self.learn and not self.planning:
            raise TypeError(
                "it learns into a buffer that was passed in and that others may share; use learn=False"
            )

    def get_learned_state(self) -> tuple[bytes, bytes] | None:
        return self._buffer.snapshot() if self.learn and not self.planning else None

    def set_learned_state(self, state: tuple[bytes, bytes] | None) -> None:
        if self.learn and state is not None:
            self._buffer.restore(state)

    def to_checkpoint(self) -> dict[str, Any]:
        return self._buffer.get_state()

    def load_checkpoint(self, data: dict[str, Any]) -> None:
        self._buffer.set_state(data)


class RankedReward(_Ranking, SingleLayer, RecordConstructorArgs):
    """Pay 0 until an episode ends, then +1 if its return is above a percentile of recent returns, or -1 if below.

    A truncation from inside ends the task too, so it is ranked and comes out as a termination. The last info holds
    `ranked_score` and `rank_threshold`.

    Args:
        env: The env whose returns are ranked.
        percentile: The bar to beat, from 0 to 100. By default 75, or that of `buffer`.
        capacity: How many recent scores set the bar. By default 1000, or that of `buffer`.
        ties: A score at the bar pays a fair "coin", or is a "win".
        solved_score: A score of at least this always pays +1.
        warmup_episodes: Episodes of random legal play that fill an empty buffer at the first `reset`.
        buffer: A `ScoreBuffer` to share within a process.
        learn: Whether scores are added. If not, the buffer's owner fills it.
        mask_key: The entry of the observation or the info, or the method, that holds the action mask, if that is not
            "action_mask" or `action_masks()`.

    Attributes:
        planning: True during a search. No score is added then, and a tie under "coin" pays 0, its expectation.

    Examples:
        >>> env = gwp.RankedReward(gym.make("CartPole-v1", max_episode_steps=2))
        >>> env.buffer.extend([0, 0, 1, 1])
        >>> _ = env.reset(seed=0)
        >>> env.step(0)[1:4], env.step(0)[1:4]
        ((0.0, False, False), (1.0, True, False))
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        *,
        percentile: float | None = None,
        capacity: int | None = None,
        ties: Literal["coin", "win"] = "coin",
        solved_score: float | None = None,
        warmup_episodes: int = 0,
        buffer: ScoreBuffer | None = None,
        learn: bool = True,
        mask_key: str | None = None,
    ) -> None:
        SingleLayer.__init__(self, env)
        self._configure(
            env, percentile, capacity, ties, solved_score, warmup_episodes, buffer, learn, mask_key
        )
        named: dict[str, Any] = {} if mask_key is None else {"mask_key": mask_key}  # older specs lack it
        self._saved_kwargs = SpecKeywords(  # `RecordConstructorArgs` would save a copy of the buffer
            percentile=self.percentile,
            capacity=self.capacity,
            ties=ties,
            solved_score=self.solved_score,
            warmup_episodes=self.warmup_episodes,
            buffer=buffer,
            learn=self.learn,
            **named,
        )
        self._score = ScoreWriter(env)
        self._phase = "ended"  # then "fresh" after a reset, and "playing" after a step
        self._cuts_in_a_row = 0
        self._has_warned = False

    @property
    def running_score(self) -> float:
        """The return of the episode so far, which is what will be ranked."""
        return self._score.total

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Infos]:
        seed = check_seed(seed)
        self._prepare(random_returns, self.env, seed)
        observation, info = self.reset_env(seed=seed, options=options)
        if self._phase == "playing":
            self._note_cut()
        self._phase = "fresh"
        return observation, self._score.reset(info)

    def step(self, action: Any) -> Step:
        if self._phase == "ended":
            raise gym.error.ResetNeeded(f"{NAME} has no episode in progress: call reset() before step()")
        observation, reward, terminated, truncated, info = self.step_env(action)
        if not (terminated or truncated):
            self._phase = "playing"
            return observation, 0.0, False, False, self._score.step(info, reward, False)
        self._phase, self._cuts_in_a_row = "ended", 0
        info = self._score.step(info, reward, True)
        if not terminated:  # as a termination without it, a cut would look like a lost life
            info["game_over"] = True
        info["ranked_score"] = score = check_score(self._score.total)
        if self.learn and not self.planning:
            self._buffer.add(score)
        threshold = self._threshold()
        info["rank_threshold"] = score if threshold is None else threshold
        return observation, self._pay(score, self._bars(threshold)), True, False, info

    def _note_cut(self) -> None:
        self._cuts_in_a_row += 1
        if self._cuts_in_a_row >= CUTS_BEFORE_WARNING and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"{CUTS_BEFORE_WARNING} episodes in a row were reset before they ended, so {NAME} paid nothing "
                "for them. A TimeLimit must go inside the wrapper.",
                stacklevel=3,
            )

    def get_layer_state(self) -> dict[str, Any]:
        self._check_rewindable()
        return {
            "score": self._score.total,
            "phase": self._phase,
            "cuts": self._cuts_in_a_row,
            "stream": self._coin.state,
        }

    def set_layer_state(self, state: dict[str, Any]) -> None:
        self._score.total, self._phase = state["score"], state["phase"]
        self._cuts_in_a_row, self._coin.state = state["cuts"], state["stream"]

    def get_stream_state(self) -> tuple[int, int]:
        return self._coin.state

    def reseed_layer(self, seed: int) -> None:
        self._seed_coin(seed)


@vector_form_of(RankedReward)
class VectorRankedReward(_Ranking, VectorLayer):
    """`RankedReward` for a vector env, with the same arguments and one buffer for all envs.

    The scores that end on a step are added, then ranked together. Rewards and `infos["ranked_score"]` are (num_envs,).

    Examples:
        >>> envs = gwp.vector.RankedReward(gym.make_vec("CartPole-v1", 2, max_episode_steps=1), ties="win")
        >>> _ = envs.reset(seed=0)
        >>> envs.step(np.array([0, 1]))[1], envs.buffer.scores
        (array([1., 1.]), array([1., 1.]))
    """

    def __init__(
        self,
        env: AnyVectorEnv,
        *,
        percentile: float | None = None,
        capacity: int | None = None,
        ties: Literal["coin", "win"] = "coin",
        solved_score: float | None = None,
        warmup_episodes: int = 0,
        buffer: ScoreBuffer | None = None,
        learn: bool = True,
        mask_key: str | None = None,
    ) -> None:
        VectorLayer.__init__(self, env)
        self._configure(
            env, percentile, capacity, ties, solved_score, warmup_episodes, buffer, learn, mask_key
        )
        self._scores = VectorScoreWriter(env)

    @property
    def running_score(self) -> NDArray[np.float64]:
        """The return of each env's episode so far, (num_envs,)."""
        return self._scores.totals.copy()

    def reset(self, *, seed: VectorSeed = None, options: dict[str, Any] | None = None) -> tuple[Any, Infos]:
        if not (options and "reset_mask" in options):  # a partial reset must leave the other envs alone
            self._prepare(vector_random_returns, self.env, env_seeds(seed, self.num_envs)[0])
        observations, infos, started = self.reset_envs(seed, options)
        self._scores.reset(infos, started)
        return observations, infos

    def step(self, actions: Any) -> VectorStep:
        observations, rewards, terminated, truncated, infos = self.step_envs(actions)
        kinds = self.episodes.step(terminated, truncated)
        final = self._scores.step(infos, rewards, kinds)
        n, ended = len(final), kinds.ended.nonzero()[0]
        payments = np.zeros(n)
        if len(ended):
            final, last = final[ended], transition_infos(infos)
            if self.learn and not self.planning:
                self._buffer.extend(final)
            else:
                check_scores(final)
            threshold = self._threshold()
            bars = self._bars(threshold)
            if len(ended) <= FEW_SCORES:
                payments[ended] = [self._pay(score, bars) for score in final.tolist()]
            else:
                payments[ended] = self._pay(final, bars, len(ended))
            for key, values in (
                ("ranked_score", final),
                ("rank_threshold", final if threshold is None else threshold),
            ):
                column = np.zeros(n)
                column[ended] = values
                put_info(last, key, column, kinds.ended)
            if not self._scores.reports:  # as a termination without it, a cut would look like a lost life
                last["game_over"] = last.get("game_over", True) | (truncated > terminated)
        return observations, payments, kinds.ended.copy(), np.zeros(n, np.bool_), infos

    def get_layer_state(self) -> LayerState:
        self._check_rewindable()
        coin = np.empty((len(self._scores.totals), 2), np.int64)
        coin[:] = self._coin.state  # the envs share one coin, so each row holds all of it
        return super().get_layer_state() | {"score": self._scores.totals.copy(), "stream": coin}

    def set_layer_state(self, state: LayerState) -> None:
        super().set_layer_state(state)
        self._scores.totals = state["score"].copy()
        self._coin.state = tuple(state["stream"][0].tolist())

    def reseed_layer(self, seeds: NDArray[np.int64]) -> None:
        self._coin.state = seeds.item(0) % 2**63, 0
