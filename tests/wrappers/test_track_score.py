import gymnasium as gym

import gym_wrappers_plus as gwp
from tests.helpers import Scripted, assert_same_episodes, every_mode, sync


def test_the_innermost_score_is_kept():
    env = gwp.TrackScore(gym.wrappers.ClipReward(gwp.TrackScore(Scripted([[5.0, 7.0]])), 0, 1))
    assert env.reset()[1] == {"score": 0.0, "game_over": False}
    assert env.step(0)[1:] == (1.0, False, False, {"score": 5.0, "game_over": False})
    assert env.step(0)[1:] == (1.0, True, False, {"score": 12.0, "game_over": True})


@every_mode
def test_vector_form_equals_single_form(mode):
    assert_same_episodes(
        gwp.vector.TrackScore(sync(Scripted, mode)), sync(lambda: gwp.TrackScore(Scripted()), mode)
    )
