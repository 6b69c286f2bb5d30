"""`TreeSearch` beside mctx, OpenSpiel's C++ search and gymcts, and beside the env calls that it cannot avoid."""

import multiprocessing
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor

import gymnasium as gym
import numpy as np

import gym_wrappers_plus as gwp
from benchmarks.timing import Row, race

# (envs, simulations, whether the network is real, goal)
AGAINST_MCTX = [
    (256, 32, False, 2),
    (256, 128, False, 2),
    (1, 800, False, 2),
    (256, 32, True, 1),
    (10_000, 32, False, None),
    (1, 10_000, False, None),
]
_rng = np.random.default_rng(0)
WEIGHTS = [_rng.normal(0, n**-0.5, (n, m)).astype(np.float32) for n, m in ((84, 128), (128, 128), (128, 8))]


def two_layers(xp: object, boards: object) -> tuple:
    """The same network for NumPy and for JAX."""
    for weights in WEIGHTS[:-1]:
        boards = xp.maximum(boards @ weights, 0)
    outputs = boards @ WEIGHTS[-1]
    return outputs[:, :7], xp.tanh(outputs[:, 7])


def constant(observations: object, masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.zeros(masks.shape, np.float32), np.zeros(len(masks))


def our_search(evaluate: Callable | None, n_envs: int, simulations: int) -> Callable[[], object]:
    envs = gwp.vector.Rewindable(gym.make_vec("Connect4-v0", n_envs, opponent=None))
    envs.reset(seed=0)
    search = gwp.TreeSearch(evaluate, simulations=simulations, seed=0)
    return lambda: search(envs)


def mctx_search(with_network: bool, n_envs: int, simulations: int) -> Callable[[], object]:
    """The tree holds pgx's bare game state, which is twice as quick as its env's state with the observation."""
    import jax
    import jax.numpy as jnp
    import mctx
    from pgx._src.games.connect_four import Game

    game = Game()

    def evaluate(states: object) -> tuple:
        logits, values = jnp.zeros((n_envs, 7)), jnp.zeros(n_envs)
        if with_network:
            logits, values = two_layers(jnp, jax.vmap(game.observe)(states).reshape(n_envs, 84).astype(float))
        return jnp.where(jax.vmap(game.legal_action_mask)(states), logits, -1e9), values

    def expand(_: object, __: object, actions: object, states: object) -> tuple:
        reached = jax.vmap(game.step)(states, actions)
        rewards = jax.vmap(game.rewards)(reached)[jnp.arange(n_envs), states.color]
        discounts = jnp.where(jax.vmap(game.is_terminal)(reached), 0.0, -1.0)
        logits, values = evaluate(reached)
        return mctx.RecurrentFnOutput(
            reward=rewards, discount=discounts, prior_logits=logits, value=values
        ), reached

    @jax.jit
    def search(key: object, states: object) -> tuple:
        logits, values = evaluate(states)
        root = mctx.RootFnOutput(prior_logits=logits, value=values, embedding=states)
        found = mctx.gumbel_muzero_policy((), key, root, expand, simulations)
        summary = found.search_tree.summary()
        return found.action, found.action_weights, summary.value, summary.visit_counts

    key, states = jax.random.key(0), jax.vmap(lambda _: game.init())(jnp.arange(n_envs))
    return lambda: [np.asarray(each) for each in search(key, states)]


def race_mctx(one_core: bool) -> list[list[float]]:
    if one_core:
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    times = []
    for n_envs, simulations, with_network, _ in AGAINST_MCTX:
        evaluate = (lambda boards, _: two_layers(np, boards)) if with_network else constant
        sides = our_search(evaluate, n_envs, simulations), mctx_search(with_network, n_envs, simulations)
        times.append(race(*sides, per_call=n_envs * simulations, rounds=5))
    return times


def mctx_rows() -> Iterator[Row]:
    runs = []
    for one_core in (True, False):  # JAX sizes its threads when it starts, so each gets a process
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            runs.append(pool.submit(race_mctx, one_core).result())
    for (n_envs, simulations, with_network, goal), on_one, on_all in zip(AGAINST_MCTX, *runs, strict=True):
        (ours, mctx_on_all), (_, mctx_on_one) = on_all, on_one
        network = "two layers of 128" if with_network else "constant network"
        work = f"Connect Four, {network}, {n_envs:,} envs x {simulations:,}, a simulation"
        yield Row(work, ours, "mctx on pgx, jitted", min(mctx_on_one, mctx_on_all), goal)


def openspiel_rows() -> Iterator[Row]:
    import pyspiel

    game = pyspiel.load_game("connect_four")
    for n_envs, simulations in ((1, 800), (256, 128), (1, 10_000)):
        bot = pyspiel.MCTSBot(
            game, pyspiel.RandomRolloutEvaluator(1, 0), 2.0, simulations, 1000, False, 0, False
        )
        ours, theirs = race(
            our_search(None, n_envs, simulations), lambda bot=bot: bot.step(game.new_initial_state())
        )
        work = f"Connect Four, playouts, {n_envs} envs x {simulations:,}, a simulation"
        yield Row(work, ours / n_envs / simulations, "OpenSpiel's C++ `MCTSBot`", theirs / simulations, 2)


class CountSteps(gym.Wrapper):
    not_state, steps = ("steps",), 0

    def step(self, action: int) -> tuple:
        self.steps += 1
        return self.env.step(action)


def gymcts_rows(simulations: int = 200) -> Iterator[Row]:
    from gymcts.gymcts_action_history_wrapper import ActionHistoryMCTSGymEnvWrapper
    from gymcts.gymcts_agent import GymctsAgent
    from gymcts.gymcts_deepcopy_wrapper import DeepCopyMCTSGymEnvWrapper

    def gymcts_search(wrapper: type) -> Callable[[], object]:
        def run() -> object:
            peer = wrapper(gym.make("CartPole-v1"))
            peer.reset(seed=0)
            return GymctsAgent(env=peer, render_tree_after_step=False).vanilla_mcts_search(
                num_simulations=simulations
            )

        return run

    env, counted = (gwp.Rewindable(wrap(gym.make("CartPole-v1"))) for wrap in (lambda env: env, CountSteps))
    for each in (env, counted):
        each.reset(seed=0)
    gwp.TreeSearch(simulations=simulations, seed=0)(counted)
    plain = gym.make("CartPole-v1")
    plain.reset(seed=0)
    physics = plain.unwrapped
    start = physics.state

    def bare_steps() -> None:
        for _ in range(counted.env.steps):
            physics.state = start
            plain.step(0)

    peers = {
        "gymcts, deep copies": (gymcts_search(DeepCopyMCTSGymEnvWrapper), 5),
        "gymcts, replaying the actions": (gymcts_search(ActionHistoryMCTSGymEnvWrapper), 5),
        "CartPole's own steps, as many as the search takes": (bare_steps, None),
    }
    ours, *theirs = race(
        lambda: gwp.TreeSearch(simulations=simulations, seed=0)(env),
        *(run for run, _ in peers.values()),
        per_call=simulations,
        rounds=3,
    )
    for (name, (_, goal)), seconds in zip(peers.items(), theirs, strict=True):
        yield Row("`CartPole-v1`, playouts, a simulation", ours, name, seconds, goal)

    envs, search = gwp.vector.Rewindable(gym.make_vec("CartPole-v1", 256)), gwp.TreeSearch(seed=0)
    envs.reset(seed=0)
    batched, peer = race(lambda: search(envs), gymcts_search(ActionHistoryMCTSGymEnvWrapper), rounds=3)
    work = f"`CartPole-v1`, playouts, 256 envs x {search.simulations}, a simulation"
    yield Row(work, batched / 256 / search.simulations, "gymcts, replaying the actions", peer / simulations)


def overhead_row(id: str, n_envs: int | None, simulations: int = 32) -> Row:
    """With a constant network, a simulation is at most one restore, step and save."""
    env = gwp.Rewindable(gym.make(id)) if n_envs is None else gwp.vector.Rewindable(gym.make_vec(id, n_envs))
    env.reset(seed=0)
    search, actions = gwp.TreeSearch(constant, simulations=simulations, seed=0), env.action_space.sample()

    def bare_calls() -> None:
        with env.search(planning=True) as root:
            for seed in range(simulations):
                env.set_state(root, seed=seed)
                env.step(actions)
                env.get_state()

    ours, bare = race(lambda: search(env), bare_calls, per_call=simulations * (n_envs or 1), rounds=5)
    work = f"`{id}`, {'one env' if n_envs is None else f'{n_envs} envs'}, a simulation"
    return Row(work, ours, "its `set_state`, `step` and `get_state`", bare, 1 / 1.2)


def rows() -> Iterator[Row]:
    yield from mctx_rows()
    yield from openspiel_rows()
    yield from gymcts_rows()
    for id, n_envs in (
        ("R2-CartPole-v0", None),
        ("R2-CartPole-v0", 64),
        ("PomdpRam-Pong-v0", None),
        ("PomdpRam-Pong-v0", 16),
    ):
        yield overhead_row(id, n_envs)
