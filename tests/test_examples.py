"""Each example's short mode must learn something. The bars lie between random play and the usual result."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


def run(command, out):
    script, *options = command.split()
    subprocess.run(
        [sys.executable, EXAMPLES / script, *options, "--short", "--out", out], check=True, timeout=600
    )
    assert (out / "curve.png").read_bytes().startswith(b"\x89PNG")
    return json.loads((out / "result.json").read_text())


@pytest.mark.parametrize(
    ("command", "least_score"),
    [
        ("sb3_connect4.py", 0.6),  # random play wins 5%
        ("sb3_self_play.py", 0.15),
        ("cleanrl_ppo.py --task connect4", 0.0),  # random play scores -0.6
        ("cleanrl_ppo.py --task cartpole --history 4", 100),  # without history it stays under 60
        ("alphazero.py --task cartpole", 50),  # random play scores 22
        ("alphazero.py --task packing", 0.69),  # random play scores 0.61
    ],
)
def test_it_learns(command, least_score, tmp_path):
    assert run(command, tmp_path)["score"] > least_score


def test_ray_collects_on_two_nodes_and_keeps_what_a_killed_actor_delivered(tmp_path):
    result = run("ray_collect.py", tmp_path)
    assert (len(result["delivered_by_node"]), result["lost_actors"]) == (2, 1)
    assert sum(result["delivered_by_node"]) == result["episodes_in_memory"]
    assert result["score"] > 100
