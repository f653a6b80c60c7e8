"""Process pools, a Dask cluster and MPI, all for real."""

import logging
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest
import xarray as xr

import cooplab
import learners
from cooplab.running import execution
from mamdp_env import problems

pytestmark = pytest.mark.extras

PLUGIN = """
import os
import signal
from pathlib import Path

import learners
from helper import direction

FOLDER = Path(__file__).parent


class Mine(learners.TDLearner):
    def update(self, own, peers, sample, alpha):
        return peers.mixed.theta + alpha * direction(own, sample)


def fatal_step(step):
    if step == 50 and os.environ.get("ROLE") == "worker" and not (FOLDER / "killed").exists():
        (FOLDER / "killed").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return 0.1


def failing_step(step):
    from mpi4py import MPI

    return 0.1 / (step < 50 or MPI.COMM_WORLD.rank != 1)
"""
HELPER = "import learners\n\ndirection = lambda own, sample: learners.td_error(own.theta, sample) * sample.phi\n"
STUDY = """
steps = 100
seeds = 3
theory = false
record = ["theta"]
sampling = "markov"
problem = { kind = "server_farm", network = { kind = "lollipop_graph", m = 3, n = 2 } }
learners.mine = { kind = "mine.py:Mine", step_size = "mine.py:fatal_step" }
learners.v2 = { kind = "DistributedTDv2", bound = [0.1, 1, 1, 1, 2] }
learners.lstd.kind = "ConsensusLSTD"
learners.central.kind = "CentralizedTD"
sweep."problem.network.message_loss" = [0.0, 0.3]
"""


@pytest.fixture
def study(tmp_path):
    for name, text in {"study.toml": STUDY, "mine.py": PLUGIN, "helper.py": HELPER}.items():
        (tmp_path / name).write_text(text)
    return tmp_path / "study.toml"


def launch(*line, study):
    return subprocess.run([*map(str, line)], cwd=study.parent, capture_output=True, text=True, timeout=300, check=False)


def test_a_pool_of_processes_gives_the_local_results(study):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        xr.testing.assert_identical(cooplab.Study(study).run(executor=pool), cooplab.Study(study).run())


def test_a_dask_cluster_that_loses_a_worker_gives_the_local_results(study):
    from distributed import LocalCluster

    settings = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1, "env": {"ROLE": "worker"}}
    with LocalCluster(n_workers=2, **settings) as cluster:  # it starts before the plugin's folder is known
        line = ["run", study, "--out", "out", "--engine", "compiled", "--scheduler", cluster.scheduler_address]
        done = launch(sys.executable, "-m", "cooplab", *line, study=study)
    assert done.returncode == 0, done.stderr
    assert (study.parent / "killed").exists()
    xr.testing.assert_equal(
        xr.load_dataset(study.parent / "out/results.nc"), cooplab.Study(study).run(engine="compiled")
    )


def test_a_job_that_keeps_killing_dask_workers_fails_its_learner_and_the_rest_is_kept():
    from distributed import LocalCluster

    class Fatal:
        def start(self, briefing, seed):
            os._exit(1)

    problem, sound = problems.boyan_chain([[0, 1], [1, 0]]), [learners.ConsensusLSTD(), learners.CentralizedLSTD()]
    settings = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        LocalCluster(n_workers=1, scheduler_kwargs={"allowed_failures": 0}, **settings) as cluster,
        cluster.get_client() as client,
        pytest.raises(cooplab.LearnerFailed, match=r"^Fatal failed: .*KilledWorker") as caught,
    ):
        cooplab.run(problem, [Fatal(), *sound], 100, 1, executor=client.get_executor())
    xr.testing.assert_identical(caught.value.results, cooplab.run(problem, sound, 100, 1))


def test_a_dask_cluster_without_workers_says_so_and_the_run_goes_on_when_one_comes(monkeypatch):
    from distributed import LocalCluster

    said = []
    with LocalCluster(n_workers=0, processes=False, dashboard_address=None) as cluster, cluster.get_client() as client:

        def start_a_worker(record):
            said.append(record.getMessage())
            cluster.scale(1)

        monkeypatch.setattr(execution, "PATIENCE", 0.05)
        monkeypatch.setattr(logging.getLogger(execution.__name__), "filters", [start_a_worker])
        problem = problems.boyan_chain([[0, 1], [1, 0]])
        results = cooplab.run(problem, learners.ConsensusLSTD(), 100, 1, executor=client.get_executor())
    assert len(said) == 1
    assert "has no worker" in said[0]
    assert results["value_error"].notnull().all()


def under_mpi(ranks, study):
    return launch(
        "mpiexec",
        "-n",
        ranks,
        sys.executable,
        "-m",
        "cooplab",
        "run",
        study,
        "--out",
        "out",
        "--engine",
        "mpi",
        study=study,
    )


@pytest.mark.parametrize("ranks", [2, 5])
def test_mpi_equals_numpy_down_to_one_agent_a_rank(study, ranks):
    study.write_text(STUDY.replace("steps = 100", "steps = 30"))
    done = under_mpi(ranks, study)
    assert done.returncode == 0, done.stderr
    found, expected = xr.load_dataset(study.parent / "out/results.nc"), cooplab.Study(study).run(engine="numpy")
    assert (found["engine"] == "mpi").all()
    names = ["estimate", "theta", "value_error", "floats_sent"]
    xr.testing.assert_allclose(found[names], expected[names], rtol=1e-9, atol=1e-9)


def test_ranks_send_only_shared_variables_and_only_to_their_neighbours(study):
    script = """
import networkx as nx, learners, mamdp_env
from mpi4py import MPI
from cooplab.engines.mpi import RankStepper
from learners.rules.rule import Rule

class Spy:
    rank, size, Irecv, sent = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size, MPI.COMM_WORLD.Irecv, []
    def Isend(self, buffer, rank):
        self.sent.append((rank, buffer.size))
        return MPI.COMM_WORLD.Isend(buffer, rank)

briefing = mamdp_env.Briefing(network=nx.path_graph(6), n_features=4, discount=0.9)
RankStepper(Rule(learners.ConsensusLSTD(), briefing), [0], Spy()).messages()
assert sorted(Spy.sent) == [[(1, 4)], [(0, 4), (2, 4)], [(1, 4)]][Spy.rank], Spy.sent
"""
    done = launch("mpiexec", "-n", 3, sys.executable, "-c", script, study=study)
    assert done.returncode == 0, done.stderr


def test_an_error_on_one_rank_ends_them_all(study):
    study.write_text(STUDY.replace("fatal_step", "failing_step"))
    done = under_mpi(3, study)
    assert done.returncode != 0
    assert "error: rank 1: " in done.stderr
    assert "mine.py, line 27: ZeroDivisionError" in done.stderr
