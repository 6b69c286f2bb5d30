"""What a recording says about its env and its writers, as JSON."""

import dataclasses
import json
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces
from gymnasium.envs.registration import EnvSpec, WrapperSpec

from gym_wrappers_plus.experience.players import known_payoffs
from gym_wrappers_plus.experience.schema import Schema, check_recordable_size


class EnvInfo(NamedTuple):
    """What every writer of a file must agree on."""

    id: str | None
    observation_space: Space[Any]
    action_space: Space[Any]

    @classmethod
    def from_json(cls, text: str | bytes) -> "EnvInfo":
        """Read what `to_json` wrote."""
        data = json.loads(text)
        return cls(
            data["id"],
            _space_from_data(data["observation_space"]),
            _space_from_data(data["action_space"]),
        )

    def to_json(self) -> str:
        """Write the ID and the spaces."""
        observations, actions = map(_space_to_data, (self.observation_space, self.action_space))
        return json.dumps({"id": self.id, "observation_space": observations, "action_space": actions})

    def schema(self) -> Schema:
        """Describe the observations and the actions."""
        return Schema.of_spaces("Recorder", self.observation_space, self.action_space)

    def __str__(self) -> str:
        return f"{self.id or 'an env with no ID'} ({self.observation_space}, {self.action_space})"


class WriterInfo(NamedTuple):
    """What the writers of one file may differ in."""

    spec: dict[str, Any] | None  # of the env under the recorder
    payoffs: str | None

    @classmethod
    def of(cls, spec: EnvSpec | None, payoffs: str | None) -> "WriterInfo":
        """Describe an env. What JSON cannot hold becomes the name of its type."""
        return cls(_plain(spec), payoffs)

    @classmethod
    def from_json(cls, text: str | bytes) -> "WriterInfo":
        """Read what `to_json` wrote."""
        spec = dict(json.loads(text) or {})
        payoffs = known_payoffs(spec.pop("payoffs", None))
        return cls(spec or None, payoffs)

    def to_json(self) -> str:
        """Write the spec, with the payoffs as one more entry."""
        return json.dumps((self.spec or {}) | {"payoffs": self.payoffs} if self.payoffs else self.spec)


def _plain(value: Any) -> Any:
    if isinstance(value, EnvSpec | WrapperSpec):
        return {
            field.name: _plain(getattr(value, field.name))
            for field in dataclasses.fields(value)
            if field.init
        }
    if isinstance(value, dict):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, np.ndarray):
        return _plain(value.tolist())
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    return value if isinstance(value, str | int | float | None) else type(value).__name__


def _space_to_data(space: Any) -> dict[str, Any]:
    """Describe a space in terms that JSON can hold."""
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "spaces": [[key, _space_to_data(inner)] for key, inner in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "spaces": [_space_to_data(inner) for inner in space]}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    dtype = {"dtype": space.dtype.name}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)} | dtype
    if isinstance(space, spaces.MultiDiscrete):
        return {"type": "MultiDiscrete", "nvec": space.nvec.tolist(), "start": space.start.tolist()} | dtype
    low, high = (
        each.item(0) if len(np.unique(each)) == 1 else each.tolist() for each in (space.low, space.high)
    )
    return {"type": "Box", "shape": list(space.shape), "low": low, "high": high} | dtype


def _space_from_data(data: dict[str, Any]) -> Space[Any]:
    """Rebuild what `_space_to_data` described."""
    match data["type"]:
        case "Dict":
            return spaces.Dict([(key, _space_from_data(inner)) for key, inner in data["spaces"]])
        case "Tuple":
            return spaces.Tuple(map(_space_from_data, data["spaces"]))
        case "MultiBinary":
            return spaces.MultiBinary(data["n"])
        case "Discrete":
            return spaces.Discrete(data["n"], start=data["start"], dtype=data["dtype"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(data["nvec"], start=data["start"], dtype=data["dtype"])
        case "Box":
            check_recordable_size(data["shape"])
            low, high = (np.full(data["shape"], data[bound], data["dtype"]) for bound in ("low", "high"))
            return spaces.Box(low, high, dtype=data["dtype"])
    raise ValueError(f"no space is called {data['type']!r}")
