"""`max_episode_steps` on the wrapped IDs. These tests also fence our use of `gymnasium.make`'s local variables."""

import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec

import gym_wrappers_plus as gwp


def episode_length(env, most=600):
    """Steps until a Pendulum is cut, or None."""
    env.reset(seed=0)
    for t in range(1, most):
        if np.any(env.step(np.zeros(env.action_space.shape, np.float32))[3]):
            return t
    return None


def test_make_still_has_the_variables_that_we_read():
    needed = {"max_episode_steps", "kwargs", "env_spec", "env_spec_kwargs"}
    assert needed <= set(gym.make.__code__.co_varnames), "update envs/time_limit.py for this Gymnasium"
    layers = gwp.describe(gym.make("History-Pendulum-v0"))
    assert [layer for layer in layers if "TimeLimit" in layer] == ["TaskTimeLimit(max_episode_steps=200)"]


@pytest.mark.parametrize(
    ("kwargs", "expected"),
    [
        ({}, 200),
        ({"max_episode_steps": 5}, 5),
        ({"max_episode_steps": np.int64(300)}, 300),
        ({"max_episode_steps": -1}, None),
        ({"time_limit": 5}, 5),
        ({"time_limit": 300}, 300),
        ({"time_limit": 7, "max_episode_steps": 9}, 7),
    ],
)
def test_the_limit_is_what_was_asked_for(kwargs, expected):
    env = gym.make("Normalized-Pendulum-v0", **kwargs)
    assert env.spec.max_episode_steps == expected
    rebuilt = gym.make(EnvSpec.from_json(env.spec.to_json()))
    vectors = [gym.make_vec(env.spec.id, 1, vectorization_mode=mode, **kwargs) for mode in (None, "sync")]
    assert [episode_length(each, 310) for each in (env, rebuilt, *vectors)] == [expected] * 4


def test_the_limit_holds_under_a_debugger():
    def trace(frame, event, argument):
        frame.f_locals.get("env")  # before Python 3.13, this copies the variables out of the frame and back
        return trace if frame.f_code.co_name in ("make", "wrapped", "take_limit_from_make") else None

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        env = gym.make("Normalized-Pendulum-v0", max_episode_steps=300)
    finally:
        sys.settrace(previous)
    assert [layer for layer in gwp.describe(env) if "TimeLimit" in layer] == [
        "TaskTimeLimit(max_episode_steps=300)"
    ]


def test_a_keyword_beats_the_spec():
    spec = gym.make("Normalized-Pendulum-v0", time_limit=7).spec
    for env in (gym.make(spec, max_episode_steps=9), gym.make(spec, time_limit=9)):
        assert episode_length(env) == episode_length(env.spec.make()) == 9


@pytest.mark.parametrize("keyword", ["time_limit", "max_episode_steps"])
def test_the_spec_of_a_vector_env_holds_its_limit(keyword):
    spec = gym.make_vec("Normalized-Pendulum-v0", **{keyword: 7}).spec
    del spec.kwargs["vectorization_mode"]
    assert episode_length(gym.make(spec)) == 7


def balance(observation):
    return (observation[..., 2] + 0.5 * observation[..., 3] > 0).astype(int)


@pytest.mark.parametrize("limit", [5, 230])
def test_a_ranked_id_ranks_at_the_limit(limit):
    kwargs = {"max_episode_steps": limit, "solved_score": limit, "warmup_episodes": 3}
    for env in (gym.make("R2-CartPole-v0", **kwargs), gym.make_vec("R2-CartPole-v0", 1, **kwargs)):
        observation, _ = env.reset(seed=0)
        for _ in range(limit):
            observation, reward, terminated, truncated, info = env.step(balance(observation))
        assert (reward, terminated, truncated, info["ranked_score"]) == (1, True, False, limit)


@pytest.mark.parametrize("make", [gym.make, gym.make_vec])
@pytest.mark.parametrize("kwargs", [{"max_episode_steps": 0}, {"time_limit": 2.5}])
def test_a_bad_limit_is_named(make, kwargs):
    with pytest.raises((TypeError, ValueError), match=f"{next(iter(kwargs))} to be an integer"):
        make("History-Pendulum-v0", **kwargs)


def test_the_spec_has_the_fields_of_the_base_where_they_hold():
    gwp.register("Short-CartPole-v0", base="CartPole-v1", wrapper=gwp.Proxy, max_episode_steps=9)
    gwp.register("Long-Car-v0", base="MountainCarContinuous-v0", wrapper=gwp.NormalizeBox)
    gwp.register("Scaled-Car-v0", base="MountainCarContinuous-v0", wrapper=gwp.NormalizeBox, reward_scale=2)
    gwp.register("Ranked-Car-v0", base="MountainCarContinuous-v0", wrapper=gwp.RankedReward)
    expected = {
        "PomdpP-CartPole-v0": (500, 475),
        "R2-CartPole-v0": (200, None),
        "R2-Connect4-v0": (None, None),
        "Short-CartPole-v0": (9, None),
        "Long-Car-v0": (999, 90),
        "Scaled-Car-v0": (999, None),
        "Ranked-Car-v0": (999, None),
    }
    for id, fields in expected.items():
        for spec in (gym.spec(id), gym.make(id).spec, gym.make_vec(id).spec):
            assert (spec.max_episode_steps, spec.reward_threshold) == fields


def test_the_ids_work_under_a_time_limit_class_like_the_zoos():
    program = (
        "import gymnasium as gym; gym.wrappers.TimeLimit = type('Patched', (gym.wrappers.TimeLimit,), {});"
        "env = gym.make('gym_wrappers_plus:R2-CartPole-v0', max_episode_steps=1, ties='win'); env.reset();"
        "print(env.step(0)[1])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "1.0"
