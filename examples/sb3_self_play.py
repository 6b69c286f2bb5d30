"""Self-play: MaskablePPO trains against frozen copies of itself, swapped in as it improves.

It never trains against "greedy", which is only the yardstick.

    python examples/sb3_self_play.py
"""

import copy
import json
import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import torch
import typer
from rich.progress import track
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.evaluation import evaluate_policy

import gym_wrappers_plus as gwp


class Snapshot:
    """An opponent. It gets all the games that await its move as one batch, seen from its own side."""

    def __init__(self, model: MaskablePPO, rng: np.random.Generator) -> None:
        self.actor = copy.deepcopy(
            torch.nn.Sequential(model.policy.mlp_extractor.policy_net, model.policy.action_net)
        )
        self.rng = rng

    @torch.no_grad()
    def __call__(self, observations: np.ndarray, masks: np.ndarray) -> np.ndarray:
        logits = self.actor(torch.from_numpy(observations)).numpy()
        # It opens at random, or the two sides would settle into a few lines and forget the rest of the game.
        logits[observations.sum(axis=1) < 8] = 0
        return np.where(masks, logits + self.rng.gumbel(size=logits.shape), -np.inf).argmax(axis=1)


def main(seed: int = 0, short: bool = False, out: Path = Path("runs/sb3_self_play")) -> None:
    """Train by self-play, and save the model and its win rate against "greedy"."""
    torch.set_num_threads(1)
    started, rng = time.perf_counter(), np.random.default_rng(seed)
    env = gwp.sb3.make_vec_env("R2-Connect4-v0", 256, seed=seed, opponent="random", first="random")
    yardstick = gwp.sb3.make_vec_env("Connect4-v0", 250, seed=seed + 1000, opponent="greedy", first="random")
    network = {"net_arch": [128, 128], "activation_fn": torch.nn.ReLU}
    settings = {"n_steps": 16, "batch_size": 1024, "n_epochs": 4, "learning_rate": 1e-3, "ent_coef": 0.1}
    model = MaskablePPO("MlpPolicy", env, policy_kwargs=network, seed=seed, **settings)

    past, curve = [], []
    for swap in track(range(1, 21 if short else 501), description="self-play"):
        model.learn(4096, reset_num_timesteps=False)
        past.append(Snapshot(model, rng))
        env.env_method("set_opponent", past[rng.integers(len(past) // 2, len(past))])
        if swap % 20 == 0:
            scores, _ = evaluate_policy(model, yardstick, n_eval_episodes=1000, return_episode_rewards=True)
            curve.append((model.num_timesteps, float(np.mean(np.array(scores) > 0))))

    out.mkdir(parents=True, exist_ok=True)
    model.save(out / "model.zip")
    result = {"score": curve[-1][1], "seconds": time.perf_counter() - started, "curve": curve}
    (out / "result.json").write_text(json.dumps(result))
    plt.subplot(title="Self-play", xlabel="steps", ylabel="share won against greedy").plot(
        *zip(*curve, strict=True)
    )
    plt.savefig(out / "curve.png")
    print(f"Won {curve[-1][1]:.1%} of 1,000 games against 'greedy', after {len(past)} swaps. Saved to {out}.")


if __name__ == "__main__":
    typer.run(main)
