"""A trajectory, a chain or a behaviour for each agent, against dense algebra on the very tables that were given."""

import pickle

import gymnasium
import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, sparse

import mamdp_env
from mamdp_env import Network, Problem, oracle, problems
from mamdp_env.environments.sampling import Sampler

GRAPH, RNG = nx.path_graph(3), np.random.default_rng(0)
MDP = {
    "transitions": RNG.dirichlet(np.ones(4), (3, 4, 2)),
    "rewards": RNG.normal(size=(3, 4, 2)),
    "policy": RNG.dirichlet(np.full(2, 5), 4),
    "behavior": RNG.dirichlet(np.full(2, 5), (3, 4)),
    "features": RNG.normal(size=(4, 2)),
    "discount": 0.8,
    "network": GRAPH,
}
PROBLEM = Problem.from_mdp(**MDP)
EPISODIC = PROBLEM.replace(terminal=[3])


def dense(trace_decay=0.0):
    """Return each agent's weights, A, b and true values."""
    phi, one = MDP["features"], np.eye(4)
    evaluated = np.einsum("sa,isat->ist", MDP["policy"], MDP["transitions"])
    d = np.linalg.matrix_power(np.einsum("isa,isat->ist", MDP["behavior"], MDP["transitions"]), 300)[:, 0]
    paid = np.einsum("sa,isa->is", MDP["policy"], MDP["rewards"])[..., None]
    traces = phi.T * d[:, None] @ np.linalg.inv(one - trace_decay * 0.8 * evaluated)
    values = np.linalg.solve(one - 0.8 * evaluated, paid)[..., 0]
    return d, traces @ (0.8 * evaluated - one) @ phi, (traces @ paid)[..., 0], values


@pytest.mark.parametrize("trace_decay", [0, 0.6, 1])
def test_the_target_solves_the_averaged_system(trace_decay):
    _, a, b, _ = dense(trace_decay)
    assert_allclose(oracle.fixed_point(PROBLEM, trace_decay), np.linalg.solve(a.mean(0), -b.mean(0)))
    attacked = PROBLEM.replace(network=Network(GRAPH, byzantine=[0]))
    assert_allclose(oracle.fixed_point(attacked, trace_decay), np.linalg.solve(a[1:].mean(0), -b[1:].mean(0)))


def test_weights_values_and_errors():
    (d, a, b, values), phi, theta = dense(), MDP["features"], np.array([1.0, -2])
    assert_allclose([oracle.stationary_distribution(PROBLEM, agent) for agent in range(3)], d)
    assert_allclose([oracle.value_function(PROBLEM, agent) for agent in range(3)], values)
    assert_allclose(
        [oracle.stationary_distribution(PROBLEM), oracle.value_function(PROBLEM)], [d.mean(0), values.mean(0)]
    )
    residual = a.mean(0) @ theta + b.mean(0)
    assert_allclose(oracle.mspbe(PROBLEM, theta), residual @ np.linalg.solve(phi.T * d.mean(0) @ phi, residual) / 2)
    slopes = phi - 0.8 * np.einsum("sa,isat,tq->isq", MDP["policy"], MDP["transitions"], phi)
    paid = np.einsum("sa,isa->is", MDP["policy"], MDP["rewards"])
    least = np.linalg.lstsq((np.sqrt(d)[..., None] * slopes).reshape(-1, 2), (np.sqrt(d) * paid).ravel())[0]
    assert_allclose(oracle.msbe_minimizer(PROBLEM), least)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("network", [GRAPH, Network.server(3)], ids=["path", "server"])
