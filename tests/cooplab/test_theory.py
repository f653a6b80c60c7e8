"""The theory from `update` alone, against the hand-derived ODEs, a brute-force recursion and simulation."""

from dataclasses import dataclass
from types import SimpleNamespace

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cooplab
import learners
from learners import ConsensusTD, DistributedTDv1, DistributedTDv2, RobbinsMonro, dot, td_error
from mamdp_env import Network, Problem, oracle, problems

GRAPH = nx.lollipop_graph(3, 1)
LAPLACIAN = nx.laplacian_matrix(GRAPH).toarray()
METROPOLIS = np.array([[5, 4, 3, 0], [4, 5, 3, 0], [3, 3, 3, 3], [0, 0, 3, 9]]) / 12
STEP = RobbinsMonro(0.15, offset=20)

pytestmark = pytest.mark.filterwarnings("ignore::learners.LearnerWarning")


@dataclass(frozen=True, kw_only=True)
class Unheard(learners.TDLearner):
    """A rule that exists only here: a scalar baseline, momentum with a schedule, a constant and its own start."""

    variables = ("theta", "velocity", "baseline")
    friction: float = lambda step: 0.5 / (1 + step % 3)
    implicit: bool = False

    def initial(self, n_features):
        return np.ones(n_features), np.zeros(n_features), 0.5

    def update(self, own, peers, sample, alpha):
        step = alpha / (1 + alpha * dot(sample.phi, sample.phi)) if self.implicit else alpha
        velocity = self.friction * own.velocity + (td_error(own.theta, sample) - 0.1 * own.baseline) * sample.phi
        baseline = peers.mixed.baseline + (sample.reward - own.baseline + 1) / (sample.step + 2)
        return np.where(sample.step % 2 == 0, peers.mixed.theta, own.theta) + step * velocity, velocity, baseline

    def estimate(self, own):
        return own.theta + 0.01 * own.velocity + 0.001


LINEAR = {
    "v1": DistributedTDv1(step_size=STEP),
    "v2": DistributedTDv2(step_size=STEP, coupling=0.7),
    "consensus": ConsensusTD(step_size=STEP),
    "unheard": Unheard(step_size=STEP),
}


def brute_force(problem, learner, steps):
    """Return E[value error] from the second moment of all agents' variables at once, with a 1 appended."""
    initial = learner.initial(2) or [np.zeros(2)] * len(learner.variables)
    cuts = np.cumsum([np.size(x) for x in initial])

    def named(row):
        parts = [x.reshape(np.shape(like)) for x, like in zip(np.split(row, cuts), initial, strict=False)]
        return type("Variables", (tuple,), dict(zip(learner.variables, parts, strict=True)))(parts)

    def matrix_of(function):
        zero, units = function(np.zeros((4, cuts[-1]))), np.eye(4 * cuts[-1]).reshape(-1, 4, cuts[-1])
        return np.column_stack([*(function(unit) - zero for unit in units), zero])

    def advance(x, step, s, t):
        now = (
            learner
            if not isinstance(learner, Unheard)
            else Unheard(friction=learner.friction(step), implicit=learner.implicit)
        )
        rows = []
        for i in range(4):
            peers = SimpleNamespace(laplacian=named(LAPLACIAN[i] @ x), mixed=named(METROPOLIS[i] @ x))
            sample = learners.Sample(phi[s], phi[t], problem.rewards[i, s], 0.8, step, True, 1.0, None, 1.0)
            rows.append(np.hstack(now.update(named(x[i]), peers, sample, STEP(step))))
        return np.ravel(rows)

    phi, p, d = problem.features, problem.settings["transitions"], oracle.stationary_distribution(problem)
    z = np.append(np.tile(np.hstack(initial), 4), 1)
    second, last = np.outer(z, z), np.eye(len(z))[-1]
    for step in range(steps):
        maps = {
            at: np.vstack([matrix_of(lambda x, at=at, k=step: advance(x, k, *at)), last]) for at in np.ndindex(p.shape)
        }
        second = sum(d[s] * p[s, t] * h @ second @ h.T for (s, t), h in maps.items())
    star = oracle.fixed_point(problem)
    miss = matrix_of(lambda x: np.ravel([np.sqrt(d) * (phi @ (learner.estimate(named(row)) - star)) for row in x]))
    return np.trace(miss @ second @ miss.T) / 4


@pytest.mark.parametrize(
    "learner", [*LINEAR.values(), Unheard(step_size=STEP, implicit=True)], ids=[*LINEAR, "implicit"]
)
def test_predictions_equal_a_brute_force_second_moment_recursion(random_problem, learner):
    problem = random_problem(GRAPH, n_states=2, n_features=2)
    predicted = cooplab.predict(problem, learner, steps=7)["value_error"][0, -1]
    assert predicted == pytest.approx(brute_force(problem, learner, 7), rel=1e-8)


def test_predictions_lie_within_four_standard_errors_of_4096_seeds():
    problem = problems.boyan_chain(nx.lollipop_graph(3, 2))  # here L and W do not commute
    simulated, predicted = cooplab.run(problem, LINEAR, 100, seeds=4096), cooplab.predict(problem, LINEAR, 100)
    for name in ("value_error", "parameter_error", "consensus_error", "mspbe"):
        margin = 4 * simulated[name].std("seed") / 4096**0.5 + 1e-9
        assert (abs(simulated[name].mean("seed") - predicted[name]) < margin).all()
    assert_allclose(predicted["floats_sent"], simulated["floats_sent"])


