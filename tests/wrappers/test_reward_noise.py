import numpy as np
import pytest

import gym_wrappers_plus as gwp
from tests.corrupting import Counter, collect


def test_rewards_are_noisy_and_the_score_is_raw():
    _, rewards, infos = collect(gwp.RewardNoise(Counter(), 0.5), 10_000)
    assert (rewards.mean(), rewards.std()) == pytest.approx((1, 0.5), abs=0.015)
    assert np.array_equal(infos["score"], np.arange(1, 10_001))


def test_the_evaluation_keywords_give_raw_rewards():
    assert (collect(gwp.RewardNoise(Counter(), **gwp.RewardNoise.evaluation_kwargs), 10)[1] == 1).all()
