import copy

import ale_py  # noqa: F401 (registers ALE's IDs)
import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

import gym_wrappers_plus as gwp
from tests import awkward
from tests.helpers import Scripted, assert_same_episodes, sync

SAME_STEP = AutoresetMode.SAME_STEP


def test_ale_pys_vector_env_under_same_step():
    def make(mode):
        return gym.make_vec("ALE/SpaceInvaders-v5", 1, autoreset_mode=mode, max_num_frames_per_episode=400)

    inner, other = make("SameStep"), make("NextStep")  # the second one rewrites the metadata of the first
    envs = gwp.vector.RecordScore(gwp.vector.History(gwp.vector.TrackScore(inner), 2, flatten=False))
    envs.reset(seed=0)
    total, infos = 0, {}
    while "episode" not in infos:
        observations, rewards, *_, infos = envs.step(np.array([1]))
        total += rewards[0]
    assert infos["episode"]["r"] == infos["final_info"]["score"] == total > 0
    assert infos["final_obs"][0].shape == observations[0].shape
    assert infos["score"] == 0
    envs.close(), other.close()


@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_final_obs_is_right_when_the_env_reuses_its_array(kind):
    envs = gwp.vector.TrackScore(kind([awkward.ReusesBuffers] * 2, autoreset_mode=SAME_STEP))
    assert_same_episodes(envs, gwp.vector.TrackScore(sync(awkward.Tidy, SAME_STEP, 2)))
    envs.close()


def test_a_missing_final_obs_is_an_error():
    class Forgetful(awkward.Foreign):
        def step(self, actions):
            return *super().step(actions)[:4], {}

    envs = gwp.vector.TrackScore(Forgetful([lambda: Scripted([[1]])], SAME_STEP))
    envs.reset()
    with pytest.raises(ValueError, match=r"must give infos\['final_obs'\]"):
        envs.step([0])


def test_an_ignored_reset_mask_is_noticed_where_no_observation_shows_it():
    class Blind(Scripted):
        def observe(self):
            return np.zeros(3, np.float32)

    class DropsOptions(gym.vector.VectorWrapper):
        def reset(self, *, seed=None, options=None):
            return self.env.reset(seed=seed)

    for inner in (awkward.IgnoresResetMask([Blind] * 2, SAME_STEP), DropsOptions(sync(Blind, SAME_STEP))):
        envs = gwp.vector.TrackScore(inner)
        envs.reset(seed=0)
        with pytest.raises(ValueError, match="ignores reset_mask"):
            envs.reset(options={"reset_mask": np.arange(envs.num_envs) == 0})


@pytest.mark.parametrize("pass_on", [dict, dict.copy, copy.deepcopy, lambda options: {**options}])
def test_a_reset_mask_may_be_read_from_a_copy_of_the_options(pass_on):
    class CopiesOptions(awkward.Foreign):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=seed, options=options and pass_on(options))

    envs = gwp.vector.TrackScore(CopiesOptions([Scripted] * 2, SAME_STEP))
    envs.reset(seed=0)
    _, infos = envs.reset(options={"reset_mask": np.array([True, False])})
    assert infos["_score"].tolist() == [True, False]


def test_the_raw_score_is_found_behind_a_vector_env_without_call():
    inner = awkward.Foreign([lambda: gwp.RankedReward(Scripted([[5, 2]]))], SAME_STEP)
    envs = gwp.vector.RecordScore(inner)
    envs.reset(seed=0)
    envs.step([0])
    assert envs.step([0])[-1]["episode"]["r"] == 7
