"""Each stage, on a scripted console and on ale-py's own env."""

import cv2
import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box
from hypothesis import example, given
from hypothesis import strategies as st

import gym_wrappers_plus as gwp
from gym_wrappers_plus import atari
from tests.helpers import Scripted, assert_same, every_mode, sync


class Console(gym.Env):
    """Game g lasts `lengths[g]` frames. It shows (g, frame, 200 - frame), pays 5 a frame, and loses the lives
    of `deaths` on those frames."""

    observation_space, action_space = Box(0, 255, (3,), np.uint8), gym.spaces.Discrete(3)

    def __init__(self, lengths=(), deaths=()):
        self.lengths, self.deaths, self.seeds, self.actions = dict(enumerate(lengths)), deaths, [], []

    def get_action_meanings(self):
        return ["NOOP", "UP", "FIRE"]

    def reset(self, *, seed=None, options=None):
        self.seeds.append(seed)
        self.frame, self.over = 0, False
        return self.look()

    def step(self, action):
        assert not self.over
        self.actions.append(action)
        self.frame += 1
        self.over = self.frame == self.lengths.get(len(self.seeds) - 1)
        observation, info = self.look()
        return observation, 5.0, self.over, False, info

    def look(self):
        lives = 3 - sum(self.frame >= death for death in self.deaths)
        return np.uint8([(len(self.seeds) - 1) % 256, self.frame, 200 - self.frame]), {"lives": lives}


@pytest.mark.parametrize(("last", "shown"), [(5, [5, 195]), (6, [6, 194]), (7, [7, 193]), (8, [8, 193])])
def test_a_game_ends_on_each_frame_of_a_skip(last, shown):
    env = atari.FrameSkip(Console([last]))
    env.reset()
    assert env.step(0)[0].tolist() == [0, 4, 197]
    observation, reward, terminated, *_ = env.step(0)
    assert (observation[1:].tolist(), reward, terminated) == (shown, 5 * (last - 4), True)


