import json

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import gym_wrappers_plus as gwp
from tests.helpers import Scripted, assert_same, assert_same_episodes, every_mode, sync

ACTIONS = {
    "vector": Box(np.float32([-2, 0.1]), np.float32([6, 0.7])),
    "matrix64": Box(-0.3, 0.9, (2, 2), np.float64),
    "integers": Box(0, 255, (2,), np.uint8),
    "one-point": Box(np.float32([0.1, -1]), np.float32([0.1, 1])),
    "scalar": Box(0, 5, (), np.float32),
}
OBSERVATIONS = {
    "matrix64": lambda: Box(-5, 5, (2, 3), np.float64),
    "image": lambda: Box(0, 255, (4, 4, 3), np.uint8),
    "integers": lambda: Box(-9, 9, (2,), np.int32),
    "half-bounded": lambda: Box(0, np.inf, (3,), np.float32),
    "one-point": lambda: Box(2, 2, (1,), np.float32),
    "scalar": lambda: Box(0, 1, (), np.float32),
}


def scripted(rewards=None, observations=None, actions=ACTIONS["vector"]):
    return Scripted(rewards, observation_space=observations, action_space=actions)


@pytest.mark.parametrize("box", ACTIONS.values(), ids=ACTIONS)
@given(data=st.data())
def test_actions_are_interpolated_and_clipped(box, data):
    env = gwp.NormalizeBox(scripted(actions=box))
    action = data.draw(
        arrays(np.float64, box.shape, elements=st.floats(-1.5, 1.5) | st.floats(allow_nan=False))
    )
    before, mapped = action.copy(), env.action(action)
    expected = [
        np.interp(*each)
        for each in ((a, [-1, 1], [low, high]) for a, low, high in np.broadcast(action, box.low, box.high))
    ]
    np.testing.assert_allclose(mapped.ravel(), expected, atol=0.5001 if box.dtype == np.uint8 else 1e-6)
    assert mapped in box
    assert_same(action, before)
    assert_same(env.action(np.full(box.shape, -1)), box.low)
    assert_same(env.action(np.ones(box.shape).tolist()), box.high)


@pytest.mark.parametrize("space", OBSERVATIONS.values(), ids=OBSERVATIONS)
def test_observations_are_standardized_at_reset_and_step(space):
    rng, shape = np.random.default_rng(0), space().shape
    mean, std = rng.normal(size=shape), rng.uniform(0.5, 2, shape)
    bare = scripted([[0, 0]], space())
    env = gwp.NormalizeBox(scripted([[0, 0]], space()), obs_mean=mean, obs_std=std)
    for ours, raw in (env.reset(seed=1), bare.reset(seed=1)), (env.step([0, 0]), bare.step([0, 0])):
        np.testing.assert_allclose(ours[0], (raw[0] - mean) / std, rtol=1e-6)
        assert ours[0].dtype == np.float32
        assert ours[0] in env.observation_space


def test_either_statistic_is_enough():
    assert gwp.NormalizeBox(scripted(), obs_mean=1).observation([1, 2, 3]).tolist() == [0, 1, 2]
    assert gwp.NormalizeBox(scripted(), obs_std=[1, 2, 0]).observation([1, 2, 3]).tolist() == [1, 1, 3]


def test_estimated_statistics_are_applied_in_the_same_space():
    env = gwp.NormalizeBox(scripted(), normalize_obs=True)
    space = env.observation_space
    assert env.observation([1, 2, 3]).tolist() == [1, 2, 3]
    env.estimate_obs_stats([[0, 10, 0.1], [2, 30, 0.1]] * 7)
    np.testing.assert_allclose(env.observation([3, 10, 0.6]), [2, -1, 0.5])  # the constant is only centred
    assert env.observation_space is space
    with pytest.raises(ValueError, match="override=True"):
        env.estimate_obs_stats(np.zeros((2, 3)))
    env.estimate_obs_stats(np.ones((2, 3)), override=True)
    assert (env.obs_mean.tolist(), env.obs_std.tolist()) == ([1, 1, 1], [0, 0, 0])


def test_a_deviation_that_is_only_rounding_counts_as_none():
    batch = np.full((7, 3), 0.1)
    assert batch.std(axis=0).all()
    env = gwp.NormalizeBox(scripted(), obs_mean=batch.mean(axis=0), obs_std=batch.std(axis=0))
    np.testing.assert_allclose(env.observation([0.6] * 3), 0.5)


@pytest.mark.parametrize(
    "batch", [np.zeros(3), np.zeros((0, 3)), np.zeros((5, 2)), [[0, np.nan, 0]], [[0], [0, 1]]]
)
def test_a_bad_batch_is_refused(batch):
    env = gwp.NormalizeBox(scripted(), normalize_obs=True)
    with pytest.raises(ValueError, match=r"NormalizeBox needs (a|the) batch"):
        env.estimate_obs_stats(batch)
    assert env.obs_mean is None


def test_estimating_needs_normalize_obs():
    with pytest.raises(ValueError, match="normalize_obs=True"):
        gwp.NormalizeBox(scripted()).estimate_obs_stats(np.zeros((2, 3)))


