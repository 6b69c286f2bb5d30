"""PPO (Schulman et al. 2017) in one file, in CleanRL's manner, for Gymnasium 1.x and discrete actions.

It obeys action masks, bootstraps through truncations, and logs raw whole-game scores.

    python examples/cleanrl_ppo.py --task connect4
    python examples/cleanrl_ppo.py --task cartpole --history 4
    python examples/cleanrl_ppo.py --task pong
"""

import json
import time
from collections import deque
from dataclasses import dataclass
from pathlib import Path

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np
import torch
import typer
from gymnasium.vector import AutoresetMode
from rich.progress import Progress
from torch import nn

import gym_wrappers_plus as gwp


@dataclass(frozen=True)
class Task:
    env_id: str
    steps: int
    short_steps: int
    n_envs: int
    rollout: int  # steps of each env between updates
    minibatch: int
    width: int
    learning_rate: float = 1e-3
    epochs: int = 4
    discount: float = 0.99
    lam: float = 0.95
    clip: float = 0.2
    entropy: float = 0.01
    games_averaged: int = 100


TASKS = {
    "connect4": Task("R2-Connect4-v0", 2_000_000, 130_000, 256, 16, 1024, 128, games_averaged=1000),
    "cartpole": Task("PomdpP-CartPole-v0", 600_000, 36_000, 16, 64, 256, 64, entropy=0.0, discount=0.98),
    "pong": Task("PomdpRam-Pong-v0", 7_000_000, 65_536, 32, 128, 512, 256, 5e-4, epochs=3, games_averaged=30),
}


class Agent(nn.Module):
    def __init__(self, n_inputs: int, n_actions: int, width: int) -> None:
        super().__init__()
        self.actor, self.critic = mlp(n_inputs, width, n_actions, 0.01), mlp(n_inputs, width, 1, 1.0)
        self.register_buffer("mean", torch.zeros(n_inputs))
        self.register_buffer("std", torch.ones(n_inputs))

    def policy(self, observations: torch.Tensor, masks: torch.Tensor) -> torch.distributions.Categorical:
        logits = self.actor((observations - self.mean) / self.std).masked_fill(~masks, -1e8)
        return torch.distributions.Categorical(logits=logits, validate_args=False)

    def value(self, observations: torch.Tensor) -> torch.Tensor:
        return self.critic((observations - self.mean) / self.std).squeeze(-1)


def mlp(n_inputs: int, width: int, n_outputs: int, last_gain: float) -> nn.Sequential:
    layers = [nn.Linear(n_inputs, width), nn.Linear(width, width), nn.Linear(width, n_outputs)]
    for layer, gain in zip(layers, (2**0.5, 2**0.5, last_gain), strict=True):
        nn.init.orthogonal_(layer.weight, gain)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2])


