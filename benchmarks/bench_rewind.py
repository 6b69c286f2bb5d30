"""`Rewindable` against pickle and `deepcopy`, against MuJoCo's and ALE's own copies, and against a step."""

import copy
import pickle
from collections.abc import Iterator
from typing import Any

import ale_py
import gymnasium as gym
import gymnasium_robotics
import mujoco
import numpy as np

import gym_wrappers_plus as gwp
from benchmarks.timing import Row, race
from gym_wrappers_plus.core.layers import layers

gym.register_envs(ale_py)
gym.register_envs(gymnasium_robotics)


class GraphWalk(gym.Env[int, int]):
    """A walk on a fixed graph of 50 nodes and some 200 edges, held as NetworkX holds one."""

    observation_space = action_space = gym.spaces.Discrete(50)

    def __init__(self) -> None:
        self.graph: dict[int, dict[int, dict[str, float]]] = {node: {} for node in range(50)}
        for one, other in np.random.default_rng(0).integers(50, size=(200, 2)).tolist():
            self.graph[one][other] = self.graph[other][one] = {"weight": one / 50}

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self.node = 0
        return self.node, {}

    def step(self, action: int) -> Any:
        edge, self.node = self.graph[self.node].get(action), int(action)
        return self.node, edge["weight"] if edge else -1.0, False, False, {}


def started(env: gym.Env[Any, Any], steps: int = 2) -> gwp.Rewindable:
    env = gwp.Rewindable(env)
    env.reset(seed=0)
    env.action_space.seed(0)
    for _ in range(steps):
        env.step(env.action_space.sample())
    return env


def against_pickle(id: str) -> Row:
    env = started(gym.make(id))
    ours, peer = race(lambda: env.set_state(env.get_state()), lambda: pickle.loads(pickle.dumps(env.env, -1)))
    return Row(f"get_state + set_state, {id}", ours, "a pickle round trip", peer)


def against_pickled_attributes(id: str) -> Row:
    """Most of a pickle's time goes to the spaces and the spec, which a careful user would leave out."""
    env = started(gym.make(id))
    fixed = gym.Space | gym.Env | gym.envs.registration.EnvSpec | dict
    attributes = [vars(layer) for layer in layers(started(gym.make(id)).env)]
    names = [[name for name, value in each.items() if not isinstance(value, fixed)] for each in attributes]

    def round_trip() -> None:
        saved = pickle.dumps(
            [{name: each[name] for name in kept} for each, kept in zip(attributes, names, strict=True)], -1
        )
        for each, loaded in zip(attributes, pickle.loads(saved), strict=True):
            each.update(loaded)

    ours, peer = race(lambda: env.set_state(env.get_state()), round_trip)
    return Row(
        f"get_state + set_state, {id}", ours, "a pickle round trip, without spaces and spec", peer, goal=6
    )


def expansion(id: str, seed: int | None) -> Row:
    """What a tree search does for each new node."""
    env = started(gym.make(id))
    root, parent = env.get_state(), pickle.dumps(env.env, -1)

    def expand() -> None:
        env.set_state(root, seed=seed)
        env.step(1)
        env.get_state()

    def expand_by_pickle() -> None:
        child = pickle.loads(parent)
        child.step(1)
        pickle.dumps(child, -1)

    ours, peer = race(expand, expand_by_pickle)
    call = "set_state" if seed is None else "set_state(seed=)"
    return Row(f"{call} + step + get_state, {id}", ours, "pickle's loads + step + dumps", peer)


def graph_rows() -> Iterator[Row]:
    env = started(GraphWalk())
    ours, copied, pickled = race(
        lambda: env.set_state(env.get_state()),
        lambda: copy.deepcopy(env.env),
        lambda: pickle.loads(pickle.dumps(env.env, -1)),
    )
    work = "get_state + set_state, an env with a fixed graph of 50 nodes"
    yield Row(work, ours, "one deepcopy", copied, goal=2)
    yield Row(work, ours, "a pickle round trip", pickled)


def mujoco_row(id: str) -> Row:
    env = started(gym.make(id), steps=30)  # by when it touches the floor
    model, data = env.unwrapped.model, env.unwrapped.data
    spare = mujoco.MjData(model)

    def copy_out_and_back() -> None:
        mujoco.mj_copyData(spare, model, data)
        mujoco.mj_copyData(data, model, spare)

    ours, peer = race(lambda: env.set_state(env.get_state()), copy_out_and_back)
    return Row(
        f"get_state + set_state, {id}", ours, "mj_copyData into preallocated data, and back", peer, goal=0.5
    )


def stock_ale_row() -> Row:
    env = started(gym.make("ALE/Pong-v5", obs_type="ram"))
    ale = env.unwrapped.ale.interface
    ours, peer = race(
        lambda: env.set_state(env.get_state()), lambda: ale.restoreState(ale.cloneState(include_rng=True))
    )
    return Row("get_state + set_state, ALE/Pong-v5 RAM, sticky", ours, "cloneState + restoreState", peer)


def vector_row(id: str, goal: float | None) -> Row:
    envs, plain = gwp.vector.Rewindable(gym.make_vec(id, 1024)), gym.make_vec(id, 1024)
    envs.reset(seed=0)
    plain.reset(seed=0)
    batches = np.random.default_rng(0).integers(plain.single_action_space.n, size=(32, 1024))

    def rewind() -> None:
        for _ in batches:
            envs.set_state(envs.get_state())

    def step() -> None:
        for actions in batches:
            plain.step(actions)

    ours, peer = race(rewind, step, per_call=len(batches))
    return Row(f"vector get_state + set_state, 1,024 of {id}", ours, "a step of the same envs", peer, goal)


def rows() -> Iterator[Row]:
    yield against_pickled_attributes("CartPole-v1")
    for id in ("CartPole-v1", "R2-CartPole-v0", "R2-Connect4-v0", "History-Pendulum-v0", "Taxi-v4"):
        yield against_pickle(id)
    yield expansion("R2-CartPole-v0", None)
    yield expansion("CartPole-v1", 1)
    yield expansion("R2-Connect4-v0", 1)
    yield from graph_rows()
    yield mujoco_row("Humanoid-v5")
    yield mujoco_row("PointMaze_UMaze-v3")
    yield stock_ale_row()
    yield vector_row("Connect4-v0", goal=1)
    yield vector_row("BinPacking-v0", goal=1)
    yield vector_row("R2-Connect4-v0", goal=1)
