import json
import sqlite3
from contextlib import closing

import cv2
import numpy as np
import pytest

import gym_wrappers_plus as gwp
from gym_wrappers_plus.cli.main import main
from tests.experience import cases
from tests.helpers import Scripted


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["gwp", *arguments])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code or 0, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    return run


def test_it_agrees_with_the_rollout_that_made_the_recording(run):
    played = json.loads(run("rollout", "R2-Connect4-v0", "--episodes", "50", "--record", "a.db", "--json")[1])
    figures = json.loads(run("inspect", "a.db", "--json", "--verify")[1])
    for name in "id", "episodes", "steps", "score", "reward", "length":
        assert figures[name] == played[name]
    assert figures["score"] != figures["reward"]
    assert figures["extras"] == ["action_mask"]


def test_the_plot(run):
    pytest.importorskip("matplotlib")
    run("rollout", "R2-Connect4-v0", "--episodes", "50", "--record", "a.db")
    assert json.loads(run("inspect", "a.db", "--json", "--plot", "a.png")[1])["episodes"] == 50
    picture = cv2.imread("a.png").astype(int)
    assert (picture[..., 2] - picture[..., 0] > 150).sum() > 200  # the orange line of the mean


def test_the_table_of_a_recording_without_scores(run):
    episodes = [cases.numbered(i, 4, ends) for i, ends in enumerate(cases.ENDS)]
    cases.record(episodes, path="a.db")
    lines = [" ".join(line.split()) for line in run("inspect", "a.db")[1].splitlines()]
    assert {
        "episodes 3",
        "steps 12",
        "ends terminated 2 truncated 1",
        "extras policy, search_value, value",
    } <= set(lines)
    mean = np.mean([each.total_reward for each in episodes])
    assert any(line.startswith(f"score mean {mean:.4g}") for line in lines)


def test_a_recording_that_has_just_begun(run):
    with gwp.Recorder(Scripted(), path="a.db"):
        figures = json.loads(run("inspect", "a.db", "--json")[1])
        assert (figures["episodes"], figures["writers"]) == (0, {"all": 1, "active": 1})
        assert "no finished episode" in run("inspect", "a.db", "--plot", "a.png")[2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.db"], "No such file"),
        ([__file__], "not a recording"),
        (["a.db", "--verify"], "block 1"),
        (["a.db", "--plot", "a.db"], "the recording itself"),
    ],
)
def test_a_mistake_is_one_line(run, arguments, message):
    cases.record([cases.numbered(0, 4)], path="a.db")
    with closing(sqlite3.connect("a.db")) as connection, connection:
        connection.execute("UPDATE data SET columns = x'00'")
    status, out, error = run("inspect", *arguments)
    assert (status, out, error.count("\n")) == (1, "", 1)
    assert message in error