def test_statistics_are_learnt_state_for_both_forms():
    env = gwp.NormalizeBox(scripted(), obs_mean=[1, 2, 3], obs_std=2)
    vector = gwp.vector.NormalizeBox(sync(scripted, "NextStep", 1), normalize_obs=True)
    gwp.set_learned(vector, json.loads(json.dumps(gwp.get_learned(env))))
    assert_same(vector.reset(seed=4)[0][0], env.reset(seed=4)[0])


def test_rewards_are_scaled_and_the_score_stays_raw():
    env = gwp.NormalizeBox(scripted([[1, 2]]), reward_scale=10)
    env.reset()
    steps = [env.step([0, 0]) for _ in range(2)]
    assert [step[1] for step in steps] == [10, 20]
    assert steps[1][4] == {"score": 3, "game_over": True}


def test_evaluation_pays_raw_rewards():
    rewards = []
    for id, kwargs in (
        ("Normalized-Pendulum-v0", {"reward_scale": 9, "evaluation": True}),
        ("Pendulum-v1", {}),
    ):
        env = gym.make(id, **kwargs)
        env.reset(seed=0)
        rewards.append(env.step(np.float32([0]))[1])
    assert rewards[0] == rewards[1]


@every_mode
@pytest.mark.parametrize(
    ("space", "box", "kwargs"),
    [
        ("image", "vector", {}),
        ("image", "vector", {"normalize_obs": True}),
        *(
            (space, box, {"obs_mean": 1, "obs_std": 3, "reward_scale": -0.5})
            for space, box in zip(OBSERVATIONS, [*ACTIONS, "vector"], strict=True)
        ),
    ],
)
def test_vector_form_equals_single_form(mode, space, box, kwargs):
    def make():
        return scripted(None, OBSERVATIONS[space](), ACTIONS[box])

    ours = gwp.vector.NormalizeBox(sync(make, mode), **kwargs)
    singles = sync(lambda: gwp.NormalizeBox(make(), **kwargs), mode)
    assert_same_episodes(ours, singles, steps=12)
    assert_same(ours.get_attr("actions"), singles.get_attr("actions"))


@pytest.mark.parametrize("bad", [[0, np.nan], [0], 0.5, [[0, 0]]])
def test_a_bad_action_is_refused_before_the_env_moves(bad):
    env = gwp.NormalizeBox(scripted())
    env.reset()
    with pytest.raises(ValueError, match="NormalizeBox needs an action"):
        env.step(bad)
    assert env.unwrapped.actions == []


@pytest.mark.parametrize(
    ("spaces", "kwargs", "message"),
    [
        ({"actions": Discrete(2)}, {}, "a Box action space"),
        ({"actions": Box(0, np.inf)}, {}, "finite bounds"),
        ({"observations": Discrete(2)}, {"normalize_obs": True}, "a Box observation space"),
        ({}, {"obs_mean": [0, 0]}, r"obs_mean to be one number or of shape \(3,\)"),
        ({}, {"obs_std": [1, np.nan, 1]}, "obs_std to be finite"),
        ({}, {"obs_std": -1}, "obs_std to be at least 0"),
        ({}, {"reward_scale": np.inf}, "reward_scale to be a finite number"),
    ],
)
def test_bad_arguments(spaces, kwargs, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gwp.NormalizeBox(scripted(**spaces), **kwargs)


def test_a_new_reward_scale_leaves_the_score_raw_or_is_refused():
    env = gwp.NormalizeBox(scripted([[1, 2, 4]]), reward_scale=10)
    env.reset()
    for scale, reward, score in [(10, 10, 1), (1, 2, 3), (3, 12, 7)]:
        env.reward_scale = scale
        _, paid, _, _, info = env.step([0, 0])
        assert (paid, info["score"]) == (reward, score)
    with pytest.raises(AttributeError, match="keeps no raw score"):
        gwp.NormalizeBox(scripted()).reward_scale = 2
    gwp.NormalizeBox(gwp.TrackScore(scripted())).reward_scale = 2


def test_statistics_can_be_assigned():
    env = gwp.NormalizeBox(scripted(), normalize_obs=True)
    env.obs_std, env.obs_mean = 2, [1, 2, 3]
    assert env.observation([3, 2, 1]).tolist() == [1, 0, -1]


def test_hindsight_rewards_are_scaled_too():
    def goal_env():
        env = scripted()
        env.compute_reward = lambda achieved, desired, info: -np.abs(achieved - desired)
        return env

    goals = np.array([1.0, 2.0]), np.array([1.0, 5.0]), {}
    single = gwp.NormalizeBox(goal_env(), reward_scale=10).get_wrapper_attr("compute_reward")(*goals)
    vector = gwp.vector.NormalizeBox(sync(goal_env, "SameStep"), reward_scale=10).call(
        "compute_reward", *goals
    )
    assert single.tolist() == vector[0].tolist() == [0, -30]
    assert not gwp.NormalizeBox(scripted()).has_wrapper_attr("compute_reward")


def test_a_batch_longer_than_a_kernels_run_equals_its_rows():
    def make():
        return scripted([[0, 0]])

    kwargs = {"obs_mean": [1, 2, 3], "obs_std": [4, 5, 6]}
    ours = gwp.vector.NormalizeBox(sync(make, "NextStep", 300), **kwargs)
    plain = sync(lambda: gwp.NormalizeBox(make(), **kwargs), "NextStep", 300)
    assert_same_episodes(ours, plain, steps=1)
    assert_same(ours.get_attr("actions"), plain.get_attr("actions"))
