import numpy as np
import pytest

import gym_wrappers_plus as gwp
from tests.corrupting import Counter, collect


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
