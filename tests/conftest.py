import os
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

# The tests run a process to a core, so threads inside the linear algebra would only compete.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "agg")

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture(scope="session")
def example():
    """Return the names that an example defines, without running its main part."""
    return lambda name: SimpleNamespace(**runpy.run_path(str(EXAMPLES / f"{name}.py")))


@pytest.fixture(scope="session")
def machines():
    """Return the benchmarks' simulated fleets, whose model is wrong."""
    return SimpleNamespace(**runpy.run_path(str(EXAMPLES.parent / "benchmarks" / "machines.py")))


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Run a cooplab command in a fresh folder, and return what it printed. An error exits with its message."""
    from cooplab.cli import main

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["cooplab", *map(str, arguments)])
        try:
            main()
        except SystemExit as end:
            if end.code:
                raise
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    return run


@pytest.fixture(scope="session")
def random_problem():
    """Return a builder of dense random problems, whose tables the tests can use apart from the product."""
    import numpy as np

    from mamdp_env import Network, Problem

    def build(network, n_states=6, n_features=3, discount=0.8, seed=0):
        rng = np.random.default_rng(seed)
        transitions = rng.dirichlet(np.ones(n_states), n_states)
        rewards = rng.normal(1, 1, (Network.of(network).n_agents, n_states))
        features = rng.normal(size=(n_states, n_features))
        features /= np.linalg.norm(features, axis=1).max()
        return Problem.from_chain(transitions, rewards, features, discount, network)

    return build
