"""Episodes whose observations say where they are, an env that plays them, and their targets as slow loops."""

import gymnasium as gym
import numpy as np
from hypothesis import strategies as st

import gym_wrappers_plus as gwp
from tests.targets import slow

ENDS = (True, False), (False, True), (True, True)


def numbered(number, length, ends=ENDS[0], two_players=False, final_value=True):
    """Observation t is [number, t]."""
    rng = np.random.default_rng([number, length])
    extras = {
        "value": rng.normal(size=length + final_value),
        "search_value": rng.normal(size=length),
        "policy": rng.random((length, 2), np.float32),
    }
    if two_players:
        extras["to_play"] = rng.integers(2, size=length + 1)
    observations = np.stack([np.full(length + 1, number), np.arange(length + 1)], 1)
    return gwp.Episode(observations, rng.integers(1, 5, length), rng.normal(size=length), *ends, extras)


@st.composite
def episode_lists(draw, max_size=5):
    two_players = draw(st.booleans())
    shapes = st.tuples(st.integers(1, 12), st.sampled_from(ENDS), st.just(two_players), st.booleans())
    return [
        numbered(i, *shape) for i, shape in enumerate(draw(st.lists(shapes, min_size=1, max_size=max_size)))
    ]


class Replay(gym.Env):
    observation_space = gym.spaces.Box(0, 10**9, (2,), np.int64)
    action_space = gym.spaces.Discrete(5)

    def reset(self, *, seed=None, options=None):
        self.episode, self.t = options["episode"], 0
        return self.episode.observations[0], self.episode[0].extras

    def step(self, action):
        step, self.t = self.episode[self.t], self.t + 1
        return step.next_observation, step.reward, step.terminated, step.truncated, step.next_extras


def recorder(**settings):
    return gwp.Recorder(Replay(), info_keys=["value"], **settings)


def playing(env, episode):
    """Record an episode, pausing after each step."""
    env.reset(options={"episode": episode})
    for step in episode:
        env.annotate(search_value=step.extras["search_value"], policy=step.extras["policy"])
        env.step(step.action)
        yield


def record(episodes, **settings):
    with recorder(**settings) as env:
        for episode in episodes:
            list(playing(env, episode))
    return env.memory


def record_interleaved(episodes, memory, block_size, after_step=lambda: None):
    """Record all episodes at once, a step of each in turn."""
    games = [playing(recorder(memory=memory, block_size=block_size), episode) for episode in episodes]
    while games:
        for game in list(games):
            if next(game, "over"):
                games.remove(game)
            after_step()


def discounts(episode, discount):
    players = episode.extras.get("to_play", [0] * (len(episode) + 1))
    return [discount if players[t] == players[t + 1] else -discount for t in range(len(episode))]


def values(episode):
    known = episode.extras["value"].tolist()
    if not episode.present["value"][-1]:
        known[-1] = known[-2] * discounts(episode, 1)[-1]
    return known


def ends(episode):
    return [step.terminated for step in episode], [step.truncated for step in episode]


def n_step(episode, discount, n, with_values=True):
    following = values(episode)[1:] if with_values else [0] * len(episode)
    return slow.n_step(episode.rewards, following, *ends(episode), discounts(episode, discount), n)


def advantages(episode, discount, lam, horizon):
    known = values(episode)
    return slow.advantages(
        episode.rewards, known[:-1], known[1:], *ends(episode), discounts(episode, discount), lam, horizon
    )
