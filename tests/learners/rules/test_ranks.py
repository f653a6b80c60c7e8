"""Over MPI, each kind of network gives what NumPy gives in one process, which `test_channel` holds to its recursion."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import runpy, sys, warnings
import numpy as np
import cooplab, learners
from mamdp_env import problems

warnings.simplefilter("ignore")
channel = runpy.run_path(sys.argv[1])
triggered = runpy.run_path(sys.argv[1].replace("test_channel", "test_triggers"))["Triggered"]
personal = type("Personal", (triggered,), {"target": learners.Target(solve=lambda problem: np.eye(6, 3))})
for kind, (graphs, _) in channel["NETWORKS"].items():
    team = [channel["Listener"](step_size=0.05), learners.CentralizedTD()]
    if graphs is None or len(graphs) == 1 and kind != "one way":
        team.append(learners.Averaged(personal()))
    problem = problems.garnet(7, 3, channel["network_of"](kind)).replace(shared_state=kind != "everything")
    found, expected = (
        cooplab.run(problem, team, 14, 2, engine=engine, record=channel["WAYS"], theory=False)
        for engine in ("mpi", "numpy")
    )
    for name in ("estimate", "value_error", "bits_sent", *channel["WAYS"]):
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-10, atol=1e-10, err_msg=kind)
"""


@pytest.mark.extras
@pytest.mark.skipif(not shutil.which("mpiexec"), reason="needs MPI")
def test_every_kind_of_network_gives_the_same_numbers_over_ranks():
    command = ["mpiexec", "-n", "2", sys.executable, "-c", SCRIPT, Path(__file__).with_name("test_channel.py")]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
