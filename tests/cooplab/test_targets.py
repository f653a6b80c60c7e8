"""A learner is scored against its own answer, and a run says why it has no predicted curve."""

import pickle
from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cooplab
import learners
import mamdp_env
from cooplab.tasks import ProblemTask
from learners import Target
from mamdp_env import Network, Problem, problems

pytestmark = pytest.mark.filterwarnings("ignore::learners.LearnerWarning")

# One state that pays agent i the reward i, at a discount of ½. Its own value is 2i.
PAID = Problem.from_chain([[1.0]], [[0.0], [1.0], [2.0]], [[1.0]], 0.5, nx.path_graph(3))


def own_values(problem):
    return 2 * problem.rewards


class Selfish(learners.IndependentTD):
    target = Target(solve=own_values)


def solving(solve):
    return type("Mine", (learners.ConsensusTD,), {"target": Target(solve=solve)})()


@pytest.mark.parametrize("number", range(4))
def test_the_examples_reach_their_own_targets_and_not_tds(example, number):
    learner, problem = example("own_targets").cases()[number]
    cooplab.check(learner, problem)
    results = cooplab.run(problem, learner, 100_000, seeds=1, sampling="markov")
    assert results["notes"].item() == ""
    usual = problem.features @ mamdp_env.oracle.fixed_point(problem)
    off_usual = (results["estimate"].values[0, 0] @ problem.features.T - usual) ** 2 @ problem.visit_frequencies
    assert results["value_error"][0, 0, -1] < off_usual.mean() / 5


@pytest.mark.parametrize("engine", ["numpy", "compiled", "env"])
def test_each_agent_may_have_its_own_target_beside_a_learner_with_one_for_all(engine):
    results = cooplab.run(PAID, [Selfish(step_size=1.0), learners.ConsensusTD()], 3, seeds=1, engine=engine)
    assert_allclose(results["target"][..., 0], [[0, 2, 4], [2, 2, 2]])
    assert_allclose(results["value_error"][0, 0], 20 / 3 / 4.0 ** np.arange(4))
    assert_allclose(results["consensus_error"][0, 0, 1], 2 / 3)  # of the estimates 0, 1 and 2


def test_the_theory_and_an_attacked_run_use_it_too():
    assert_allclose(cooplab.predict(PAID, Selfish(step_size=1.0), 3)["value_error"][0], 20 / 3 / 4.0 ** np.arange(4))
    attacked = PAID.replace(network=Network(nx.path_graph(3), byzantine=[2]))
    assert cooplab.run(attacked, Selfish(), 1, seeds=1)["value_error"][0, 0, 0] == pytest.approx(2)


def test_it_is_solved_once_and_a_task_travels_without_it():
    calls = []

    class Fresh(learners.ConsensusTD):
        target = property(lambda self: Target(solve=lambda problem: calls.append(problem) or [2.0]))

    cooplab.run(PAID, Fresh(), 5, seeds=3, engine="env")
    assert calls == [PAID]
    task = ProblemTask(PAID, independent=True)
    task.target(Fresh())
    assert pickle.loads(pickle.dumps(task)).target(learners.ConsensusTD()) == pytest.approx([2])


def test_check_fails_agents_whose_errors_cancel():
    nearly = type("Nearly", (Selfish,), {"target": Target(solve=lambda _: [[0.2], [2.0], [3.8]])})
    with pytest.raises(cooplab.CheckFailed, match="it settles on values that are off"):
        cooplab.check(nearly(), PAID)


@pytest.mark.parametrize(
    ("solve", "cause"),
    [(lambda _: [1, 2], "shape"), (lambda _: [np.nan], "finite|NaN"), (lambda _: None, ""), ([2.0], "a function")],
)
def test_a_bad_target_is_refused_before_the_run(solve, cause):
    for attempt in (lambda: cooplab.run(PAID, solving(solve), 10**12), lambda: cooplab.check(solving(solve), PAID)):
        with pytest.raises(ValueError, match=rf"Mine\.target.*({cause})"):
            attempt()


def test_an_environment_without_a_model_cannot_be_solved():
    env = mamdp_env.parallel_env(PAID)
    with pytest.raises(ValueError, match="needs a Problem"):
        cooplab.run(env, Selfish(), 5, seeds=1, briefing=replace(env.briefing))


@pytest.mark.parametrize(
    ("learner", "faults", "settings", "reason"),
    [
        (learners.ConsensusLSTD(), {}, {}, "is not linear"),
        (learners.ConsensusTD(), {"message_loss": 0.1}, {}, "this has: message_loss"),
        (learners.ConsensusTD(), {}, {"sampling": "markov"}, "independent samples"),
    ],
)
def test_theory_says_why_it_predicts_no_curve(learner, faults, settings, reason):
    problem = problems.garnet(5, 2, Network(nx.path_graph(3), **faults))
    said, silent = (cooplab.run(problem, learner, 10, 1, theory=x, **settings)["notes"].item() for x in (True, "auto"))
    assert reason in said.partition("no predicted curve")[2]
    assert "predicted" not in silent


def test_theory_says_where_a_curve_ends(monkeypatch):
    monkeypatch.setattr("cooplab.running.reference_curves.WORK", 1e8)
    results = cooplab.run(PAID, learners.ConsensusTD(), 1000, 1, theory=True)
    last = results["predicted_error"].dropna("step")["step"][-1].item()
    assert f"ends at step {last}:" in results["notes"].item()
