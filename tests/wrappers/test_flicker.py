import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from gymnasium.vector import AutoresetMode

import gym_wrappers_plus as gwp
from tests.corrupting import Counter, collect
from tests.helpers import Scripted, assert_same_episodes, every_mode, sync


@pytest.mark.parametrize("p", [0, 0.3, 1])
def test_whole_observations_are_blanked_at_the_rate(p):
    observations, _, infos = collect(gwp.Flicker(Counter(), p), 5000)
    assert infos["blanked"].mean() == pytest.approx(p, abs=0.02 * (0 < p < 1))
    assert (np.arange(2, 5002) * ~infos["blanked"] == observations.T).all()


def test_two_flickers_draw_apart_and_report_together():
    observations, _, infos = collect(gwp.Flicker(gwp.Flicker(Counter())), 5000)
    assert infos["blanked"].mean() == pytest.approx(0.75, abs=0.02)
    assert (infos["blanked"] == (observations[:, 0] == 0)).all()


def test_the_picture_is_black_on_a_blanked_step():
    env = gwp.Flicker(Counter(render_mode="rgb_array"))
    env.reset(seed=0)
    for _ in range(30):
        observation = env.step(0)[0]
        assert (env.render() == observation[0]).all()


def test_the_rate_can_be_changed_during_training():
    env = gwp.Flicker(Counter(), 0)
    env.set_wrapper_attr("p", 1.0)
    assert env.reset()[1]["blanked"]


@pytest.mark.parametrize(
    ("space", "widened", "blank"),
    [
        (Discrete(4, start=-1), Discrete(5, start=-1), 3),
        (MultiDiscrete([2, 3], start=[1, 0]), MultiDiscrete([3, 4], start=[1, 0]), [3, 3]),
        (MultiBinary(2), MultiBinary(2), [0, 0]),
    ],
)
def test_a_discrete_space_gains_a_value_for_blank(space, widened, blank):
    def make():
        return Scripted(observation_space=space)

    env = gwp.Flicker(make(), keep_clean=True)
    assert env.observation_space == widened
    for seed in range(20):
        observation, info = env.reset(seed=seed)
        assert np.array_equal(observation, blank if info["blanked"] else info["clean_observation"])
    singles = sync(lambda: gwp.Flicker(make(), keep_clean=True), AutoresetMode.SAME_STEP)
    ours = gwp.vector.Flicker(sync(make, AutoresetMode.SAME_STEP), keep_clean=True)
    assert_same_episodes(ours, singles, steps=15)


def test_a_dtype_with_no_room_for_blank_is_refused():
    with pytest.raises(ValueError, match="room in the dtype"):
        gwp.Flicker(Scripted(observation_space=MultiDiscrete([127], np.int8)))


def test_each_value_can_have_its_own_probability_on_the_one_draw_of_a_step():
    space, p = Box(1, 2, (4,)), [0, 0.2, 0.6, 0.6]
    observations, _, infos = collect(gwp.Flicker(Counter(space, stride=0), p), 3000)
    never, seldom, often, twin = blank = (observations == 0).T
    assert blank.mean(axis=1) == pytest.approx(p, abs=0.025)
    assert not never.any()
    assert (seldom <= often).all()
    assert often.tolist() == twin.tolist() == infos["blanked"].tolist()


@every_mode
def test_each_key_can_have_its_own_probability(mode):
    def make():
        return Scripted(observation_space=Dict(a=Discrete(3), b=Box(1, 2, (3,)), c=MultiDiscrete([2, 2])))

    p = {"a": 1, "b": [0, 0.5, 1], "c": 0}
    observation, info = gwp.Flicker(make(), p).reset(seed=0)
    assert (observation["a"], observation["b"][2], info["blanked"]) == (3, 0, True)
    assert observation["b"][0] >= 1 >= observation["c"].max()
    assert_same_episodes(
        gwp.vector.Flicker(sync(make, mode), p), sync(lambda: gwp.Flicker(make(), p), mode), steps=12
    )
