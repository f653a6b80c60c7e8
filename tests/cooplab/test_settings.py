"""Runs on own trajectories, unlike chains, off policy and on real networks: the scores, and no silent drift."""

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cooplab
import learners
from learners import ConsensusLSTD, ConsensusTD, DistributedTDv1, DistributedTDv2
from mamdp_env import Network, Problem, problems

pytestmark = pytest.mark.filterwarnings("ignore::learners.LearnerWarning")

RNG = np.random.default_rng(1)
N, S, DISCOUNT = 3, 4, 0.7
MOVES = RNG.dirichlet(np.ones(S), (N, S, 2))
PAY = RNG.normal(1, 1, (N, S, 2))
POLICY, BEHAVIOR = RNG.dirichlet([2, 2], S), RNG.dirichlet([5, 5], (N, S))
FEATURES = np.column_stack([np.ones(S), np.linspace(-1, 1, S)]) / 2
GRAPH = nx.path_graph(N)
OFF_POLICY = Problem.from_mdp(MOVES, PAY, POLICY, FEATURES, DISCOUNT, GRAPH, behavior=BEHAVIOR)
UNLIKE = Problem.from_mdp(MOVES, PAY, POLICY, FEATURES, DISCOUNT, GRAPH)
OWN = Problem.from_mdp(MOVES[0], PAY, POLICY, FEATURES, DISCOUNT, GRAPH)


class Plain(learners.TDLearner):
    """A rule from before there were ratios or declarations."""

    def update(self, own, peers, sample, alpha):
        return peers.mixed.theta + alpha * learners.td_error(own.theta, sample) * sample.phi


class LocalMatrix(learners.TDLearner):
    """Pools b but forms A alone, which is right only if all agents see the same features."""

    variables = ("theta", "matrix", "moment")

    def initial(self, n_features):
        return {"matrix": np.zeros((n_features, n_features))}

    def update(self, own, peers, sample, alpha):
        weight = 1 / (1 + sample.step)
        newest = learners.outer(sample.phi, sample.discount * sample.next_phi - sample.phi)
        matrix = own.matrix + weight * (newest - own.matrix)
        moment = peers.mixed.moment + weight * (sample.reward * sample.phi - own.moment)
        return own.theta + alpha * (matrix @ own.theta + moment), matrix, moment


def notes(problem, team, steps=2000, **settings):
    return cooplab.run(problem, team, steps, 1, **settings)["notes"].values.tolist()


@pytest.mark.parametrize("sampling", ["iid", "markov"])
def test_errors_off_policy_on_unlike_chains_are_those_of_the_averaged_system_on_every_engine(sampling):
    chains, rewards = np.einsum("sa,isat->ist", POLICY, MOVES), np.einsum("sa,isa->is", POLICY, PAY)
    weights = np.linalg.matrix_power(np.einsum("isa,isat->ist", BEHAVIOR, MOVES), 200)[:, 0]
    weighted = FEATURES.T * weights[:, None]
    matrix = np.mean(weighted @ (DISCOUNT * chains - np.eye(S)) @ FEATURES, axis=0)
    target = -np.linalg.solve(matrix, np.mean(weighted @ rewards[..., None], axis=0))[:, 0]
    values = np.linalg.solve(np.eye(S) - DISCOUNT * chains, rewards[..., None]).mean(axis=0)[:, 0]

    estimates = []
    for engine in ("numpy", "compiled", "env"):
        results = cooplab.run(OFF_POLICY, ConsensusTD(), 200, [3], sampling=sampling, engine=engine)
        last = results.isel(learner=0, seed=0, step=-1)
        estimates.append(last["estimate"].values)
        assert_allclose(last["target"], target)
        assert_allclose(last["value_error"], np.mean(((estimates[-1] - target) @ FEATURES.T) ** 2 @ weights.mean(0)))
        assert_allclose(last["true_value_error"], np.mean((estimates[-1] @ FEATURES.T - values) ** 2 @ weights.mean(0)))
        assert "actions" not in last["notes"].item()  # the agents follow their behaviour, as they should
    assert_allclose(estimates[1:], [estimates[0]] * 2, rtol=1e-9)


def test_version_2_on_unlike_chains_is_noted_and_version_1_is_not():
    first, second = notes(UNLIKE, [DistributedTDv1(), DistributedTDv2()])
    assert first == ""
    assert "chains differ" in second


def test_local_steps_on_unlike_chains_are_noted():
    federated = UNLIKE.replace(network=Network.server(N, period=10))
    plain, scaffold = notes(federated, [ConsensusTD(), learners.ScaffoldTD()])
    assert "local steps" in plain
    assert scaffold == ""


def test_a_rule_that_never_reads_the_ratio_is_noted_off_policy_only():
    like_chains = Problem.from_mdp(MOVES[0], PAY, POLICY, FEATURES, DISCOUNT, GRAPH, behavior=BEHAVIOR[0])
    ignoring, reading = notes(like_chains, [Plain(), ConsensusTD()])
    assert "never reads sample.ratio" in ignoring and "Your paper's setting" in ignoring
    assert reading == ""
    assert "sample.ratio" not in notes(OWN, Plain())[0]


