"""Values that are easy to get wrong: returns with several players, huge integers, and scores."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from numpy.testing import assert_array_equal

import gym_wrappers_plus as gwp
from tests.helpers import Scripted, every_mode, sync

HUGE = 2**63 + 1


class Turns(gym.Env):
    """The players move in turn for four steps, and only the last step pays."""

    observation_space, action_space = spaces.Discrete(5), spaces.Discrete(2)

    def __init__(self, n_players=2, payoffs=None):
        self.n_players = n_players
        if payoffs is not None:
            self.payoffs = payoffs

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return 0, {"to_play": 0}

    def step(self, action):
        self.t += 1
        return (
            self.t,
            8.0 * (self.t == 4),
            self.t == 4,
            False,
            {"to_play": self.t % self.n_players if self.t < 4 else -1},
        )


def everywhere(make_env, tmp_path, monkeypatch):
    """Yield a memory with one game for each way that the game can travel."""
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    path = tmp_path / "a.db"
    with gwp.Recorder(make_env(), memory=gwp.EpisodeMemory(), path=path, block_size=1) as env:
        vector = gwp.vector.Recorder(sync(make_env, AutoresetMode.SAME_STEP, 1))
        env.reset(), vector.reset()
        for _ in range(4):
            env.step(0), vector.step([0])
    followed = gwp.EpisodeMemory()
    followed.follow(path)
    yield from (env.memory, vector.memory, followed, pickle.loads(pickle.dumps(env.memory)))
    gwp.minari.export(env.memory, "turns-v0")
    for episodes in gwp.load(path), pickle.loads(pickle.dumps(env.memory[0])), gwp.minari.load("turns-v0"):
        memory = gwp.EpisodeMemory()
        memory.store(episodes)
        yield memory


@pytest.mark.parametrize(
    ("n_players", "payoffs", "expected"),
    [
        (2, None, [-8, 8, -8, 8]),
        (2, np.eye(2), [-8, 8, -8, 8]),  # another env's own use of the name
        (2, "zero_sum", [-8, 8, -8, 8]),
        (2, "common", [8, 8, 8, 8]),
        (3, "common", [8, 8, 8, 8]),
        (2, "general", "a general-sum game"),
        (3, None, r"the players \[0, 1, 2\]"),
    ],
)
def test_returns_follow_the_payoffs(n_players, payoffs, expected, tmp_path, monkeypatch):
    for memory in everywhere(lambda: Turns(n_players, payoffs), tmp_path, monkeypatch):
        ways = [
            lambda m: m[0].returns(1),
            lambda m: m[0].advantages(1, 1, [0] * 4),
            lambda m: m.unrolls(m.keys(0), unroll=0, target="return", discount=1).value_targets[:, 0],
        ]
        for way in ways:
            if isinstance(expected, str):
                with pytest.raises(ValueError, match=expected):
                    way(memory)
            else:
                assert way(memory).tolist() == expected
        assert memory.unrolls([0], unroll=4, target=None).rewards.tolist() == [[0, 0, 0, 8]]
        assert not memory.sample(4, discount=0).discounts.any()


def game_of(players, payoffs=None):
    """The given players move, and only the last step pays."""
    rewards = [0] * (len(players) - 1) + [8]
    extras = {"to_play": players}
    return gwp.Episode(
        range(len(players) + 1), [0] * len(players), rewards, True, extras=extras, payoffs=payoffs
    )


def returns_in(memory, index):
    return (
        memory.unrolls(memory.keys(index), unroll=0, target="return", discount=1).value_targets[:, 0].tolist()
    )


def test_games_may_label_their_players_differently():
    memory = gwp.EpisodeMemory()
    memory.store([game_of([0, 1, 0]), game_of([1, -1, -1]), game_of([0, 1, 2], "common"), game_of([7, 5])])
    for each in memory, pickle.loads(pickle.dumps(memory)):
        assert [returns_in(each, i) for i in range(4)] == [[8, -8, 8], [-8, 8, 8], [8, 8, 8], [-8, 8]]


@pytest.mark.parametrize("refused", [game_of([0, 1, 2]), game_of([0, 1], "general")])
def test_returns_are_refused_only_while_such_a_game_is_held(refused):
    memory = gwp.EpisodeMemory(max_episodes=2)
    for i in range(40):
        memory.store(refused if i % 5 == 2 else game_of([0, 1]))
        for each in memory, memory, pickle.loads(pickle.dumps(memory)):
            if i % 5 in (2, 3):
                with pytest.raises(ValueError, match="cannot compute returns"):
                    each.sample(1)
            else:
                assert returns_in(each, -1) == [-8, 8]


def test_a_third_player_is_noticed_in_a_later_block():
    memory = gwp.EpisodeMemory()
    memory.store(game_of([5, 6]))
    env = gwp.Recorder(Turns(3), memory=memory, block_size=1)
    env.reset(), env.step(0), env.step(0)
    assert returns_in(memory, 0) == [-8, 8]
    env.step(0)
    with pytest.raises(ValueError, match=r"the players \[0, 1, 2\]"):
        memory.sample(1)


@pytest.mark.parametrize("payoffs", [("zero_sum", "common"), ("common", None), (None, "general")])
def test_a_vector_of_games_that_pay_differently_is_refused(payoffs):
    envs = gym.vector.SyncVectorEnv([lambda each=each: Turns(2, each) for each in payoffs])
    with pytest.raises(ValueError, match="pay its players alike"):
        gwp.vector.Recorder(envs)


def test_a_cooperative_game_of_openspiel():
    pytest.importorskip("pyspiel")
    env = gwp.Recorder(gym.make("OpenSpiel-v0", game="tiny_hanabi", opponent=None))
    env.reset(seed=0)
    paid = [env.step(1)[1] for _ in range(2)]
    assert sum(paid) > 0
    assert env.memory[0].returns(1).tolist() == [sum(paid)] * 2


def test_the_turn_at_the_end_of_one_episode_is_not_taken_from_another():
    first = gwp.Episode([0, 1], [0], [1], extras={"to_play": [0, 1]})
    second = gwp.Episode([0, 1], [0], [1], extras={"to_play": [0]})
    memory = gwp.EpisodeMemory(seed=0)
    memory.store([first, second])
    batch = memory.sample(20, discount=1)
    assert_array_equal(batch.discounts, np.where(batch.keys, 1, -1))


@pytest.mark.parametrize("block_size", [1, 9])
@pytest.mark.parametrize("hashes", [[5, HUGE, 2**63 - 1], [HUGE, 5, 7]])
def test_integers_on_both_sides_of_2_to_the_63_stay_exact(hashes, block_size, tmp_path):
    with gwp.Recorder(
        Scripted([[0.0] * 3]), memory=gwp.EpisodeMemory(), path=tmp_path / "a.db", block_size=block_size
    ) as env:
        env.reset()
        for each in hashes:
            env.annotate(hash=each, pair=[each, 1])
            env.step(0)
    apart = gwp.EpisodeMemory()
    for each in hashes:
        apart.store(gwp.Episode([0, 1], [0], [0], extras={"hash": [each]}))
    assert [episode.extras["hash"].item(0) for episode in apart] == hashes
    for episode in env.memory[0], gwp.load(tmp_path / "a.db")[0], gwp.Episode.from_transitions(env.memory[0]):
        assert episode.extras["hash"][:-1].tolist() == episode.extras["pair"][:-1, 0].tolist() == hashes


@pytest.mark.parametrize("other", [-1, 0.5])
def test_values_that_no_dtype_holds_are_refused(other):
    memory, exact = gwp.EpisodeMemory(), gwp.Episode([0, 1], [0], [0], extras={"hash": [HUGE]})
    memory.store(exact)
    env = gwp.Recorder(Scripted([[0.0] * 3]))
    env.reset()
    env.annotate(hash=HUGE)
    for refused in (
        lambda: memory.store(gwp.Episode([0, 1], [0], [0], extras={"hash": [other]})),
        lambda: memory.update([0], hash=[other]),
        lambda: env.annotate(value=1, hash=other),
        lambda: gwp.Episode([HUGE, other], [0], [0]),
    ):
        with pytest.raises(ValueError, match="without rounding"):
            refused()
    assert memory[:] == [exact]
    env.step(0), env.close()
    assert env.memory[0][0].extras == {"hash": HUGE}


def test_a_table_of_returns_is_quick_or_refused():
    episode = gwp.Episode([0, 1, 2], [0, 0], [1, 2], True)
    table = episode.returns_table(0.5, 10**6)
    assert table[[0, 1, -1]].tolist() == [[1, 2], [2, 2], [2, 2]]
    with pytest.raises(ValueError, match="max_n"):
        episode.returns_table(0.9, 10**10)


class Lives(gym.Env):
    """Each life lasts two steps. Every other game ends inside the reset after its first life, with a score of 7."""

    observation_space = action_space = spaces.Discrete(2)
    keeps_score, life = True, -1

    def reset(self, *, seed=None, options=None):
        self.life, self.t = self.life + 1, 0
        return 0, {"score": 0.0, "game_over": False} | ({"ended_score": 7.0} if self.life % 3 == 1 else {})

    def step(self, action):
        self.t += 1
        return 0, 1.0, self.t == 2, False, {"score": 5.0, "game_over": self.t == 2 and self.life % 3 == 2}


def test_a_game_that_ends_inside_reset_has_its_score(tmp_path):
    with gwp.Recorder(Lives(), path=tmp_path / "a.db") as env:
        for _ in range(5):
            env.reset(), env.step(0), env.step(0)
    assert_array_equal(gwp.load(tmp_path / "a.db").scores, [7, np.nan, 5, 7, np.nan])


def play(envs, mode, n_steps):
    envs.reset(seed=0)
    for _ in range(n_steps):
        ended = np.logical_or(*envs.step([0] * envs.num_envs)[2:4])
        if mode is AutoresetMode.DISABLED and ended.any():
            envs.reset(options={"reset_mask": ended})
    envs.close()


@every_mode
def test_the_vector_form_keeps_the_same_scores(mode, tmp_path):
    play(gwp.vector.Recorder(sync(Lives, mode, 2), path=tmp_path / "a.db"), mode, 14)
    assert_array_equal(gwp.load(tmp_path / "a.db").scores[:8], np.repeat([7, np.nan, 5, 7], 2))


@every_mode
def test_without_a_score_keeper_a_game_is_an_episode(mode, tmp_path):
    def make():
        return Scripted([[1.0, 2.0, 4.0], [8.0] * 99])

    play(gwp.vector.Recorder(sync(make, mode, 1), path=tmp_path / "a.db", block_size=2), mode, 6)
    with gwp.Recorder(make(), path=tmp_path / "a.db", block_size=2) as env:
        env.reset(), env.step(0), env.step(0), env.step(0)
    assert_array_equal(gwp.load(tmp_path / "a.db").scores, [7, np.nan, 7])
