"""What a NumPy generator's `spawn` depends on: a seed sequence, which lies beside the state of its stream."""

import operator
from typing import Any, TypeAlias

from numpy.random import BitGenerator, SeedSequence
from numpy.random.bit_generator import ISpawnableSeedSequence

SpawnState: TypeAlias = tuple[Any, ...] | None  # the `_FIELDS`, or None for a generator that cannot spawn

_FIELDS = ("entropy", "spawn_key", "pool_size", "n_children_spawned")
_read_fields = operator.attrgetter(*_FIELDS)


def get_spawn_state(bits: BitGenerator) -> SpawnState:
    """Return what decides the next children of a bit generator."""
    try:
        return _read_fields(bits.seed_seq)
    except AttributeError:
        return None


def set_spawn_state(bits: BitGenerator, state: SpawnState) -> None:
    """Make a bit generator spawn the children that one would have when `get_spawn_state` read it."""
    try:
        is_there = _read_fields(bits.seed_seq) == state
    except (AttributeError, ValueError):  # it cannot spawn, or the entropies are arrays
        is_there = False
    if state and not is_there:
        set_stream_and_seed(bits, bits.state, _seed_sequence(state))


def set_stream_and_seed(bits: Any, stream: Any, seed: Any) -> None:
    """Set `bits.state` and `bits.seed_seq`. Only unpickling can replace the latter."""
    bits.__setstate__((stream, seed))


class LazySeed(ISpawnableSeedSequence):
    """Stands in for `SeedSequence(entropy)`, which takes longer to build than the rest of a redraw."""

    spawn_key, pool_size, n_children_spawned = (), 4, 0

    def __init__(self, entropy: int) -> None:
        self.entropy = entropy

    def spawn(self, n_children: int) -> Any:
        children = _seed_sequence(_read_fields(self)).spawn(n_children)
        self.n_children_spawned += n_children
        return children

    def generate_state(self, *arguments: Any, **keywords: Any) -> Any:
        return SeedSequence(self.entropy).generate_state(*arguments, **keywords)


def _seed_sequence(state: tuple[Any, ...]) -> SeedSequence:
    return SeedSequence(**dict(zip(_FIELDS, state, strict=True)))
