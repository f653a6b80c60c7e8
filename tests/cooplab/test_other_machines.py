"""The whole command, in a process of its own, on a machine unlike a developer's."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import xarray as xr

import cooplab

STUDY = """
steps = 50
seeds = 2
theory = false
engine = "compiled"
sampling = "markov"
problem = { kind = "boyan_chain", network = { kind = "cycle_graph", n = 3, link_failure = 0.1 } }
learners."TD(λ)".kind = "ConsensusTD"
"""


@pytest.mark.skipif(sys.platform == "win32", reason="sets the home as POSIX does")
def test_a_read_only_install_with_no_home_and_a_console_that_is_not_utf8(tmp_path):
    # Permissions do not stop root, so files stand wherever a cache would need a folder.
    install, no_home = tmp_path / "install", tmp_path / "no_home"
    no_home.touch()
    for package in ("cooplab", "ilc_env", "learners", "mamdp_env"):
        source = Path(cooplab.__file__).parents[1] / package
        shutil.copytree(source, install / package, ignore=shutil.ignore_patterns("__pycache__"))
    for marker in list(install.rglob("__init__.py")):
        marker.with_name("__pycache__").touch()
    before = sorted(install.rglob("*"))

    (tmp_path / "study.toml").write_text(STUDY, "utf-8")
    variables = {name: x for name, x in os.environ.items() if not name.startswith(("XDG_", "NUMBA_", "MPL"))}
    variables |= {"HOME": str(no_home), "PYTHONPATH": str(install), "PYTHONIOENCODING": "cp1252"}
    words = [sys.executable, "-m", "cooplab", "run", "study.toml", "--out", "out"]
    done = subprocess.run(words, cwd=tmp_path, env=variables, capture_output=True, encoding="cp1252")

    assert done.returncode == 0, done.stderr
    assert r"TD(\u03bb)" in done.stdout
    assert xr.load_dataset(tmp_path / "out/results.nc")["engine"].item() == "compiled"
    assert "TD(λ)" in (tmp_path / "out/table.csv").read_text("utf-8")
    assert sorted(install.rglob("*")) == before
