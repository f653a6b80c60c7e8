"""Sweeps that lose nothing, and never reuse what is stale."""

import errno
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from gymnasium.envs.toy_text import frozen_lake

import cooplab
import learners
from cooplab.folder import Folder
from cooplab.running.plan import Plan
from cooplab.running.store import Store
from mamdp_env import Network, problems

PLUGIN = """
from pathlib import Path

import learners
from constants import SCALE


class Mine(learners.TDLearner):
    def update(self, own, peers, sample, alpha):
        return peers.mixed.theta + alpha * SCALE * learners.td_error(own.theta, sample) * sample.phi


def schedule(step):
    return 0.1
"""
STUDY = """
steps = 10
seeds = 2
theory = false
problem = { kind = "boyan_chain", network = "edges.txt" }
learners.v2 = { kind = "DistributedTDv2", coupling = 1.0 }
learners.mine = { kind = "mine.py:Mine", step_size = "mine.py:schedule" }
"""


@pytest.fixture
def folder(tmp_path):
    files = {"study.toml": STUDY, "mine.py": PLUGIN, "constants.py": "SCALE = 1", "edges.txt": "0 1\n1 2"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def work_done(folder):
    """Run the study, check it against a run without a store, and return how many steps it took."""
    totals = [0]
    results = cooplab.Study(folder / "study.toml").run(folder / "out", progress=lambda _, total: totals.append(total))
    xr.testing.assert_identical(results, cooplab.Study(folder / "study.toml").run())
    return totals[-1]


@pytest.mark.parametrize(
    ("file", "old", "new", "steps"),
    [
        ("study.toml", "steps = 10", "steps = 10  # a comment", 0),
        ("study.toml", "seeds = 2", "seeds = 3", 20),
        ("study.toml", "learners.v2", 'learners.td.kind = "CentralizedTD"\nlearners.v2', 20),
        ("study.toml", "theory", 'sweep."learners.v2.coupling" = [1.0, 2.0]\ntheory', 20),
        ("study.toml", "coupling = 1.0", "coupling = 0.5", 20),
        ("study.toml", "theory", 'sampling = "markov"\ntheory', 40),
        ("mine.py", "return 0.1", "return 0.2", 20),
        ("mine.py", "return 0.1", "return 1 / 10  # the same numbers", 0),
        ("study.toml", "learners.v2", "learners.renamed", 0),
        ("constants.py", "1", "2", 20),
        ("edges.txt", "1 2", "0 2", 40),
    ],
)
def test_only_what_changed_is_run_again(folder, file, old, new, steps):
    assert work_done(folder) == 40
    (folder / file).write_text((folder / file).read_text().replace(old, new))
    assert work_done(folder) == steps


def test_a_plugin_imports_the_module_beside_it(folder, tmp_path_factory):
    other = shutil.copytree(folder, tmp_path_factory.mktemp("other"), dirs_exist_ok=True)
    (other / "constants.py").write_text("SCALE = 0")
    moved = [
        cooplab.Study(place / "study.toml").run()["estimate"].sel(learner="mine").any() for place in (folder, other)
    ]
    assert moved == [True, False]


def test_a_problem_that_changes_behind_its_table_is_run_again(folder, monkeypatch):
    (folder / "study.toml").write_text(
        STUDY.replace('"boyan_chain"', '"gymnasium", env = "FrozenLake-v1", discount = 0.9')
    )
    work_done(folder)
    monkeypatch.setitem(frozen_lake.MAPS, "4x4", ["SG", "FH"])
    assert work_done(folder) == 40


def test_a_file_that_a_setting_names_is_found_beside_the_study_and_watched(folder):
    (folder / "mine.py").write_text(
        PLUGIN + "\ndef made(step_size: Path):\n    return Mine(step_size=float(step_size.read_text()))\n"
    )
    (folder / "study.toml").write_text(
        STUDY.replace("mine.py:Mine", "mine.py:made").replace("mine.py:schedule", "step.txt")
    )
    for step, steps in (("0.1", 40), ("0.2", 20)):
        (folder / "step.txt").write_text(step)
        assert work_done(folder) == steps


READERS = {
    "on loading": "SCALE = gain()",
    "in its rule": "Mine.update = lambda self, own, peers, sample, alpha: own.theta + gain() * sample.phi",
    "in a schedule": "schedule = lambda step: gain() if step > 7 else 0.1",
    "in its start": "Mine.initial = lambda self, n: {'theta': [gain()] * n}",
}
GAIN = """
def gain():
    return float(Path(__file__).with_name("gain" + ".dat").read_text())
"""


@pytest.mark.parametrize("reader", READERS.values(), ids=READERS)
def test_a_rule_is_run_again_exactly_when_a_number_in_it_changes_wherever_that_came_from(folder, reader):
    (folder / "mine.py").write_text(PLUGIN + GAIN + reader)
    for text, steps in (("0.1", 40), ("0.10", 0), ("0.2", 20)):
        (folder / "gain.dat").write_text(text)
        assert work_done(folder) == steps


OWN_LOOP = """
def start(self, briefing, seed=0):
    if seed == 1 and os.environ.get("INTERRUPT"):
        raise KeyboardInterrupt
    return learners.IndependentTD(step_size=0.1).start(briefing, seed)

import os
Mine.start = start
"""


@pytest.mark.parametrize(("edit", "steps"), [("", 10), ("# edited", 20)])
def test_another_learner_is_reused_only_to_finish_a_run_of_unchanged_files(folder, monkeypatch, edit, steps):
    (folder / "mine.py").write_text(PLUGIN + OWN_LOOP)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setenv("INTERRUPT", "1")
        work_done(folder)
    if edit:
        (folder / "mine.py").write_text(PLUGIN + OWN_LOOP + edit)
    assert work_done(folder) == steps
    assert work_done(folder) == 20


def without_a_metric(path):
    with np.load(path) as archive:
        arrays = {name: x for name, x in archive.items() if "mspbe" not in name}
    np.savez(path, **arrays)


DAMAGE = {
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:500]),
    "empty": lambda path: path.write_bytes(b""),
    "an unknown compression": lambda path: path.write_bytes(path.read_bytes().replace(b"\0\0\0\0", b"\0\0c\0")),
    "an array is missing": without_a_metric,
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_job_is_done_again_and_the_rest_is_kept(folder, damage):
    work_done(folder)
    damage(next((folder / "out").rglob("*.npz")))
    assert work_done(folder) == 20
    assert work_done(folder) == 0


