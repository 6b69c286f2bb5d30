"""The ways to capture one layer of a vector env. This is the one place that knows Gymnasium's vector attributes."""

import copy
from collections.abc import Sequence
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import vector
from numpy.typing import NDArray

from gym_wrappers_plus.core.autoreset import Mask
from gym_wrappers_plus.core.vector_layer import LayerState
from gym_wrappers_plus.rewind import kinds
from gym_wrappers_plus.rewind.generators import draws_privately, redraw, stream_state
from gym_wrappers_plus.rewind.parts import Hooks, LearnedHooks, left_out_of_state, refusal
from gym_wrappers_plus.rewind.spaces import SPACE_ATTRIBUTES
from gym_wrappers_plus.rewind.vector.state import BatchAttributes

Seeds: TypeAlias = NDArray[np.int64]

# Gymnasium's wrappers: the attributes with a row for each env, those that all envs share, and those that are learnt.
_STATISTICS: dict[type, tuple[Sequence[str], Sequence[str], Sequence[str]]] = {
    vector.RecordEpisodeStatistics: (
        ("episode_start_times", "episode_returns", "episode_lengths", "prev_dones"),
        ("episode_count", "time_queue", "return_queue", "length_queue"),
        (),
    ),
    vector.NormalizeObservation: ((), (), ("obs_rms",)),
    vector.NormalizeReward: (("accumulated_reward", "_prev_dones"), (), ("return_rms",)),
}
_STATELESS_MODULE = "gymnasium.wrappers.vector.vectorize_"
_GOES_OUTSIDE = (vector.DictInfoToList, vector.RecordVideo, vector.HumanRendering)


class VectorPart:
    """One layer's share of a vector's state: arrays with a row for each env, and whatever the envs share."""

    has_streams = False  # known once `restore` has run

    def __init__(self, layer: Any) -> None:
        self.layer = layer

    def capture(self) -> tuple[LayerState, Any]:
        """Return the rows and the shared part."""
        return {}, None

    def restore(self, rows: LayerState, shared: Any, keep_learned: bool) -> None:
        """Go back to what `capture` returned. The rows may have been gathered."""

    def reseed(self, seeds: Seeds) -> None:
        """Redraw the random streams after `restore`, from a seed for each env."""

    def drew_by_chance(self, steps: int) -> Mask | bool:
        """Tell which envs have used a stream in the `steps` steps since `reseed`."""
        return False


def part_of(layer: Any) -> VectorPart:
    """Choose how to capture a layer that has no sub-envs, or raise TypeError."""
    kind = type(layer)
    if hasattr(kind, "get_layer_state"):
        return VectorHooks(layer)
    if kind in _STATISTICS:
        return NamedAttributes(layer, *_STATISTICS[kind])
    if kind.__module__.startswith(_STATELESS_MODULE) and kinds.is_stock(
        type(getattr(layer, "wrapper", layer))
    ):
        return VectorPart(layer)
    if f"{kind.__module__}.{kind.__name__}" == "gymnasium.envs.classic_control.cartpole.CartPoleVectorEnv":
        return CartPoles(layer)
    if isinstance(layer, _GOES_OUTSIDE) or kinds.comes_from(
        kind, "gymnasium.wrappers.vector.array_conversion"
    ):
        raise refusal(layer, "put it outside the Rewindable")
    if isinstance(layer, gym.vector.VectorWrapper):
        return Scalars(layer)
    raise refusal(
        layer,
        "it has no get_layer_state and set_layer_state. Build the envs with vectorization_mode='sync', or with "
        "gwp.vector.ProcessVectorEnv",
    )


class VectorHooks(VectorPart):
    """A layer with the batched hooks. Its streams are the entries whose key starts with "stream"."""

    def __init__(self, layer: Any) -> None:
        super().__init__(layer)
        self._hooks = Hooks(layer)
        self._learned = LearnedHooks(layer) if hasattr(type(layer), "get_learned_state") else None
        self._streams: list[str] | None = None

    def capture(self) -> tuple[LayerState, Any]:
        return self._hooks.capture(), self._learned and self._learned.capture()

    def restore(self, rows: LayerState, shared: Any, keep_learned: bool) -> None:
        self.layer.set_layer_state(rows)
        if self._learned is not None:
            self._learned.restore(shared, keep_learned)
        if self._streams is None:
            self._streams = [key for key in rows if key.startswith("stream")]
            # Another's `reseed_layer` may redraw a stream that it has not named as one.
            is_unnamed = not kinds.is_stock(getattr(self.layer, "reseed_layer", VectorPart))
            self.has_streams = bool(self._streams) or is_unnamed

    def reseed(self, seeds: Seeds) -> None:
        if not hasattr(self.layer, "reseed_layer"):
            raise refusal(self.layer, "it has a random stream, and no reseed_layer(seeds) to redraw it")
        self.layer.reseed_layer(seeds)
        self._as_seeded = self.layer.get_layer_state()

    def drew_by_chance(self, steps: int) -> Mask | bool:
        now, drew = self.layer.get_layer_state(), not self._streams
        for key in self._streams or ():
            changed = now[key] != self._as_seeded[key]
            drew = drew | (changed if changed.ndim == 1 else changed.reshape(len(changed), -1).any(1))
        return drew


