"""Ranked rewards (Laterre et al. 2018): a single-player task becomes a game against one's own recent scores."""

import math
import warnings
from typing import Any, Literal, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from gym_wrappers_plus.core.autoreset import Infos, put_info, transition_infos
from gym_wrappers_plus.core.checks import check_bool, check_choice, check_float, check_int
from gym_wrappers_plus.core.learned import Learner
from gym_wrappers_plus.core.score import ScoreKeeper, with_score
from gym_wrappers_plus.core.streams import check_seed, env_seeds, new_stream, stream_name, stream_seed
from gym_wrappers_plus.core.vector_layer import AnyVectorEnv, VectorLayer, VectorSeed, VectorStep
from gym_wrappers_plus.wrappers.random_play import random_returns, vector_random_returns
from gym_wrappers_plus.wrappers.score_buffer import MAX_CAPACITY, ScoreBuffer, check_score, check_scores

CUTS_BEFORE_WARNING = 10
FEW_SCORES = 6  # up to here, a loop beats NumPy


class _Ranking(Learner):
    """The settings and the rule that both forms share."""

    def _configure(
        self,
        two_players: bool,
        percentile: float,
        capacity: int,
        ties: str,
        solved_score: float | None,
        warmup_episodes: int,
        buffer: ScoreBuffer | None,
        learn: bool,
    ) -> dict[str, Any]:
        """Check and keep the arguments; return them as plain values."""
        owner = "RankedReward"
        if two_players:
            raise ValueError(f"{owner} ranks one player's score, so it needs an opponent, got opponent=None")
        if not isinstance(buffer, ScoreBuffer | None):
            raise TypeError(f"{owner} needs buffer to be a ScoreBuffer, got {buffer!r}")
        percentile = check_float(owner, "percentile", percentile, 0, 100)
        capacity = check_int(owner, "capacity", capacity, 1, MAX_CAPACITY)
        if buffer is not None and percentile not in (75, buffer.percentile):
            raise ValueError(
                f"{owner} ranks by its buffer's percentile, {buffer.percentile}, got {percentile}"
            )
        if solved_score is not None:
            solved_score = check_float(owner, "solved_score", solved_score)
        self.buffer = ScoreBuffer(capacity, percentile) if buffer is None else buffer
        self.ties = check_choice(owner, "ties", ties, ("coin", "win"))
        self.solved_score = math.inf if solved_score is None else solved_score
        self.warmup_episodes = check_int(owner, "warmup_episodes", warmup_episodes, 0, MAX_CAPACITY)
        self.learn = check_bool(owner, "learn", learn)
        self._owns_buffer = buffer is None
        self._stream = stream_name(self)
        self._coin = new_stream(None, self._stream)
        return {
            "percentile": percentile,
            "capacity": capacity,
            "ties": ties,
            "solved_score": solved_score,
            "warmup_episodes": self.warmup_episodes,
            "buffer": buffer,
            "learn": self.learn,
        }

    def _pay(self, scores: Any, threshold: float, count: int | None = None) -> Any:
        """Return +1 or -1 for one score, or for an array of `count`."""
        wins_tie = self.ties == "win" or self._coin.random(count) < 0.5
        wins = (scores > threshold) | (scores >= self.solved_score) | ((scores == threshold) & wins_tie)
        return 2.0 * wins - 1.0

    def _prepare(self, play: Any, env: Any, seed: int | None) -> None:
        """Before a reset: fill a buffer that is still empty, and seed the coin."""
        if self.warmup_episodes and self.learn and not self.buffer:
            self.buffer.extend(play(env, self.warmup_episodes, stream_seed(seed, f"{self._stream}/warm-up")))
        if seed is not None:
            self.reseed_layer(seed)

    def reseed_layer(self, seed: int) -> None:
        self._coin = new_stream(seed, self._stream)

    def get_layer_learned(self) -> dict[str, Any]:
        return self.buffer.get_state()

    def set_layer_learned(self, data: dict[str, Any]) -> None:
        self.buffer.set_state(data)


