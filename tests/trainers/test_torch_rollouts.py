import networkx as nx
import numpy as np
import pytest

from mamdp_env import problems

pytestmark = [pytest.mark.extras, pytest.mark.filterwarnings("error")]


def test_the_team_finds_the_exact_value_of_a_torch_actor(example, torch):
    farm = problems.server_farm(nx.cycle_graph(4))
    runs = [example["evaluate"](farm, episodes=30, seed=seed) for seed in range(8)]
    misses = np.array([estimates.numpy() - exact for estimates, exact in runs])
    errors = misses.std(axis=0, ddof=1) / np.sqrt(len(runs))
    assert (np.abs(misses.mean(axis=0)) < 4 * errors).all()
    assert errors.max() < 0.3  # of a value near -10, so that the test above has teeth