def main(
    task: str = "connect4", history: int = 0, seed: int = 0, short: bool = False, out: Path = Path("runs/ppo")
) -> None:
    """Train on "connect4", "cartpole" (positions only) or "pong" (corrupted RAM)."""
    config = TASKS[task]
    torch.manual_seed(seed)
    torch.set_num_threads(1)
    started = time.perf_counter()

    # Under SAME_STEP every step is a transition, and an episode's last observation comes in the infos.
    envs = gym.make_vec(config.env_id, config.n_envs, autoreset_mode=AutoresetMode.SAME_STEP)
    envs = gwp.vector.RecordScore(envs)
    if history:
        envs = gwp.vector.History(envs, history, padding="reset", actions=True)
    (n_inputs,), n_actions = envs.single_observation_space.shape, envs.single_action_space.n
    agent = Agent(n_inputs, n_actions, config.width)
    optimizer = torch.optim.Adam(agent.parameters(), config.learning_rate, eps=1e-5, fused=True)

    shape = config.rollout, config.n_envs
    observations, masks = torch.zeros(*shape, n_inputs), torch.ones(*shape, n_actions, dtype=torch.bool)
    actions, log_probs = torch.zeros(shape, dtype=torch.long), torch.zeros(shape)
    rewards, terminated, truncated = np.zeros(shape, np.float32), np.zeros(shape, bool), np.zeros(shape, bool)
    batch_size = config.rollout * config.n_envs
    n_updates = (config.short_steps if short else config.steps) // batch_size
    scores, curve = deque(maxlen=config.games_averaged), []

    observation, infos = envs.reset(seed=seed)
    with Progress() as bar, torch.no_grad():
        progress = bar.add_task(config.env_id, total=n_updates)
        for update in range(n_updates):
            # Collect.
            cut_observations = []
            for t in range(config.rollout):
                observations[t] = torch.from_numpy(observation)
                if "action_mask" in infos:
                    masks[t] = torch.from_numpy(infos["action_mask"])
                policy = agent.policy(observations[t], masks[t])
                actions[t] = policy.sample()
                log_probs[t] = policy.log_prob(actions[t])
                observation, rewards[t], terminated[t], truncated[t], infos = envs.step(actions[t].numpy())
                if "episode" in infos:
                    scores.extend(infos["episode"]["r"][infos["_episode"]])
                if "final_obs" in infos:
                    cut_observations.extend(infos["final_obs"][truncated[t]])
            if update == 0:  # the policy is still uniform, so this rollout only sets the scale of the inputs
                agent.mean[:] = observations.mean((0, 1))
                agent.std[:] = observations.std((0, 1)).clamp(min=float(observations.std()) / 4)
                continue

            # Each step bootstraps from the observation that it really led to, not from the next episode's first.
            values = agent.value(torch.cat([observations, torch.from_numpy(observation)[None]])).numpy()
            values, next_values = values[:-1], values[1:].copy()
            if cut_observations:
                next_values[truncated] = agent.value(torch.from_numpy(np.stack(cut_observations))).numpy()
            advantages = gwp.targets.gae(
                rewards, values, next_values, terminated, truncated, discount=config.discount, lam=config.lam
            )

            # Learn.
            optimizer.param_groups[0]["lr"] = config.learning_rate * (1 - update / n_updates)
            columns = observations, masks, actions, log_probs, advantages, advantages + values
            batch = [torch.as_tensor(column).flatten(0, 1) for column in columns]
            for _ in range(config.epochs):
                for rows in torch.randperm(batch_size).split(config.minibatch):
                    learn(agent, optimizer, config, *(column[rows] for column in batch))

            if scores:
                curve.append(((update + 1) * batch_size, np.mean(scores)))
                bar.update(progress, completed=update + 1, description=f"score {curve[-1][1]:.3g}")
    envs.close()

    result = {
        "score": curve[-1][1] if curve else None,
        "seconds": time.perf_counter() - started,
        "curve": curve,
    }
    out.mkdir(parents=True, exist_ok=True)
    torch.save(agent.state_dict(), out / "agent.pt")
    (out / "result.json").write_text(json.dumps(result))
    plt.subplot(title=config.env_id, xlabel="steps", ylabel="raw score").plot(*zip(*curve, strict=True))
    plt.savefig(out / "curve.png")
    print(f"Mean raw score of the last {len(scores)} games: {result['score']}. Saved to {out}.")


@torch.enable_grad()
def learn(agent: Agent, optimizer: torch.optim.Optimizer, config: Task, *minibatch: torch.Tensor) -> None:
    observations, masks, actions, old_log_probs, advantages, returns = minibatch
    policy = agent.policy(observations, masks)
    ratio = (policy.log_prob(actions) - old_log_probs).exp()
    advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    gain = torch.min(ratio * advantages, ratio.clamp(1 - config.clip, 1 + config.clip) * advantages).mean()
    value_error = (agent.value(observations) - returns).square().mean()
    optimizer.zero_grad()
    (value_error / 2 - gain - config.entropy * policy.entropy().mean()).backward()
    for network in (agent.actor, agent.critic):  # apart, or large value errors would shrink the policy's step
        nn.utils.clip_grad_norm_(network.parameters(), 0.5)
    optimizer.step()


if __name__ == "__main__":
    typer.run(main)