class RankedReward(_Ranking, gym.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Pay 0 until an episode ends, then +1 if its return is above a percentile of recent returns, or -1 if below.

    A truncation from inside ends the task too, so it is ranked and comes out as a termination.

    Args:
        env: The env whose returns are ranked.
        percentile: The bar to beat, from 0 to 100.
        capacity: How many recent scores set the bar.
        ties: A score at the bar pays a fair "coin", or is a "win".
        solved_score: A score of at least this always pays +1.
        warmup_episodes: Episodes of random play that fill an empty buffer at the first `reset`.
        buffer: A `ScoreBuffer` to share. It brings its own capacity and percentile.
        learn: Whether scores are added. If not, the buffer's owner fills it.

    >>> env = RankedReward(gym.make("CartPole-v1", max_episode_steps=2))
    >>> env.buffer.extend([0, 0, 1, 1])
    >>> _ = env.reset(seed=0)
    >>> env.step(0)[1:4], env.step(0)[1:4]
    ((0.0, False, False), (1.0, True, False))
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        *,
        percentile: float = 75,
        capacity: int = 1000,
        ties: Literal["coin", "win"] = "coin",
        solved_score: float | None = None,
        warmup_episodes: int = 0,
        buffer: ScoreBuffer | None = None,
        learn: bool = True,
    ) -> None:
        gym.Wrapper.__init__(self, env)
        two_players = getattr(env.unwrapped, "two_players", False)
        arguments = self._configure(
            two_players, percentile, capacity, ties, solved_score, warmup_episodes, buffer, learn
        )
        RecordConstructorArgs.__init__(self, **arguments)
        self._score = 0.0
        self._phase = "ended"  # then "fresh" after a reset, and "playing" after a step
        self._cuts_in_a_row = 0
        self._has_warned = False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Infos]:
        seed = check_seed(seed)
        self._prepare(random_returns, self.env, seed)
        observation, info = self.env.reset(seed=seed, options=options)
        if self._phase == "playing":
            self._note_cut()
        self._score, self._phase = 0.0, "fresh"
        return observation, with_score(info, 0.0, False)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, Infos]:
        if self._phase == "ended":
            raise gym.error.ResetNeeded("RankedReward has no episode in progress: call reset() before step()")
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._score = score = self._score + float(reward)
        if not (terminated or truncated):
            self._phase = "playing"
            return observation, 0.0, False, False, with_score(info, score, False)
        self._phase, self._cuts_in_a_row = "ended", 0
        if self.learn:
            self.buffer.add(score)
        info = with_score(info, score, True)
        info["ranked_score"] = check_score(score)
        info["rank_threshold"] = threshold = self.buffer.threshold
        return observation, self._pay(score, threshold), True, False, info

    def _note_cut(self) -> None:
        self._cuts_in_a_row += 1
        if self._cuts_in_a_row >= CUTS_BEFORE_WARNING and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"{CUTS_BEFORE_WARNING} episodes in a row were reset before they ended, so RankedReward paid nothing "
                "for them. A TimeLimit must go inside the wrapper: on an ID, pass time_limit=, not max_episode_steps=.",
                stacklevel=3,
            )

    def get_layer_state(self) -> tuple[Any, ...]:
        if self.learn and not self._owns_buffer:
            raise TypeError(
                "it learns into a buffer that was passed in and that others may share; use learn=False"
            )
        coin = self._coin.bit_generator.state["state"]
        return self._score, self._phase, self._cuts_in_a_row, coin["state"], coin["inc"]

    def set_layer_state(self, state: tuple[Any, ...]) -> None:
        self._score, self._phase, self._cuts_in_a_row, coin, increment = state
        generator = self._coin.bit_generator
        generator.state = {**generator.state, "state": {"state": coin, "inc": increment}}

    def get_learned_state(self) -> tuple[bytes, bytes] | None:
        return self.buffer.snapshot() if self.learn else None

    def set_learned_state(self, state: tuple[bytes, bytes] | None) -> None:
        if self.learn and state is not None:
            self.buffer.restore(state)


class VectorRankedReward(_Ranking, VectorLayer):
    """`RankedReward` with one buffer for all envs: the scores that end on a step are added, then ranked together."""

    def __init__(
        self,
        env: AnyVectorEnv,
        *,
        percentile: float = 75,
        capacity: int = 1000,
        ties: Literal["coin", "win"] = "coin",
        solved_score: float | None = None,
        warmup_episodes: int = 0,
        buffer: ScoreBuffer | None = None,
        learn: bool = True,
    ) -> None:
        VectorLayer.__init__(self, env)
        two_players = self.has_attr("two_players") and any(self.get_attr("two_players"))
        self._configure(two_players, percentile, capacity, ties, solved_score, warmup_episodes, buffer, learn)
        self._scores = ScoreKeeper(env.num_envs)

    def reset(self, *, seed: VectorSeed = None, options: dict[str, Any] | None = None) -> tuple[Any, Infos]:
        if not (options and "reset_mask" in options):  # a partial reset must leave the other envs alone
            self._prepare(vector_random_returns, self.env, env_seeds(seed, self.num_envs)[0])
        observations, infos, started = self.reset_envs(seed, options)
        self._scores.reset(infos, started)
        return observations, infos

    def step(self, actions: Any) -> VectorStep:
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        kinds = self.episodes.step(terminated, truncated)
        final = self._scores.step(infos, rewards, kinds)
        n, ended = len(final), kinds.ended.nonzero()[0]
        payments = np.zeros(n)
        if len(ended):
            final = final[ended]
            if self.learn:
                self.buffer.extend(final)
            else:
                check_scores(final)
            threshold = self.buffer.threshold
            if len(ended) <= FEW_SCORES:
                payments[ended] = [self._pay(score, threshold) for score in final.tolist()]
            else:
                payments[ended] = self._pay(final, threshold, len(ended))
            for key, values in (("ranked_score", final), ("rank_threshold", threshold)):
                column = np.zeros(n)
                column[ended] = values
                put_info(transition_infos(infos), key, column, kinds.ended)
        return observations, payments, kinds.ended.copy(), np.zeros(n, np.bool_), infos
