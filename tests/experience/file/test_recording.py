import gc
import os
import pickle
import shutil
import sqlite3
import tracemalloc
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import gym_wrappers_plus as gwp
from gym_wrappers_plus.experience import RecordingError
from tests.experience import cases
from tests.experience.cases import numbered
from tests.helpers import Scripted

EPISODES = [numbered(i, 3 + 2 * i, cases.ENDS[i % 3], two_players=True) for i in range(5)]


def test_a_closed_recording_is_one_file_that_can_be_appended_to(tmp_path):
    path = tmp_path / "new folder" / "é ?#%20'.db"
    cases.record(EPISODES[:2], path=path, block_size=4)
    cases.record(EPISODES[2:], path=str(path))
    recording = gwp.load(path)
    assert list(recording) == recording[:] == list(pickle.loads(pickle.dumps(recording))) == EPISODES
    assert recording[-1] == EPISODES[-1]
    assert recording.lengths.tolist() == [len(each) for each in EPISODES]
    assert recording.total_rewards == pytest.approx([each.total_reward for each in EPISODES])
    assert recording.observation_space == cases.Replay.observation_space
    assert list(path.parent.iterdir()) == [path]
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA journal_mode").fetchone() == ("wal",)


def test_episodes_come_in_the_order_in_which_they_ended_across_files(tmp_path):
    paths = [tmp_path / name for name in ("a.db", "a.db", "b.db", "b.db", "a.db")]
    envs = [cases.recorder(path=path, block_size=2) for path in paths]
    games = [cases.playing(env, episode) for env, episode in zip(envs, EPISODES, strict=True)]
    for game in games:
        next(game), next(game)
    for i in 3, 1, 2, 0:
        list(games[i])
    expected = [EPISODES[i] for i in (3, 1, 2, 0)]
    assert list(gwp.load(paths[0], paths[2])) == list(gwp.load(tmp_path.glob("*.db"))) == expected
    assert len(gwp.load(paths[0], partial=True)) == 3
    for env in envs:
        env.close()
    last = gwp.load(paths[0])[-1]
    assert (len(last), last.truncated) == (2, True)


def test_a_recorder_that_is_dropped_unclosed_leaves_a_sound_file(tmp_path):
    list(cases.playing(cases.recorder(path=tmp_path / "a.db"), EPISODES[0]))
    gc.collect()
    assert [path.name for path in tmp_path.iterdir()] == ["a.db"]
    assert list(gwp.load(tmp_path / "a.db")) == EPISODES[:1]


def test_the_spec_is_stored_without_the_recorder_or_any_pickle(tmp_path):
    env = gym.wrappers.TransformReward(gym.make("Connect4-v0", opponent="random"), lambda reward: -reward)
    gwp.Recorder(env, path=tmp_path / "a.db").close()
    (spec,) = gwp.load(tmp_path / "a.db").specs
    assert (spec["id"], spec["kwargs"]) == ("Connect4-v0", {"opponent": "random"})
    assert [wrapper["kwargs"] for wrapper in spec["additional_wrappers"]] == [{"func": "function"}]


def test_another_env_is_refused_and_the_file_stays(tmp_path):
    path = tmp_path / "a.db"
    gwp.Recorder(gym.make("CartPole-v1"), path=path).close()
    gwp.vector.Recorder(gym.make_vec("CartPole-v1", 2, "sync"), path=path).close()
    before = path.read_bytes()
    for env in gym.make("R2-CartPole-v0"), gwp.History(gym.make("CartPole-v1"), 2):
        with pytest.raises(RecordingError, match="is a recording of CartPole-v1"):
            gwp.Recorder(env, path=path)
    assert path.read_bytes() == before
    cases.record(EPISODES, path=tmp_path / "b.db")
    with pytest.raises(RecordingError, match="same spaces"):
        gwp.load(path, tmp_path / "b.db")


