"""Each kind of network equals its recursion, written out agent by agent, on every engine."""

import dataclasses
import math

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cooplab
import learners
from learners import dot, outer, quantize, td_error, top_k
from mamdp_env import Briefing, Network, Problem, problems
from mamdp_env.environments.sampling import Sampler
from mamdp_env.streams import network_keys

pytestmark = pytest.mark.filterwarnings("ignore::learners.LearnerWarning")

N, FEATURES, STEPS, ALPHA, SEEDS = 6, 3, 14, 0.05, [3, 8]
RING, WHEEL, COMPLETE = nx.cycle_graph(N), nx.wheel_graph(N), nx.complete_graph(N)
TRIANGLES = nx.disjoint_union(nx.cycle_graph(3), nx.cycle_graph(3))
ONE_WAY = nx.DiGraph([(i, (i + hop) % N) for i in range(N) for hop in (1, 2)] + [(0, 3)])
GIVEN = 0.5 * np.eye(N) + 0.3 * np.roll(np.eye(N), 1, axis=1) + 0.2 * np.roll(np.eye(N), -1, axis=1)
WAYS = ("mixed", "laplacian", "pushed", "trimmed")


class Listener(learners.TDLearner):
    """One vector for each way to combine, and a scalar and a matrix that are mixed."""

    variables = (*WAYS, "scalar", "matrix")
    tolerates = ("directed",)

    def initial(self, n_features):
        return {"pushed": np.arange(n_features), "scalar": 1.0, "matrix": np.eye(n_features)}

    def update(self, own, peers, sample, alpha):
        g = alpha * sample.reward * sample.phi
        vectors = peers.mixed.mixed, own.laplacian - 0.1 * peers.laplacian.laplacian, peers.pushed.pushed
        others = peers.mixed.scalar + sample.reward, peers.mixed.matrix + outer(g, sample.next_phi)
        return *(x + g for x in (*vectors, peers.trimmed(1).trimmed)), *others


def middle(values):
    ordered = np.sort(np.where(np.isnan(values), np.inf, values), axis=0)
    return list(ordered[1:-1])


def on_a_graph(way, own, heard, graph, arrives, mixing):
    """`arrives` holds the (sender, receiver) of each message that gets through."""
    result = []
    for i, x in enumerate(own):
        senders = [j for j in graph.predecessors(i) if (j, i) in arrives]
        if way == "laplacian":
            result.append(sum((x - heard[j] for j in senders), 0 * x))
        elif way == "pushed":
            kept = 1 - sum((i, j) in arrives for j in graph.successors(i)) / (1 + graph.out_degree(i))
            result.append(kept * x + sum(heard[j] / (1 + graph.out_degree(j)) for j in senders))
        elif way == "trimmed":
            result.append(np.mean([x, *middle(heard[senders])], axis=0))
        else:
            metropolis = {j: 1 / (1 + max(graph.in_degree(i), graph.in_degree(j))) for j in senders}
            weights = metropolis if mixing is None else mixing[i]
            result.append(x + sum(weights[j] * (heard[j] - x) for j in senders))
    return np.array(result)


def on_a_server(way, own, heard, delivered):
    if way == "pushed":
        delivered = np.tile(delivered[:N] & delivered[N:], 2)
    uploads = heard[delivered[:N]]
    uploads = middle(uploads) if way == "trimmed" else list(uploads)
    mean = np.array([np.mean(uploads, axis=0) if uploads and delivered[N + i] else x for i, x in enumerate(own)])
    return own - mean if way == "laplacian" else mean


