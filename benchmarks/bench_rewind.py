"""`Rewindable` against `deepcopy`, and against MuJoCo's and ALE's own copies."""

import copy
from collections.abc import Iterator

import ale_py
import gymnasium as gym

import gym_wrappers_plus as gwp
from benchmarks.timing import Row, race

gym.register_envs(ale_py)


def started(id: str, **kwargs: object) -> gwp.Rewindable:
    env = gwp.Rewindable(gym.make(id, **kwargs))
    env.reset(seed=0)
    env.action_space.seed(0)
    for _ in range(2):
        env.step(env.action_space.sample())
    return env


def against_deepcopy(id: str, goal: float | None = None) -> Row:
    env = started(id)
    ours, peer = race(lambda: env.set_state(env.get_state()), lambda: copy.deepcopy(copy.deepcopy(env.env)))
    return Row(f"get_state + set_state, {id}", ours, "two deepcopies", peer, goal)


def expansion(id: str, seed: int | None) -> Row:
    """What a tree search does for each new node."""
    env = started(id)
    root, parent = env.get_state(), copy.deepcopy(env.env)

    def expand() -> None:
        env.set_state(root, seed=seed)
        env.step(1)
        env.get_state()

    ours, peer = race(expand, lambda: copy.deepcopy(parent).step(1))
    call = "set_state" if seed is None else "set_state(seed=)"
    return Row(f"{call} + step + get_state, {id}", ours, "deepcopy + step", peer)


def mujoco_row(id: str) -> Row:
    import mujoco

    env = started(id)
    model, data = env.unwrapped.model, env.unwrapped.data
    ours, peer = race(
        lambda: env.set_state(env.get_state()), lambda: mujoco.mj_copyData(data, model, copy.copy(data))
    )
    return Row(f"get_state + set_state, {id}", ours, "copy of MjData + mj_copyData", peer)


def stock_ale_row() -> Row:
    env = started("ALE/Pong-v5", obs_type="ram")
    ale = env.unwrapped.ale.interface
    ours, peer = race(
        lambda: env.set_state(env.get_state()), lambda: ale.restoreState(ale.cloneState(include_rng=True))
    )
    return Row("get_state + set_state, ALE/Pong-v5 RAM, sticky", ours, "cloneState + restoreState", peer)


def rows() -> Iterator[Row]:
    yield against_deepcopy("CartPole-v1", goal=20)
    yield against_deepcopy("R2-CartPole-v0", goal=20)
    for id in ("R2-Connect4-v0", "R2-OpenSpiel-v0", "History-Pendulum-v0", "Taxi-v4"):
        yield against_deepcopy(id)
    yield expansion("R2-CartPole-v0", None)
    yield expansion("R2-Connect4-v0", 1)
    yield mujoco_row("Humanoid-v5")
    yield stock_ale_row()
