"""The paper's two algorithms, against its recursions and its convergence results."""

import itertools

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cooplab
from learners import CentralizedTD, DistributedTDv1, DistributedTDv2, RobbinsMonro
from mamdp_env import Briefing, Network, Problem, oracle, problems

GRAPH = nx.lollipop_graph(3, 2)
BRIEFING = Briefing(network=GRAPH, n_features=3, discount=0.9)
RNG = np.random.default_rng(0)
PHI, NEXT_PHI, REWARDS = RNG.uniform(-1, 1, (200, 3)), RNG.uniform(-1, 1, (200, 3)), RNG.normal(size=(200, 5))
BOUNDS = [0.05, 0.3, 10, 0.2, 0.4]

pytestmark = pytest.mark.filterwarnings("ignore::learners.LearnerWarning")


def as_printed(version, theta, w, v):
    """Algorithms 1 and 2, agent by agent, with the step 1 / (k + 10)."""

    def gap(x, i):
        return len(GRAPH[i]) * x[i] - sum(x[j] for j in GRAPH[i])

    for k, (phi, next_phi, r) in enumerate(zip(PHI, NEXT_PHI, REWARDS, strict=True)):
        alpha, new = 1 / (k + 10), []
        for i, b in enumerate(BOUNDS):
            delta = r[i] + 0.9 * next_phi @ theta[i] - phi @ theta[i]
            if version == 1:
                theta_i = np.clip(theta[i] + alpha * (delta * phi - gap(theta, i) - gap(w, i)), -b, b)
                new.append((theta_i, np.clip(w[i] + alpha * gap(theta, i), -b, b), v[i]))
            else:
                theta_i = theta[i] + alpha * (delta * phi - gap(theta, i))
                w_i = w[i] + alpha * (theta[i] - w[i] - gap(w, i) - gap(v, i))
                new.append((theta_i, w_i, np.clip(v[i] + alpha * gap(w, i), -b, b)))
        theta, w, v = map(np.array, zip(*new, strict=True))
    return {"theta": theta, "w": w, "v": v}


@pytest.mark.parametrize(("version", "kind", "estimate"), [(1, DistributedTDv1, "theta"), (2, DistributedTDv2, "w")])
def test_the_recursions_with_boxes_robbins_monro_steps_and_initial_values(version, kind, estimate):
    start = np.random.default_rng(1).normal(size=(3, 5, 3))
    learner = kind(step_size=RobbinsMonro(0.1, offset=10, power=1), bound=BOUNDS)
    team = learner.start(BRIEFING, state=dict(zip(kind.variables, start, strict=False)))
    team.update(PHI, REWARDS, NEXT_PHI)
    expected = as_printed(version, *start)
    for name, value in team.state.items():
        assert_allclose(value, expected[name], rtol=0, atol=1e-10)
    assert_allclose(team.estimate, expected[estimate], rtol=0, atol=1e-10)


@pytest.mark.parametrize("network", [GRAPH, Network(GRAPH, link_failure=0.2, message_loss=0.2)])
def test_the_example_by_hand_gives_the_same_numbers(example, network):
    problem = problems.boyan_chain(network)
    results = cooplab.run(problem, DistributedTDv1(step_size=0.1), steps=150, seeds=[3], sampling="markov")
    assert_allclose(example("by_hand").learn(problem, 150, seed=3), results["estimate"][0, 0], rtol=0, atol=1e-10)


@pytest.mark.parametrize(("kind", "conserved"), [(DistributedTDv1, "w"), (DistributedTDv2, "v")])
def test_the_mean_of_theta_is_centralised_td_and_the_dual_sum_is_conserved(kind, conserved):
    team, central = (
        kind(step_size=0.05).start(BRIEFING, state={conserved: 1.0}),
        CentralizedTD(step_size=0.05).start(BRIEFING),
    )
    for each in (team, central):
        each.update(PHI, REWARDS, NEXT_PHI)
    assert_allclose(team.state["theta"].mean(axis=0), central.estimate[0], atol=1e-13)
    assert_allclose(team.state[conserved].sum(axis=0), 5)


