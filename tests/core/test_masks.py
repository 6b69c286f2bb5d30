import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

import gym_wrappers_plus as gwp
from gym_wrappers_plus.core.masks import MaskReader, flatten_mask, sample_legal
from tests.helpers import Scripted, assert_same, every_mode, sync

A, B = np.int8([0, 1]), np.int8([1, 0, 1])
CASES = {
    "discrete": (Discrete(3, start=-1), B, [1, 0, 1]),
    "nothing-legal": (Discrete(2, start=4, dtype=np.int16), 0 * A, [0, 0]),
    "multidiscrete": (MultiDiscrete([2, 3]), (A, B), [0, 1, 1, 0, 1]),
    "nested": (MultiDiscrete([[2, 3], [3, 2]]), ((A, B), (B, A)), [0, 1, 1, 0, 1, 1, 0, 1, 0, 1]),
    "binary": (MultiBinary((2, 2)), np.int8([[0, 1], [2, 2]]), [0, 1, 2, 2]),
    "tuple": (Tuple([Discrete(2), Box(0, 1), Discrete(3)]), (A, None, None), [0, 1, 1, 1, 1]),
    "dict": (Dict(a=Discrete(2), b=MultiDiscrete([3, 2])), {"b": (B, A), "a": A}, [0, 1, 1, 0, 1, 0, 1]),
}
every_case = pytest.mark.parametrize(("space", "mask", "flat"), CASES.values(), ids=CASES)


class Masked(Scripted):
    def __init__(self, space, mask, key="action_mask"):
        super().__init__(action_space=space)
        self.info = {key: mask}

    def reset(self, **kwargs):
        return super().reset(**kwargs)[0], self.info

    def step(self, action):
        return *super().step(action)[:4], self.info


@every_case
def test_every_form_draws_what_gymnasium_draws(space, mask, flat):
    assert_same(flatten_mask(space, mask), np.int8(flat))
    space.seed(0)
    expected = [space.sample(mask) for _ in range(10)]
    for form in (mask, flat, np.float32(flat)):
        space.seed(0)
        assert_same([sample_legal(space, form) for _ in range(10)], expected)


@every_case
def test_a_vector_envs_masks_are_rows(space, mask, flat):
    envs = sync(lambda: Masked(space, mask), "NextStep", 2)
    assert_same(MaskReader(envs).read(*envs.reset(seed=0)), np.int8([flat, flat]))


def test_masks_in_a_batch_of_observations_and_maskable_ppos_bits():
    batch = (np.stack([A, 1 - A]), np.stack([B, B]))
    assert flatten_mask(MultiDiscrete([2, 3]), batch, (2,)).tolist() == [[0, 1, 1, 0, 1], [1, 0, 1, 0, 1]]
    assert flatten_mask(MultiBinary(3), np.array([1, 0, 0, 1, 1, 1], bool)).tolist() == [0, 1, 2]


def test_a_mask_without_a_flat_form_is_passed_on():
    assert sample_legal(Text(5, charset="ab"), (3, np.int8([0, 1]))) == "bbb"


@pytest.mark.parametrize("mask", [A, (A,), (B, A), "no", {"a": A}])
def test_a_mask_that_does_not_fit_is_an_error(mask):
    with pytest.raises(ValueError, match="A mask for"):
        flatten_mask(MultiDiscrete([2, 3]), mask)


@every_mode
def test_the_warm_up_obeys_a_named_tuple_mask(mode):
    def make():
        return Masked(MultiDiscrete([2, 3]), (A, B), "legal")

    single = gwp.RankedReward(make(), warmup_episodes=9, mask_key="legal")
    vector = gwp.vector.RankedReward(sync(make, mode), warmup_episodes=9, mask_key="legal")
    single.reset(seed=0), vector.reset(seed=0)
    for played in (single.unwrapped.actions, [a for each in vector.get_attr("actions") for a in each]):
        assert {tuple(action) for action in played} == {(1, 0), (1, 2)}
    assert MaskReader(gwp.TrackScore(single)).key == MaskReader(vector).key == "legal"


def test_a_named_mask_may_be_a_method_and_must_exist():
    env = Scripted()
    env.legal = lambda: [False, True, False]
    assert MaskReader(env, "legal").read(*env.reset()).tolist() == [0, 1, 0]
    with pytest.raises(ValueError, match="mask_key is 'legall'"):
        gwp.RankedReward(gym.Wrapper(env), warmup_episodes=1, mask_key="legall").reset()