def test_the_odes_on_unlike_chains_equal_the_dense_matrix_exponential(version, network):
    _, a, b, _ = dense()
    laplacian = nx.laplacian_matrix(GRAPH).toarray() if network is GRAPH else np.eye(3) - 1 / 3
    lap, big_a, one, zero = np.kron(laplacian, np.eye(2)), linalg.block_diag(*a), np.eye(6), np.zeros((6, 6))
    v2 = [[big_a - lap, zero, zero], [one, -one - lap, -lap], [zero, lap, zero]]
    matrix = np.block([[big_a - lap, -lap], [lap, zero]] if version == 1 else v2)
    augmented = np.pad(matrix, (0, 1))
    augmented[:6, -1] = b.ravel()
    ode = (oracle.v1_ode if version == 1 else oracle.v2_ode)(PROBLEM.replace(network=network))
    start = dict(zip(ode.variables, np.random.default_rng(1).normal(size=(3, 3, 2)), strict=False))
    for time, found in [(2.0, ode.solve([2.0], start)), (1e4, ode.equilibrium(start))]:
        expected = linalg.expm(time * augmented) @ np.append(list(start.values()), 1)
        assert_allclose(np.ravel(list(found.values())), expected[:-1], atol=1e-9)
    poles = np.linalg.eigvals(matrix)
    assert ode.rate == pytest.approx(-poles[np.abs(poles).argsort()[2:]].real.max())
    miss = np.abs(found["theta" if version == 1 else "w"] - oracle.fixed_point(PROBLEM)).max()
    assert miss < 1e-10 if version == 1 else miss > 1e-3


@pytest.mark.parametrize("independent", [True, False])
def test_weighted_samples_average_to_each_agents_system(independent):
    """Within 4.5 standard errors, which come from the spread over seeds."""
    (_, a, b, _), theta = dense(), np.array([1.0, -2])
    samples = Sampler(PROBLEM, range(50), independent).draw(2000)
    phi, paid = samples.features[samples.state], samples.rewards[samples.reward_row, np.arange(3)]
    errors = paid + samples.discount * (samples.features[samples.next_state] @ theta) - phi @ theta
    means = np.mean((samples.ratio * errors)[..., None] * phi, axis=1)
    assert (np.abs(means.mean(0) - a @ theta - b) < 4.5 * means.std(0) / np.sqrt(50)).all()
    for agent in range(3):
        probability, state, following, ratio, row = PROBLEM.outcomes(agent)
        error = PROBLEM.model.rewards[row, agent] + (0.8 * MDP["features"][following] - MDP["features"][state]) @ theta
        assert_allclose(probability * ratio * error @ MDP["features"][state], a[agent] @ theta + b[agent])


def test_agents_that_share_a_chain_walk_it_independently_and_store_it_once():
    shared = problems.garnet(30, 2, Network.server(1000), n_actions=2)
    own = shared.replace(shared_state=False)
    assert_allclose(oracle.fixed_point(own), oracle.fixed_point(shared))
    assert (own.n_chains, own.policies.shape[0]) == (1, 1)
    assert len(own.model.probability) <= 30 * 2 * 5
    repeated = Problem.from_chain([own.transitions] * 1000, own.rewards, own.features, 0.9, own.network)
    assert (repeated.shared_state, len(repeated.model.probability)) == (False, own.transitions.nnz)
    states = Sampler(own, [0], independent=False).draw(4000).state[0, :, :20]
    assert np.abs(np.corrcoef(states.T) - np.eye(20)).max() < 5 * 2 / np.sqrt(4000)


@pytest.mark.parametrize("independent", [False, True])
@pytest.mark.parametrize(
    "problem",
    [EPISODIC, EPISODIC.replace(features=np.ones((4, 1))), problems.server_farm(GRAPH).replace(shared_state=False)],
    ids=["episodes off policy", "aliased", "a folded policy"],
)
def test_the_environment_plays_the_samplers_samples_and_no_agent_leaves(problem, independent):
    samples = Sampler(problem, [5], independent).draw(600)
    played, cycles = (problem.stationary(), 1) if independent else (problem, 1000)
    env = mamdp_env.parallel_env(played, max_cycles=cycles, dtype=np.float64)
    (observations, _), rng = env.reset(seed=5), env.briefing.action_stream(5)
    for step in range(600):
        following, rewards, terminations, truncations, infos = env.step(env.briefing.policy(observations, rng))
        batch = env.briefing.transition(observations, rewards, following, terminations, truncations)
        ended = np.broadcast_to(samples.discount[0, step] == 0, 3)
        assert_array_equal(batch.phi, samples.features[samples.state[0, step]])
        assert_array_equal(batch.next_phi[~ended], samples.features[samples.next_state[0, step]][~ended])
        assert_array_equal(batch.rewards, samples.rewards[samples.reward_row[0, step], np.arange(3)])
        assert_array_equal(batch.ratio, 1 if samples.ratio is None else samples.ratio[0, step])
        assert batch.terminated.tolist() == ended.tolist() == [info["restarted"] for info in infos.values()]
        assert not any(terminations.values())
        assert step > 20 or all(map(env.observation_space("agent_0").contains, following.values()))
        observations = following if env.agents else env.reset()[0]


