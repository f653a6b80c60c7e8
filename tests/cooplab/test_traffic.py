"""No learner escapes the network, and bits are what was sent."""

from dataclasses import dataclass

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cooplab
import learners
from mamdp_env import Briefing, Network, problems

pytestmark = pytest.mark.filterwarnings("ignore::learners.LearnerWarning")

GRAPH = nx.wheel_graph(6)
FAULTS = [
    {"link_failure": 0.4},
    {"message_loss": 0.5},
    {"period": 3},
    {"delay": 2},
    *({"byzantine": [1, 4], "attack": attack} for attack in ("sign_flip", "noise", "constant", np.flip)),
    {"link_failure": 0.2, "message_loss": 0.2, "period": 2, "delay": 3, "byzantine": [0], "attack": "noise"},
]
NETWORKS = [
    Network([GRAPH, nx.cycle_graph(6)], period=2),
    *(Network(GRAPH, **fault) for fault in FAULTS),
    *(Network.server(6, **fault) for fault in FAULTS),
]


class AsRule(learners.TDLearner):
    variables = ("theta", "unsent", "w")

    def update(self, own, peers, sample, alpha):
        theta = (peers.mixed.theta + peers.pushed.theta + peers.trimmed(1).theta) / 3 - 0.05 * peers.laplacian.w
        return theta + 0.1 * learners.td_error(own.theta, sample) * sample.phi, own.w, own.theta / 2 + sample.exchanged


@dataclass(frozen=True)
class AsClass:
    calls: int | None = 1

    def start(self, briefing, seed=0):
        return ClassTeam(briefing, seed, self.calls)


class ClassTeam:
    def __init__(self, briefing, seed, calls):
        self.briefing, self.calls = briefing, calls or 0
        self.channel = None if calls is None else learners.Channel(briefing, seed)
        self.rng = briefing.action_stream(seed)
        self.estimate, self.w = np.zeros((2, briefing.n_agents, briefing.n_features))

    def act(self, observations):
        return self.briefing.policy(observations, self.rng)

    def observe(self, observations, actions, rewards, *following):
        phi, paid, next_phi, terminated, _ = self.briefing.read(observations, rewards, *following)
        errors = paid + self.estimate @ (self.briefing.discount * (not terminated) * next_phi - phi)
        for _ in range(self.calls):
            heard = self.channel.exchange({"theta": self.estimate, "w": self.w})
            theta = (heard.mixed["theta"] + heard.pushed["theta"] + heard.trimmed(1)["theta"]) / 3
            self.estimate, self.w = theta - 0.05 * heard.laplacian["w"], self.estimate / 2 + heard.exchanged[:, None]
        self.estimate = self.estimate + 0.1 * np.outer(errors, phi)


@pytest.mark.parametrize("network", NETWORKS, ids=repr)
def test_a_class_and_a_rule_of_one_algorithm_agree(network):
    results = cooplab.run(problems.garnet(8, 3, network), [AsClass(), AsRule()], steps=20, seeds=[3])
    for name in ("estimate", "floats_sent", "bits_sent"):
        assert_allclose(*results[name].values, rtol=1e-10, atol=1e-12)
    assert results["bits_sent"][0, -1] > 0


@pytest.mark.parametrize(("calls", "cause"), [(None, "opens no channel"), (0, "no exchange"), (2, "once a step")])
def test_a_class_that_would_escape_the_faults_is_refused(calls, cause):
    with pytest.raises(cooplab.LearnerFailed, match=f"AsClass .*{cause}"):
        cooplab.run(problems.garnet(8, 3, Network(GRAPH, period=2)), AsClass(calls), steps=4, seeds=1)
    cooplab.run(problems.garnet(8, 3, GRAPH), AsClass(calls), steps=4, seeds=1)


@pytest.mark.parametrize(("declared", "bits"), [("none", 0), ("own", np.nan)])
def test_a_class_may_declare_that_it_needs_no_channel(declared, bits):
    learner = type("Declared", (AsClass,), {"communication": declared})(calls=None)
    results = cooplab.run(problems.garnet(8, 3, NETWORKS[1]), learner, steps=4, seeds=1)
    assert_array_equal(results["bits_sent"], bits)


def test_a_restored_channel_carries_on(tmp_path):
    briefing = Briefing(network=NETWORKS[len(FAULTS)], n_features=1, discount=0.9)
    values = np.random.default_rng(0).random((12, 6, 2, 2))
    first, second = learners.Channel(briefing, 5), learners.Channel(briefing, 0)
    for x in values[:5]:
        first.exchange(x)
    np.savez(tmp_path / "team.npz", **first.state)
    second.restore(dict(np.load(tmp_path / "team.npz")))
    for x in values[5:]:
        assert_array_equal(first.exchange(x).mixed, second.exchange(x).mixed)
    assert first.bits_sent == second.bits_sent


def test_a_channel_charges_each_sender_its_own_bits():
    channel = learners.Channel(Briefing(network=nx.star_graph(3), n_features=1, discount=0.9), seed=0)
    channel.exchange(np.ones((4, 5), np.float32))
    channel.exchange(np.ones((4, 5)), bits=[100, 1, 1, 1])
    assert channel.bits_sent == (6 * 5 * 32 + 3 * 100 + 3) / 4
    with pytest.raises(ValueError, match="4 agents"):
        channel.exchange(np.ones((5, 4)))


@pytest.mark.parametrize(("fault", "share"), [({"link_failure": 0.9}, 0.1), ({"message_loss": 0.9}, 1.0)])
def test_an_agent_that_sits_out_sends_nothing_but_a_lost_message_was_sent(fault, share):
    problem = problems.garnet(8, 3, Network.server(20, **fault))
    results = cooplab.run(problem, learners.ConsensusTD(), steps=50, seeds=1)
    assert results["bits_sent"][0, -1] == pytest.approx(share * 50 * 3 * 64)
