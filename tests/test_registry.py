import importlib.metadata
import subprocess
import sys
import warnings

import gymnasium as gym
import numpy as np
import pytest

import gym_wrappers_plus as gwp
import registrations
from tests.helpers import assert_same_episodes, every_mode


def test_the_import_is_light_and_the_module_form_needs_none():
    program = (
        "import sys, gymnasium; gymnasium.make('gym_wrappers_plus:R2-CartPole-v0').reset();"
        "print(*{'numba', 'cv2', 'ale_py', 'torch', 'typer', 'rich'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == []


def test_the_entry_point_registers_and_twice_is_silent(monkeypatch):
    (entry,) = (
        each
        for each in importlib.metadata.entry_points(group="gymnasium.envs")
        if "wrappers_plus" in each.value
    )
    monkeypatch.delitem(gym.registry, "R2-Connect4-v0")
    with warnings.catch_warnings(action="error"):
        entry.load()(), entry.load()()
    assert gym.spec("R2-Connect4-v0").kwargs["solved_score"] == 1 / 18


def test_the_table_in_the_docs_is_current():
    assert registrations.table() in registrations.PAGE.read_text("utf-8"), "run: python registrations.py"


def test_every_public_name_loads():
    assert all(getattr(module, name) for module in (gwp, gwp.vector, gwp.atari) for name in module.__all__)


def test_the_time_limit_is_inside_also_when_rebuilt_from_the_spec():
    env = gym.make("R2-CartPole-v0", time_limit=3, solved_score=3)
    for each in (env, env.spec.make()):
        each.reset(seed=0)
        assert [each.step(t % 2)[1:4] for t in range(3)][-1] == (1.0, True, False)


def test_keywords_reach_the_wrapper_and_the_base():
    gwp.register("R2-MountainCar-v0", base="MountainCar-v0", wrapper=gwp.RankedReward, percentile=90)
    env = gym.make("R2-MountainCar-v0", capacity=5, goal_velocity=0.5, render_mode="rgb_array_list")
    buffer = env.get_wrapper_attr("buffer")
    assert (buffer.percentile, buffer.capacity, env.unwrapped.goal_velocity) == (90, 5, 0.5)
    vector = gym.make_vec("R2-MountainCar-v0", 2)
    vector.reset(seed=0)
    assert [vector.step([1, 1])[2].any() for _ in range(200)].index(True) == 199


@every_mode
@pytest.mark.parametrize(
    ("id", "kwargs"),
    [
        (
            "History-Connect4-v0",
            {"base": "gym_wrappers_plus:Connect4-v0", "wrapper": gwp.History, "length": 2},
        ),
        ("Proxy-CartPole-v0", {"base": "CartPole-v1", "wrapper": gwp.Proxy}),
        (
            "Clipped-Pendulum-v0",
            {"base": "Pendulum-v1", "wrapper": gym.wrappers.ClipReward, "min_reward": -1},
        ),
    ],
)
def test_a_registered_id_has_a_vector_env(mode, id, kwargs):
    gwp.register(id, **kwargs)
    plain = gym.make_vec(id, 3, vectorization_mode="sync", vector_kwargs={"autoreset_mode": mode})
    assert_same_episodes(gym.make_vec(id, 3, autoreset_mode=mode), plain)


def test_evaluation_pays_raw_rewards_and_learns_nothing():
    for id, kwargs, base in (
        ("R2-CartPole-v0", {}, "CartPole-v1"),
        ("Normalized-Pendulum-v0", {"reward_scale": 9}, "Pendulum-v1"),
    ):
        env, raw = gym.make(id, evaluation=True, **kwargs), gym.make(base)
        env.reset(seed=0), raw.reset(seed=0)
        action = np.zeros(raw.action_space.shape, raw.action_space.dtype)
        _, reward, _, _, info = env.step(action)
        assert reward == info["score"] == raw.step(action)[1]
        assert "RankedReward" not in gwp.get_learned(env)


def test_human_rendering_works_on_a_base_without_it_and_the_warm_up_is_not_shown():
    env = gym.make("R2-Connect4-v0", render_mode="human")
    assert (env.render_mode, env.unwrapped.render_mode) == ("human", "rgb_array")
    env, frames = gym.make("R2-CartPole-v0", render_mode="human"), []
    env.unwrapped.render = lambda: frames.append(None)
    env.reset()
    assert len(frames) == 1


@pytest.mark.parametrize(
    ("id", "kwargs", "message"),
    [
        ("R2-CartPole-v0", {"base": "Acrobot-v1", "wrapper": gwp.RankedReward}, "already registered"),
        ("New-v0", {"base": "Acrobat-v1", "wrapper": gwp.RankedReward}, "Did you mean: `Acrobot`"),
        ("New-v0", {"base": "Acrobot-v1", "wrapper": gwp.vector.RankedReward}, "wrapper class"),
    ],
)
def test_bad_registrations(id, kwargs, message):
    with pytest.raises((TypeError, ValueError, gym.error.Error), match=message):
        gwp.register(id, **kwargs)
