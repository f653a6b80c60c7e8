"""Float32 and sparse rows, least squares by matrix products, and its ridge."""

import copy
import re
import tracemalloc
from pathlib import Path

import gymnasium
import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import cooplab
from learners import CentralizedLSTD, CompressedTD, ConsensusLSTD, ConsensusTD, DistributedTDv1, LearnerWarning
from mamdp_env import Briefing, Network, oracle, problems

RING = nx.cycle_graph(4)
FORMS = {
    "float32": np.float32,
    "csr_array": lambda x: sparse.csr_array(x.reshape(-1, x.shape[-1])),
    "csc_matrix of integers": lambda x: sparse.csc_matrix(x.reshape(-1, x.shape[-1]).astype(int)),
    "coo_array": sparse.coo_array,
}


@pytest.fixture(params=[0, 2**16], ids=["kept sparse", "made dense"])
def few_entries(request, monkeypatch):
    monkeypatch.setattr("mamdp_env.rollouts.FEW_ENTRIES", request.param)


def rollout(n_features, *leading, agents=()):
    """Whole numbers, which every form holds exactly. The arguments of `update`, for four agents."""
    rng = np.random.default_rng(0)
    phi, next_phi = rng.integers(-2, 3, (2, *leading, *agents, n_features)) * 1.0
    terminated, truncated = rng.random((2, *leading, *agents)) < 0.1
    valid = rng.random(leading) < 0.9
    return phi, rng.normal(size=(*leading, 4)), next_phi, terminated, truncated, valid, rng.random(terminated.shape)


@pytest.mark.parametrize(("n_features", "agents"), [(5, (4,)), (515, ())])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.usefixtures("few_entries")
def test_every_form_of_the_features_gives_the_same_team(form, n_features, agents, monkeypatch):
    phi, rewards, next_phi, *rest = rollout(n_features, 40, 3, agents=agents)
    briefing = Briefing(network=RING, n_features=n_features, discount=0.9, shared_state=not agents)
    plain, team = (ConsensusTD(trace_decay=0.5).start(briefing) for _ in range(2))
    plain.update(phi, rewards, next_phi, *rest)
    monkeypatch.setattr("learners.td.teams.online.BLOCK", 7 * phi[0, 0].size)
    team.update(FORMS[form](phi), rewards, FORMS[form](next_phi), *rest)
    assert_allclose(team.estimate, plain.estimate, rtol=1e-12)
    expected = phi @ plain.estimate.T
    assert_allclose(team.values(FORMS[form](phi)).reshape(expected.shape), expected, atol=1e-6)


@pytest.mark.parametrize("form", [np.asarray, np.float32, sparse.coo_array])
def test_each_agent_values_its_own_features(form):
    theta, phi = np.arange(8.0).reshape(4, 2), np.arange(24.0).reshape(3, 4, 2)
    team = ConsensusTD().start(Briefing(network=RING, n_features=2, discount=0.9), state={"theta": theta})
    assert_array_equal(team.own_values(form(phi)), (phi * theta).sum(axis=-1))
    with pytest.raises(ValueError, match=r"ends in \(agents, features\) = \(4, 2\)"):
        team.own_values(form(phi[:, 0]))
    assert_array_equal(team.own_values(sparse.csr_array(phi.reshape(12, 2))), (phi * theta).sum(axis=-1))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_rollout_is_not_copied_whole(form):
    phi = form(np.eye(2048, dtype=np.float32))
    team = ConsensusTD().start(Briefing(network=[[0]], n_features=2048, discount=0.9))
    team.update(phi[:2], np.ones((2, 1)), phi[:2])
    tracemalloc.start()
    team.update(phi, np.ones((2048, 1)), phi, valid=np.arange(2048) % 9 > 0)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 0.6 * 4 * 2048**2


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (sparse.csr_array((6, 39)), r"next_phi: expected shape \(3, 2, 40\) or \(6, 40\)"),
        (sparse.csr_array((40, 6)), "next_phi: expected shape"),
        (sparse.csr_array(([np.nan], ([3], [7])), (6, 40)), r"next_phi: entry \[1, 1, 7\] is nan"),
        (sparse.csr_array(([1j], ([3], [7])), (6, 40)), "next_phi: expected an array of real numbers"),
        (sparse.csr_array(([1.0], [40], [0, 1, 1, 1, 1, 1, 1]), (6, 40)), "next_phi: the sparse matrix is malformed"),
    ],
)
@pytest.mark.usefixtures("few_entries")
def test_a_bad_sparse_matrix_is_refused_and_changes_nothing(bad, message):
    team = ConsensusLSTD().start(Briefing(network=RING, n_features=40, discount=0.9))
    with pytest.raises(ValueError, match=message):
        team.update(sparse.eye_array(6, 40), np.ones((3, 2, 4)), bad)
    assert team.steps == 0 and not team.state["matrix"].any() and not team.state["moment"].any()


