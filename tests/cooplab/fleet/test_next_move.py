"""`cooplab fleet --move`, and the settings that say what matters."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import signal

from cooplab.fleet.command import fleet
from ilc_env import Briefing, Plant
from learners import JointKalman

TIME = np.arange(80) / 10
NAMES = ["a", "b"]
WINDOW = 1.0 * (TIME > 4)
PLANT = "numerator = [0.2]\ndenominator = [1, -0.8]\ndiscrete = true\ndt = 0.1\n"
SETTINGS = "[next_input]\nsample_weights = 'window.csv'\nbandwidth = 2\nat_rest = true\n"
MOVES = [np.sin(np.pi * TIME / 7.9) ** power * size for power, size in ((4, 1), (8, -0.7), (6, 1.3))]


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run the command on a log and a next move, and return the inputs that it wrote."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("cooplab.fleet.files.sections", lambda *_: [])
    Path("plant.toml").write_text(PLANT + SETTINGS)
    pd.DataFrame({"time": TIME, "weight": WINDOW}).to_csv("window.csv", index=False)

    def run(log, move):
        log.to_csv("log.csv", index=False)
        pd.DataFrame(move).to_csv("move.csv", index=False)
        fleet("log.csv", plant=Path("plant.toml"), move=Path("move.csv"), out=tmp_path)
        return np.array([pd.read_csv(f"next_input_{name}.csv")["u"] for name in NAMES])

    return run


def respond(inputs):
    return signal.lfilter([0, 0.2], [1, -0.8], inputs) * [[0.9], [1.2]]


@pytest.fixture
def learned():
    """Return a team that has made two moves in Python, and its log."""
    learner = JointKalman(sample_weights=WINDOW, bandwidth=2, at_rest=True)
    team = learner.start(Briefing(n_agents=2, plant=Plant.from_system((0.8, 1, 0.2, 0, 0.1), 80)))
    rng, runs = np.random.default_rng(0), []
    for trial in range(6):
        move = MOVES[trial // 3]
        if trial % 3 == 0:
            team.new_task(move)
        inputs = team.next_inputs()
        outputs = rng.normal(respond(inputs), 1e-3)
        team.record(inputs, outputs - move)
        for name, u, y in zip(NAMES, inputs, outputs, strict=True):
            runs.append(pd.DataFrame({"agent": name, "trial": trial, "time": TIME, "y": y, "ref": move, "u": u}))
    return team, pd.concat(runs, ignore_index=True)


def test_the_command_gives_the_inputs_that_python_does(run, learned, capsys):
    team, log = learned
    assert_allclose(run(log, {"ref": MOVES[1]}), team.next_inputs(), atol=1e-7)  # the present move goes on
    assert "new move" not in capsys.readouterr().out
    team.new_task(MOVES[2])
    assert_allclose(run(log, {"time": TIME, "ref": MOVES[2]}), team.next_inputs(), atol=1e-7)
    assert "new move, whose error is not predicted: a, b" in capsys.readouterr().out


def test_a_log_with_gaps_and_a_shorter_move_teaches_feedforward(run, learned):
    _, log = learned
    log.loc[log.time.between(2, 2.15), "ref"] = np.nan
    inputs = run(log[(log.trial < 3) | (log.time < 7)], {"ref": MOVES[2]})
    assert np.abs(respond(inputs) - MOVES[2]).max() < 0.05


def test_a_bad_move_or_window_writes_no_input(run, learned, tmp_path):
    _, log = learned
    with pytest.raises(ValueError, match=r"79 rows; like the log, it needs \['ref'\] and 80 rows"):
        run(log, {"ref": MOVES[2][1:]})
    with pytest.raises(ValueError, match=r"columns \['x'\]"):
        run(log, {"x": MOVES[2]})
    for time in (2 * TIME, TIME[::-1]):
        with pytest.raises(ValueError, match=r"'time' must rise evenly by 7\.9"):
            run(log, {"time": time, "ref": MOVES[2]})
    with pytest.raises(ValueError, match="log them, in a column named ref"):
        run(log.drop(columns="ref"), {"ref": MOVES[2]})
    Path("window.csv").write_text("0\n" * 80)
    with pytest.raises(ValueError, match="not all zero"):
        run(log, {"ref": MOVES[2]})
    assert not list(tmp_path.glob("next_input*"))
