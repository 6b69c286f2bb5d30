import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gym_wrappers_plus as gwp
from gym_wrappers_plus.experience.atomic import at_once
from gym_wrappers_plus.experience.copying import pack_runs, put_rows, take_runs, take_windows
from gym_wrappers_plus.experience.storage.columns import Column, Move, close_gaps
from tests.experience.cases import numbered


@pytest.mark.parametrize("shape", [(), (2,)])
def test_a_ring_holds_what_a_list_does(shape):
    rng = np.random.default_rng(0)
    ring, first_row, held = Column(shape, np.dtype(np.int64), 40), 0, []
    for _ in range(600):
        new = rng.integers(10**6, size=(rng.integers(0, 40 - len(held) + 1), *shape))
        ring.write(first_row + len(held), new)
        held += new.tolist()
        edges = np.sort(rng.choice(len(held) + 1, min((len(held) + 1) // 2, rng.integers(4)) * 2, False))
        lengths = edges[1::2] - edges[::2]
        runs = np.stack([first_row + edges[::2], lengths.cumsum() - lengths, lengths], 1)
        first_row, moves = close_gaps(list(map(Move._make, runs.tolist())), 40)
        at_once(*ring.moving(moves))
        held = [row for first, stop in edges.reshape(-1, 2) for row in held[first:stop]]
        assert ring.take(first_row + np.arange(len(held))).tolist() == held
        assert ring.export(first_row, len(held)) == np.array(held, np.int64).tobytes()


def test_rings_that_have_wrapped_grow_and_shrink():
    rng, memory, episodes = np.random.default_rng(0), gwp.EpisodeMemory(max_episodes=3, seed=0), []
    for number in range(300):
        episodes.append(numbered(number, int(rng.choice([2, 30, 400], p=[0.6, 0.3, 0.1]))))
        memory.store(episodes[-1])
        assert memory[:] == episodes[-3:]
        batch = memory.sample_unrolls(40, unroll=3, target=None, alpha=number % 2)
        expected = [episodes[i].rewards[t] for i, t in batch.observations[batch.real]]
        assert (
            batch.rewards[batch.real[:, :-1]].tolist()
            == np.compress(batch.real.nonzero()[1] < 3, expected).tolist()
        )


@pytest.mark.parametrize("shape", [(), (0,), (7,), (3, 28)])
@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float64])
def test_the_copying_kernels_equal_numpys_indexing(shape, dtype):
    rng = np.random.default_rng(0)
    column = rng.integers(100, size=(900, *shape)).astype(dtype)
    rows = rng.permutation(890)[:700]
    for offsets, width in itertools.product([[0, 1, 2, 3], [0, 1, 1, 3]], [0, 2, 4]):
        windows = np.arange(-450, 440)[:, None] + offsets
        assert_array_equal(take_windows(column, windows, width), column[windows[:, :width]], strict=True)
    expected, values = column.copy(), column[:700].copy()
    expected[rows] = values
    put_rows(column, rows, values)
    assert_array_equal(column, expected)
    other, edges = np.arange(900), np.array([0, 1, 40, 900])
    runs = [column[a:b].tobytes() + other[a:b].tobytes() for a, b in itertools.pairwise(edges)]
    assert list(map(bytes, pack_runs([column, other], edges))) == runs
    taken = take_runs(column, np.array([500, 3]), edges[:3])
    assert_array_equal(taken, column[[500, *range(3, 42)]], strict=True)


def test_a_view_that_is_held_elsewhere_outlasts_a_resize():
    column = Column((), np.dtype(np.int64), 10)
    column.write(0, np.arange(10))
    view = column.data[2:]
    column.allocate(10**6)
    assert view.tolist() == column.data[2:].tolist() == list(range(2, 10))
    assert not np.shares_memory(view, column.data)