@pytest.mark.parametrize("form", [np.float32, FORMS["csr_array"]])
@pytest.mark.parametrize("agents", [(), (4,)])
@pytest.mark.parametrize("sparse_product", [0, 100])
@pytest.mark.usefixtures("few_entries")
def test_a_ridge_is_added_to_the_weighted_sum(form, agents, sparse_product, monkeypatch):
    monkeypatch.setattr("learners.td.teams.least_squares.SPARSE_PRODUCT", sparse_product)
    phi, rewards, next_phi, terminated, _, valid, ratio = data = rollout(40, 100, 3, agents=agents)
    briefing = Briefing(network=RING, n_features=40, discount=0.9, shared_state=not agents)
    team = CentralizedLSTD(ridge=30.0, forgetting=0.99).start(briefing)
    team.update(form(phi), rewards, form(next_phi), *data[3:])

    matrix, moment = np.zeros((40, 40)), np.zeros(40)
    for row in zip(*np.nonzero(valid), strict=True):
        weighted = np.atleast_2d(phi[row]).T * ratio[row] / np.size(ratio[row])
        matrix = 0.99 * matrix + weighted @ np.atleast_2d(phi[row] - 0.9 * ~terminated[row][..., None] * next_phi[row])
        moment = 0.99 * moment + weighted @ (rewards[row] if agents else [rewards[row].mean()])
    assert_allclose(team.estimate, [np.linalg.solve(matrix + 30 * np.eye(40), moment)] * 4, atol=1e-10)


@pytest.mark.parametrize("network", [RING, Network(RING, delay=2), Network(RING, message_loss=0.3)])
def test_products_give_what_the_rule_gives_row_by_row(network):
    class RowByRow(ConsensusLSTD):
        """A subclass keeps a matrix for each agent."""

    data = rollout(33, 300, 2)
    briefing = Briefing(network=network, n_features=33, discount=0.9)
    rule, whole, stepwise = (kind(forgetting=0.999).start(briefing) for kind in (RowByRow, *[ConsensusLSTD] * 2))
    rule.update(*data)
    whole.update(*data)
    for count, row in enumerate(zip(*np.nonzero(data[5]), strict=True)):
        stepwise.update(*(x[row] for x in data[:5]), ratio=data[6][row])
        if count == 20:
            stepwise = copy.deepcopy(stepwise)
    for team in (whole, stepwise):
        assert_allclose(team.estimate, rule.estimate, atol=1e-12)
        assert_allclose(team.state["matrix"], rule.state["matrix"], atol=1e-12)
        assert team.bits_sent == rule.bits_sent


@pytest.mark.parametrize("forgetting", [1.0, 0.9995])
def test_the_default_is_a_safe_critic_on_cartpole_with_256_tiles(forgetting):
    """Values lie between 1 and 100. Tiles that overlap can miss that range somewhat, where samples are few."""

    def tiles(observations):
        cells = (observations[:, None] / [2.4, 3, 0.21, 3] + 1) / 2 + np.outer(range(16), [1, 3, 5, 7]) / 16 % 1
        return np.eye(16)[(cells >= 1) @ [1, 2, 4, 8]].reshape(-1, 256)

    def policy(seen):
        return np.where(rng.random(16) < 0.5, rng.integers(2, size=16), seen[:, 2] + seen[:, 3] / 2 > 0)

    envs, rng = gymnasium.make_vec("CartPole-v1", 16, "vector_entry_point"), np.random.default_rng(7)
    team = ConsensusLSTD(forgetting=forgetting).start(Briefing.for_env(envs, RING, tiles, 0.99, policy))
    (observations, _), values = envs.reset(seed=7), []
    for step in range(600):
        actions = team.act(observations)
        following, rewards, *ends = envs.step(actions)
        team.observe(observations, actions, rewards, following, *ends)
        observations = following
        if step % 25 == 0:
            values.append(team.values(tiles(observations)))
    assert np.min(values) > -50 and np.max(values) < 150
    assert 40 < np.mean(values[-8:]) < 80  # this policy's episodes return about 60 from an average step on


