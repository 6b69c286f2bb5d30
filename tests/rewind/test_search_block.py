"""Around a search: Ctrl-C at any moment, the screen, and redrawn streams."""

import itertools
import signal
import sys

import gymnasium as gym
import numpy as np
import pytest

import gym_wrappers_plus as gwp


@pytest.fixture(autouse=True)
def ctrl_c_raises():
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, handler)


def press_ctrl_c_at_call(number):
    """Python runs a signal's handler as a function begins, or as a call into C returns."""
    calls = itertools.count()

    def profile(frame, event, _):
        if event in ("call", "c_return") and next(calls) == number:
            sys.setprofile(None)
            pressed.append(number)
            signal.getsignal(signal.SIGINT)(signal.SIGINT, frame)

    pressed = []
    sys.setprofile(profile)
    return pressed


@pytest.mark.parametrize("n_envs", [None, 2])
def test_a_ctrl_c_at_any_call_is_raised_and_the_env_restored(n_envs):
    if n_envs is None:
        env, action = gwp.Rewindable(ranked := gwp.RankedReward(gym.make("CartPole-v1"))), 0
    else:
        ranked = gwp.vector.RankedReward(gym.make_vec("CartPole-v1", n_envs))
        env, action = gwp.vector.Rewindable(ranked), np.zeros(n_envs, int)
    env.reset(seed=0)
    position, physics = env.position, np.copy(env.unwrapped.state)
    for number in itertools.count():
        raised = False
        try:
            pressed = press_ctrl_c_at_call(number)
            with env.search(planning=True):
                env.step(action)
        except KeyboardInterrupt:
            raised = True
        sys.setprofile(None)
        assert (env.position, ranked.planning, raised) == (position, False, bool(pressed))
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        np.testing.assert_array_equal(env.unwrapped.state, physics)
        if not pressed:
            break
    assert number > 50


def test_a_handler_installed_during_a_search_stays():
    (env := gwp.Rewindable(gym.make("CartPole-v1"))).reset(seed=0)
    with env.search():
        signal.signal(signal.SIGINT, print)
    assert signal.getsignal(signal.SIGINT) is print


class Watched(gym.Env):
    """Counts the steps that it shows."""

    action_space = observation_space = gym.spaces.Discrete(2)
    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 1000}  # noqa: RUF012
    not_state, frames = ("frames",), 0

    def __init__(self, render_mode):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        if self.render_mode == "human":
            self.render()
        return 0, 0.0, False, False, {}

    def render(self):
        self.frames += 1
        return np.zeros((4, 4, 3), np.uint8)


@pytest.mark.parametrize("is_vector", [False, True])
@pytest.mark.parametrize("render_mode", ["human", "rgb_array"])
def test_planning_stays_off_the_screen(render_mode, is_vector, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    shown = watched = Watched(render_mode)
    if render_mode == "rgb_array":
        pytest.importorskip("pygame")
        shown = gym.wrappers.HumanRendering(watched)
    env = (
        gwp.vector.Rewindable(gym.vector.SyncVectorEnv([lambda: shown]))
        if is_vector
        else gwp.Rewindable(shown)
    )
    env.reset(seed=0)
    action, watched.frames = env.action_space.sample(), 0
    with env.search(planning=True):
        with env.search(planning=True):
            env.step(action)
        env.step(action)
    assert watched.frames == 0
    env.step(action)
    assert watched.frames == 1
    env.close()


def test_a_random_state_on_another_bit_generator_is_redrawn():
    base = gym.make("CartPole-v1").unwrapped
    base.dice = np.random.RandomState(np.random.PCG64(0))
    (env := gwp.Rewindable(base)).reset(seed=0)
    root, draws = env.get_state(), []
    for seed in (1, 2, 1):
        env.set_state(root, seed=seed)
        draws.append(base.dice.normal())
    assert draws[0] == draws[2] != draws[1]
