"""Connect Four against a random opponent, beside OpenSpiel and pgx. A step is two moves, resets included."""

import itertools
import random
from collections.abc import Callable, Iterator

import gymnasium as gym
import numpy as np

from benchmarks.timing import Row, race

GAMES = 200


def scripts() -> list[list[int]]:
    """For each game, the columns that the agent tries in turn, so that choosing a legal move costs little."""
    return np.random.default_rng(0).integers(7, size=(GAMES, 400)).tolist()


def our_games(id: str) -> Callable[[], int]:
    env = gym.make(f"gym_wrappers_plus:{id}", opponent="random")
    env.reset(seed=0)
    wishes = scripts()

    def play() -> int:
        steps = 0
        for columns in wishes:
            mask = env.reset()[1]["action_mask"]
            for column in columns:
                if mask[column]:
                    _, _, over, _, info = env.step(column)
                    mask, steps = info["action_mask"], steps + 1
                    if over:
                        break
        return steps

    return play


def openspiel_games(with_observer: bool) -> Callable[[], int]:
    import pyspiel
    from open_spiel.python.observation import make_observation

    game, choose, wishes = pyspiel.load_game("connect_four"), random.Random(0).choice, scripts()
    observer = make_observation(game)

    def look(state: pyspiel.State) -> tuple[np.ndarray, np.ndarray]:
        mask = np.array(state.legal_actions_mask(0), np.int8)
        if not with_observer:
            return np.array(state.observation_tensor(0), np.float32), mask
        observer.set_from(state, 0)  # writes into a NumPy buffer, and skips the list
        return observer.tensor.copy(), mask

    def play() -> int:
        steps = 0
        for columns in wishes:
            state = game.new_initial_state()
            _, mask = look(state)
            for column in columns:
                if mask[column]:
                    state.apply_action(column)
                    if not state.is_terminal():
                        state.apply_action(choose(state.legal_actions()))
                    (_, mask), _, steps = look(state), state.player_return(0), steps + 1
                    if state.is_terminal():
                        break
        return steps

    return play


def action_batches(n: int) -> Iterator[np.ndarray]:
    return itertools.cycle(np.random.default_rng(0).integers(7, size=(101, n)))


def our_vector(id: str, n: int, **kwargs: object) -> Callable[[], object]:
    env, actions = gym.make_vec(f"gym_wrappers_plus:{id}", n, opponent="random", **kwargs), action_batches(n)
    env.reset(seed=0)
    return lambda: env.step(next(actions))


def pgx_vector(n: int) -> Callable[[], object]:
    import jax
    import jax.numpy as jnp
    import pgx

    env, actions = pgx.make("connect_four"), action_batches(n)

    def turn(state: pgx.State, action: jax.Array, key: jax.Array) -> tuple[pgx.State, tuple[jax.Array, ...]]:
        agent, after = state.current_player, env.step(state, action)
        replied = env.step(after, jax.random.categorical(key, jnp.log(after.legal_action_mask)))
        reward = after.rewards[agent] + replied.rewards[agent]
        state = jax.tree.map(lambda new, old: jnp.where(replied.terminated, new, old), env.init(key), replied)
        return state, (
            state.observation.astype(jnp.float32),
            reward,
            replied.terminated,
            state.legal_action_mask,
        )

    @jax.jit
    def batch_turn(states: pgx.State, key: jax.Array, moves: jax.Array) -> tuple:
        keys = jax.random.split(key, n + 1)
        states, outputs = jax.vmap(turn)(states, moves, keys[1:])
        return states, keys[0], outputs

    key = jax.random.key(0)
    states = jax.vmap(env.init)(jax.random.split(key, n))

    def step() -> object:
        nonlocal states, key
        states, key, outputs = batch_turn(states, key, next(actions))
        return [np.asarray(output) for output in outputs]

    return step


def rows() -> Iterator[Row]:
    sides = our_games("R2-Connect4-v0"), openspiel_games(False), openspiel_games(True)
    steps = [np.mean([side() for _ in range(20)]) for side in sides]
    ours, usual, quickest = np.divide(race(*sides), steps)
    yield Row("`R2-Connect4-v0`, a step", ours, "OpenSpiel, `observation_tensor`", usual, 2)
    yield Row("`R2-Connect4-v0`, a step", ours, "OpenSpiel, its NumPy observer", quickest, 2)
    for n in (16, 1024, 16384):
        plain, ranked, peer = race(
            our_vector("Connect4-v0", n), our_vector("R2-Connect4-v0", n), pgx_vector(n)
        )
        yield Row(f"`Connect4-v0`, a step of {n:,} envs", plain, "pgx", peer, 10)
        yield Row(f"`R2-Connect4-v0`, a step of {n:,} envs", ranked, "pgx", peer, 7)