@pytest.mark.parametrize("kind", [np.cos, lambda x: np.maximum(x, 0)], ids=["Fourier", "ReLU"])
def test_so_it_is_on_smooth_features_and_rare_states(kind):
    """The states that are asked about include the last ones of episodes, which the team never learned from."""
    envs, rng = gymnasium.make_vec("CartPole-v1", 16, "vector_entry_point"), np.random.default_rng(11)
    weights, phases = rng.normal(size=(4, 120)) / [[2.4], [3], [0.21], [3]], rng.normal(size=120)
    briefing = Briefing.for_env(envs, [[0]], lambda seen: kind(seen @ weights + phases), 0.99)
    team, (observations, _), seen, estimates = ConsensusLSTD().start(briefing), envs.reset(seed=11), [], []
    for step in range(900):
        actions = rng.integers(2, size=16)
        following, rewards, *ends = envs.step(actions)
        team.observe(observations, actions, rewards, following, *ends)
        seen.append(observations := following)
        if step % 25 == 24 or step < 25:
            estimates.append(team.estimate[0])
    values = briefing.features(np.vstack(seen)) @ np.transpose(estimates)
    assert values.min() > -50 and values.max() < 150
    assert 10 < values[:, -1].mean() < 16  # random play lasts about 13 more steps from an average step on


@pytest.mark.parametrize("discount", [0.9, 0.9999])
def test_on_many_features_the_default_still_comes_to_plain_least_squares(discount):
    """The values are far from 0, so that a bias shows."""
    rng = np.random.default_rng(0)
    phi = np.column_stack([np.ones(4001), rng.normal(size=(4001, 39))]) * np.geomspace(1e-3, 1e3, 40)
    rewards = rng.normal(100, 1, (4000, 1))
    team = CentralizedLSTD().start(Briefing(network=[[0]], n_features=40, discount=discount))
    team.update(phi[:-1], rewards, phi[1:])
    plain = np.linalg.solve(phi[:-1].T @ (phi[:-1] - discount * phi[1:]), phi[:-1].T @ rewards)
    assert_allclose(team.values(phi), phi @ plain, rtol=1 / 100 / np.sqrt(4000))  # one standard error of the mean


@pytest.mark.parametrize(
    ("name", "learner", "delay"),
    [
        ("delayed", DistributedTDv1(), 2),
        ("traces", ConsensusTD(trace_decay=0.7), 0),
        ("compressed", CompressedTD(bits=4), 0),
        ("lstd", ConsensusLSTD(forgetting=0.999), 0),
        ("wide", ConsensusLSTD(ridge=0), 1),  # that release's ridge had faded by then
    ],
)
def test_a_team_of_format_2_carries_on_as_in_its_release(name, learner, delay):
    folder = Path(__file__).with_name("format_2")
    expected = dict(np.load(folder / "estimates.npz"))
    n = expected[name].shape[1]
    team = learner.start(Briefing(network=Network(nx.cycle_graph(5), delay=delay), n_features=n, discount=0.8))
    team.load(folder / f"{name}.npz")
    assert_allclose(team.estimate, expected[name], rtol=1e-9)
    phi = np.eye(n)[np.random.default_rng(1).integers(n, size=(201, 2))]
    team.update(phi[:-1], phi[:-1] @ np.arange(5.0 * n).reshape(n, 5), phi[1:])
    assert_allclose(team.estimate, expected[f"{name}, taught once more"], rtol=1e-9)


@pytest.mark.parametrize("dependent", [False, True])
def test_a_run_on_many_features_has_the_exact_errors_and_slowest_mode(dependent, monkeypatch):
    for module in ("mamdp_env.oracle.projection", "cooplab.tasks.convergence"):
        monkeypatch.setattr(f"{module}.MANY_FEATURES", 20)
    problem = problems.garnet(60, 40, RING)
    phi, weights = problem.features * np.geomspace(0.1, 1, 40), oracle.stationary_distribution(problem)
    matrix = phi.T * weights @ (phi - problem.discount * problem.transitions @ phi)
    values = phi @ np.linalg.solve(matrix, phi.T * weights @ problem.rewards.mean(axis=0))
    features = np.hstack([phi, 0 * phi[:, :1]]) if dependent else phi
    with pytest.warns(LearnerWarning, match="too short"):
        results = cooplab.run(problem.replace(features=features), ConsensusTD(step_size=0.1), 10, seeds=1)
    assert results["value_error"][0, 0, 0] == pytest.approx(weights @ values**2, rel=1e-9)
    lasted = float(re.search(r"lasted (\S+)", results["notes"].item())[1])
    assert lasted == pytest.approx(np.linalg.eigvals(matrix).real.min(), rel=0.1)
