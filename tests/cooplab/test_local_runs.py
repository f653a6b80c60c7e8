from types import SimpleNamespace

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cooplab
import learners
from mamdp_env import oracle, problems

RING = problems.epidemic(nx.cycle_graph(4), discount=0.5)


def fixed(policy, **attributes):
    """A control learner that always takes action 0, and counts the transitions that it has seen."""
    team = SimpleNamespace(policy=policy, state={"seen": 0}, act=lambda seen: np.zeros(seen.shape[:2], int))
    team.observe = lambda seen, *_: team.state.update(seen=team.state["seen"] + len(seen))
    return SimpleNamespace(family="control", num_envs=4, start=lambda *_, **__: team, **attributes)


def test_each_copys_transition_is_a_step():
    results = cooplab.run(RING, fixed(lambda _: [1, 0]), 10, 1, record="seen")
    assert (results["seen"].squeeze() == results["step"] // 4 * 4).all()
    assert (results["policy_value_margin"] == 0).all()


def test_a_policy_that_reads_last_actions_is_scored_from_episodes():
    def copying(seen):  # so it never acts
        return np.eye(2)[int(seen[6] == 1)]

    last = cooplab.run(RING, fixed(copying, show_actions=True), 1, 1).isel(step=-1)
    exact = RING.start @ oracle.value_function(RING.with_policy(lambda _: [1, 0]))
    assert abs(last["policy_value"].item() - exact) < 2 * last["policy_value_margin"].item() < 0.1


def test_a_team_too_large_for_the_oracles_is_ranked_by_its_estimated_value():
    results = cooplab.run(RING.replace(graph=nx.cycle_graph(40)), learners.IndependentQ(), 2, 2)
    assert results.attrs["metric"] == "policy_value" and "optimality_gap" not in results
    assert (results["policy_value_margin"] > 0).all() and len(cooplab.table(results)) == 1
    with pytest.raises(ValueError, match="joint chain"):
        cooplab.run(RING.replace(graph=nx.cycle_graph(40)), learners.ConsensusTD())


def test_td_learners_are_scored_with_the_state_as_features():
    lone = problems.sysadmin(nx.empty_graph(3), network=nx.path_graph(3), discount=0.5)  # whose values are linear in it
    results = cooplab.run(lone, learners.CentralizedLSTD(), 3000, 1)
    features = np.eye(2)[list(np.ndindex(2, 2, 2))].reshape(8, 6)
    assert_allclose(features @ results["target"].values[0], oracle.value_function(lone))
    assert results["true_value_error"].isel(step=-1) < 1e-3


def test_a_sweep_changes_the_graph_and_the_faults_of_the_network_that_follows_it(tmp_path):
    graphs = [nx.cycle_graph(3), nx.cycle_graph(4)]
    sweep = {"problem.graph": graphs, "problem.network.message_loss": [0, 0.9], "problem.cost": [0.5]}
    in_python = cooplab.run(RING, {"mine": learners.ScalableActorCritic(num_envs=1)}, 8, 1, sweep=sweep)
    (tmp_path / "study.toml").write_text(
        """
        steps = 8
        seeds = 1
        problem = {kind = "epidemic", discount = 0.5, cost = 0.5, graph = {kind = "cycle_graph", n = 3}}
        learners.mine = {kind = "ScalableActorCritic", num_envs = 1}
        sweep = {"problem.graph.n" = [3, 4], "problem.network.message_loss" = [0, 0.9]}
        """
    )
    values = cooplab.Study(tmp_path / "study.toml").run()["policy_value"].isel(step=-1).values.ravel()
    assert_allclose(values, in_python["policy_value"].isel(step=-1).values.ravel())
    assert len(set(values.round(6))) == 4


def test_a_study_sweeps_the_arguments_of_a_users_own_problem(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import numpy as np, mamdp_env\n"
        "def paid(graph, pay):\n"
        "    n = graph.n_agents\n"
        "    moves = np.ones((n, 1, 1, 1, 2, 1))\n"
        "    return mamdp_env.LocalProblem(graph, moves, pay * moves[..., 0], 0.5)\n"
    )
    (tmp_path / "study.toml").write_text(
        """
        steps = 1
        seeds = 1
        problem = {kind = "mine.py:paid", graph = {kind = "cycle_graph", n = 3}}
        learners.q = {kind = "IndependentQ"}
        sweep = {"problem.pay" = [1, 3]}
        """
    )
    assert_allclose(cooplab.Study(tmp_path / "study.toml").run()["policy_value"].isel(step=-1).squeeze(), [2, 6])
    (tmp_path / "mine.py").write_text("def paid(graph, pay): pass")
    with pytest.raises(ValueError, match="must return a problem or a fleet, but returned NoneType"):
        cooplab.Study(tmp_path / "study.toml").run()