@pytest.mark.parametrize(("skip", "last"), [(1, 101), (2, 101), (4, 101), (4, 103), (4, 104)])
def test_the_emulators_own_skipping_equals_skipping_frame_by_frame(skip, last):
    emulator = atari.Emulator("Asteroids", obs_type="grayscale", max_num_frames_per_episode=last)
    games = []
    for below in (emulator, gym.Wrapper(emulator)):
        env = atari.FrameSkip(below, skip)
        env.reset(seed=0)
        games.append([env.step(t % 5) for t in range(-(-last // skip))])
    assert_same(*games)
    assert games[0][-1][3]
    if last % skip:
        assert_same(games[0][-1][0], emulator.ale.getScreenGrayscale())


def test_the_noops_number_one_to_the_maximum():
    console = Console()
    env = atari.NoopReset(console, 5)
    counts = np.bincount([env.reset(seed=None if i else 0)[0][1] for i in range(2000)])
    assert counts / 2000 == pytest.approx([0, 0.2, 0.2, 0.2, 0.2, 0.2], abs=0.03)
    assert set(console.actions) == {0}


@pytest.mark.parametrize(("stage", "action"), [(atari.NoopReset, 0), (atari.FireReset, 2)])
def test_a_game_that_ends_during_reset_is_started_again(stage, action):
    console = Console([1, 1])
    assert stage(console).reset(seed=7)[0][0] == 2
    assert (console.seeds, set(console.actions)) == ([7, None, None], {action})
    with pytest.raises(RuntimeError, match="end during reset"):
        stage(Console([1] * 200)).reset()


def after_a_lost_life(console, stage=gym.Wrapper):
    env = stage(atari.EpisodicLife(console))
    env.reset(seed=0)
    while not (result := env.step(1))[2]:
        pass
    assert not result[-1]["game_over"]
    return env


def test_only_the_reset_straight_after_a_lost_life_goes_on():
    env = after_a_lost_life(Console(deaths=[3]))
    assert_same(env.reset(), (np.uint8([0, 4, 196]), {"lives": 2, "score": 20.0, "game_over": False}))
    assert_same(env.reset(), (np.uint8([1, 0, 200]), {"lives": 3, "score": 0.0, "game_over": False}))
    assert after_a_lost_life(Console(deaths=[3])).reset(seed=0)[0][0] == 1


@pytest.mark.parametrize("last", [4, 5], ids=["no-op", "FIRE"])
def test_a_game_that_ends_between_lives_is_started_again(last):
    env = after_a_lost_life(Console([last], deaths=[3]), atari.FireReset)
    observation, info = env.reset()
    assert (observation[:2].tolist(), info["score"]) == ([1, 1], 5)
    assert info["ended_score"] == 5 * last
    assert "ended_score" not in env.reset()[1]


@every_mode
def test_sb3_reports_a_game_that_ends_between_lives(mode):
    env = gwp.sb3.VecEnvAdapter(sync(lambda: atari.EpisodicLife(Console([4], deaths=[3])), mode, 1))
    env.reset()
    games = [env.step(np.ones(1, int))[3][0].get("episode") for _ in range(3)]
    assert (games[:2], games[2]["r"], games[2]["l"]) == ([None, None], 20, 3)


@pytest.mark.parametrize("second", [4, 5], ids=["no-op", "FIRE"])
def test_a_life_lost_between_lives_does_not_lose_the_game(second):
    observation, info = after_a_lost_life(Console(deaths=[3, second]), atari.FireReset).reset()
    assert (observation[0], info["lives"], info["score"]) == (0, 1, 5 * observation[1])


def test_fire_follows_a_lost_life_that_ends_no_episode():
    console = Console([9], deaths=[3, 8])
    env = atari.FireReset(console)
    env.reset()
    steps = [env.step(1) for _ in range(5)]
    assert console.actions == [2, 1, 1, 0, 2, 1, 1, 1, 0]  # the game ends before the second FIRE
    assert [(step[1], step[2]) for step in steps] == [
        (5, False),
        (15, False),
        (5, False),
        (5, False),
        (10, True),
    ]


def test_the_last_life_ends_with_the_game():
    env = atari.EpisodicLife(Console([4], deaths=[1, 1, 1]))
    env.reset()
    assert [env.step(0)[2] for _ in range(4)] == [False, False, False, True]


@given(
    height=st.sampled_from([210, 214, 220, 230, 250, 168, 60]),
    width=st.sampled_from([160, 168, 77]),
    size=st.sampled_from([84, 42, 64, 80, 96, 105]),
    grayscale=st.booleans(),
    seed=st.integers(0, 99),
)
@example(height=210, width=160, size=84, grayscale=True, seed=0)
@example(height=210, width=160, size=96, grayscale=False, seed=0)
def test_warping_what_changed_equals_warping_it_all(height, width, size, grayscale, seed):
    shape = (height, width) if grayscale else (height, width, 3)
    env = atari.WarpFrame(Scripted(observation_space=Box(0, 255, shape, np.uint8)), size, grayscale)
    rng, screen = np.random.default_rng(seed), np.zeros(shape, np.uint8)
    for reach in (0, 300, 300, 1, 20, 0, 60, 3):
        y, x = rng.integers([height, width])
        patch = screen[max(0, y - reach) : y + reach, max(0, x - reach) : x + reach]
        patch[:] = rng.integers(256, size=patch.shape)
        assert_same(env.observation(screen), cv2.resize(screen, (size, size), interpolation=cv2.INTER_AREA))


def test_scaling_centres_the_bytes():
    env = atari.ScaleBytes(Console())
    assert_same(env.observation(np.uint8([0, 127, 255])), np.float32([-1, -1 / 128, 127 / 128]))


def test_rewards_are_signs_and_the_score_is_raw():
    env = atari.SignReward(Scripted([[0.1, -7, 0, 30]]))
    env.reset()
    steps = [env.step(0) for _ in range(4)]
    assert [step[1] for step in steps] == [1, -1, 0, 1]
    assert steps[-1][-1] == {"score": pytest.approx(23.1), "game_over": True}


@pytest.mark.parametrize("game", ["Breakout", "Trondead"])
def test_the_stages_work_on_ale_pys_env(game):
    def play(env):
        env = atari.FireReset(atari.EpisodicLife(atari.FrameSkip(atari.NoopReset(env))))
        env = atari.SignReward(atari.ScaleBytes(atari.WarpFrame(env)))
        results = [env.reset(seed=1)[0]]
        for t in range(120):
            *result, info = env.step(t % 4)
            results += [result, info["score"], info["game_over"], env.reset()[0] if result[2] else 0]
        return results

    stock = gym.make(f"ale_py:ALE/{game}-v5", frameskip=1, repeat_action_probability=0)
    assert_same(play(stock), play(atari.Emulator(game)))


@pytest.mark.parametrize(
    ("stage", "make", "message"),
    [
        (atari.FrameSkip, lambda: gym.make("ale_py:ALE/Pong-v5"), "frameskip=1"),
        (atari.FireReset, lambda: atari.Emulator("Freeway"), "with the action FIRE"),
        (atari.NoopReset, Scripted, "needs an Atari env"),
        (atari.EpisodicLife, Scripted, "needs an Atari env"),
        (atari.WarpFrame, Console, "uint8 screens"),
        (atari.ScaleBytes, Scripted, "uint8 observations"),
    ],
)
def test_a_stage_refuses_an_env_that_it_would_get_wrong(stage, make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        stage(make())
