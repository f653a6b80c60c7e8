"""`Averaged` wraps any rule, and leaves it as it is."""

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cooplab
import learners
from learners import Averaged
from mamdp_env import Network, problems

pytestmark = pytest.mark.filterwarnings("ignore::learners.LearnerWarning")

PROBLEM = problems.garnet(10, 3, Network(nx.wheel_graph(5), message_loss=0.1))


class Unpacking(learners.TDLearner):
    variables = ("lag", "count")

    def initial(self, n_features):
        return np.ones(n_features), 2.0

    def update(self, own, peers, sample, alpha):
        (theta, count), (mixed, _) = own, peers.mixed
        return mixed + float(alpha) * learners.td_error(theta, sample) * sample.phi, count + 1


RULES = [
    *(getattr(learners, name)() for name in learners.td.__all__ if "LSTD" not in name),
    learners.ConsensusTD(trace_decay=0.5, step_size=learners.RobbinsMonro(0.3, offset=2)),
    learners.DistributedTDv1(coupling=lambda step: 1 / (1 + step), bound=[0.1, 1, 1, 2, 1]),
    Averaged(learners.ConsensusTD(step_size=0.2)),
    Unpacking(),
]


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: type(rule).__name__)
def test_it_is_the_weighted_mean_of_the_rules_own_estimates(rule):
    results = cooplab.run(PROBLEM, [rule, Averaged(rule)], 6, seeds=1, sampling="markov", record=["estimate"])
    plain, averaged = results["trajectory"].values[:, 0]
    steps = np.arange(7)
    assert_allclose(averaged[0], plain[0])
    assert_allclose(averaged[-1], np.average(plain, axis=0, weights=steps), atol=1e-12)
    for name in ("bits_sent", "target"):
        assert_array_equal(*results[name].values)
    assert len({"assumptions" in note for note in results["notes"].values}) == 1


def test_a_step_of_its_own_replaces_the_rules():
    team = [Averaged(learners.DistributedTDv2(), step_size=0.01), Averaged(learners.DistributedTDv2(step_size=0.01))]
    assert_array_equal(*cooplab.run(PROBLEM, team, 20, seeds=1)["estimate"].values)


def test_it_wraps_least_squares_too():
    errors = cooplab.run(PROBLEM, Averaged(learners.ConsensusLSTD()), 400, seeds=4)["value_error"].mean("seed")[0]
    assert errors[-1] < errors[0] / 2


def test_its_predicted_curve_is_the_mean_of_the_runs():
    problem, seeds = problems.garnet(10, 2, nx.path_graph(3), discount=0.5), 400
    results = cooplab.run(problem, Averaged(learners.DistributedTDv2()), 300, seeds, theory=True)
    errors, predicted = results["value_error"][0, :, 3:], results["predicted_error"][0, 3:]
    assert (abs(errors.mean("seed") - predicted) < 4 * errors.std("seed") / seeds**0.5).all()


def test_it_passes_the_checks_and_takes_only_rules():
    cooplab.check(Averaged(learners.DistributedTDv2()))
    with pytest.raises(TypeError, match="expected a rule"):
        Averaged(learners.DistributedTDv2)


@pytest.mark.parametrize(
    ("rule", "agents", "note"),
    [(learners.DistributedTDv1(bound=0.1), 4, "box cuts off"), (learners.DistributedTDv2(), 50, "too short")],
)
def test_it_gets_the_notes_of_its_rule(rule, agents, note):
    results = cooplab.run(problems.garnet(8, 3, nx.cycle_graph(agents)), [rule, Averaged(rule)], 50, seeds=1)
    plain, averaged = results["notes"].values
    assert note in averaged
    assert plain == averaged


def test_it_bears_its_rules_name_and_loads_no_other_rules_team(tmp_path):
    pair = [Averaged(learners.ConsensusTD()), Averaged(learners.IndependentTD())]
    names = cooplab.run(PROBLEM, pair, 1, seeds=1)["learner"].values.tolist()
    assert names == ["Averaged(ConsensusTD)", "Averaged(IndependentTD)"]
    pair[0].start(PROBLEM.briefing).save(tmp_path / "team.npz")
    with pytest.raises(ValueError, match="ConsensusTD"):
        pair[1].start(PROBLEM.briefing).load(tmp_path / "team.npz")
