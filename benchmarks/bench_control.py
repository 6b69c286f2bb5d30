"""The control wrappers against Gymnasium's, as overhead on an env that does nothing."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import wrappers
from gymnasium.spaces import Box
from gymnasium.vector.utils import batch_space

import gym_wrappers_plus as gwp
from benchmarks.timing import Row, race

FLOATS = Box(-10, 10, (17,), np.float32)
TORQUES = Box(-2, 2, (6,), np.float32)
IMAGE = Box(0, 255, (84, 84), np.uint8)
MEAN, STD = np.ones(17, np.float32), np.full(17, 2, np.float32)
STEPS = 20  # in one timed call, so that the call itself does not count

Wrap = Callable[[Any], Any]


class Idle(gym.Env[Any, Any]):
    def __init__(self, space: gym.Space[Any]) -> None:
        self.observation_space, self.action_space = space, TORQUES
        self.observation = space.sample()

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self.observation, {}

    def step(self, action: Any) -> Any:
        return self.observation, 1.0, False, False, {}


class IdleVector(gym.vector.VectorEnv[Any, Any, Any]):
    def __init__(self, space: gym.Space[Any], num_envs: int) -> None:
        self.metadata = {"autoreset_mode": gym.vector.AutoresetMode.NEXT_STEP}
        self.num_envs, self.single_observation_space, self.single_action_space = num_envs, space, TORQUES
        self.observation_space, self.action_space = (
            batch_space(space, num_envs),
            batch_space(TORQUES, num_envs),
        )
        self.observations, self.rewards = self.observation_space.sample(), np.ones(num_envs)
        self.nobody = np.zeros(num_envs, np.bool_)

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        return self.observations, {}

    def step(self, actions: Any) -> Any:
        return self.observations, self.rewards, self.nobody, self.nobody, {}


def stepper(env: Any) -> Callable[[], None]:
    env.reset(seed=0)
    env.action_space.seed(0)
    actions, step = [env.action_space.sample() for _ in range(STEPS)], env.step

    def run() -> None:
        for action in actions:
            step(action)

    return run


def overhead(work: str, bare: Any, ours: Wrap, name: str, peer: Wrap, goal: float | None = None) -> Row:
    floor, our_time, peer_time = race(*map(stepper, (bare, ours(bare), peer(bare))), per_call=STEPS)
    return Row(f"{work}, overhead", our_time - floor, name, peer_time - floor, goal)


def normalize() -> Row:
    def stock(env: Any) -> Any:
        env = wrappers.NormalizeObservation(
            wrappers.ClipAction(wrappers.RescaleAction(env, np.float32(-1), np.float32(1)))
        )
        env.update_running_mean = False
        return env

    return overhead(
        "NormalizeBox with statistics",
        Idle(FLOATS),
        lambda env: gwp.NormalizeBox(env, obs_mean=MEAN, obs_std=STD),
        "RescaleAction + ClipAction + frozen NormalizeObservation",
        stock,
        goal=2,
    )


class NumpyNormalize(gym.vector.VectorWrapper[Any, Any, Any, Any, Any]):
    """The same maths in float32, unchecked and in place. Tiled coefficients spare NumPy its slow broadcasting."""

    def __init__(self, env: Any, tiled: bool) -> None:
        super().__init__(env)
        rows = (env.num_envs if tiled else 1, 1)
        self.mean, self.gain = np.tile(MEAN, rows), np.tile(1 / STD, rows)
        self.middle = np.tile((TORQUES.high + TORQUES.low) / 2, rows)
        self.radius = np.tile((TORQUES.high - TORQUES.low) / 2, rows)
        self.action_space = batch_space(Box(-1, 1, TORQUES.shape, np.float32), env.num_envs)

    def step(self, actions: Any) -> Any:
        points = actions.clip(-1, 1)
        points *= self.radius
        points += self.middle
        observations, *rest = self.env.step(points)
        observations = observations - self.mean
        observations *= self.gain
        return observations, *rest


def vector_normalize(num_envs: int, tiled: bool, goal: float | None = None) -> Row:
    return overhead(
        f"NormalizeBox with statistics, {num_envs:,} envs",
        IdleVector(FLOATS, num_envs),
        lambda env: gwp.vector.NormalizeBox(env, obs_mean=MEAN, obs_std=STD),
        "NumPy with tiled coefficients" if tiled else "plain NumPy",
        lambda env: NumpyNormalize(env, tiled),
        goal,
    )


class HandNormalize(gym.Wrapper[Any, Any, Any, Any]):
    """`NumpyNormalize` for one env."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.action_space = Box(-1, 1, TORQUES.shape, np.float32)
        self.gain = 1 / STD
        self.middle, self.radius = (TORQUES.high + TORQUES.low) / 2, (TORQUES.high - TORQUES.low) / 2

    def step(self, action: Any) -> Any:
        point = np.minimum(np.maximum(action, self.action_space.low), self.action_space.high)
        observation, *rest = self.env.step(point * self.radius + self.middle)
        return (observation - MEAN) * self.gain, *rest


