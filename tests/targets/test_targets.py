import pickle
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from gym_wrappers_plus import targets
from tests.targets import slow

LAST, NEVER = [0, 0, 0, 1], [0, 0, 0, 0]
lams = st.sampled_from([0.0, 0.3, 0.95, 1.0])


@st.composite
def rollouts(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape = draw(st.integers(1, 14)), draw(st.sampled_from([1, 2, 9]))
    rewards, values, next_values = rng.normal(size=(3, *shape))
    terminated, truncated = rng.random((2, *shape)) < draw(st.sampled_from([0, 0.15, 0.5]))
    discount = draw(st.sampled_from([0.0, 0.9, 1.0, -1.0, rng.choice([0, 0.9, -0.9, 1], shape)]))
    discounts = np.broadcast_to(discount, shape)
    return SimpleNamespace(
        rewards=rewards,
        values=values,
        next_values=next_values,
        ends=(terminated, truncated),
        discount=discount,
        discounts=discounts,
    )


def by_column(loop, *arrays, **settings):
    return np.transpose([loop(*columns, **settings) for columns in zip(*(a.T for a in arrays), strict=True)])


@given(rollouts())
def test_returns_equal_the_slow_loop_for_every_n(r):
    for n in [*range(1, len(r.rewards) + 2), 10**30]:
        ours = targets.n_step_returns(r.rewards, r.next_values, *r.ends, discount=r.discount, n=n)
        assert_allclose(
            ours, by_column(slow.n_step, r.rewards, r.next_values, *r.ends, r.discounts, n=n), atol=1e-12
        )
    sums = by_column(slow.n_step, r.rewards, 0 * r.rewards, *r.ends, r.discounts, n=99)
    assert_allclose(targets.discounted_returns(r.rewards, *r.ends, discount=r.discount), sums, atol=1e-12)


@given(rollouts(), lams)
def test_advantages_equal_the_slow_loop_for_every_horizon(r, lam):
    steps = r.rewards, r.values, r.next_values, *r.ends
    for horizon in [None, *range(1, len(r.rewards) + 2)]:
        expected = by_column(slow.advantages, *steps, r.discounts, lam=lam, horizon=horizon)
        settings = {"discount": r.discount, "lam": lam, "horizon": horizon}
        assert_allclose(targets.gae(*steps, **settings), expected, atol=1e-12)
        assert_allclose(targets.lambda_returns(*steps, **settings), expected + r.values, atol=1e-12)


@given(rollouts())
def test_lambda_0_is_one_step_td_and_lambda_1_is_monte_carlo(r):
    r.values[1:] = np.where((r.ends[0] | r.ends[1])[:-1], r.values[1:], r.next_values[:-1])
    for lam, n in (0, 1), (1, 99):
        assert_allclose(
            targets.lambda_returns(r.rewards, r.values, r.next_values, *r.ends, discount=r.discount, lam=lam),
            by_column(slow.n_step, r.rewards, r.next_values, *r.ends, r.discounts, n=n),
            atol=1e-12,
        )


def test_fixed_cases():
    assert targets.discounted_returns([1, 2, 4, 8], LAST, NEVER, discount=0.5).tolist() == [4, 6, 8, 8]
    two_step = targets.n_step_returns([1, 2, 4, 8], [200, 300, 400, 999], LAST, NEVER, discount=0.5, n=2)
    assert two_step.tolist() == [77, 104, 8, 8]


def test_the_last_reward_counts():
    assert targets.n_step_returns([0, 0, 0, 1], NEVER, LAST, NEVER, discount=1, n=5).tolist() == [1, 1, 1, 1]


def test_truncation_bootstraps_and_termination_wins():
    ends = [[False, True, True]], [[True, False, True]]
    assert targets.n_step_returns([[1] * 3], [[10] * 3], *ends, discount=0.5, n=1).tolist() == [[6, 1, 1]]


@pytest.mark.parametrize("horizon", [None, 3])
def test_gae_does_not_collapse_at_the_end_of_the_array(horizon):
    ones, no = np.ones(8), np.zeros(8, bool)
    assert_allclose(
        targets.lambda_returns(ones, 10 * ones, 10 * ones, no, no, discount=0.9, lam=0.95, horizon=horizon),
        10,
    )


@pytest.mark.parametrize("poison", [np.nan, np.inf, 1e300])
@pytest.mark.parametrize("shape", [(40,), (40, 35)])
def test_a_target_depends_only_on_its_own_window(poison, shape):
    rewards, values, next_values = np.random.default_rng(0).normal(size=(3, *shape))
    no, cut = np.zeros((2, *shape), bool)
    cut[16] = True
    functions = [
        (lambda r: targets.n_step_returns(r, next_values, no, no, discount=0.9, n=4), 17),
        (lambda r: targets.gae(r, values, next_values, no, no, discount=0.9, lam=0.9, horizon=4), 17),
        (lambda r: targets.gae(r, values, next_values, no, cut, discount=0.9, lam=0.9), 17),
        (lambda r: targets.discounted_returns(r, cut, no, discount=0.9), 17),
        (lambda r: targets.gae(r, values, next_values, no, no, discount=0.9, lam=0), 20),
    ]
    poisoned = rewards.copy()
    poisoned[20] = poison
    for function, first in functions:
        differs = (function(rewards) != function(poisoned)).reshape(40, -1).any(1)
        assert differs.nonzero()[0].tolist() == list(range(first, 21))


def test_the_value_after_a_termination_is_never_read():
    following = [0, 0, 0, np.nan]
    assert np.isfinite(targets.n_step_returns(NEVER, following, LAST, NEVER, discount=0.9, n=2)).all()
    for horizon in None, 2:
        assert np.isfinite(
            targets.gae(NEVER, NEVER, following, LAST, NEVER, discount=0.9, lam=1, horizon=horizon)
        ).all()


def test_dtype_and_shape_follow_the_input_which_stays_unchanged():
    numbers = np.random.default_rng(0).normal(size=(3, 6, 8)).astype(np.float32)[:, :, ::2]
    numbers.flags.writeable = False
    no = np.zeros((6, 4), np.float32)
    single = targets.gae(*numbers, no, no, discount=np.float32(0.5), lam=1)
    double = targets.gae(*numbers.astype(float), no, no, discount=0.5, lam=1)
    assert (single.dtype, double.dtype, single.shape) == (np.float32, np.float64, (6, 4))
    assert_allclose(single, double, atol=1e-6)
    unpickled = pickle.loads(pickle.dumps(numbers))  # its dtype is not NumPy's own object
    assert_array_equal(targets.gae(*unpickled, no, no, discount=0.5, lam=1), single, strict=True)
    assert targets.n_step_returns([], [], [], [], discount=1, n=3).shape == (0,)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"values": [0, 0, 0]}, r"values in the shape of rewards, \(4,\), got shape \(3,\)"),
        ({"values": [[0]] * 4}, "values in the shape of rewards"),
        ({"rewards": np.zeros((4, 1, 1))}, r"\(T,\) or \(T, N\)"),
        ({"rewards": list("abcd")}, "real numbers"),
        ({"terminated": [0, 0.5, 0, 0]}, "zeros and ones, got 0.5"),
        ({"discount": 1.01}, "discount .* from -1 to 1"),
        ({"discount": np.nan}, "discount"),
        ({"discount": [1, 1, -2, 1]}, "from -1 to 1, got -2"),
        ({"discount": [1, 1]}, "discount in the shape"),
        ({"lam": -0.1}, "lam"),
        ({"horizon": 0}, "horizon"),
    ],
)
def test_bad_arguments_are_named(change, message):
    arguments = dict.fromkeys(["rewards", "values", "next_values", "terminated", "truncated"], NEVER)
    with pytest.raises((ValueError, TypeError), match=message):
        targets.gae(**arguments | {"discount": 0.9, "lam": 0.9} | change)


