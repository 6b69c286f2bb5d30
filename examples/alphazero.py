"""AlphaZero for one player, on ranked rewards (Laterre et al. 2018), with Gumbel search (Danihelka et al. 2022).

The search steps a `Rewindable`; real play steps a `Recorder` outside it. All games rank against one `ScoreBuffer`.
The learner samples windows by priority, and reanalyses their value targets with the newest network.

    python examples/alphazero.py --task cartpole
    python examples/alphazero.py --task packing
    python examples/alphazero.py --task packing --no-ranked
"""

import itertools
import json
import math
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass
from pathlib import Path

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np
import torch
import typer
from rich.progress import Progress
from torch import nn

import gym_wrappers_plus as gwp

N_GAMES = 32  # played side by side, so that the network sees batches
FIRST_TEST_SEED = 1_000_000
Evaluate = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # observations -> logits, values


def mlp(*sizes: int) -> nn.Sequential:
    layers = [part for pair in itertools.pairwise(sizes) for part in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


class CartPoleNet(nn.Module):
    """Treats a state and its mirror image alike. A lopsided network tends to drive off one end of the track."""

    def __init__(self) -> None:
        super().__init__()
        self.body, self.scale = mlp(4, 64, 64, 3), torch.tensor([1.0, 1.0, 10.0, 1.0])

    def forward(self, observations: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        plain, mirrored = self.body(torch.stack([observations, -observations]) * self.scale)
        return plain[:, :2] + mirrored[:, :2].flip(1), plain[:, 2] + mirrored[:, 2]


class PackingNet(nn.Module):
    """One small network scores the ten left edges of each item and rotation, so the items' order does not matter."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.item, self.context = mlp(2, width, width), mlp(width + 19, 128, width)
        self.edges, self.value = mlp(width, width, 10), mlp(width, width, 1)

    def forward(self, observations: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        sizes, placed, heights = observations.split([20, 10, 19], dim=1)
        sizes = 4 * sizes.view(-1, 10, 2) - 2
        items = self.item(torch.stack([sizes, sizes.flip(2)], dim=2))  # batch, item, rotation, features
        waiting = (items.mean(2) * (1 - placed)[..., None]).sum(1) / 4
        context = self.context(torch.cat([waiting, 2 * heights], dim=1))
        return self.edges((items + context[:, None, None]).relu()).flatten(1), self.value(context.relu())[
            :, 0
        ]


@dataclass(frozen=True)
class Task:
    env_id: str
    network: type[nn.Module]
    moves: int  # of each game
    short_moves: int
    simulations: int
    discount: float
    n_step: int
    percentile: float  # under a low bar, CartPole can settle for falling just past it
    capacity: int
    memory_steps: int  # CartPole must remember how it fell; packing must forget old rankings
    test_games: int


TASKS = {
    "cartpole": Task("R2-CartPole-v0", CartPoleNet, 2500, 250, 8, 0.99, 10, 95, 100, 100_000, 100),
    "packing": Task("R2-BinPacking-v0", PackingNet, 2500, 150, 32, 1.0, 3, 75, 250, 10_000, 200),
}


class Node:
    """A state in the search tree."""

    def __init__(self, state: object, reward: float, logits: np.ndarray, value: float, info: dict) -> None:
        self.state, self.reward, self.value = state, reward, value
        self.logits = np.where(info.get("action_mask", True), logits, -np.inf)
        self.visits, self.returns = np.zeros((2, len(logits)))
        self.children: dict[int, Node | float] = {}  # a float is the last reward of a game

    def search_value(self) -> float:
        return (self.value + self.returns.sum()) / (1 + self.visits.sum())

    def improved_logits(self) -> np.ndarray:
        """The prior, plus each action's value scaled to [0, 1]. An action not yet tried counts as average."""
        q = np.divide(
            self.returns, self.visits, np.full(len(self.visits), self.search_value()), where=self.visits > 0
        )
        return self.logits + 0.1 * (50 + self.visits.max()) * (q - q.min()) / max(np.ptp(q), 1e-6)

    def policy(self) -> np.ndarray:
        logits = self.improved_logits()
        weights = np.exp(logits - logits.max())
        return weights / weights.sum()


def simulate(env: gwp.Rewindable, node: Node, action: int, discount: float) -> Generator:
    """Follow `action` down to a new leaf and return the value found. It yields what the network must evaluate."""
    child = node.children.get(action)
    if child is None:
        env.set_state(node.state)
        observation, reward, terminated, truncated, info = env.step(action)
        if terminated or truncated:
            value = node.children[action] = float(reward)
        else:
            logits, estimate = yield observation
            node.children[action] = Node(env.get_state(), reward, logits, estimate, info)
            value = reward + discount * estimate
    elif isinstance(child, Node):
        most_owed = int((child.policy() - child.visits / (1 + child.visits.sum())).argmax())
        value = child.reward + discount * (yield from simulate(env, child, most_owed, discount))
    else:
        value = child
    node.visits[action] += 1
    node.returns[action] += value
    return value


def search(
    env: gwp.Rewindable, observation: np.ndarray, task: Task, rng: np.random.Generator | None
) -> Generator:
    """Halve a sample of actions until one is left; return it and the root. Without `rng` it does not explore."""
    root = Node(env.get_state(), 0.0, *(yield observation), env.info)
    noise = rng.gumbel(size=len(root.logits)) if rng else 0.0
    n_candidates = min(task.simulations // 4, np.isfinite(root.logits).sum())
    candidates, rounds = np.argsort(-root.logits - noise)[:n_candidates], math.ceil(math.log2(n_candidates))
    with env.search():
        for _ in range(rounds):
            for action in np.tile(candidates, task.simulations // (rounds * len(candidates))).tolist():
                yield from simulate(env, root, action, task.discount)
            order = np.argsort(-(root.improved_logits() + noise)[candidates])
            candidates = candidates[order[: math.ceil(len(candidates) / 2)]]
    return int(candidates[0]), root


def run_searches(searches: list[Generator], evaluate: Evaluate) -> list[tuple[int, Node]]:
    """Run searches in lockstep, with one call to the network for all that wait."""
    results, answers = {}, dict.fromkeys(range(len(searches)))
    while answers:
        questions = {}
        for i, answer in answers.items():
            try:
                questions[i] = searches[i].send(answer)
            except StopIteration as finished:
                results[i] = finished.value
        outputs = evaluate(np.stack(list(questions.values()))) if questions else ((), ())
        answers = dict(zip(questions, zip(*outputs, strict=True), strict=True))
    return [results[i] for i in range(len(searches))]


def learn(
    network: nn.Module,
    optimizer: torch.optim.Optimizer,
    memory: gwp.EpisodeMemory,
    task: Task,
    value_weight: float,
) -> None:
    batch = memory.sample_unrolls(
        64,
        unroll=3,
        target=None,
        n_step=task.n_step,
        discount=task.discount,
        bootstrap=True,
        alpha=0.5,
        beta=0.5,
    )
    played = batch.present["policy"] & batch.real  # the positions of a window at which a search ran

    def rows(column: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(column[played], dtype=torch.float32)

    with torch.no_grad():  # reanalysis: the stored values came from older networks
        _, later_values = network(rows(batch.bootstrap_observations))
        targets = rows(batch.n_step_rewards) + rows(batch.bootstrap_discounts) * later_values
    logits, values = network(rows(batch.observations))
    if "action_mask" in batch.extras:
        logits = logits.masked_fill(rows(batch.extras["action_mask"]) == 0, -1e8)
    losses = nn.functional.cross_entropy(logits, rows(batch.extras["policy"]), reduction="none")
    losses = losses + value_weight * (values - targets).square()
    optimizer.zero_grad()
    (rows(np.broadcast_to(batch.weights[:, None], played.shape)) * losses).mean().backward()
    optimizer.step()

    errors = np.zeros(played.shape)
    errors[played] = (values.detach() - targets).abs() * value_weight**0.5
    memory.update_priorities(batch.keys, errors[:, 0] + 0.05)


def test(make_env: Callable[[], gym.Env], evaluate: Evaluate, task: Task) -> list[float]:
    """Play fresh games, the same in every run, with search and no exploration. Return their raw scores."""
    envs = [gwp.Rewindable(make_env()) for _ in range(task.test_games)]
    playing = {env: env.reset(seed=FIRST_TEST_SEED + i)[0] for i, env in enumerate(envs)}
    while playing:
        moves = run_searches([search(env, seen, task, None) for env, seen in playing.items()], evaluate)
        steps = {env: env.step(action) for env, (action, _) in zip(playing, moves, strict=True)}
        playing = {env: seen for env, (seen, *_, info) in steps.items() if not info["game_over"]}
    return [env.info["score"] for env in envs]


def main(
    task: str = "cartpole",
    ranked: bool = True,
    seed: int = 0,
    short: bool = False,
    out: Path = Path("runs/alphazero"),
) -> None:
    """Train on "cartpole" or "packing". With --no-ranked, packing learns from its raw score."""
    config, started = TASKS[task], time.perf_counter()
    torch.manual_seed(seed)
    torch.set_num_threads(1)
    rng, network = np.random.default_rng(seed), config.network()
    n_moves = config.short_moves if short else config.moves
    optimizer = torch.optim.Adam(network.parameters(), 2e-3, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.1, n_moves)

    @torch.no_grad()
    def evaluate(observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logits, values = network(torch.from_numpy(observations))
        return logits.numpy(), values.numpy()

    # One env's warm-up fills the buffer. From then on this loop fills it, so that no search can.
    first = gym.make(config.env_id, percentile=config.percentile, capacity=config.capacity)
    first.reset(seed=seed)
    buffer = first.get_wrapper_attr("buffer")

    def make_env() -> gym.Env:
        return gym.make(config.env_id, buffer=buffer, learn=False, evaluation=not ranked)

    memory = gwp.EpisodeMemory(max_steps=config.memory_steps, seed=seed)
    games = [gwp.Recorder(gwp.Rewindable(make_env()), memory=memory) for _ in range(N_GAMES)]
    observations = [game.reset(seed=N_GAMES * seed + i)[0] for i, game in enumerate(games)]
    scores, curve = [], []
    with Progress() as bar:
        progress = bar.add_task(config.env_id, total=n_moves)
        for move in range(1, n_moves + 1):
            searches = [
                search(game.env, seen, config, rng) for game, seen in zip(games, observations, strict=True)
            ]
            for i, (action, root) in enumerate(run_searches(searches, evaluate)):
                games[i].annotate(value=root.value, search_value=root.search_value(), policy=root.policy())
                observations[i], _, _, _, info = games[i].step(action)
                if info["game_over"]:
                    scores.append(info["score"])
                    buffer.add(info["score"])
                    observations[i], _ = games[i].reset()
            if memory.n_steps >= 300:
                for _ in range(2):
                    # Raw packing scores span about a fifth of the range of ranked rewards.
                    learn(network, optimizer, memory, config, value_weight=1 if ranked else 25)
                schedule.step()
            if scores and move % 10 == 0:
                curve.append((move * N_GAMES, np.mean(scores[-2 * N_GAMES :])))
                bar.update(progress, completed=move, description=f"score {curve[-1][1]:.3g}")

    score = float(np.mean(test(make_env, evaluate, config)))
    out.mkdir(parents=True, exist_ok=True)
    torch.save(network.state_dict(), out / "network.pt")
    (out / "result.json").write_text(
        json.dumps({"score": score, "seconds": time.perf_counter() - started, "curve": curve})
    )
    plt.subplot(title=config.env_id, xlabel="steps", ylabel="raw score").plot(*zip(*curve, strict=True))
    plt.savefig(out / "curve.png")
    print(f"Mean raw score of {config.test_games} fresh games: {score:.4g}. Saved to {out}.")


if __name__ == "__main__":
    typer.run(main)
