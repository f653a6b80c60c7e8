"""Both LSTD learners against plain least squares on the same samples, written here in a few lines."""

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cooplab
from learners import CentralizedLSTD, ConsensusLSTD
from learners.rules.rule import Rule
from mamdp_env import Briefing, Network, Problem, oracle, problems
from mamdp_env.environments.sampling import Sampler

LARGE = {"ring": nx.cycle_graph(100), "star": nx.star_graph(99), "regular": nx.random_regular_graph(4, 100, seed=0)}
RNG = np.random.default_rng(0)
FEATURES = {
    "one-hot": np.eye(50),
    "with a constant": np.column_stack([np.ones(50), RNG.normal(size=(50, 7))]),
    "polynomial": np.vander(np.arange(50.0), 5),
    "badly scaled": np.column_stack([np.ones(50), RNG.normal(size=(50, 4))]) * [1e-6, 1, 1e6, 1e-3, 1e3],
}


def plain_lstd(phi, rewards, discounted_next_phi, weights=1.0):
    weighted = phi.T * weights
    return np.linalg.solve(weighted @ (phi - discounted_next_phi), weighted @ rewards)


def learned(learner, network, discount, *transitions, shared_state=True, **more):
    n_features = transitions[0].shape[-1]
    briefing = Briefing(network=network, n_features=n_features, discount=discount, shared_state=shared_state)
    team = learner.start(briefing)
    team.update(*transitions, **more)
    return team.estimate


def ratio_to_plain(problem, steps=20_000, seeds=2, sampling="iid"):
    """Return ConsensusLSTD's mean value error over that of plain LSTD on all agents' samples."""
    results = cooplab.run(problem, ConsensusLSTD(), steps, seeds, sampling=sampling)
    assert not results["diverged"].any()
    assert results["notes"].item() == ""
    target, weights, errors = oracle.fixed_point(problem), oracle.stationary_distribution(problem), []
    for seed in range(seeds):
        samples = Sampler(problem, [seed], sampling == "iid").draw(steps)
        state, following, row, discount = (
            np.broadcast_to(x, samples.state.shape).reshape(steps, -1)
            for x in (samples.state, samples.next_state, samples.reward_row, samples.discount)
        )
        rewards = samples.rewards[row, np.arange(problem.n_agents)].reshape(state.size, -1).mean(axis=1)
        phi, n = problem.features, problem.n_states
        moves = np.bincount((n * state + following).ravel(), discount.ravel(), n * n).reshape(n, n)
        matrix = phi.T @ (np.diag(np.bincount(state.ravel(), minlength=n)) - moves) @ phi
        theta = np.linalg.solve(matrix, phi.T @ np.bincount(state.ravel(), rewards, n))
        errors.append(weights @ (phi @ (theta - target)) ** 2)
    return results["value_error"][0, :, -1].mean().item() / np.mean(errors)


def gaussian_problem(network, **changes):
    chain, rng = problems.garnet(50, 8, [[0]]).transitions, np.random.default_rng(1)
    rewards = rng.normal(size=(Network.of(network).n_agents, 50))
    return Problem.from_chain(chain, rewards, rng.normal(size=(50, 8)), 0.9, network).replace(**changes)


@pytest.mark.parametrize("discount", [0.9, 0.99, 0.999, 0.9999])
@pytest.mark.parametrize("kind", FEATURES)
def test_at_100_samples_a_feature_both_are_as_good_as_plain_least_squares(kind, discount):
    rng, features = np.random.default_rng(0), FEATURES[kind]
    chain, rewards = rng.dirichlet(np.ones(50), 50), rng.uniform(0, 4, 50)
    unit = features / np.abs(features).max(axis=0)
    true = unit @ plain_lstd(unit, rewards, discount * chain @ unit)
    errors = np.zeros(3)
    for states in rng.integers(50, size=(4, 100 * features.shape[1])):
        following = (rng.random((len(states), 1)) > chain.cumsum(1)[states, :-1]).sum(1)
        transitions = features[states], rewards[states, None] * [0.9, 1.0, 1.1], features[following]
        plain = unit @ plain_lstd(unit[states], rewards[states], discount * unit[following])
        ours = [learned(x, nx.path_graph(3), discount, *transitions) for x in (CentralizedLSTD(), ConsensusLSTD())]
        errors += [np.mean((values - true) ** 2) for values in (plain, ours[0] @ features.T, ours[1] @ features.T)]
    assert (errors[1:] < 1.05 * errors[0]).all()


@pytest.mark.parametrize(
    "problem", [problems.boyan_chain(nx.path_graph(3)), problems.random_walk(nx.path_graph(3), 19)]
)
def test_so_they_are_on_undiscounted_episodes(problem):
    assert ratio_to_plain(problem, 100 * problem.n_features, seeds=8, sampling="markov") < 1.05