def test_small_steps_follow_the_ode(random_problem):
    problem = random_problem(GRAPH)
    results = cooplab.run(problem, DistributedTDv2(step_size=0.002), 2500, seeds=1, theory=True).isel(
        learner=0, step=-1
    )
    miss = (oracle.v2_ode(problem).solve([5.0])["w"][0] - oracle.fixed_point(problem)) @ problem.features.T
    expected = np.mean(miss**2 @ problem.visit_frequencies)
    assert results["ode_error"] == pytest.approx(expected)
    assert results["predicted_error"] == pytest.approx(expected, rel=0.002)  # an Euler step errs by about its size


@pytest.mark.parametrize("graph", [GRAPH, nx.star_graph(7), nx.cycle_graph(100)], ids=str)
@pytest.mark.parametrize("n_features", [3, 7], ids=["regular", "singular"])
def test_the_analysis_agrees_with_the_odes(random_problem, graph, n_features):
    problem = random_problem(graph, n_features=n_features)
    pairs = [
        (DistributedTDv1(), oracle.v1_ode),
        (DistributedTDv2(), oracle.v2_ode),
        (learners.CentralizedTD(), oracle.centralized_ode),
    ]
    for learner, ode in pairs:
        analysis = cooplab.analyze(problem, learner)
        assert analysis.step_limit == pytest.approx(ode(problem).step_limit, rel=1e-6)
        assert analysis.rate == pytest.approx(ode(problem).rate, rel=1e-6)
        assert analysis.bias < 1e-12


def test_consensus_td_is_biased_at_a_constant_step_and_unstable_past_its_limit(random_problem):
    problem = random_problem(GRAPH)
    phi, d = problem.features, problem.visit_frequencies
    a, b = phi.T * d @ (0.8 * problem.transitions @ phi - phi), problem.rewards * d @ phi

    def mean_map(alpha):
        return np.kron(METROPOLIS, np.eye(3)) + alpha * np.kron(np.eye(4), a)

    rest = np.linalg.solve(np.eye(12) - mean_map(0.3), 0.3 * b.ravel()).reshape(4, 3)
    analysis = cooplab.analyze(problem, ConsensusTD(step_size=0.3))
    assert analysis.bias == pytest.approx(np.mean(((rest - oracle.fixed_point(problem)) @ phi.T) ** 2 @ d))
    assert analysis.rate == pytest.approx((1 - np.linalg.eigvals(mean_map(0.3)).real.max()) / 0.3)
    assert np.abs(np.linalg.eigvals(mean_map(analysis.step_limit))).max() == pytest.approx(1)
    beyond = cooplab.analyze(problem, ConsensusTD(step_size=1.01 * analysis.step_limit))
    assert beyond.rate < 0
    assert beyond.bias == np.inf


class Both(learners.TDLearner):
    def update(self, own, peers, sample, alpha):
        return peers.mixed.theta + alpha * (td_error(own.theta, sample) * sample.phi - peers.laplacian.theta)


@pytest.mark.parametrize(
    ("problem", "learner", "reason"),
    [
        (problems.boyan_chain(GRAPH), DistributedTDv1(bound=100), "not linear"),
        (problems.boyan_chain(GRAPH), learners.ConsensusLSTD(), "not linear"),
        (problems.boyan_chain(GRAPH), ConsensusTD(trace_decay=0.5), "traces"),
        (problems.boyan_chain(Network(GRAPH, message_loss=0.1)), ConsensusTD(), "message_loss"),
        (problems.server_farm(GRAPH), ConsensusTD(), "own action"),
        (Problem.from_gymnasium("CliffWalking-v1", nx.cycle_graph(5001), 0.9), DistributedTDv2(), "past"),
    ],
)
def test_outside_what_is_exact_there_is_no_number(problem, learner, reason):
    for theory in (cooplab.predict, cooplab.analyze):
        with pytest.raises(cooplab.NotExact, match=reason):
            theory(problem, learner)


def test_two_mixings_split_on_a_regular_graph_where_they_are_one():
    problem = problems.boyan_chain(nx.cycle_graph(5))

    class Same(learners.TDLearner):
        def update(self, own, peers, sample, alpha):
            return (
                own.theta + alpha * td_error(own.theta, sample) * sample.phi - (alpha + 1 / 3) * peers.laplacian.theta
            )

    both, same = cooplab.predict(problem, [Both(), Same()], 50)["value_error"]
    assert_allclose(both, same)


def test_two_mixings_that_do_not_commute_have_mean_dynamics_but_no_prediction():
    problem = problems.boyan_chain(nx.lollipop_graph(3, 2))
    mixed, laplacian = (problem.network.matrix(mixing).toarray() for mixing in ("mixed", "laplacian"))
    phi, alpha = problem.features, cooplab.analyze(problem, Both()).step_limit
    a = phi.T * problem.visit_frequencies @ (problem.transitions @ (phi * ~problem.terminal[:, None]) - phi)
    mean_map = np.kron(mixed - alpha * laplacian, np.eye(4)) + alpha * np.kron(np.eye(5), a)
    assert np.abs(np.linalg.eigvals(mean_map)).max() == pytest.approx(1)
    with pytest.raises(cooplab.NotExact, match="only on a regular graph"):
        cooplab.predict(problem, Both())
