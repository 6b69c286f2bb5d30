import itertools

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from hypothesis import given, settings
from hypothesis import strategies as st

import gym_wrappers_plus as gwp
from tests.helpers import Scripted, assert_same, assert_same_episodes, every_mode, sync

BOXES = {
    "vector": Box(np.float32([-2, 0, 0.1]), np.float32([2, 1, 0.7])),
    "matrix64": Box(-0.3, 0.9, (2, 2), np.float64),
    "integers": Box(-3, 8, (2,), np.int8),
    "one-point": Box(np.float32([0.1, -1]), np.float32([0.1, 1])),
    "scalar": Box(0, 1, (), np.float32),
}


def discretized(box, bins, **kwargs):
    return gwp.DiscretizeBox(Scripted([[0] * 9], action_space=box), bins, **kwargs)


@pytest.mark.parametrize("box", BOXES.values(), ids=BOXES)
@settings(max_examples=15)
@given(data=st.data())
def test_actions_are_the_product_of_linspaces(box, data):
    bins = data.draw(st.lists(st.integers(2, 4), min_size=box.low.size, max_size=box.low.size))
    env, multi = discretized(box, bins), discretized(box, np.reshape(bins, box.shape), multidiscrete=True)
    axes = [
        np.linspace(float(low), float(high), n)
        for low, high, n in zip(box.low.flat, box.high.flat, bins, strict=True)
    ]
    assert (env.action_space, multi.action_space) == (Discrete(np.prod(bins)), MultiDiscrete(bins))
    for index, (digits, point) in enumerate(zip(np.ndindex(*bins), itertools.product(*axes), strict=True)):
        action = env.action(index)
        np.testing.assert_allclose(action.ravel(), point, atol=0.5 if box.dtype == np.int8 else 1e-7)
        assert_same(multi.action(digits), action)
        assert action in box
    assert_same(env.action(0), box.low)
    assert_same(env.action(index), box.high)


def test_a_two_by_two_box_has_four_dimensions():
    env = discretized(Box(0, 2, (2, 2)), 3)
    env.reset()
    env.step(np.int64(5))
    assert env.action_space.n == 81
    assert env.unwrapped.actions[0].tolist() == [[0, 0], [1, 2]]


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
def test_the_widest_bounds_do_not_overflow(dtype):
    largest = (np.finfo if dtype is np.float64 else np.iinfo)(dtype).max
    env = discretized(Box(np.array([-largest]), np.array([largest]), dtype=dtype), 3)
    assert [env.action(i)[0] for i in range(3)] == [-largest, 0, largest]


def test_a_huge_count_needs_no_table():
    box = Box(0, 9, (18,))
    digits = [int(digit) for digit in "987654321012345678"]
    assert discretized(box, 10).action(987654321012345678).tolist() == digits
    vector = gwp.vector.DiscretizeBox(sync(lambda: Scripted(action_space=box), "NextStep", 1), 10)
    assert vector.actions([987654321012345678]).tolist() == [digits]
    assert discretized(Box(0, 9, (400,)), 10, multidiscrete=True).action([4] * 400).tolist() == [4] * 400


@every_mode
@pytest.mark.parametrize("multidiscrete", [False, True])
@pytest.mark.parametrize("box", BOXES.values(), ids=BOXES)
def test_vector_form_equals_single_form(mode, multidiscrete, box):
    bins = [3, 4, 2, 5][: box.low.size]
    ours = gwp.vector.DiscretizeBox(
        sync(lambda: Scripted(action_space=box), mode), bins, multidiscrete=multidiscrete
    )
    singles = sync(
        lambda: gwp.DiscretizeBox(Scripted(action_space=box), bins, multidiscrete=multidiscrete), mode
    )
    assert_same_episodes(ours, singles, steps=9)
    assert_same(ours.env.get_attr("actions"), [env.unwrapped.actions for env in singles.envs])


@pytest.mark.parametrize(
    ("multidiscrete", "bad"),
    [(False, each) for each in (9, -1, 1.0, np.nan, [1])]
    + [(True, each) for each in ([0, 3], [-1, 0], [0.0, 1.0], [0], 1)],
)
def test_a_bad_action_is_refused_before_the_env_moves(multidiscrete, bad):
    env = discretized(Box(0, 1, (2,)), 3, multidiscrete=multidiscrete)
    vector = gwp.vector.DiscretizeBox(
        sync(lambda: env.unwrapped, "NextStep", 1), 3, multidiscrete=multidiscrete
    )
    vector.reset()
    for step, action in (env.step, bad), (vector.step, [bad]):
        with pytest.raises(ValueError, match="DiscretizeBox needs"):
            step(action)
    assert env.unwrapped.actions == []


@pytest.mark.parametrize(
    ("space", "bins", "message"),
    [
        (Discrete(3), 2, "needs a Box action space"),
        (Box(0, np.inf), 2, "finite bounds"),
        (Box(-np.inf, 0, dtype=np.int32), 2, "finite bounds"),
        (Box(0, 1), 1, "at least 2, got 1"),
        (Box(0, 1), 2.5, "to be an integer"),
        (Box(0, 1, (3,)), [2, 2], "one for each dimension"),
        (Box(0, 1, (63,)), 2, "multidiscrete=True"),
        (Box(0, 1), 10**12, "at most 4,194,304 bins"),
    ],
)
def test_what_cannot_be_discretized(space, bins, message):
    with pytest.raises((TypeError, ValueError), match=message):
        discretized(space, bins)


@pytest.mark.parametrize("bins", [[5] * 6, [7, 90, 3, 200, 11, 40], [2, 2, 140_000, 2, 3, 2]])
def test_one_lookup_table_or_several_agree_with_unravel_index(bins):
    box = Box(0, np.reshape(bins, (2, 3)) - 1, dtype=np.int64)
    envs = gwp.vector.DiscretizeBox(sync(lambda: Scripted(action_space=box), "NextStep", 20), bins)
    actions = np.random.default_rng(0).integers(np.prod(bins), size=20)
    expected = np.stack(np.unravel_index(actions, bins), axis=1).reshape(20, 2, 3)
    np.testing.assert_array_equal(envs.actions(actions), expected, strict=True)
