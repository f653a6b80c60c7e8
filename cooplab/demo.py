"""Both papers' learners, scored against their exact answers."""

import networkx as nx
import xarray as xr

import ilc_env
import learners
from cooplab.running.execution import ProgressCallback
from cooplab.running.plan import Plan
from mamdp_env import problems


def distributed_td(progress: ProgressCallback | None = None) -> xr.Dataset:
    """Ten agents in two loosely linked groups evaluate Boyan's chain, each seeing its own share of the reward."""
    problem = problems.boyan_chain(nx.barbell_graph(4, 2))
    steps = learners.RobbinsMonro(0.1, offset=500)  # the same for all, so that only the network sets them apart
    team = {
        "version 1": learners.DistributedTDv1(step_size=steps),
        "version 2": learners.DistributedTDv2(step_size=steps),
        "centralised": learners.CentralizedTD(step_size=steps),
        "independent": learners.IndependentTD(step_size=steps),
    }
    return Plan(steps=10_000, seeds=128, record=["estimate"], theory=True).run(problem, team, progress=progress)


def joint_estimation(progress: ProgressCallback | None = None) -> xr.Dataset:
    """The example of Schöllig and D'Andrea. Each sample of a trial is a separate copy of their scalar problem."""
    fleet = ilc_env.Fleet(n_agents=10, disturbance_variance=0.1, similarity=0.5, horizon=500)
    team = {
        "independent": learners.IndependentKalman(),
        **{f"joint, assuming {guess}": learners.JointKalman(similarity=guess) for guess in (0.25, 0.5, 0.75, 1.0)},
        "joint, learning it": learners.JointKalman(),
    }
    results = Plan(steps=100, seeds=4, theory=True).run(fleet, team, progress=progress)
    return results.assign_attrs(metric="disturbance_error")  # the paper's measure