@pytest.mark.parametrize(("kind", "ode"), [(DistributedTDv1, oracle.v1_ode), (DistributedTDv2, oracle.v2_ode)])
def test_propositions_4_and_7_the_projected_algorithms_converge_to_the_equilibrium(random_problem, kind, ode):
    """In every seed, each variable's distance falls below 2% of the largest entry of the equilibrium."""
    problem = random_problem(GRAPH, discount=0.5)
    learner = kind(step_size=RobbinsMonro(0.1, offset=1000, power=1), bound=20)
    results = cooplab.run(problem, learner, steps=1_000_000, seeds=2, record=kind.variables)
    rest = ode(problem).equilibrium()
    for name, x in rest.items():
        assert np.abs(results[name][0, :, -1] - x).max() < 0.02 * np.abs(list(rest.values())).max()
    assert results["notes"].item() == ""


@pytest.mark.parametrize(("graph", "size"), list(itertools.product(["cycle", "star", "complete"], [5, 500])))
def test_the_default_step_is_safe_even_when_the_rewards_cancel(graph, size):
    network = Network(
        {"cycle": np.roll(np.eye(size), 1, 0), "star": np.eye(size)[[0] * size]}.get(graph, np.ones((size, size)))
    )
    network = Network(network.incoming + network.incoming.T)
    base = problems.garnet(20, 4, [[0]])
    rewards = np.resize([1.0, -1.0], (size, 1)) + np.random.default_rng(0).normal(0, 0.3, (size, 20))
    rewards -= rewards.mean(axis=0)
    limit = np.mean(rewards**2 @ base.visit_frequencies) / (1 - 0.9) ** 2
    problem = Problem.from_chain(base.transitions, rewards, base.features, 0.9, network)
    scaled = {"problem.features": [scale * base.features for scale in (0.01, 1, 100)]}
    steps = 20_000 if size == 5 else 60 if graph == "complete" else 1500
    results = cooplab.run(
        problem, [DistributedTDv1(), DistributedTDv2()], steps, seeds=1, sweep=scaled, engine="compiled"
    )
    assert results["value_error"].max() < limit


@pytest.mark.parametrize("graph", [nx.cycle_graph(10), nx.star_graph(9), nx.complete_graph(10)])
def test_the_default_step_is_not_idle(graph):
    results = cooplab.run(problems.garnet(100, 10, graph), [DistributedTDv1(), DistributedTDv2()], 200_000, seeds=1)
    assert (results["value_error"].isel(step=-1) < 1e-2 * results["value_error"].isel(step=0)).all()
    assert not results["notes"].values.any()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"step_size": -1}, "step_size"),
        ({"coupling": 0}, "coupling"),
        ({"bound": "big"}, "bound"),
        ({"bound": [1, 2]}, "5 agents"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        DistributedTDv1(**settings).start(BRIEFING)


@pytest.mark.parametrize(
    ("graph", "message"), [(nx.empty_graph(3), "disconnected"), (nx.cycle_graph(3, nx.DiGraph), "directed.*both ways")]
)
def test_a_graph_on_which_they_cannot_work_is_refused(graph, message):
    briefing = Briefing(network=graph, n_features=2, discount=0.9)
    with pytest.raises(ValueError, match=f"network: it is {message}"):
        DistributedTDv2().start(briefing)
    assert CentralizedTD().start(briefing).estimate.shape == (3, 2)


@pytest.mark.parametrize("scale", [1e-2, 1e-4])
@pytest.mark.parametrize("kind", [DistributedTDv1, DistributedTDv2])
def test_short_features_are_learned_at_the_default_step(kind, scale):
    team = kind().start(Briefing(network=nx.cycle_graph(4), n_features=1, discount=0.9))
    phi = np.full((5000, 1), scale)
    team.update(phi, np.tile([0.0, 2.0], (5000, 2)), phi)
    assert_allclose(team.values(phi[0]), 1 / (1 - 0.9), rtol=1e-2)
