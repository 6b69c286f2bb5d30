"""`Rewindable` compares its first replays with the first play."""

import itertools
import random
import time

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import NormalizeObservation, TransformReward

import gym_wrappers_plus as gwp
from tests.rewinding import started


def with_counter(id, every=1):
    counter = itertools.count()
    return TransformReward(gym.make(id), lambda reward: next(counter) // every)


def counts_on_its_class():
    class Counts(gym.Wrapper):
        steps = 0

        def step(self, action):
            Counts.steps += 1
            observation, *rest = self.env.step(action)
            return observation + Counts.steps, *rest

    return Counts(gym.make("CartPole-v1"))


class Mine(gym.Wrapper):
    """Turns the check on, and tells the time."""

    def step(self, action):
        *results, info = self.env.step(action)
        return *results, info | {"time": time.perf_counter_ns()}


def play(env, steps=3):
    return repr([env.step(1)[:4] for _ in range(steps)])


@pytest.mark.parametrize(
    "make",
    [
        counts_on_its_class,
        lambda: with_counter("CartPole-v1"),
        lambda: gwp.Rewindable(with_counter("CartPole-v1")),
        lambda: with_counter("R2-CartPole-v0"),
        lambda: with_counter("Connect4-v0"),
        lambda: with_counter("FrozenLake8x8-v1"),
        lambda: gwp.DiscretizeBox(with_counter("Hopper-v5"), 2),
        lambda: TransformReward(gym.make("CartPole-v1"), lambda _: np.random.default_rng().random()),
    ],
)
def test_unseen_state_is_caught_at_the_first_replay(make):
    env = started(make())
    with env.search():
        play(env)
    with pytest.raises(RuntimeError, match=r"does not replay: after the action 1 .* is .* where it was"):
        env.step(1)


def test_a_difference_some_steps_on_is_caught():
    env = started(with_counter("CartPole-v1", every=7))
    with env.search():
        play(env, 4)
    play(env)
    with pytest.raises(RuntimeError, match="reward is 1 where it was 0"):
        env.step(1)


def test_it_is_caught_in_a_search_that_always_reseeds_and_in_a_vector():
    envs = gwp.vector.Rewindable(gym.vector.SyncVectorEnv([lambda: with_counter("CartPole-v1")] * 2))
    envs.reset(seed=0)
    with envs.search() as root:
        envs.set_state(root, seed=5)
        envs.step([0, 1])
    with pytest.raises(RuntimeError, match="does not replay"):
        envs.step([0, 1])


def test_reseeding_a_rewindable_further_in_is_no_error():
    inner = gwp.Rewindable(TransformReward(gym.make("CartPole-v1"), lambda _: random.random()))
    env = started(inner)
    root, inner_root = env.get_state(), inner.get_state()
    first = play(env)
    env.set_state(root)
    inner.set_state(inner_root, seed=1)
    assert play(env) != first


def setting(name, value):
    return lambda env, root: env.set_wrapper_attr(name, value)


def edit_the_model(env, root):
    env.unwrapped.model.opt.gravity[2] = 0


def swap_opponent(env, root):
    env.unwrapped.set_opponent(lambda _, masks: 6 - masks[:, ::-1].argmax(1))


def shared_buffer():
    env = gym.make("CartPole-v1", max_episode_steps=3)
    buffer = gwp.ScoreBuffer(10, 75)
    buffer.add(0.0)
    return gwp.RankedReward(env, buffer=buffer, learn=False, ties="win")


def samples_its_observations():
    env = gym.make("CartPole-v1")
    env.observation_space.seed(0)
    return TransformReward(env, lambda _: env.observation_space.sample()[0])


def declared():
    env = gym.make("CartPole-v1")
    env.unwrapped.not_state = ("force_mag",)
    return env


def unseen_by_design():
    env = with_counter("CartPole-v1")
    env.draws_unseen = True
    return env


def random_policy():
    rng = np.random.default_rng(0)
    return lambda _, masks: (rng.random(masks.shape) * masks).argmax(1)


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (lambda: gym.make("FrozenLake8x8-v1"), lambda env, root: env.set_state(root, seed=2)),
        (
            lambda: gwp.ObservationNoise(gym.make("CartPole-v1")),
            lambda env, root: env.set_state(root, seed=1),
        ),
        (lambda: gwp.Flicker(gym.make("CartPole-v1"), 0.0), setting("p", 1.0)),
        (lambda: gym.make("CartPole-v1"), setting("gravity", 1.0)),
        (lambda: gym.make("CartPole-v1"), lambda env, root: env.env.step(0)),
        (lambda: gym.make("FrozenLake8x8-v1"), lambda env, root: env.np_random.random(3)),
        (lambda: TransformReward(gym.make("CartPole-v1"), lambda _: 0), setting("func", lambda _: 1)),
        (lambda: gwp.DiscretizeBox(gym.make("Hopper-v5"), 2), edit_the_model),
        (lambda: gym.make("Connect4-v0", opponent="random"), swap_opponent),
        (lambda: gym.make("Connect4-v0", opponent=random_policy()), lambda env, root: None),
        (shared_buffer, lambda env, root: [env.get_wrapper_attr("buffer").add(99.0) for _ in range(10)]),
        (samples_its_observations, lambda env, root: env.observation_space.seed(1)),
        (declared, setting("force_mag", 1.0)),
        (unseen_by_design, lambda env, root: None),
        (
            lambda: NormalizeObservation(gym.make("CartPole-v1")),
            lambda env, root: (env.step(0), env.set_state(root, keep_learned=True)),
        ),
    ],
)
def test_a_future_that_differs_for_a_visible_reason_is_no_error(make, change):
    env = started(Mine(make()))
    with env.search() as root:
        first = play(env)
        env.set_state(root)
        change(env, root)
        assert play(env) != first


def test_the_time_in_an_info_is_no_error_and_the_check_takes_no_steps():
    class Logs(Mine):
        not_state = "log"

        def step(self, action):
            self.log.append(action)
            return super().step(action)

    for kind in Mine, Logs:
        inner = kind(gym.make("CartPole-v1"))
        inner.log = []
        env = started(inner)
        with env.search():
            expected = play(env)
        assert play(env) == expected
    assert len(inner.log) == 6