def test_a_shared_state_trick_is_noted_on_own_trajectories_only():
    trick, pooled = notes(OWN, [LocalMatrix(), ConsensusLSTD()])
    assert "relies on a shared state" in trick
    assert pooled == ""
    assert "shared state" not in notes(problems.boyan_chain(GRAPH), LocalMatrix())[0]


def test_td_diverges_on_bairds_problem_and_is_told_why_instead_of_a_smaller_step():
    results = cooplab.run(problems.baird(GRAPH), [ConsensusTD(), learners.ConsensusGTD()], 50_000, 2)
    td, gradient_td = results["notes"].values
    assert results["diverged"].values.tolist() == [[True, True], [False, False]]
    assert "any step size" in td
    assert "diverge" not in gradient_td
    assert "any step size" in notes(problems.baird(GRAPH), ConsensusTD(), steps=10)[0]  # before it shows


def attacked(rewards, **settings):
    network = Network(nx.complete_graph(6), **settings)
    return Problem.from_chain(MOVES[0, :, 0], rewards, FEATURES, DISCOUNT, network)


def test_attackers_are_left_out_of_the_errors_and_the_target():
    rewards = np.tile(PAY[0, :, 0], (6, 1))
    honest = cooplab.run(attacked(rewards), learners.TrimmedTD(trim=1), 300, 1)
    rewards[2] = 1e6
    problem = attacked(rewards, byzantine=[2], attack=lambda value: np.nan)
    results = cooplab.run(problem, learners.TrimmedTD(trim=1), 300, 1)
    for name in ("target", "value_error", "parameter_error", "consensus_error", "mspbe", "true_value_error"):
        assert_allclose(results[name], honest[name], atol=1e-12)
    assert results["byzantine"].values.nonzero()[0].tolist() == [2]
    assert results["notes"].item() == "" and not results["diverged"].any()
    assert "under Byzantine attacks" in notes(problem, ConsensusTD(), 50)[0]


def test_trimming_is_noted_as_biased_where_honest_samples_differ():
    alike = np.tile(PAY[0, :, 0], (6, 1))
    for problem in (attacked(alike + np.arange(6)[:, None]), attacked(alike).replace(shared_state=False)):
        assert "trimmed mean drops honest values" in notes(problem, learners.TrimmedTD(trim=1), 50)[0]


def test_bits_are_counted_from_what_is_sent():
    problem = problems.garnet(20, 8, Network(nx.cycle_graph(4), period=5))
    team = [ConsensusTD(), learners.CompressedTD(bits=2), learners.IndependentTD()]
    for engine in ("numpy", "env"):
        sent = cooplab.run(problem, team, 50, 1, engine=engine)["bits_sent"].isel(step=-1)
        assert sent.values.tolist() == [10 * 2 * bits for bits in (8 * 64, 8 * 2 + 64, 0)]  # rounds, neighbours


def silent(value):
    return 0.0


@pytest.mark.parametrize(
    ("key", "values", "labels"),
    [
        ("network.delay", [0, 2], [0, 2]),
        ("network.byzantine", [[], [0, 2]], ["[]", "[0, 2]"]),
        ("network.attack", ["noise", silent], ["noise", "silent"]),
        ("network.mixing", [None, np.full((3, 3), 1 / 3)], ["default", "array (3, 3)"]),
        (
            "network",
            [Network.server(3, period=2), GRAPH],
            ["Network.server(3, period=2)", "3 agents of degree 1 to 2"],
        ),
    ],
)
def test_network_settings_are_swept_under_readable_labels(key, values, labels):
    problem = problems.boyan_chain(Network(nx.complete_graph(3), byzantine=[1] * (key == "network.attack")))
    results = cooplab.run(problem, ConsensusTD(), 20, 1, sweep={f"problem.{key}": values})
    assert results[f"problem.{key}"].values.tolist() == labels
    first, second = results["value_error"][0, :, 0, -1].values
    assert (first != pytest.approx(second)) == (key != "network.mixing")  # those are the Metropolis weights here


@pytest.mark.parametrize(
    "network",
    [Network.server(N), Network([[[0, 1, 0], [1, 0, 0], [0, 0, 0]], GRAPH]), Network(GRAPH, delay=2)],
    ids=repr,
)
@pytest.mark.parametrize("problem", [OWN, OFF_POLICY], ids=repr)
def test_diagnosis_and_theory_hold_up_on_every_kind_of_network(problem, network):
    team = [DistributedTDv1(bound=0.01), DistributedTDv1(step_size=1e-4), learners.CentralizedTD()]
    results = cooplab.run(problem.replace(network=network), team, 20, 1, theory=True)
    boxed, slow, _ = results["notes"].values
    assert "box" in boxed and "too short" in slow
    assert "after an error" not in "".join(results["notes"].values)
    assert results["ode_error"][2].notnull().all()


def test_a_servers_size_is_swept_as_it_is_spelled():
    problem = problems.boyan_chain(Network.server(2, period=5))
    results = cooplab.run(problem, ConsensusTD(), 20, 1, sweep={"problem.network.n_agents": [2, 7]})
    alone = cooplab.run(problem.replace(network=Network.server(7, period=5)), ConsensusTD(), 20, 1)
    assert_allclose(results["estimate"][:, 1], alone["estimate"])
    with pytest.raises(ValueError, match="did you mean 'network'"):
        cooplab.run(problem, ConsensusTD(), sweep={"problem.netwrk.delay": [1]})