def test_age_shortens_targets():
    assert targets.n_for_age(5, [0, 29_999, 30_000, 10**9]).tolist() == [5, 5, 4, 1]
    assert targets.n_for_age(5, 20, scale=10) == 3
    assert_allclose(targets.lam_for_age(0.95, [0, 15_000, 10**9]), [0.95, 0.9, 0.65])
    assert_array_equal(targets.lam_for_age(0.5, [0, 10**9]), 0.5)
    with pytest.raises(ValueError, match="age"):
        targets.n_for_age(5, -1)


def test_gae_equals_sb3s_on_a_real_rollout():
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    import gym_wrappers_plus as gwp

    env = make_vec_env(lambda: gwp.Recorder(gym.make("CartPole-v1", max_episode_steps=20)), 1, seed=0)
    model = PPO("MlpPolicy", env, n_steps=256, learning_rate=0.0, n_epochs=1, seed=0).learn(256)
    env.close()
    episodes = list(env.envs[0].get_wrapper_attr("memory"))
    assert any(each.terminated for each in episodes)
    assert any(each.truncated for each in episodes[:-1])
    with torch.no_grad():
        values = [
            model.policy.predict_values(torch.as_tensor(each.observations)).numpy().ravel()
            for each in episodes
        ]
    steps = [step for each in episodes for step in each]
    ours = targets.gae(
        [step.reward for step in steps],
        np.concatenate([each[:-1] for each in values]),
        np.concatenate([each[1:] for each in values]),
        [step.terminated for step in steps],
        [step.truncated for step in steps],
        discount=0.99,
        lam=0.95,
    )
    assert_allclose(ours, model.rollout_buffer.advantages.ravel(), atol=1e-4)
