import json
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest

import gym_wrappers_plus as gwp
from tests.helpers import Scripted


def test_a_whole_stack_with_gymnasiums_statistics_and_two_of_a_kind():
    def make():
        return gwp.RankedReward(
            gym.wrappers.NormalizeObservation(gwp.RankedReward(Scripted([[2.0]]), ties="win"))
        )

    env, other = make(), make()
    env.reset(seed=0), env.step(0)
    data = json.loads(json.dumps(gwp.get_learned(env)))
    assert (data["RankedReward"], data["RankedReward/2"]) == ({"scores": [2.0]}, {"scores": [1.0]})
    gwp.set_learned(other, data)
    np.testing.assert_array_equal(other.reset(seed=1)[0], env.reset(seed=1)[0])


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_each_sub_env_keeps_its_own(mode):
    with closing(gym.make_vec("gym_wrappers_plus:R2-CartPole-v0", 2, vectorization_mode=mode)) as env:
        gwp.set_learned(env, {"RankedReward": {"scores": [7.0]}})
        assert gwp.get_learned(env) == {"envs": [{"RankedReward": {"scores": [7.0]}}] * 2}
        data = {"envs": [{"RankedReward": {"scores": [score]}} for score in (1.0, 2.0)]}
        gwp.set_learned(env, data)
        assert [buffer.threshold for buffer in env.get_attr("buffer")] == [1, 2]


def test_a_vector_env_hands_its_buffer_to_a_single_env():
    vector, single = gym.make_vec("R2-Connect4-v0", 8), gym.make("R2-Connect4-v0")
    vector.reset(seed=0)
    gwp.set_learned(single, gwp.get_learned(vector))
    assert single.get_wrapper_attr("buffer") == vector.buffer


def test_data_that_does_not_fit_changes_nothing():
    env = gwp.RankedReward(gwp.RankedReward(Scripted()))
    before = gwp.get_learned(env)
    with pytest.raises(ValueError, match="needs data for"):
        gwp.set_learned(env, {"RankedReward": {"scores": [1.0]}})
    with pytest.raises(ValueError, match="finite"):
        gwp.set_learned(env, {"RankedReward": {"scores": [1.0]}, "RankedReward/2": {"scores": [np.nan]}})
    assert gwp.get_learned(env) == before


def test_statistics_out_of_reach_are_not_skipped():
    env = gym.make_vec(
        "CartPole-v1", 1, vectorization_mode="async", wrappers=[gym.wrappers.NormalizeObservation]
    )
    with closing(env), pytest.raises(ValueError, match="cannot reach obs_rms"):
        gwp.get_learned(env)
