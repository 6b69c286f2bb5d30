"""Envs whose own steps and resets change which function they call."""

import functools
import pickle

import gymnasium as gym
import numpy as np
import pytest

import gym_wrappers_plus as gwp
from tests.rewinding import assert_replays, play, started


def double(x):
    return 2 * x


def square(x):
    return x * x


def distance(env, goal, _):
    return abs(env.time - goal)


class Pays(gym.Env):
    """Pays `self.pay(time)` for five steps."""

    observation_space, action_space = gym.spaces.Discrete(6), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.set_up()
        return 0, {}

    def step(self, action):
        self.time += 1
        self.move(action)
        return self.time, float(self.pay(self.time)), self.time == 5, False, {}

    def set_up(self):
        pass

    def move(self, action):
        pass


class PicksATask(Pays):
    def set_up(self):
        self.pay = self.np_random.choice([double, square, np.sin, abs, float])


class HasPhases(Pays):
    def __init__(self):
        self.pay = lambda _: -self.time

    def move(self, action):
        if action and self.time > 2:
            self.pay = square if self.pay is double else double


class CapturesItself(Pays):
    def set_up(self):
        goal = self.np_random.random()
        self.pay = lambda _, *, scale=2: scale * abs(self.time - goal)


class BindsItself(Pays):
    def set_up(self):
        self.pay = functools.partial(distance, self, self.np_random.random())


class QueuesEvents(Pays):
    def __init__(self):
        self.events = []

    def move(self, action):
        self.events += [double, lambda _: self.time] * action

    def pay(self, time):
        return self.events.pop(0)(time) if self.events else -1


class UsesUpLessons(Pays):
    def __init__(self):
        self.lessons = [lambda time, n=n: n * time for n in range(200)]

    def pay(self, time):
        return self.lessons.pop()(time)


class AwaitsABonus(Pays):
    def __init__(self):
        self.bonus = None

    def move(self, action):
        if action:
            self.bonus = None if self.bonus else square

    def pay(self, time):
        return self.bonus(time) if self.bonus else 0


class GainsABonus(Pays):
    def move(self, action):
        if self.time == 4:
            self.pay = square

    def pay(self, time):
        return 0


SWAPPERS = [
    *(PicksATask, HasPhases, CapturesItself, BindsItself),
    *(QueuesEvents, UsesUpLessons, AwaitsABonus, GainsABonus),
]


@pytest.mark.parametrize("lead_in", [0, 7])
@pytest.mark.parametrize("kind", SWAPPERS)
def test_a_function_that_a_step_or_reset_sets_is_rewound(kind, lead_in):
    assert_replays(kind, lead_in=lead_in)


@pytest.mark.parametrize("n_workers", [1, 2])
@pytest.mark.parametrize("kind", [PicksATask, CapturesItself, BindsItself])
def test_a_gathered_env_takes_the_function_along(kind, n_workers):
    envs = gwp.vector.Rewindable(gwp.vector.ProcessVectorEnv([kind] * 4, n_workers=n_workers))
    envs.reset(seed=0)
    state, actions = envs.get_state(), np.zeros(4, int)
    rewards = envs.step(actions)[1]
    envs.set_state(state[[3, 2, 1, 0]])
    assert envs.step(actions)[1].tolist() == rewards[::-1].tolist() != rewards.tolist()
    envs.close()


def test_a_function_that_the_user_sets_is_not_state():
    env = started(HasPhases())
    state = env.get_state()
    env.step(0)
    env.unwrapped.pay = lambda _: 7
    env.step(0)
    env.set_state(state)
    assert env.step(0)[1] == 7


def test_not_state_keeps_a_swapped_function():
    env = started(type("Keeps", (HasPhases,), {"not_state": ("pay",)})())
    with env.search():
        for _ in range(3):
            env.step(1)
    assert env.unwrapped.pay is double


def test_which_network_plays_is_state_but_one_that_is_only_loaded_is_not():
    torch = pytest.importorskip("torch")
    pool = [torch.nn.Linear(100, 100) for _ in range(2)]

    class Opposed(Pays):
        def set_up(self):
            self.games = getattr(self, "games", 0) + 1
            self.opponent, self.pay = pool[self.games % 2], double

    env = started(Opposed())
    state = env.get_state()
    assert len(pickle.dumps(state)) < 100 * 100 * 4
    play(env, 5)
    assert env.unwrapped.opponent is pool[0]
    env.set_state(state)
    assert env.unwrapped.opponent is pool[1]
