import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st

import gym_wrappers_plus as gwp
from tests.corrupting import Counter, collect


@given(n=st.integers(1, 7), zero_p=st.floats(0.01, 1), duplicate_p=st.floats(0, 1), seed=st.integers(0, 99))
def test_each_stack_is_the_clean_one_with_the_reported_faults(n, zero_p, duplicate_p, seed):
    env = gwp.PomdpStack(Counter(), n, noise_scale=0, zero_p=zero_p, duplicate_p=duplicate_p)
    observation, info = env.reset(seed=seed)
    for t in range(1, 20):
        frames = [max(1, t - age) for age in reversed(range(n))]
        k = n - 1 - info["frozen_frames"]
        assert k >= 1 or n == 1
        frames[k:] = [frames[k]] * (n - k)
        assert np.array_equal(observation, np.repeat(frames, 2) * (not info["blanked"]))
        observation, *_, info = env.step(0)


def test_the_default_rates():
    observations, rewards, infos = collect(gwp.PomdpStack(Counter(stride=0)), 30_000)
    blanked, frozen = infos["blanked"], infos["frozen_frames"]
    assert blanked.mean() == pytest.approx(0.2, abs=0.007)
    assert np.bincount(frozen) / len(frozen) == pytest.approx([1 - 0.4 / 3, 0.2 / 3, 0.2 / 3], abs=0.005)
    assert (frozen[blanked] > 0).mean() == pytest.approx(0.4 / 3, abs=0.015)
    assert observations[blanked].std() == pytest.approx(0.01, rel=0.02)
    assert observations[~blanked].std() == pytest.approx(0.01, rel=0.02)
    assert rewards.std() == pytest.approx(0.01, rel=0.02)
    assert abs(np.corrcoef(rewards, (observations - ~blanked[:, None]).T)[0, 1:]).max() < 0.025
    assert infos["score"][-1] == 30_000


def test_images_gain_an_axis():
    env = gwp.PomdpStack(Counter(Box(0, 255, (5, 6), np.uint8)), 3, noise_scale=2)
    assert env.observation_space == Box(0, 255, (3, 5, 6), np.uint8)


def test_the_picture_shows_the_newest_frame_as_corrupted():
    env = gwp.PomdpStack(Counter(render_mode="rgb_array"), noise_scale=0, duplicate_p=0.7)
    env.reset(seed=0)
    for _ in range(60):
        observation = env.step(0)[0]
        assert (env.render() == observation[-1]).all()


def test_the_picture_shows_noise_in_proportion_and_the_same_each_time():
    counter = Counter(Box(0, 510, (2,)), start=100, render_mode="rgb_array")
    env = gwp.PomdpStack(counter, noise_scale=20, zero_p=0)
    env.reset(seed=0)
    assert env.render().std() == pytest.approx(10, rel=0.06)
    assert np.array_equal(env.render(), env.render())


def test_a_state_without_pictures_loads_into_an_env_that_renders():
    plain, shown = (
        gwp.Rewindable(gwp.PomdpStack(gym.make("Pendulum-v1", render_mode=mode), duplicate_p=1, zero_p=0))
        for mode in (None, "rgb_array")
    )
    plain.reset(seed=0)
    shown.set_state(plain.get_state())
    for _ in range(6):
        shown.step(np.zeros(1))
        assert shown.render().any()


def test_options_that_would_corrupt_nothing_are_refused():
    with pytest.raises(ValueError, match="nothing would be corrupted"):
        gwp.PomdpStack(Counter(), 2, noise_scale=0, zero_p=0)
    with pytest.raises(ValueError, match=r"noise_scale.*rounding would erase"):
        gwp.PomdpStack(Counter(Box(0, 255, (3,), np.uint8)))