def test_bairds_problem_is_the_textbooks_moved_to_start_from_zero():
    """Sutton and Barto, figure 11.1: uniform weights, and every evaluated step leads to the lower state."""
    problem, start = problems.baird(GRAPH), np.array([1, 1, 1, 1, 1, 1, 10, 1])
    phi = np.array([[2 * (j == i) for j in range(7)] + [1] for i in range(6)] + [[0] * 6 + [1, 2]])
    a = phi.T @ (0.99 * phi[6] - phi) / 7
    assert_allclose(oracle.centralized_ode(problem).solve([20])["theta"][0, 0], linalg.expm(20 * a) @ start - start)
    assert oracle.centralized_ode(problem).rate == pytest.approx(-np.linalg.eigvals(a).real.max())
    assert oracle.centralized_ode(problem).step_limit == 0
    assert_allclose(phi @ (oracle.fixed_point(problem) + start), 0, atol=1e-10)
    assert problem.briefing.max_ratio == pytest.approx(7)


def test_gymnasiums_tables_with_a_behaviour():
    policy = np.random.default_rng(0).dirichlet(np.ones(4), 16)
    on_policy, uniform = (Problem.from_gymnasium("FrozenLake-v1", GRAPH, 0.9, policy=p) for p in (policy, None))
    off_policy = on_policy.replace(behavior=np.full((16, 4), 0.25))
    assert mamdp_env.parallel_env(off_policy).action_space("agent_0") == gymnasium.spaces.Discrete(4)
    assert_allclose(oracle.stationary_distribution(off_policy), oracle.stationary_distribution(uniform))
    assert_allclose(oracle.fixed_point(off_policy), oracle.value_function(on_policy)[:16], atol=1e-14)
    assert pickle.loads(pickle.dumps(off_policy)).off_policy
    cliff = Problem.from_gymnasium("CliffWalking-v1", GRAPH, 1.0, shared_state=False)
    assert oracle.optimal_value(cliff)[36] == pytest.approx(-13)  # up, eleven to the right, and down


def test_heterogeneity_is_the_share_of_steps_in_an_agents_own_chain():
    same, mixed, apart = (problems.garnet(12, 3, GRAPH, heterogeneity=share) for share in (0, 0.2, 1))
    assert (same.shared_state, same.unlike_chains, mixed.unlike_chains) == (False, False, True)
    for agent in range(3):
        expected = 0.8 * same.transitions + 0.2 * apart.chain_of(agent).transitions
        assert_allclose(mixed.chain_of(agent).transitions.toarray(), expected.toarray())


def test_a_chain_for_each_agent_with_rewards_on_transitions():
    chains, rewards = MDP["transitions"][:, :, 0], np.arange(48.0).reshape(3, 4, 4)
    for transitions in (chains, [sparse.csr_array(chain) for chain in chains]):
        problem = Problem.from_chain(transitions, rewards, MDP["features"], 0.8, GRAPH)
        assert_allclose(problem.rewards, (chains * rewards).sum(axis=2))
        assert_allclose(problem.start, np.linalg.matrix_power(chains, 300)[:, 0])