class NamedAttributes(VectorPart):
    """A layer whose attributes are known by name."""

    def __init__(
        self, layer: Any, per_env: Sequence[str], shared: Sequence[str], learned: Sequence[str]
    ) -> None:
        super().__init__(layer)
        self._per_env, self._shared, self._learned = per_env, shared, learned

    def capture(self) -> tuple[LayerState, Any]:
        attributes = vars(self.layer)
        shared = {name: copy.copy(attributes[name]) for name in (*self._shared, *self._learned)}
        return {name: attributes[name].copy() for name in self._per_env}, shared

    def restore(self, rows: LayerState, shared: Any, keep_learned: bool) -> None:
        attributes = vars(self.layer)
        attributes.update({name: array.copy() for name, array in rows.items()})
        attributes.update({name: copy.copy(shared[name]) for name in self._shared})
        for name in () if keep_learned else self._learned:  # in place: an evaluation env may share them
            vars(attributes[name]).update(vars(shared[name]))


class CartPoles(VectorPart):
    """Gymnasium's `CartPoleVectorEnv`. One generator serves all envs, and only to start their episodes."""

    has_streams = True

    def capture(self) -> tuple[LayerState, Any]:
        env = self.layer
        rows = {"state": env.state.T.copy(), "steps": env.steps.copy(), "ended": env.prev_done.copy()}
        return rows, (env.np_random.bit_generator.state, env.low, env.high)

    def restore(self, rows: LayerState, shared: Any, keep_learned: bool) -> None:
        env = self.layer
        env.state, env.steps, env.prev_done = (
            rows["state"].T.copy(),
            rows["steps"].copy(),
            rows["ended"].copy(),
        )
        env.np_random.bit_generator.state, env.low, env.high = shared

    def reseed(self, seeds: Seeds) -> None:
        redraw(self.layer.np_random, seeds.item(0))
        self._steps = self.layer.steps.copy()

    def drew_by_chance(self, steps: int) -> Mask | bool:
        restarted: Mask = self.layer.steps != self._steps + steps
        return restarted


class SharedGenerator(VectorPart):
    """The `np_random` of a vector env, from which anybody's wrapper may draw for any env."""

    has_streams = True

    def capture(self) -> tuple[LayerState, Any]:
        return {}, self.layer.np_random.bit_generator.state

    def restore(self, rows: LayerState, shared: Any, keep_learned: bool) -> None:
        self.layer.np_random.bit_generator.state = shared

    def reseed(self, seeds: Seeds) -> None:
        self._as_seeded = redraw(self.layer.np_random, seeds.item(0))

    def drew_by_chance(self, steps: int) -> Mask | bool:
        return bool(stream_state(self.layer.np_random) != self._as_seeded)


class Scalars(VectorPart):
    """Another's wrapper without hooks. Nobody can tell which env an array or a list of its belongs to."""

    def capture(self) -> tuple[LayerState, Any]:
        left_out, scalars = left_out_of_state(self.layer), {}
        for name, value in vars(self.layer).items():
            is_fixture = kinds.is_stateless(value) and not draws_privately(value)
            if name in left_out or name.endswith(SPACE_ATTRIBUTES) or is_fixture:
                continue
            if not kinds.is_atom(type(value)):
                raise refusal(
                    self.layer,
                    f"its attribute {name!r} holds a {type(value).__name__}, which may have a part for each env. "
                    "Give the layer get_layer_state and set_layer_state, or list the name in its not_state if it "
                    "never changes",
                )
            scalars[name] = value
        return {}, BatchAttributes(type(self.layer).__name__, scalars)

    def restore(self, rows: LayerState, shared: Any, keep_learned: bool) -> None:
        attributes = vars(self.layer)
        for name in attributes.keys() - shared.attributes.keys() - left_out_of_state(self.layer):
            if kinds.is_atom(type(attributes[name])) and not name.endswith(SPACE_ATTRIBUTES):
                del attributes[name]
        attributes.update(shared.attributes)
