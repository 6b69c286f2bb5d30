"""Collect on a Ray cluster: actors send episodes to one `EpisodeMemory`, and rank against one `ScoreBuffer`.

Half-way through, it kills an actor to show that nothing delivered is lost.

    python examples/ray_collect.py                  # two nodes on this machine's loopback
    python examples/ray_collect.py --address auto   # a running cluster
"""

import contextlib
import json
import os
import site
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np
import typer
from rich.progress import track

import gym_wrappers_plus as gwp

ENV_ID = "gym_wrappers_plus:R2-CartPole-v0"
SCALE = np.array([1.0, 1.0, 10.0, 1.0])  # brings the pole's angle to the size of the other features


def push_right(weights: np.ndarray, observations: np.ndarray) -> np.ndarray:
    """The policy: the probability of action 1."""
    return (1 + np.tanh(observations * SCALE @ weights / 2)) / 2


class Collector:
    """Plays eight games at a time. It ranks against a copy of the learner's buffer, and never adds to it."""

    def __init__(self, seed: int) -> None:
        self.buffer, self.rng = gwp.ScoreBuffer(capacity=100), np.random.default_rng(seed)
        self.envs = gwp.vector.Recorder(
            gym.make_vec(ENV_ID, 8, buffer=self.buffer, learn=False), info_keys=["score"]
        )
        self.observations, _ = self.envs.reset(seed=8 * seed)

    def collect(self, weights: np.ndarray, scores: dict) -> tuple[str, list[gwp.Episode]]:
        import ray

        self.buffer.set_state(scores)
        for _ in range(250):  # longer than any episode, so a delivery is never empty
            actions = self.rng.random(8) < push_right(weights, self.observations)
            self.observations = self.envs.step(actions.astype(int))[0]
        episodes = list(self.envs.memory)
        self.envs.memory.clear()
        # The episodes' arrays go into the object store without a copy through pickle.
        return ray.get_runtime_context().get_node_id(), episodes


def improve(weights: np.ndarray, episodes: list[gwp.Episode]) -> np.ndarray:
    """One REINFORCE step of fixed length: act more as in the episodes that won their ranking."""
    payments = np.array([episode.total_reward for episode in episodes])
    gradient = np.zeros(4)
    for episode, advantage in zip(episodes, payments - payments.mean(), strict=True):
        seen = episode.observations[:-1]
        gradient += advantage * (episode.actions - push_right(weights, seen)) @ (seen * SCALE)
    return weights + 0.5 * gradient / (np.linalg.norm(gradient) + 1e-8)


@contextlib.contextmanager
def local_cluster() -> Iterator[str]:
    """Start two nodes that talk to nothing but loopback; yield their address. Call it before importing Ray."""
    with tempfile.TemporaryDirectory() as home:
        # Even with usage statistics off, Ray asks cloud metadata servers where it runs, unless it finds this file.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.update(PYTHONUSERBASE=site.getuserbase(), HOME=home, RAY_USAGE_STATS_ENABLED="0")
        os.environ["RAY_USAGE_STATS_REPORT_URL"] = ""  # or it would report that they are off
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on any system, this means loopback only
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        try:
            for _ in range(2):
                cluster.add_node(num_cpus=1, node_ip_address="127.0.0.1", include_dashboard=False)
            yield cluster.address
        finally:
            cluster.shutdown()


def train(address: str, n_actors: int, deliveries: int, seed: int) -> dict:
    import ray

    first = gym.make(ENV_ID, capacity=100)
    first.reset(seed=seed)  # its warm-up fills the buffer
    buffer, memory, weights = first.get_wrapper_attr("buffer"), gwp.EpisodeMemory(), np.zeros(4)
    seeds, pending, by_node, curve, lost_actors = (
        iter(range(1000 * seed, 1000 * seed + 1000)),
        {},
        Counter(),
        [],
        0,
    )

    def hire() -> ray.actor.ActorHandle:
        return ray.remote(num_cpus=1, scheduling_strategy="SPREAD")(Collector).remote(next(seeds))

    def assign(actor: ray.actor.ActorHandle) -> None:
        pending[actor.collect.remote(weights, buffer.get_state())] = actor

    with ray.init(address=address, log_to_driver=False):
        for _ in range(n_actors):
            assign(hire())
        for delivery in track(range(deliveries), description="collecting"):
            if delivery == deliveries // 2:
                ray.kill(next(iter(pending.values())))
            # In turn; for actors of unequal speed, `ray.wait` takes whichever is first.
            result = next(iter(pending))
            actor = pending.pop(result)
            try:
                node, episodes = ray.get(result)
            except ray.exceptions.RayActorError:
                lost_actors += 1
                assign(hire())
                continue
            memory.store(episodes)  # a copy: from here on, they outlive the actor and its node
            by_node[node] += len(episodes)
            scores = [episode.extras["score"][-1] for episode in episodes]
            buffer.extend(scores)
            weights = improve(weights, memory[-len(episodes) :])
            curve.append((memory.n_steps, np.mean(scores)))
            assign(actor)
    return {
        "score": np.mean([episode.extras["score"][-1] for episode in memory[-50:]]),
        "delivered_by_node": list(by_node.values()),
        "episodes_in_memory": len(memory),
        "lost_actors": lost_actors,
        "curve": curve,
    }


def main(
    address: str | None = None,
    actors: int = 2,
    seed: int = 0,
    short: bool = False,
    out: Path = Path("runs/ray"),
) -> None:
    """Learn CartPole from the episodes of several actors."""
    started = time.perf_counter()
    with contextlib.nullcontext(address) if address else local_cluster() as cluster:
        result = train(cluster, actors, 40 if short else 200, seed)
    out.mkdir(parents=True, exist_ok=True)
    (out / "result.json").write_text(json.dumps(result | {"seconds": time.perf_counter() - started}))
    plt.subplot(title=ENV_ID, xlabel="steps", ylabel="raw score").plot(
        *zip(*result.pop("curve"), strict=True)
    )
    plt.savefig(out / "curve.png")
    print(json.dumps(result))


if __name__ == "__main__":
    typer.run(main)
