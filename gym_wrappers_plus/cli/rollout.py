"""`gwp rollout`."""

import ast
import time
from pathlib import Path
from typing import Annotated, Any

import gymnasium as gym
import typer

import gym_wrappers_plus as gwp
from gym_wrappers_plus.cli.gif import Film
from gym_wrappers_plus.cli.make import make
from gym_wrappers_plus.cli.output import AsJson, progress_bar, show, summarise
from gym_wrappers_plus.core.actions import find_mask, sample_legal
from gym_wrappers_plus.core.streams import stream_seed

FILMED_GAMES = 3


def rollout(
    id: Annotated[str, typer.Argument(metavar="ID", help="Any Gymnasium ID.")],
    episodes: Annotated[int, typer.Option(min=1, help="Whole games to play.")] = 10,
    seed: Annotated[int | None, typer.Option(min=0, help="Seeds the env and the play.")] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A keyword for gymnasium.make.")
    ] = None,
    record: Annotated[Path | None, typer.Option(help="Append the episodes to this recording.")] = None,
    gif: Annotated[Path | None, typer.Option(dir_okay=False, help="Film the first games.")] = None,
    as_json: AsJson = False,
) -> None:
    """Play random legal actions, and sum up the scores."""
    kwargs = dict(map(_keyword, settings or ()))
    env = make(id, kwargs | {"render_mode": "rgb_array"} if gif else kwargs)
    film = Film(env, gif) if gif else None
    if record:
        env = gwp.Recorder(env, path=record)
    env.action_space.seed(stream_seed(seed, "rollout"))
    games = []
    with env, progress_bar() as bar:
        first = env.reset(seed=seed)
        start = time.perf_counter()
        for game in bar.track(range(episodes), description=id):
            games.append(_play(env, *(env.reset() if game else first), film if game < FILMED_GAMES else None))
        seconds = time.perf_counter() - start
    scores, returns, lengths = zip(*games, strict=True)
    figures = {
        "id": id,
        "episodes": episodes,
        "steps": sum(lengths),
        "steps_per_second": sum(lengths) / seconds,
    }
    figures |= {"score": summarise(scores), "reward": summarise(returns), "length": summarise(lengths)}
    if film:
        film.save()
    show(figures | {name: str(path) for name, path in (("recording", record), ("gif", gif)) if path}, as_json)


def _play(
    env: gym.Env[Any, Any], observation: Any, info: dict[str, Any], film: Film | None
) -> tuple[float, float, int]:
    """Play one game through all its lives. Return its raw score, the rewards that it paid, and its steps."""
    paid, steps = 0.0, 0
    while True:
        if film:
            film.shoot()
        action = sample_legal(env.action_space, find_mask(env, observation, info))
        observation, reward, terminated, truncated, info = env.step(action)
        paid, steps = paid + float(reward), steps + 1
        if truncated or (terminated and info.get("game_over", True)):
            if film:
                film.shoot(hold=True)
            return info["score"] if "game_over" in info else paid, paid, steps
        if terminated:
            observation, info = env.reset()
            if "ended_score" in info:  # an Atari game may end between two lives
                return info["ended_score"], paid, steps


def _keyword(setting: str) -> tuple[str, Any]:
    key, equals, text = (part.strip() for part in setting.partition("="))
    if not (key and equals):
        raise ValueError(f"--set needs KEY=VALUE, got {setting!r}")
    try:
        return key, ast.literal_eval(
            {"true": "True", "false": "False", "none": "None", "null": "None"}.get(text, text)
        )
    except (SyntaxError, ValueError):
        return key, text
