"""AlphaZero with Gumbel search: on ranked rewards for one player (Laterre et al. 2018), by self-play for two.

The search plans on a `Rewindable`, real play steps a `Recorder` outside it, and the network learns from windows of
the recorded games. Run the same command again to resume from the checkpoint under --out.

    python examples/alphazero.py --task cartpole
    python examples/alphazero.py --task packing     # or packing20, packing3d; --no-ranked learns the raw score
    python examples/alphazero.py --task connect4    # then play it with alphazero_opponent.py
"""

import dataclasses
import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
import typer
from alphazero_networks import CartPoleNetwork, Connect4Network, PackingNetwork, make_optimizers
from rich.progress import track
from torch import nn

import gym_wrappers_plus as gwp

FIRST_TEST_SEED = 10**9  # training stays below it
AGAINST_GREEDY = {"opponent": "greedy", "first": "random"}


def make_cartpoles(n_envs: int, evaluation: bool = False, **ranking: object) -> gym.vector.VectorEnv:
    """R2-CartPole-v0, but on Gymnasium's quick vector env, and with a clock: what a fall is paid depends on it."""
    poles = gym.make_vec("CartPole-v1", n_envs, max_episode_steps=200)
    envs = gym.wrappers.vector.TransformObservation(
        poles,
        lambda observations: np.column_stack([observations, poles.steps]).astype(np.float32),
        single_observation_space=gym.spaces.Box(-np.inf, np.inf, (5,)),
    )
    # Under a bar lower than the best recent score, it can settle for falling just past it.
    ranking = {"percentile": 100, "solved_score": 200, "warmup_episodes": 100} | ranking
    return envs if evaluation else gwp.vector.RankedReward(envs, **ranking)


@dataclasses.dataclass(frozen=True)
class Task:
    make_envs: Callable[..., gym.vector.VectorEnv]
    network: Callable[[], nn.Module]
    rounds: int  # of playing and then learning
    short_rounds: int
    n_envs: int = 256
    moves: int = 11  # of each env, in a round: ten items and the reset
    simulations: int = 24
    candidates: int = 8
    updates: int = 20  # in a round
    batch_size: int = 128  # windows of two positions
    memory_rounds: int = 8  # ranked rewards go stale as the bar rises
    discount: float = 1.0
    lam: float = 1.0  # at 1 the value target is the game's outcome; below, later search values are mixed in
    horizon: int = 20  # the most steps that a value target looks ahead
    test_games: int = 500
    test_simulations: int = 200
    best_score: float = 1.0
    self_play: bool = False


TASKS = {
    "cartpole": Task(
        make_cartpoles,
        CartPoleNetwork,
        rounds=100,
        short_rounds=7,
        moves=20,
        simulations=8,
        batch_size=256,
        memory_rounds=25,
        discount=0.99,
        lam=0.97,
        horizon=100,
        test_games=100,
        test_simulations=50,
        best_score=200,
    ),
    "packing": Task(
        partial(gym.make_vec, "R2-BinPacking-v0"),
        partial(PackingNetwork, dimensions=2, n_items=10),
        rounds=50,
        short_rounds=6,
    ),
    "packing20": Task(
        partial(gym.make_vec, "R2-BinPacking-v0", n_items=20),
        partial(PackingNetwork, dimensions=2, n_items=20),
        rounds=50,
        short_rounds=3,
        n_envs=128,
        moves=21,
    ),
    "packing3d": Task(
        partial(gym.make_vec, "R2-BinPacking3D-v0"),
        partial(PackingNetwork, dimensions=3, n_items=10),
        rounds=60,
        short_rounds=5,
        n_envs=128,
    ),
    "connect4": Task(
        partial(gym.make_vec, "Connect4-v0", opponent=None, reward="outcome"),
        Connect4Network,
        rounds=800,
        short_rounds=12,
        n_envs=1024,
        moves=8,
        simulations=16,
        updates=20,
        batch_size=1024,
        memory_rounds=60,
        discount=0.995,
        lam=0.6,
        test_games=200,
        test_simulations=600,
        self_play=True,
    ),
}


