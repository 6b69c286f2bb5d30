"""If these fail, Python or NumPy has changed how it stores a generator: see rewind/values/raw_memory.py."""

# ruff: noqa: NPY002 (the global generator is under test)

import pickle
import random

import numpy as np
import pytest

from gym_wrappers_plus.rewind.values.generators import get_generator_state, set_generator_state, stream_reader
from gym_wrappers_plus.rewind.values.raw_memory import global_generators, seeded_global_state
from tests.helpers import assert_same


def test_the_memory_of_the_global_generators_is_their_whole_state():
    np.random.seed(1)
    random.seed(1)
    np.random.randn(), random.gauss()  # each leaves a spare normal
    by_accessors, saved = (np.random.get_state(), random.getstate()), global_generators().read()

    global_generators().write(seeded_global_state(12345))
    _, _, *numpy_rest = np.random.get_state()
    _, (*_, python_index), python_spare = random.getstate()
    assert (numpy_rest, python_index, python_spare) == ([624, 0, 0.0], 624, None)

    global_generators().write(saved)
    assert_same((np.random.get_state(), random.getstate()), by_accessors)


def test_the_memory_of_a_pcg64_is_its_whole_state_and_pickles_as_numpys_dict():
    first, second = np.random.default_rng(1), np.random.default_rng(2)
    first.integers(9, dtype=np.uint32)  # which leaves 32 spare bits
    expected, saved = first.bit_generator.state, get_generator_state(first)
    set_generator_state(second, saved)
    first.random(3)  # which must not move the second
    unpickled_stream, _ = pickle.loads(pickle.dumps(saved))
    assert second.bit_generator.state == unpickled_stream == expected


def test_the_state_of_a_pcg64_is_not_written_into_another_bit_generator():
    with pytest.raises(ValueError, match="does not fit a Philox"):
        set_generator_state(
            np.random.Generator(np.random.Philox()), get_generator_state(np.random.default_rng())
        )


@pytest.mark.parametrize("bits", [np.random.PCG64, np.random.MT19937])
def test_every_draw_shows(bits):
    generator = np.random.Generator(bits(0))
    read, seen = stream_reader(generator), []
    for _ in range(4):  # every second draw takes only the spare bits
        assert read() == read() not in seen
        seen.append(read())
        generator.integers(9, dtype=np.uint32)
