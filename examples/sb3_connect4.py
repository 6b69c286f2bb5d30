"""Train MaskablePPO on R2-Connect4-v0, then count its wins in 1,000 fresh games against the greedy opponent.

python examples/sb3_connect4.py
"""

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

ENV_ID = "R2-Connect4-v0"
ROUND, SHORT_ROUND = 40 * 4096, 25 * 4096  # steps between two points of the curve


def win_rate(model: MaskablePPO, seed: int) -> float:
    env = gwp.sb3.make_vec_env(ENV_ID, 250, seed=seed, evaluation=True)
    scores, _ = evaluate_policy(model, env, n_eval_episodes=1000, return_episode_rewards=True)
    return float(np.mean(np.array(scores) > 0))


def main(seed: int = 0, short: bool = False, out: Path = Path("runs/sb3_connect4")) -> None:
    """Train, evaluate, and save the model and its learning curve."""
    torch.set_num_threads(1)  # the network is too small to gain from more
    started = time.perf_counter()
    model = MaskablePPO(
        "MlpPolicy",
        gwp.sb3.make_vec_env(ENV_ID, 256, seed=seed),
        n_steps=16,
        batch_size=1024,
        n_epochs=4,
        learning_rate=1e-3,
        ent_coef=0.01,
        policy_kwargs={"net_arch": [128, 128], "activation_fn": torch.nn.ReLU},
        seed=seed,
    )
    curve = [(0, win_rate(model, seed=1_000_000))]
    for index in track(range(1 if short else 12), description=ENV_ID):
        model.learn(SHORT_ROUND if short else ROUND, reset_num_timesteps=False)
        curve.append((model.num_timesteps, win_rate(model, seed=1_000_000 + 1000 * (index + 1))))

    out.mkdir(parents=True, exist_ok=True)
    model.save(out / "model.zip")
    seconds = time.perf_counter() - started
    (out / "result.json").write_text(json.dumps({"score": curve[-1][1], "seconds": seconds, "curve": curve}))
    plt.subplot(title=ENV_ID, xlabel="steps", ylabel="share of games won").plot(*zip(*curve, strict=True))
    plt.savefig(out / "curve.png")
    print(f"Won {curve[-1][1]:.1%} of 1,000 games against 'greedy', after {seconds:.0f} s. Saved to {out}.")


if __name__ == "__main__":
    typer.run(main)
