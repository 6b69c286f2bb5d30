"""Players of bin packing that learn nothing, on the tasks that `examples/alphazero.py` is tested on."""

import gymnasium as gym
import numpy as np

import gym_wrappers_plus as gwp
from examples import alphazero

TASK = alphazero.TASKS["packing"]
N_ITEMS = SIDE = 10


def make() -> gym.Env:
    return gym.make(TASK.env_id, evaluation=True)


def unpack(observation: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the items' sizes, the items that wait, and the skyline."""
    sizes, placed, heights = np.split(np.rint(observation * SIDE).astype(int), [2 * N_ITEMS, 3 * N_ITEMS])
    return sizes.reshape(-1, 2), (placed == 0).nonzero()[0], heights


def random_action(observation: np.ndarray, rng: np.random.Generator) -> int:
    return rng.choice(unpack(observation)[1]) * 2 * SIDE + rng.integers(2 * SIDE)


def greedy_action(observation: np.ndarray, rng: np.random.Generator) -> int:
    """Inside the square: stay under its top, then waste the least room, then place the most area, low and left."""
    sizes, waiting, heights = unpack(observation)
    options = []
    for item in waiting:
        for rotated, (width, height) in enumerate((sizes[item], sizes[item][::-1])):
            for left in range(SIDE - width + 1):
                under = heights[left : left + width]
                top, waste = under.max() + height, under.max() * width - under.sum()
                options.append(
                    (max(top, SIDE), waste, -width * height, top, left, (2 * item + rotated) * SIDE + left)
                )
    return min(options)[-1]


def play(choose: object, games: int) -> list[float]:
    env, rng, scores = make(), np.random.default_rng(0), []
    for game in range(games):
        observation, info = env.reset(seed=alphazero.FIRST_TEST_SEED + game)
        while not info["game_over"]:
            observation, *_, info = env.step(choose(observation, rng))
        scores.append(info["score"])
    return scores


def plain_search(games: int) -> list[float]:
    """The example's search at the same budget, with a random prior, and one random playout for each value."""
    rng, envs = np.random.default_rng(0), [gwp.Rewindable(make()) for _ in range(games)]

    def playout(env: gwp.Rewindable) -> float:
        with env.search():
            while not env.info["game_over"]:
                env.step(rng.integers(env.action_space.n))
            return env.info["score"]

    for game, env in enumerate(envs):
        env.reset(seed=alphazero.FIRST_TEST_SEED + game)
        while not env.info["game_over"]:
            search, answer = alphazero.search(env, None, TASK, None), None
            try:
                while True:
                    search.send(answer)  # leaves the env in the state to evaluate
                    answer = 1e-3 * rng.random(env.action_space.n), playout(env)
            except StopIteration as finished:
                env.step(finished.value[0])
    return [env.info["score"] for env in envs]


def baselines(games: int = TASK.test_games) -> dict[str, float]:
    """Return each player's mean raw score."""
    scores = {
        "random play": play(random_action, games),
        "plain search": plain_search(games),
        "greedy rule": play(greedy_action, games),
    }
    return {name: float(np.mean(each)) for name, each in scores.items()}