@pytest.mark.parametrize("discount", [0.9, 0.9999])
@pytest.mark.parametrize("shared_state", [True, False])
@pytest.mark.parametrize("features", [np.eye(50), FEATURES["badly scaled"], np.tile(FEATURES["with a constant"], 2)])
def test_they_are_sound_from_the_first_step(features, shared_state, discount):
    problem = problems.garnet(50, 8, nx.cycle_graph(4), discount).replace(features=features, shared_state=shared_state)
    errors = cooplab.run(problem, [CentralizedLSTD(), ConsensusLSTD()], 2000, seeds=2)["value_error"]
    assert errors.max() < 2 * np.mean(problem.rewards**2) / (1 - discount) ** 2


@pytest.mark.parametrize("shared_state", [True, False], ids=["shared", "own"])
@pytest.mark.parametrize("graph", LARGE)
def test_100_agents_are_near_plain_lstd_on_everyones_samples(graph, shared_state):
    assert (
        ratio_to_plain(gaussian_problem(LARGE[graph], shared_state=shared_state), seeds=8 if shared_state else 2) < 1.1
    )


@pytest.mark.parametrize(
    "network",
    [
        Network(LARGE["regular"], delay=3),
        Network([nx.Graph(list(LARGE["ring"].edges)), LARGE["regular"], nx.empty_graph(100)]),
        Network(LARGE["regular"], link_failure=0.2),
        Network(LARGE["regular"], message_loss=0.2),
        Network.server(100, period=50),
    ],
    ids=repr,
)
def test_so_they_are_with_delay_switching_and_faults(network):
    assert ratio_to_plain(gaussian_problem(network), seeds=8) < 1.15


@pytest.mark.filterwarnings("ignore::learners.LearnerWarning")
def test_the_matrix_is_sent_only_where_trajectories_differ():
    for shared_state, floats in [(True, 8), (False, 8 + 64 + 2 * 8)]:
        problem = gaussian_problem(nx.cycle_graph(5), shared_state=shared_state)
        assert cooplab.run(problem, ConsensusLSTD(), 10, 1)["floats_sent"][0, -1] == 10 * 2 * floats


@pytest.mark.parametrize("settings", [{}, {"ridge": 1.0}, {"forgetting": 0.9}, {"pooled": True}])
def test_the_estimate_has_a_tape(settings):
    """Without one, a run solves agent by agent, and cannot store its result."""
    assert Rule(ConsensusLSTD(**settings), Briefing(network=nx.path_graph(3), n_features=2, discount=0.9)).digest(10)


def test_samples_weigh_by_their_ratio_and_their_age():
    rng = np.random.default_rng(0)
    (phi, next_phi), rewards, ratio = rng.normal(size=(2, 300, 2, 3)), *rng.uniform(0, 2, (2, 300, 2))
    weights = (ratio * 0.98 ** np.arange(300)[::-1, None]).ravel()
    expected = plain_lstd(phi.reshape(-1, 3), rewards.ravel(), 0.9 * next_phi.reshape(-1, 3), weights)
    central, networked = (
        learned(
            kind(forgetting=0.98, ridge=0),
            Network.server(2),
            0.9,
            phi,
            rewards,
            next_phi,
            ratio=ratio,
            shared_state=False,
        )
        for kind in (CentralizedLSTD, ConsensusLSTD)
    )
    assert_allclose(central[0], expected, atol=1e-12)
    assert_allclose(networked.mean(axis=0), expected, atol=0.02 * np.abs(expected).max())  # it lacks the last sample


@pytest.mark.parametrize("network", [nx.cycle_graph(30), Network(nx.cycle_graph(30), delay=2)], ids=["steady", "late"])
def test_forgetting_follows_a_change_of_policy_and_leaves_old_states_sound(network):
    states = np.repeat([0, 1], [1000, 100_000])  # the first is never seen again
    rewards = np.outer(np.repeat([1.0, 5.0, 2.0], [1000, 90_000, 10_000]), np.tile([0.5, 1.5], 15))
    phi = np.eye(2)[states]
    estimate = learned(ConsensusLSTD(forgetting=0.99), network, 0.9, phi, rewards, phi)
    assert_allclose(estimate[:, 1], 20, rtol=0.05)
    assert np.abs(estimate[:, 0]).max() < 20
    assert learned(ConsensusLSTD(), network, 0.9, phi, rewards, phi)[:, 1].min() > 40


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"forgetting": 0}, "forgetting: expected"), ({"step_size": 0.1}, "takes none"), ({"momentum": 1}, "momentum")],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        ConsensusLSTD(**settings)


def test_momentum_is_refused_where_it_is_unstable():
    with pytest.raises(ValueError, match="momentum: it is unstable on a network with period"):
        ConsensusLSTD(momentum=0.5).start(Briefing(network=Network.server(3, period=2), n_features=1, discount=0.9))