def by_hand(problem, graphs, settings, seed):
    """Only the coins of the faults, the attackers' noise and the samples are taken from the product."""
    network, period, delay = problem.network, settings.get("period", 1), settings.get("delay", 0)
    samples = Sampler(problem, [seed], independent=False).draw(STEPS)
    delivered, attackers = network.delivered(seed, 0, STEPS), settings.get("byzantine", [])
    state = np.zeros((N, 4 * FEATURES + 1 + FEATURES**2))
    state[:, 2 * FEATURES : 3 * FEATURES], state[:, 4 * FEATURES :] = range(FEATURES), [1, *np.eye(FEATURES).ravel()]
    history = [state]
    for step in range(STEPS):
        own, heard = history[-1], history[max(0, step - delay)].copy()
        attack = settings.get("attack", "sign_flip")
        for number, agent in enumerate(attackers):
            noise = network.adversary.offsets(network_keys(seed)[None], np.array([step]), own.shape[1])[0, number]
            named = {"sign_flip": -heard[agent], "constant": 100.0, "noise": noise}
            heard[agent] = attack(heard[agent]) if callable(attack) else named[attack]
        new = np.empty_like(own)
        for part, way in zip(
            np.split(np.arange(own.shape[1]), FEATURES * np.arange(1, 5)), (*WAYS, "mixed"), strict=True
        ):
            x = own[:, part]
            if (step + 1) % period:
                combined = 0 * x if way == "laplacian" else x
            elif graphs is None:
                combined = on_a_server(way, x, heard[:, part], delivered[step])
            else:
                links = zip(network.senders[delivered[step]], network.receivers[delivered[step]], strict=True)
                graph = nx.DiGraph(graphs[step // period % len(graphs)])
                combined = on_a_graph(way, x, heard[:, part], graph, set(links), settings.get("mixing"))
            new[:, part] = x - 0.1 * combined if way == "laplacian" else combined
        rewards = samples.rewards[samples.reward_row[0, step]][:, None]
        g = ALPHA * rewards * problem.features[samples.state[0, step]]
        products = g[:, :, None] * problem.features[samples.next_state[0, step]]
        history.append(new + np.hstack([g, g, g, g, rewards, products.reshape(N, -1)]))
    return history[-1]


FAULTY = {"link_failure": 0.2, "message_loss": 0.2}
NETWORKS = {
    "steady": ([WHEEL], {}),
    "given weights": ([RING], {"mixing": GIVEN, "message_loss": 0.3}),
    "one way": ([ONE_WAY], {**FAULTY, "period": 2}),
    "in turn": ([RING, TRIANGLES, WHEEL], {"period": 2}),
    "delay": ([RING], {"delay": 3}),
    "sign flip": ([COMPLETE], {"byzantine": [0, 4]}),
    "constant": ([COMPLETE], {"byzantine": [2], "attack": "constant"}),
    "function": ([WHEEL], {"byzantine": [1], "attack": lambda x: x[::-1] ** 2, "period": 3, "delay": 1}),
    "everything": ([WHEEL, RING], {**FAULTY, "period": 2, "delay": 2, "byzantine": [3, 5], "attack": "noise"}),
    "server": (None, {"period": 3}),
    "faulty server": (None, {"link_failure": 0.4, "message_loss": 0.3, "delay": 1, "byzantine": [2]}),
}


def network_of(kind):
    graphs, settings = NETWORKS[kind]
    if graphs is None:
        return Network.server(N, **settings)
    return Network(graphs if len(graphs) > 1 else graphs[0], **settings)


@pytest.mark.parametrize("kind", NETWORKS)
def test_a_network_equals_its_recursion_on_every_engine(kind):
    problem = problems.garnet(7, FEATURES, network_of(kind))
    expected = [by_hand(problem, *NETWORKS[kind], seed) for seed in SEEDS]

    class Untraced(Listener):
        def update(self, own, peers, sample, alpha):
            return super().update(own, peers, sample, float(alpha))

    for learner, engine in [(Listener, "numpy"), (Listener, "compiled"), (Listener, "env"), (Untraced, "numpy")]:
        options = {"sampling": "markov", "engine": engine, "record": Listener.variables, "theory": False}
        results = cooplab.run(problem, learner(step_size=ALPHA), STEPS, SEEDS, **options)
        found = [results[name].values[0, :, -1].reshape(len(SEEDS), N, -1) for name in Listener.variables]
        assert_allclose(np.concatenate(found, axis=-1), expected, rtol=1e-10, atol=1e-10, err_msg=engine)


class Robust(learners.TDLearner):
    def update(self, own, peers, sample, alpha):
        return peers.trimmed(2).theta + alpha * td_error(own.theta, sample) * sample.phi


@pytest.mark.parametrize("engine", ["numpy", "compiled"])
@pytest.mark.parametrize("network", [Network(nx.complete_graph(8)), Network.server(8)])
def test_no_extreme_message_reaches_a_trimmed_mean(network, engine):
    def honest_estimates(**attack):
        problem = Problem.from_chain(
            [[0.5, 0.5]] * 2, [[1, 3]] * 8, np.eye(2, 4), 0.9, dataclasses.replace(network, **attack)
        )
        return cooplab.run(problem, Robust(step_size=0.1), 30, 1, engine=engine)["estimate"].values[0, 0, 2:]

    attacked = honest_estimates(byzantine=[0, 1], attack=lambda _: [np.nan, np.inf, -np.inf, 1e300])
    assert_allclose(attacked, honest_estimates(), rtol=1e-12)


def test_trimming_more_than_an_agent_hears_is_refused():
    with pytest.raises(ValueError, match="needs 4 neighbours, but agent 1 hears 3; trim at most 1"):
        Robust().start(Briefing(network=WHEEL, n_features=2, discount=0.9))
    with pytest.warns(learners.LearnerWarning, match="drops all that it hears"):
        Robust().start(Briefing(network=nx.complete_graph(5), n_features=2, discount=0.9))


@pytest.mark.parametrize(
    ("compress", "bits"),
    [
        (lambda x, sample: x, 32 * 64),
        (lambda x, sample: quantize(x, 4, sample.uniform), 32 * 4 + 64),
        (lambda x, sample: top_k(x, 3), 3 * (64 + 5)),
        (lambda x, sample: np.sign(x), 32),
        (lambda x, sample: np.sqrt(dot(x, x)) * np.where(x > 0, 1.0, -1.0), 32 + 64),
        (lambda x, sample: top_k(x, 3) + x / 2, 32 * 64),
    ],
)
def test_a_message_costs_what_the_operation_that_made_it_costs(compress, bits):
    class Sender(learners.TDLearner):
        variables = ("theta", "message")

        def update(self, own, peers, sample, alpha):
            return own.theta + alpha * peers.mixed.message, compress(sample.reward * sample.phi - own.theta, sample)

    problem = problems.garnet(40, 32, Network([RING, WHEEL], period=3))
    results = cooplab.run(problem, Sender(), 9, 1, theory=False)
    assert results["bits_sent"][0, -1] == pytest.approx(bits * (12 + 20 + 12) / N)  # three exchanges' messages


def test_a_server_takes_one_upload_a_round():
    team = learners.ConsensusTD().start(Briefing(network=Network.server(50, period=5), n_features=3, discount=0.9))
    team.update(np.ones((24, 3)), np.ones((24, 50)), np.ones((24, 3)))
    assert (team.floats_sent, team.bits_sent) == (4 * 3, 4 * 3 * 64)


def test_quantizing_is_unbiased_and_uses_only_its_levels():
    x, grid = np.array([0.3, -2.0, 1.1, 0.0]), (np.arange(1000) + 0.5) / 1000
    rounded = np.array([quantize(x, 2, uniform) for uniform in grid])
    assert_allclose(np.unique(rounded.round(12)), [-2, -2 / 3, 2 / 3, 2])
    assert_allclose(rounded.mean(axis=0), x, atol=4 / 3 / len(grid))
    assert not quantize(np.zeros(3), 1, 0.7).any()
    assert top_k(np.array([1.0, -2.0, 2.0, 2.0]), 2).tolist() == [0, -2, 2, 0]


def test_uniforms_differ_by_seed_agent_and_step_but_not_by_engine():
    class Coin(learners.TDLearner):
        def update(self, own, peers, sample, alpha):
            return sample.uniform

    problem = problems.garnet(9, 5, RING)
    first, *others = (
        cooplab.run(problem, Coin(), 100, 4, engine=engine, record="theta")["theta"].values[0, :, 1:]
        for engine in ("numpy", "compiled", "env")
    )
    assert all(np.array_equal(first, other) for other in others)
    assert len(np.unique(first)) == first.size
    assert abs(first.mean() - 0.5) < 4 / math.sqrt(12 * first.size)


@pytest.mark.parametrize(
    ("network", "flaws"),
    [
        (Network(COMPLETE, byzantine=[0]), "Byzantine attacks"),
        (Network.server(N, delay=2), "delay"),
        (Network(ONE_WAY, delay=2, message_loss=0.1), "delay"),
    ],
)
def test_a_caveat_names_the_flaws_and_points_to_the_manual(network, flaws):
    with pytest.warns(learners.LearnerWarning, match=f"under {flaws}.*Your paper's setting"):
        learners.PushSumTD().start(Briefing(network=network, n_features=2, discount=0.9))


def test_pushing_through_a_lossy_server_keeps_the_total():
    briefing = Briefing(network=Network.server(N, message_loss=0.4), n_features=1, discount=0.9)
    team = learners.PushSumTD().start(briefing, state={"mass": np.arange(N)[:, None]})
    team.update(np.zeros((60, 1)), np.zeros((60, N)), np.zeros((60, 1)))
    assert_allclose(team.estimate, 2.5, rtol=1e-6)


def test_the_engines_do_not_part_under_error_feedback():
    problem = problems.garnet(20, 8, RING)
    runs = [cooplab.run(problem, learners.CompressedTD(), 400, 1, engine=engine) for engine in ("numpy", "compiled")]
    assert_allclose(*(results["estimate"] for results in runs), rtol=1e-10)


def test_a_large_team_on_own_trajectories_equals_its_recursion():
    """Its variables and its table of rewards outgrow the cache, so the compiled code fetches ahead."""
    problem = problems.garnet(20, 12, nx.cycle_graph(4000)).replace(shared_state=False)
    samples, theta = Sampler(problem, [0], independent=True).draw(5), np.zeros((4000, 12))
    for states, following, rows in zip(samples.state[0], samples.next_state[0], samples.reward_row[0], strict=True):
        phi, rewards = problem.features[states], samples.rewards[rows, np.arange(4000)]
        errors = rewards + np.vecdot(problem.discount * problem.features[following] - phi, theta)
        theta = (np.roll(theta, 1, axis=0) + theta + np.roll(theta, -1, axis=0)) / 3 + ALPHA * errors[:, None] * phi
    for engine in ("numpy", "compiled"):
        results = cooplab.run(problem, learners.ConsensusTD(step_size=ALPHA), 5, 1, engine=engine, theory=False)
        assert_allclose(results["estimate"][0, 0], theta, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("attack", ["noise", np.flip, lambda value: value - value.mean()])
@pytest.mark.parametrize("engine", ["numpy", "compiled"])
def test_an_attack_does_not_depend_on_whether_the_rule_traces(attack, engine):
    class Partly(learners.TDLearner):
        variables = ("before", "theta", "count", "between", "w")

        def initial(self, n_features):
            return {"count": 0.0}

        def update(self, own, peers, sample, alpha):
            peers.mixed.between  # noqa: B018  # read, but not used
            w = peers.mixed.w / 2 + sample.reward * sample.phi
            return own.theta, (peers.mixed.theta + own.w) / 2, own.count + 1, own.before, w

    class Untraced(Partly):
        def update(self, own, peers, sample, alpha):
            return super().update(own, peers, sample, float(alpha))

    problem = problems.garnet(6, 3, Network(nx.cycle_graph(4), byzantine=[1], attack=attack, delay=1))
    traced = cooplab.run(problem, Partly(), 8, seeds=1, engine=engine)["estimate"]
    with pytest.warns(learners.LearnerWarning):
        assert_allclose(cooplab.run(problem, Untraced(), 8, seeds=1)["estimate"], traced, rtol=1e-12)
