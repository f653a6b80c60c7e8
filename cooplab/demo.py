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
        "Algorithm 1": learners.DistributedTDv1(step_size=steps),
        "Algorithm 2": learners.DistributedTDv2(step_size=steps),
        "centralised": learners.CentralizedTD(step_size=steps),
        "independent": learners.IndependentTD(step_size=steps),
    }
    return Plan(steps=10_000, seeds=128, record=["estimate"], theory=True).run(problem, team, progress=progress)


def joint_estimation(progress: ProgressCallback | None = None) -> xr.Dataset:
    """The example of Schöllig and D'Andrea. Each sample of a trial is a separate copy of their scalar problem."""
    fleet = ilc_env.Fleet(n_agents=10, disturbance_variance=0.1, similarity=0.5, horizon=500)
    team = {
        "independent": learners.IndependentKalman(),
        **{f"joint filter, similarity {s:g}": learners.JointKalman(similarity=s) for s in (0.25, 0.5, 0.75, 1.0)},
        "joint filter, similarity learned": learners.JointKalman(robust=False),
    }
    results = Plan(steps=100, seeds=4, theory="auto").run(fleet, team, progress=progress)
    return results.assign_attrs(metric="disturbance_error")  # the paper's measure


def td_finding(results: xr.Dataset) -> str:
    """Say what `distributed_td` found."""
    error = results["value_error"].mean("seed").isel(step=-1).to_series()
    times = error / error["centralised"]
    return (
        "Ten agents learn what a shared policy is worth, and each sees only its own reward. By talking to their "
        f"neighbours, they end with {times['Algorithm 1']:.2f} (Algorithm 1) and {times['Algorithm 2']:.2f} "
        "(Algorithm 2) times the mean error of a centralised learner that sees every reward. Agents that do not "
        f"talk end with {times['independent']:,.0f} times that error."
    )


def fleet_finding(results: xr.Dataset) -> str:
    """Say what `joint_estimation` found."""
    error = results["disturbance_error"].mean("seed").to_pandas()
    share = error / error.loc["joint filter, similarity 0.5"]
    first, last = share.iloc[:, 1], share.iloc[:, -1]
    cost_of_learning = abs(last["joint filter, similarity learned"] - 1)
    return (
        "Ten machines repeat a task, and each estimates the disturbance that spoils it. Half of that is common to "
        f"all: their similarity is 0.5. A machine that learns alone has {first['independent']:.2f} times the error of "
        f"one that pools its data after the first trial, and {last['independent']:.2f} times after the last. Learning "
        f"the similarity ends within {cost_of_learning:.2%} of knowing it. Treating the machines as "
        f"identical ends with {last['joint filter, similarity 1']:.1f} times the error."
    )
