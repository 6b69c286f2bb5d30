"""One thread records while others sample, update, iterate and pickle."""

import pickle
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gym_wrappers_plus as gwp
from tests.experience import cases


@pytest.fixture(autouse=True)
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def episode(number):
    """Its rewards and values can be told from its observations, which are [number, t]."""
    made = cases.numbered(number, 3 + number % 20)
    made.rewards[:], made.extras["value"][:] = number + np.arange(len(made)) / 32, number
    return made


def sample_and_update(memory):
    batch = memory.sample_unrolls(32, unroll=3, n_step=1, discount=1, alpha=0.5, burn_in=2)
    numbers, times = np.moveaxis(batch.observations, -1, 0)
    assert (numbers == numbers[:, :1]).all()
    assert_array_equal(np.diff(times), batch.real[:, :-1])
    assert_array_equal(batch.rewards, ((numbers + times / 32) * batch.real)[:, :-1])
    assert_array_equal(batch.extras["value"], numbers)
    memory.update(batch.keys, value=numbers)
    memory.update_priorities(batch.keys, 1 + times[:, 0])


def copy_out(memory):
    for part in [*memory, *pickle.loads(pickle.dumps(memory))]:
        assert_array_equal(part.rewards, episode(part.observations[0, 0]).rewards[part.start :][: len(part)])


@pytest.mark.parametrize("read", [sample_and_update, copy_out])
def test_every_result_is_right_and_neither_thread_starves(read):
    memory, is_done = gwp.EpisodeMemory(max_steps=200, seed=0), threading.Event()
    cases.record(map(episode, range(30)), memory=memory, block_size=4)
    read(memory)

    def keep_reading(reader):
        while not is_done.is_set():
            read(memory)
            n_reads[reader] += 1

    n_reads = [0, 0]
    with ThreadPoolExecutor() as pool:
        readers = [pool.submit(keep_reading, reader) for reader in range(2)]
        try:
            for first in range(30, 3000, 80):  # until both have read, however busy the machine is
                cases.record(map(episode, range(first, first + 80)), memory=memory, block_size=4)
                if min(n_reads) >= 5:
                    break
            assert min(n_reads) >= 5 or any(reader.done() for reader in readers)
        finally:
            is_done.set()
    for reader in readers:
        reader.result()
    assert memory[-1] == episode(first + 79)


def test_threads_record_into_one_memory_and_one_file(tmp_path):
    memory, path = gwp.EpisodeMemory(), tmp_path / "a.db"
    with ThreadPoolExecutor() as pool:
        shares = [map(episode, range(i, 90, 3)) for i in range(3)]
        list(pool.map(lambda share: cases.record(share, memory=memory, path=path, block_size=4), shares))
    for episodes in memory, gwp.load(path):
        assert sorted(episodes, key=lambda each: each.observations[0, 0]) == list(map(episode, range(90)))


class Counting(gym.Env):
    """Shows and pays the number of its steps so far."""

    observation_space = action_space = gym.spaces.Discrete(10**9)
    count = 0

    def reset(self, *, seed=None, options=None):
        return self.count, {}

    def step(self, action):
        self.count += 1
        return self.count, float(self.count), False, False, {}


def test_closing_from_another_thread_keeps_each_step_that_had_returned():
    env, rng = gwp.Recorder(Counting(), block_size=20), np.random.default_rng(0)

    def play():
        while True:
            env.step(env.unwrapped.count)

    with ThreadPoolExecutor() as pool:
        for _ in range(150):
            env.memory.clear()
            first, _ = env.reset()
            env.step(first)
            player = pool.submit(play)
            time.sleep(rng.uniform(0, 3e-4))
            env.close()
            assert isinstance(player.exception(), gym.error.ResetNeeded)
            (stored,) = env.memory
            times = np.arange(first, first + len(stored) + 1)
            assert stored == gwp.Episode(times, times[:-1], times[1:], truncated=True)
            assert times[-1] >= env.unwrapped.count - 1
