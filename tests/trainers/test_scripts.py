import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.extras
LAST_LINES = {
    "simple_spread": r"IndependentTD( +[\d.e-]+){4}",
    "torch_critic": r"2 +consensus LSTD( +[\d.e+-]+){4}",
    "jax_loop": r"exact values: learned -6\.[2-9]\d, best -6\.18",
    "mappo": r"exact values: doing nothing -12\.02, best -6\.18",
    "torch_rollouts": r"exact: -[\d.]+",
    "train_rllib": r"fleet, the agents' summed return by iteration:( -[\d.]+){3}",
    "train_sb3": r"fleet, mean reward: -[\d.]+ at first, -[\d.]+ at last",
    "train_torchrl": r"fleet, mean reward by batch:( -[\d.]+){8}",
}


@pytest.mark.parametrize(
    "script", sorted((Path(__file__).parents[2] / "examples/trainers").glob("*.py")), ids=lambda path: path.stem
)
def test_the_script_runs_to_its_end(script, tmp_path):
    environment = {**os.environ, "HOME": str(tmp_path)}  # RLlib keeps its logs there
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, cwd=tmp_path, env=environment)
    assert done.returncode == 0, done.stderr
    assert re.fullmatch(LAST_LINES[script.stem], done.stdout.splitlines()[-1])