def test_a_full_disk_loses_only_the_job_in_hand(folder, monkeypatch):
    write = np.savez

    def write_once(file, **arrays):
        if list((folder / "out").rglob("*.npz")):
            file.write(b"PK")
            raise OSError(errno.ENOSPC, "No space left on device")
        write(file, **arrays)

    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", write_once)
        with pytest.raises(OSError, match="No space left"):
            work_done(folder)
    assert not list((folder / "out").rglob("*.partial"))
    assert work_done(folder) == 20


WAITING = """
import time

def start(self, briefing, seed=0):
    while Path(__file__).with_name("wait").exists():
        time.sleep(0.01)
    return learners.TDLearner.start(self, briefing, seed)

Mine.start = start
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_two_runs_in_one_folder_one_interrupted_and_one_killed_lose_nothing(folder):
    (folder / "mine.py").write_text(PLUGIN + WAITING)
    (folder / "wait").touch()
    line = [sys.executable, "-m", "cooplab", "run", "study.toml", "--out", "out"]
    runs = [subprocess.Popen(line, cwd=folder, stderr=subprocess.PIPE, text=True) for _ in range(2)]
    try:
        while not list((folder / "out").rglob("*.npz")):
            assert all(run.poll() is None for run in runs)
            time.sleep(0.05)
        runs[0].send_signal(signal.SIGINT)
        runs[1].kill()
        assert "Traceback" not in runs[0].communicate(timeout=60)[1]
    finally:
        for run in runs:
            run.kill()
            run.communicate()
    (folder / "wait").unlink()
    assert work_done(folder) == 20


def test_a_file_that_is_not_ours_is_never_overwritten(folder, command):
    Folder(folder / "out", ["table.csv"]).write({"table.csv": b"ours"})
    Folder(folder / "out", ["table.csv"])
    Path("out/table.csv").write_text("ours, edited")
    with pytest.raises(SystemExit, match=r"table\.csv was changed or not written by cooplab"):
        command("run", "study.toml", "--out", "out")
    assert Path("out/table.csv").read_text() == "ours, edited"
    assert not list(Path("out").rglob("*.npz"))


def test_a_schedule_that_raises_fails_its_learner_alone(folder):
    (folder / "mine.py").write_text(PLUGIN.replace("return 0.1", "return 0.1 / (step < 5 or {}[step])"))
    with pytest.raises(cooplab.LearnerFailed, match=r"mine failed: .*mine.py, line \d+") as caught:
        work_done(folder)
    assert caught.value.results["learner"].values.tolist() == ["v2"]


def test_a_users_attack_is_never_answered_from_the_store(tmp_path):
    errors = []
    for forged in (1.0, 100.0):
        network = Network(np.ones((3, 3)), byzantine=[0], attack=lambda value, forged=forged: forged)
        store = Store(tmp_path, fingerprint="unchanged")
        results = Plan(20, 1).run(problems.boyan_chain(network), {"td": learners.ConsensusTD()}, store=store)
        errors.append(results["value_error"][0, 0, -1])
    assert errors[0] < errors[1]


def test_a_target_is_stored_by_its_answer(tmp_path):
    answer = [1.0]
    learner = type("Mine", (learners.ConsensusTD,), {"target": learners.Target(solve=lambda _: answer * 4)})()
    for answer[0] in (1.0, 2.0):
        results = Plan(1, 1).run(problems.boyan_chain([[0]]), {"td": learner}, store=Store(tmp_path, "unchanged"))
        assert results["parameter_error"][0, 0, 0] == 4 * answer[0] ** 2


def test_a_job_that_cannot_be_stored_names_its_file(tmp_path, monkeypatch):
    def full_disk(*_, **__):
        raise OSError(28, "No space left on device")

    text = 'steps = 5\nproblem = {kind = "boyan_chain", network = [[0]]}\nlearners.a.kind = "ConsensusTD"'
    (tmp_path / "study.toml").write_text(text)
    monkeypatch.setattr("numpy.savez", full_disk)
    with pytest.raises(OSError, match=r"cannot write .*work.*\.npz: No space left on device"):
        cooplab.Study(tmp_path / "study.toml").run(tmp_path / "out")
