import json
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
import torch
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize

import gym_wrappers_plus as gwp
from tests.helpers import Scripted, assert_same, every_mode, sync

BRIEF = {"n_steps": 32, "batch_size": 32, "n_epochs": 1}
REPLAY = {"learning_starts": 32, "buffer_size": 500, "batch_size": 16}


@every_mode
@pytest.mark.parametrize(
    "space", [None, gym.spaces.Dict(a=gym.spaces.Discrete(3), b=gym.spaces.Box(0, 1, (2,)))]
)
def test_the_adapter_steps_as_stock_sb3_does(mode, space):
    def make():
        return gwp.TrackScore(Scripted(observation_space=space))

    ours, stock = gwp.sb3.VecEnvAdapter(sync(make, mode)), make_vec_env(make, 4, seed=5)
    ours.seed(5)
    assert_same(ours.reset(), stock.reset())
    for _ in range(40):
        (*arrays, infos), (*stock_arrays, stock_infos) = (env.step(np.zeros(4, int)) for env in (ours, stock))
        assert_same(arrays, stock_arrays)
        for info, expected in zip(infos, stock_infos, strict=True):
            game, stock_game = info.pop("episode", {}), expected.pop("episode", {})
            assert game.keys() == stock_game.keys()
            assert [game.get(key) for key in "rl"] == pytest.approx(
                [stock_game.get(key) for key in "rl"], abs=1e-6
            )
            assert_same(info, expected)
        assert ours.reset_infos == stock.reset_infos


def test_evaluation_reports_the_raw_score(recwarn):
    env = gwp.sb3.make_vec_env("R2-CartPole-v0", 3, seed=0)
    model = PPO("MlpPolicy", env, seed=0, **BRIEF)
    scores, lengths = evaluate_policy(model, env, 9, return_episode_rewards=True)
    assert scores == lengths  # CartPole pays 1 a step
    callback = EvalCallback(gwp.sb3.make_vec_env("R2-CartPole-v0", 1), eval_freq=32, verbose=0)
    model.learn(96, callback)
    assert callback.last_mean_reward > 5
    assert not [warning for warning in recwarn if "Monitor" in str(warning.message)]


def test_attributes_and_methods():
    env = gwp.sb3.make_vec_env("R2-CartPole-v0", 3, render_mode="rgb_array")
    env.reset()
    env.set_attr("gravity", 1.0, indices=1)
    assert env.get_attr("gravity") == [9.8, 1.0, 9.8]
    assert env.env_method("render", indices=[0])[0].shape == env.get_images()[0].shape
    assert not env.has_attr("action_masks")
    with pytest.raises(ValueError, match="all its envs at once"):
        env.set_attr("ties", "win", indices=0)


def test_a_foreign_id_works_and_an_env_that_ignores_reset_masks_is_refused():
    assert gwp.sb3.make_vec_env("Acrobot-v1", np.int64(2), seed=np.int64(1)).reset().shape == (2, 6)
    env = gwp.sb3.VecEnvAdapter(gym.make_vec("CartPole-v1", 8))
    env.seed(0), env.reset()
    with pytest.raises(ValueError, match="reset_mask"):
        [env.step(np.zeros(8, int)) for _ in range(20)]


@pytest.mark.parametrize("make", [make_vec_env, gwp.sb3.make_vec_env], ids=["stock", "ours"])
@pytest.mark.parametrize("observation", ["flat", "dict"])
def test_what_was_learnt_is_saved_through_sb3s_layers(make, observation):
    kwargs = {"observation": observation, "warmup_episodes": 5}
    kwargs = {"env_kwargs": kwargs} if make is make_vec_env else kwargs
    keys = ["obs"] if observation == "dict" else None
    env, other = (VecNormalize(make("R2-Connect4-v0", 2, **kwargs), norm_obs_keys=keys) for _ in range(2))
    env.reset(), env.step(np.array([2, 3]))
    gwp.set_learned(other, json.loads(json.dumps(gwp.get_learned(env))))
    assert other.get_attr("buffer") == env.get_attr("buffer")
    assert len(other.get_attr("buffer")[1]) == 5
    raw = env.get_original_obs()
    assert_same(other.normalize_obs(raw), env.normalize_obs(raw))


def test_what_was_learnt_in_sb3s_workers_is_not_skipped():
    env = make_vec_env(
        "R2-CartPole-v0", 1, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"}
    )
    with closing(env), pytest.raises(TypeError, match="got SubprocVecEnv"):
        gwp.get_learned(env)


def test_options_and_masks_for_single_envs():
    env = gwp.sb3.make_vec_env("Connect4-v0", 2)
    env.set_options([{"moves": np.zeros(6, int)}, {"moves": np.zeros(6, int)}])
    env.reset()
    assert_same(env.env_method("action_masks", indices=1), [np.arange(7) > 0])
    env.set_options([{"moves": [0]}, {"moves": [1]}])
    with pytest.raises(ValueError, match="same reset options"):
        env.reset()
    with pytest.raises(TypeError, match="must be a string"):
        gwp.sb3.make_vec_env(Scripted, 2)


def assert_trains(model, steps=128):
    before = torch.nn.utils.parameters_to_vector(model.policy.parameters()).detach().clone()
    model.learn(steps)
    after = torch.nn.utils.parameters_to_vector(model.policy.parameters())
    assert after.isfinite().all()
    assert not torch.equal(before, after)
    model.env.close()


def test_stock_sb3_trains_in_spawned_workers():
    env = make_vec_env(
        "gym_wrappers_plus:R2-Connect4-v0",
        2,
        0,
        vec_env_cls=SubprocVecEnv,
        vec_env_kwargs={"start_method": "spawn"},
    )
    model = MaskablePPO("MlpPolicy", env, seed=0, **BRIEF)
    assert_trains(model)
    assert {game["r"] for game in model.ep_info_buffer} <= {-1, 1}  # a stock Monitor sees the ranked reward


@pytest.mark.parametrize("make", [make_vec_env, gwp.sb3.make_vec_env], ids=["stock", "ours"])
@pytest.mark.parametrize(
    ("id", "algorithm", "policy", "settings"),
    [
        ("R2-Connect4-v0", MaskablePPO, "MlpPolicy", BRIEF),
        ("R2-BinPacking-v0", MaskablePPO, "MlpPolicy", BRIEF),
        ("R2-OpenSpiel-v0", MaskablePPO, "MlpPolicy", BRIEF),
        ("R2-CartPole-v0", PPO, "MlpPolicy", BRIEF),
        ("History-Pendulum-v0", PPO, "MlpPolicy", BRIEF),
        ("Discretized-Pendulum-v0", DQN, "MlpPolicy", REPLAY),
        ("Normalized-Pendulum-v0", SAC, "MlpPolicy", REPLAY),
        ("PomdpV-CartPole-v0", RecurrentPPO, "MlpLstmPolicy", BRIEF),
        ("PomdpRam-Pong-v0", RecurrentPPO, "MlpLstmPolicy", BRIEF),
        ("DeepMind-Breakout-v0", PPO, "CnnPolicy", BRIEF),
        ("Flicker-Pong-v0", RecurrentPPO, "CnnLstmPolicy", BRIEF),
    ],
)
def test_each_family_trains(make, id, algorithm, policy, settings):
    assert_trains(algorithm(policy, make(id, 2, seed=0), seed=0, **settings), steps=64)