def test_a_missing_file_is_not_created_by_reading(tmp_path):
    with pytest.raises(FileNotFoundError):
        gwp.load(tmp_path / "a.db")
    assert gwp.EpisodeMemory().follow(tmp_path / "a.db") == 0
    assert not list(tmp_path.iterdir())


def test_a_recording_loads_from_a_read_only_folder(tmp_path):
    cases.record(EPISODES, path=tmp_path / "a.db")
    (tmp_path / "a.db").chmod(0o444)
    tmp_path.chmod(0o555)
    try:
        if os.access(tmp_path, os.W_OK):
            pytest.skip("this user can write anywhere")
        assert list(gwp.load(tmp_path / "a.db")) == EPISODES
    finally:
        tmp_path.chmod(0o755)


def test_follow_takes_each_block_once_even_after_a_checkpoint(tmp_path):
    path, memory = tmp_path / "a.db", gwp.EpisodeMemory()
    with cases.recorder(path=path, block_size=4) as env:
        news = []
        for _ in cases.playing(env, EPISODES[3]):
            memory = pickle.loads(pickle.dumps(memory))
            news.append(memory.follow(path))
    assert news == [0, 0, 0, 4, 0, 0, 0, 4, 1]
    assert list(memory) == [EPISODES[3]]
    memory.update([0], value=[99])
    assert memory.follow(path) == 0
    assert list(gwp.load(path)) == [EPISODES[3]]


def test_a_recorder_with_only_a_path_keeps_nothing(tmp_path):
    with gwp.Recorder(gym.make("CartPole-v1", max_episode_steps=5), path=tmp_path / "a.db") as env:
        sizes = []
        tracemalloc.start()
        for n_episodes in 100, 400:
            for _ in range(n_episodes):
                env.reset(seed=0)
                for _ in range(5):
                    env.step(0)
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
    assert env.memory is None
    assert sizes[1] - sizes[0] < 10_000


def test_odd_rewards_survive(tmp_path):
    rewards = [[np.nan], [-0.0], [np.inf]]
    with gwp.Recorder(Scripted(rewards), path=tmp_path / "a.db") as env:
        for _ in rewards:
            env.reset()
            env.step(0)
    assert (
        np.array([each.rewards for each in gwp.load(tmp_path / "a.db")]).tobytes()
        == np.array(rewards).tobytes()
    )


def test_the_version_1_recording_opens_and_takes_more(tmp_path):
    """Every later release must pass this on the same file."""
    path = shutil.copy(Path(__file__).with_name("version-1.db"), tmp_path)
    recording = gwp.load(path)
    assert recording.observation_space == gym.spaces.Dict(
        image=gym.spaces.Box(0, 255, (2, 2), np.uint8),
        pair=gym.spaces.Tuple([gym.spaces.Discrete(9, start=-1), gym.spaces.MultiBinary(2)]),
    )
    assert recording.action_space == gym.spaces.MultiDiscrete([4, 4])
    assert [(len(each), each.terminated, each.truncated) for each in recording] == [
        (3, True, False),
        (2, False, True),
    ]
    for episode in recording:
        times = np.arange(len(episode) + 1)
        assert episode.observations["image"].tolist() == [[[t, 0], [0, 255]] for t in times]
        assert episode.observations["pair"][0].tolist() == (times - 1).tolist()
        assert episode.observations["pair"][1].tolist() == [[t % 2, 1] for t in times]
        assert episode.actions.tolist() == [[t, 3] for t in times[:-1]]
        assert episode.rewards.tolist() == (times[1:] / 4).tolist()
        assert episode.extras["to_play"].tolist() == (times % 2).tolist()
        assert [step.extras["value"] for step in episode] == (-times[:-1] / 2).tolist()
    spaces = {"observation_space": recording.observation_space, "action_space": recording.action_space}
    with gwp.Recorder(Scripted([[1.0]], **spaces), path=path) as env:
        env.reset()
        env.step([0, 0])
    assert gwp.EpisodeMemory().follow(path) == 6
