"""Envs that draw from the children of a generator."""

import gymnasium as gym
import numpy as np
import pytest

from gym_wrappers_plus.rewind.values.spawning import LazySeed
from tests.rewinding import assert_replays, started


class Spawns(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        (child,) = self.parent().spawn(1)
        return 0, child.random(), False, False, {}

    def parent(self):
        return self.np_random


class SpawnsFromItsOwn(Spawns):
    def __init__(self):
        (self.own,) = np.random.Generator(np.random.Philox(np.arange(3))).spawn(1)

    def parent(self):
        return self.own


class SpawnsAndSavesItself(Spawns):
    def get_state(self):
        return None

    def set_state(self, state):
        pass


KINDS = [Spawns, SpawnsFromItsOwn, SpawnsAndSavesItself]


@pytest.mark.parametrize("lead_in", [0, 300])
@pytest.mark.parametrize("kind", KINDS)
def test_the_children_replay(kind, lead_in):
    assert_replays(kind, lead_in=lead_in)


@pytest.mark.parametrize("kind", KINDS)
def test_a_seed_hides_the_real_children_and_they_count_as_chance(kind):
    env, rewards = started(kind()), []
    with env.search() as root:
        for seed in 1, 2, 1:
            env.set_state(root, seed=seed)
            assert not env.drew_by_chance
            rewards.append(env.step(0)[1])
            assert env.drew_by_chance
    real = env.step(0)[1]
    assert real == started(kind()).step(0)[1]
    assert real != rewards[0] == rewards[2] != rewards[1] != real


def test_a_lazy_seed_does_what_a_seed_sequence_does():
    lazy, real = LazySeed(5), np.random.SeedSequence(5)
    assert lazy.generate_state(3, np.uint64).tolist() == real.generate_state(3, np.uint64).tolist()
    for n in 2, 1:
        assert [child.state for child in lazy.spawn(n)] == [child.state for child in real.spawn(n)]
