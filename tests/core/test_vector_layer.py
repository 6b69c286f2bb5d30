import gymnasium as gym
import numpy as np
import pytest

import gym_wrappers_plus as gwp


def test_attributes_reach_the_first_layer_that_has_them():
    env = gwp.vector.TrackScore(gym.wrappers.vector.ClipReward(gym.make_vec("R2-CartPole-v0", 2), 0, 1))
    env.set_attr("gravity", [1.0, 2.0])
    env.set_attr("ties", "win")
    assert env.get_attr("gravity") == (1.0, 2.0)
    assert env.get_attr("ties") == ("win", "win")
    assert env.get_attr("action_space") == (gym.spaces.Discrete(2),) * 2
    with pytest.raises(ValueError, match="one ties for all"):
        env.set_attr("ties", ["win", "coin"])


def test_a_compiled_env_answers_as_sync_does():
    envs = [
        gym.make_vec("R2-Connect4-v0", 3, vectorization_mode=mode, render_mode="ansi")
        for mode in (None, "sync")
    ]
    for env in envs:
        env.reset(seed=0, options={"moves": [0] * 6})
    for name in ("action_masks", "render", "render_mode"):
        np.testing.assert_array_equal(*(env.call(name) for env in envs))
    with pytest.raises(AttributeError, match="nothing"):
        envs[0].call("nothing")


def test_a_partial_reset_leaves_its_options_alone():
    env, options = gym.make_vec("R2-CartPole-v0", 2), {"reset_mask": [True, False]}
    env.reset(seed=np.int64(0))
    assert env.reset(options=options)[1]["_score"].tolist() == [True, False]
    assert options == {"reset_mask": [True, False]}