class HandGrid(gym.ActionWrapper[Any, Any, Any]):
    """Looks an action up in a table of them all, and hands on a view of the table."""

    def __init__(self, env: Any, bins: int) -> None:
        super().__init__(env)
        values = np.linspace(-2, 2, bins, dtype=np.float32)
        self.table = np.array(list(itertools.product(values, repeat=TORQUES.low.size)))
        self.action_space = gym.spaces.Discrete(len(self.table))

    def action(self, action: Any) -> Any:
        return self.table[action]


class NumpyGrid(gym.vector.VectorWrapper[Any, Any, Any, Any, Any]):
    """Unravels each batch of actions, or looks it up in a table of every action, as only a small grid allows."""

    def __init__(self, env: Any, bins: int, with_table: bool) -> None:
        super().__init__(env)
        self.shape, self.values = (bins,) * TORQUES.low.size, np.linspace(-2, 2, bins, dtype=np.float32)
        self.action_space = batch_space(gym.spaces.Discrete(np.prod(self.shape)), env.num_envs)
        self.table = self.unravel(np.arange(np.prod(self.shape))) if with_table else None

    def unravel(self, actions: Any) -> Any:
        return self.values.take(np.stack(np.unravel_index(actions, self.shape), axis=1))

    def step(self, actions: Any) -> Any:
        return self.env.step(
            self.unravel(actions) if self.table is None else self.table.take(actions, axis=0)
        )


def vector_discretize(bins: int, with_table: bool, goal: float | None = None) -> Row:
    return overhead(
        f"DiscretizeBox({bins}) on 6 dimensions, 1,024 envs",
        IdleVector(FLOATS, 1024),
        lambda env: gwp.vector.DiscretizeBox(env, bins),
        "a table of every action, unchecked" if with_table else "`np.unravel_index` and a lookup",
        lambda env: NumpyGrid(env, bins, with_table),
        goal,
    )


def rows() -> Iterator[Row]:
    yield overhead(
        "DiscretizeBox(5) on 6 dimensions",
        Idle(FLOATS),
        lambda env: gwp.DiscretizeBox(env, 5),
        "DiscretizeAction",
        lambda env: wrappers.DiscretizeAction(env, 5),
        goal=3,
    )
    yield overhead(
        "DiscretizeBox(5) on 6 dimensions",
        Idle(FLOATS),
        lambda env: gwp.DiscretizeBox(env, 5),
        "a table of every action, unchecked",
        lambda env: HandGrid(env, 5),
    )
    yield overhead(
        "DiscretizeBox(5, multidiscrete=True) on 6 dimensions",
        Idle(FLOATS),
        lambda env: gwp.DiscretizeBox(env, 5, multidiscrete=True),
        "DiscretizeAction",
        lambda env: wrappers.DiscretizeAction(env, 5, multidiscrete=True),
    )
    yield vector_discretize(5, with_table=False, goal=2)
    yield vector_discretize(5, with_table=True)
    yield vector_discretize(21, with_table=False)
    yield normalize()
    yield overhead(
        "NormalizeBox with statistics",
        Idle(FLOATS),
        lambda env: gwp.NormalizeBox(env, obs_mean=MEAN, obs_std=STD),
        "plain NumPy",
        HandNormalize,
    )
    yield vector_normalize(16, tiled=True)
    yield vector_normalize(1024, tiled=False)
    yield vector_normalize(1024, tiled=True, goal=2)
