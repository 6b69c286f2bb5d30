"""The control wrappers against Gymnasium's, as overhead on an env that does nothing, and OpenSpiel against Shimmy."""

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


def history(what: str, space: gym.Space[Any], length: int, goal: float | None = None) -> Row:
    return overhead(
        f"History({length}) on {what}",
        Idle(space),
        lambda env: gwp.History(env, length),
        "FrameStackObservation + FlattenObservation",
        lambda env: wrappers.FlattenObservation(
            wrappers.FrameStackObservation(env, length, padding_type="zero")
        ),
        goal,
    )


def normalize(num_envs: int | None, goal: float | None = None) -> Row:
    ours, theirs = (gwp, wrappers) if num_envs is None else (gwp.vector, wrappers.vector)

    def stock(env: Any) -> Any:
        env = theirs.NormalizeObservation(
            theirs.ClipAction(theirs.RescaleAction(env, np.float32(-1), np.float32(1)))
        )
        env.update_running_mean = False
        return env

    return overhead(
        "NormalizeBox with statistics" + (f", {num_envs:,} envs" if num_envs else ""),
        Idle(FLOATS) if num_envs is None else IdleVector(FLOATS, num_envs),
        lambda env: ours.NormalizeBox(env, obs_mean=np.ones(17), obs_std=np.full(17, 2.0)),
        "RescaleAction + ClipAction + frozen NormalizeObservation",
        stock,
        goal,
    )


class ShiftedStack(gym.vector.VectorWrapper[Any, Any, Any, Any, Any]):
    """SB3's frame stack on a Gymnasium vector env, for which Gymnasium has none."""

    def __init__(self, env: Any, length: int) -> None:
        from stable_baselines3.common.vec_env.stacked_observations import StackedObservations

        super().__init__(env)
        self.stack = StackedObservations(env.num_envs, length, env.single_observation_space, "first")
        self.infos: list[dict[str, Any]] = [{}] * env.num_envs

    def step(self, actions: Any) -> Any:
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        stacked, _ = self.stack.update(observations, terminated | truncated, self.infos)
        return stacked, rewards, terminated, truncated, infos


def vector_history(what: str, space: gym.Space[Any], length: int, num_envs: int) -> Row:
    return overhead(
        f"History({length}) on {what}, {num_envs:,} envs",
        IdleVector(space, num_envs),
        lambda env: gwp.vector.History(env, length),
        "SB3's StackedObservations",
        lambda env: ShiftedStack(env, length),
    )


def discretize_each(env: Any) -> Any:
    single = wrappers.DiscretizeAction(Idle(FLOATS), 5)
    return wrappers.vector.TransformAction(
        env,
        lambda actions: np.stack([single.action(action) for action in actions]),
        batch_space(single.action_space, env.num_envs),
        single.action_space,
    )


def openspiel(game: str) -> Row:
    """Whole games of random legal moves on both sides."""
    from shimmy.openspiel_compatibility import OpenSpielCompatibilityV0

    env, stock = gym.make("OpenSpiel-v0", game=game), OpenSpielCompatibilityV0(game_name=game)
    rng = np.random.default_rng(0)

    def pick(mask: Any) -> int:
        legal = mask.nonzero()[0]
        return int(legal[int(rng.random() * len(legal))])

    def ours() -> None:
        info, is_over = env.reset()[1], False
        while not is_over:
            _, _, is_over, _, info = env.step(pick(info["action_mask"]))

    def peer() -> None:
        stock.reset()
        while not stock.game_state.is_terminal():
            stock.step(pick(stock.last()[4]["action_mask"]))

    our_time, peer_time = race(ours, peer)
    return Row(f"OpenSpiel-v0, a random game of {game}", our_time, "Shimmy's own env", peer_time)


def rows() -> Iterator[Row]:
    yield history("17 floats", FLOATS, 4, goal=4)
    yield history("17 floats", FLOATS, 256)
    yield history("84x84 images", IMAGE, 4)
    yield history("a Dict", gym.spaces.Dict(position=FLOATS, cell=gym.spaces.Discrete(9)), 4)
    yield vector_history("17 floats", FLOATS, 4, 16)
    yield vector_history("17 floats", FLOATS, 4, 1024)
    yield vector_history("84x84 images", IMAGE, 4, 64)
    yield overhead(
        "DiscretizeBox(5) on 6 dimensions",
        Idle(FLOATS),
        lambda env: gwp.DiscretizeBox(env, 5),
        "DiscretizeAction",
        lambda env: wrappers.DiscretizeAction(env, 5),
        goal=3,
    )
    yield overhead(
        "DiscretizeBox(5, multidiscrete=True) on 6 dimensions",
        Idle(FLOATS),
        lambda env: gwp.DiscretizeBox(env, 5, multidiscrete=True),
        "DiscretizeAction",
        lambda env: wrappers.DiscretizeAction(env, 5, multidiscrete=True),
    )
    yield overhead(
        "DiscretizeBox(5) on 6 dimensions, 1,024 envs",
        IdleVector(FLOATS, 1024),
        lambda env: gwp.vector.DiscretizeBox(env, 5),
        "DiscretizeAction on each env's action",
        discretize_each,
    )
    yield normalize(None, goal=2)
    yield normalize(1024)
    yield openspiel("tic_tac_toe")
    yield openspiel("othello")