def spoiled(key, place, value):
    table = MDP[key].copy()
    table[place] = value
    return {key: table}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (spoiled("behavior", (1, 2), [1, 0]), "behavior: agent 1 never takes action 1 in state 2"),
        (spoiled("behavior", (1, 2), [1, 1]), "behavior of agent 1: row 2 sums to 2"),
        (spoiled("transitions", (2, 3, 1), 0.5), r"transitions of agent 2: .*\(state 3, action 1\) sums to 2"),
        (spoiled("rewards", (1, 2, 0), np.nan), r"rewards of agent 1: entry \[2, 0\] is nan"),
        ({"transitions": [*MDP["transitions"][:2], np.ones((3, 2, 3))]}, r"of agent 2: expected shape .*\(4, 2, 4\)"),
        ({"transitions": MDP["transitions"][:2]}, "tables for 2 agents, but rewards has 3"),
        ({"behavior": MDP["behavior"][:2]}, "behavior: expected a table for each of 3 agents, got 2"),
        ({"rewards": MDP["rewards"][0]}, r"rewards: expected shape \(agents, states, actions\)"),
        ({"policy": MDP["policy"][:3]}, r"policy: expected shape \(states, actions\) = \(4, 2\)"),
        ({"shared_state": True}, "cannot share a trajectory"),
        ({"shared_state": "false"}, "shared_state: expected True or False"),
    ],
)
def test_bad_tables_name_the_agent_and_the_state(change, message):
    with pytest.raises(ValueError, match=message):
        Problem.from_mdp(**MDP | change)


def test_a_singular_averaged_system_is_refused():
    """With features 1 and 2, even weights, and every evaluated step into the second state, A = (6γ - 5)/2."""
    tables = [np.eye(2)] * 2, np.ones((1, 2, 2)), [[0, 1]] * 2, [[1], [2]]
    problem = Problem.from_mdp(*tables, 5 / 6, [[0]], behavior=np.full((2, 2), 0.5))
    with pytest.raises(ValueError, match="averaged system is singular"):
        oracle.fixed_point(problem)
    assert_allclose(oracle.fixed_point(problem.replace(discount=0.5)), 1.5)


def test_an_undiscounted_problem_is_refused_where_the_behaviour_leads_to_a_state_without_a_value():
    moves = np.eye(3)[[[2, 1], [1, 2], [2, 2]]]  # the policy ends at once from state 0, and never from state 1
    with pytest.raises(ValueError, match="discount: 1 is allowed only"):
        Problem.from_mdp(moves, np.ones((1, 3, 2)), [[1, 0]] * 3, np.eye(3), 1, [[0]], np.full((3, 2), 0.5), 0, [2])


def test_rewards_for_too_few_states_are_blamed_and_not_the_transitions():
    with pytest.raises(ValueError, match=r"rewards of agent 0: expected shape \(states, actions\) = \(4, 2\)"):
        PROBLEM.replace(rewards=MDP["rewards"][:, :3])


def test_the_last_change_wins_over_an_earlier_replacement():
    garnet = problems.garnet(6, 2, GRAPH)
    replaced = garnet.replace(features=np.eye(6))
    assert replaced.replace(n_features=3).digest == garnet.replace(n_features=3).digest
    assert replaced.replace(discount=0.5).n_features == 6
    uniform = np.full((4, 2), 0.5)
    assert PROBLEM.with_policy([[1, 0]]).replace(policy=uniform).digest == PROBLEM.replace(policy=uniform).digest


@pytest.mark.parametrize("size", [1e-50, 1e50])
def test_features_that_float32_would_lose_are_refused(size):
    problem = PROBLEM.replace(features=MDP["features"] * [1, size])
    with pytest.raises(ValueError, match="feature 1 is outside float32's range"):
        mamdp_env.vector_env(problem)
    assert np.isfinite(mamdp_env.vector_env(problem, dtype=np.float64).reset(seed=0)[0]).all()


def test_a_given_behaviour_outlasts_a_change_of_policy_even_if_it_equalled_the_first():
    changed = PROBLEM.replace(behavior=MDP["policy"]).with_policy([[0.5, 0.5]])
    assert changed.off_policy
    assert_allclose(changed.behavior[0], MDP["policy"])