def evaluator(network: nn.Module) -> Callable:
    """Make the `evaluate` of a `TreeSearch`."""

    @torch.inference_mode()
    def evaluate(observations: np.ndarray, masks: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        return network(torch.from_numpy(observations), torch.from_numpy(masks))

    return evaluate


def random_boards(games: int, rng: np.random.Generator) -> np.ndarray:
    """Connect Four positions from random games. Self-play that starts only from the empty board meets few."""
    envs = gym.make_vec("Connect4-v0", games, opponent=None)
    observations, infos = envs.reset()
    boards = [observations]
    for _ in range(20):
        masks = infos["action_mask"]
        observations, _, ended, _, infos = envs.step((masks + rng.random(masks.shape)).argmax(axis=1))
        boards.append(observations[~ended])
    return np.concatenate(boards)


class Player:
    """Plays a batch of games by search, and records them with what the search found."""

    def __init__(
        self, task: Task, network: nn.Module, memory: gwp.EpisodeMemory, seed: int, **keywords: object
    ) -> None:
        self.task, self.rng = task, np.random.default_rng(seed)
        self.rewindable = gwp.vector.Rewindable(
            gwp.vector.TrackScore(task.make_envs(task.n_envs, **keywords))
        )
        self.recorder = gwp.vector.Recorder(self.rewindable, memory=memory)
        self.recorder.reset(seed=int(self.rng.integers(FIRST_TEST_SEED - task.n_envs)))
        self.search = gwp.TreeSearch(
            evaluator(network),
            simulations=task.simulations,
            candidates=task.candidates,
            discount=task.discount,
            seed=seed,
        )

    def play(self) -> list[float]:
        """Play a round, or on until a game has ended. Return the raw scores of those that did."""
        task, moves, scores = self.task, 0, []
        openings = random_boards(task.n_envs // 8, self.rng) if task.self_play else None
        while moves < task.moves or not scores:
            plan = self.search(self.rewindable)
            self.recorder.annotate(policy=plan.policy, search_value=plan.chosen_values)
            _, _, terminated, truncated, infos = self.recorder.step(plan.actions)
            moves, ended = moves + 1, terminated | truncated
            scores += infos["score"][ended].tolist()
            if task.self_play and ended.any():
                self.recorder.reset(
                    options={"reset_mask": ended, "board": self.rng.choice(openings, task.n_envs)}
                )
        return scores


class Learner:
    """Trains a network on a memory of recent games: towards the search's policy, and the lambda-return."""

    def __init__(self, task: Task, ranked: bool, seed: int) -> None:
        torch.manual_seed(seed)
        self.task, self.network = task, task.network().eval()
        self.optimizers = make_optimizers(self.network)
        self.memory = gwp.EpisodeMemory(max_steps=task.memory_rounds * task.n_envs * task.moves, seed=seed)
        # Raw packing scores span about a fifth of the range of ranked rewards.
        self.value_weight = 1 if ranked else 25

    def learn(self, progress: float) -> None:
        """Take a round's gradient steps. The learning rate falls to 0 in the second half of training."""
        for optimizer in self.optimizers:
            optimizer.param_groups[0]["lr"] = optimizer.defaults["lr"] * min(1, 2 * (1 - progress))
        self.network.train()
        for _ in range(self.task.updates):
            self.network.zero_grad()
            self.loss().backward()
            for optimizer in self.optimizers:
                optimizer.step()
        self.network.eval()

    def loss(self) -> torch.Tensor:
        task = self.task
        batch = self.memory.sample_unrolls(
            task.batch_size,
            unroll=1,
            target="lambda",
            values="search_value",
            n_step=task.horizon,
            lam=task.lam,
            discount=task.discount,
        )
        policy = batch.extras["policy"]
        masks = batch.extras.get("action_mask", np.ones(policy.shape, bool))
        columns = batch.observations, masks, policy, batch.value_targets
        observations, masks, policy, targets = (torch.from_numpy(column[batch.real]) for column in columns)
        logits, values = self.network(observations, masks.bool())
        value_loss = (values - targets).square().mean()
        return nn.functional.cross_entropy(logits, policy) + self.value_weight * value_loss


def test_seed(seed: int) -> int:
    return FIRST_TEST_SEED + 10_000 * seed


def test(task: Task, network: nn.Module, simulations: int, seed: int, **keywords: object) -> np.ndarray:
    """Play fresh games without exploration, and at 0 simulations without search. Return their raw scores."""
    envs = gwp.vector.Rewindable(gwp.vector.TrackScore(task.make_envs(task.test_games, **keywords)))
    observations, infos = envs.reset(seed=test_seed(seed))
    evaluate, scores = evaluator(network), np.full(task.test_games, np.nan)
    search = gwp.TreeSearch(
        evaluate, simulations=simulations or 1, discount=task.discount, explore=False, seed=seed
    )
    while np.isnan(scores).any():
        masks = infos.get("action_mask", np.ones((task.test_games, envs.single_action_space.n))).astype(bool)
        actions = search(envs).actions if simulations else evaluate(observations, masks)[0].argmax(1).numpy()
        observations, *_, infos = envs.step(actions)
        scores = np.where(np.isnan(scores) & infos["game_over"], infos["score"], scores)
    return scores


def train(learner: Learner, player: Player, curve: list, checkpoint: Path, seed: int) -> None:
    """Alternate playing and learning for the rounds that `curve` lacks, with a checkpoint after each."""
    task = learner.task
    for done in track(range(len(curve), task.rounds), description="training"):
        scores = player.play()
        learner.learn(done / task.rounds)
        if task.self_play:
            scores = test(task, learner.network, 0, seed, **AGAINST_GREEDY) > 0
        curve.append([done + 1, float(np.mean(scores))])
        saved = {
            "network": learner.network.state_dict(),
            "optimizers": [optimizer.state_dict() for optimizer in learner.optimizers],
            "learned": gwp.get_learned(player.rewindable),
            "curve": curve,
        }
        torch.save(saved, checkpoint.with_suffix(".new"))
        checkpoint.with_suffix(".new").replace(checkpoint)  # whole or not at all, also at a Ctrl-C


def report(learner: Learner, buffer: gwp.ScoreBuffer | None, seed: int, result: dict, out: Path) -> None:
    """Test the network, against the bar of `buffer` if it learnt ranked rewards. Write the result and the curve."""
    import matplotlib.pyplot as plt

    task, network = learner.task, learner.network
    if task.self_play:  # benchmarks/connect4_mistakes.py measures its search against perfect play
        result["score"] = float(np.mean(test(task, network, 0, seed, **AGAINST_GREEDY) > 0))
    else:
        keywords = {"evaluation": True} if buffer is None else {"buffer": buffer, "learn": False}
        for suffix, simulations in (("", task.test_simulations), ("_without_search", 0)):
            scores = test(task, network, simulations, seed, **keywords)
            result[f"score{suffix}"] = float(scores.mean())
            result[f"perfect{suffix}"] = float(np.mean(scores >= task.best_score))
    out.mkdir(parents=True, exist_ok=True)
    (out / "result.json").write_text(json.dumps(result))
    measure = "share won against greedy" if task.self_play else "raw score"
    plt.subplot(xlabel="rounds", ylabel=measure).plot(*np.transpose(result["curve"]))
    plt.savefig(out / "curve.png")
    print({name: value for name, value in result.items() if name != "curve"})


def choose_task(name: str, short: bool) -> Task:
    if name not in TASKS:
        raise typer.BadParameter(f"the tasks are {', '.join(TASKS)}, got {name!r}")
    task = TASKS[name]
    if not short:
        return task
    brief = {"n_envs": task.n_envs // 8, "batch_size": 64, "test_games": 64, "test_simulations": 8}
    return dataclasses.replace(task, rounds=task.short_rounds, **brief)


def main(
    task: str = "cartpole",
    ranked: bool = True,
    seed: int = 0,
    short: bool = False,
    threads: int = 1,
    out: Path | None = None,
) -> None:
    """Train on cartpole, packing, packing20, packing3d or connect4, then test on fresh games."""
    config, name = choose_task(task, short), f"{task}{'' if ranked else '-raw'}{'-short' if short else ''}"
    checkpoint = (out or Path("runs", f"{name}-{seed}")) / "checkpoint.pt"
    checkpoint.parent.mkdir(parents=True, exist_ok=True)
    saved = torch.load(checkpoint) if checkpoint.exists() else {"curve": []}
    torch.set_num_threads(threads)
    started, started_cpu = time.perf_counter(), time.process_time()

    learner, curve = Learner(config, ranked, seed), saved["curve"]
    player = Player(
        config, learner.network, learner.memory, 10_000 * seed + len(curve), evaluation=not ranked
    )
    if curve:  # the memory is not saved: it fills again
        learner.network.load_state_dict(saved["network"])
        for optimizer, state in zip(learner.optimizers, saved["optimizers"], strict=True):
            optimizer.load_state_dict(state)
        gwp.set_learned(player.rewindable, saved["learned"])
    result = {"resumed_at": len(curve), "curve": curve}
    train(learner, player, curve, checkpoint, seed)

    result |= {
        "training_seconds": time.perf_counter() - started,
        "training_cpu_seconds": time.process_time() - started_cpu,
    }
    buffer = player.rewindable.get_attr("buffer")[0] if player.rewindable.has_attr("buffer") else None
    report(learner, buffer, seed, result, checkpoint.parent)


if __name__ == "__main__":
    typer.run(main)
