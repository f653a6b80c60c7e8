"""A rule with `send_if` is charged for what it sent."""

from dataclasses import dataclass

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cooplab
import learners
from learners import send_if
from mamdp_env import Briefing, Network, problems

pytestmark = pytest.mark.filterwarnings("ignore::learners.LearnerWarning")

STAR = nx.star_graph(3)
DEGREES = np.array([3, 1, 1, 1])


@dataclass(frozen=True, kw_only=True)
class Triggered(learners.TDLearner):
    variables = ("theta", "public")
    threshold: float = 0.05

    def update(self, own, peers, sample, alpha):
        theta = own.theta + peers.mixed.public - own.public + 0.1 * learners.td_error(own.theta, sample) * sample.phi
        return theta, self.publish(np.max(abs(theta - own.public)) > self.threshold, theta, own, sample)

    def publish(self, moved, theta, own, sample):
        return send_if(moved, theta, own.public)


def publishing(publish):
    return type("Publishing", (Triggered,), {"publish": lambda self, *given: publish(*given)})()


def bits(learner, network, steps):
    return cooplab.run(problems.garnet(8, 3, network), learner, steps, seeds=1)["bits_sent"][0, -1].item()


@pytest.mark.parametrize("engine", ["numpy", "compiled", "env"])
def test_silence_costs_one_bit(engine):
    results = cooplab.run(problems.garnet(8, 3, STAR), Triggered(), 6, seeds=3, record=["public"], engine=engine)
    assert results["step"].values.tolist() == list(range(7))
    spoke = np.diff(results["public"][0].values, axis=1).any(axis=-1)  # (seeds, steps, agents)
    assert 0.1 < spoke.mean() < 0.9
    assert_allclose(results["bits_sent"][0, 1:], (np.where(spoke, 192, 1) * DEGREES).mean((0, 2)).cumsum())
    assert_allclose(results["floats_sent"][0, 1:], (3 * spoke * DEGREES).mean((0, 2)).cumsum())


def test_a_compressed_message_keeps_its_price():
    learner = publishing(lambda moved, theta, own, sample: send_if(sample.step < 4, np.sign(theta), 0.0))
    assert bits(learner, STAR, 10) == pytest.approx(1.5 * (4 * 3 + 6))


def test_changes_within_a_round_make_one_message():
    learner = publishing(lambda moved, theta, own, sample: send_if(sample.step < 3, theta, own.public))
    assert bits(learner, Network(STAR, period=5), 20) == pytest.approx(1.5 * (192 + 3))


def test_a_lost_value_is_charged_until_it_arrives():
    learner = publishing(lambda moved, theta, own, sample: send_if(sample.step == 0, theta, own.public))
    tries = 1 / (1 - 0.75)  # the mean of the geometric distribution
    assert bits(learner, Network(STAR, message_loss=0.75), 100) == pytest.approx(1.5 * (tries * 192 + 100 - tries))


def test_a_saved_team_keeps_its_count_and_hides_it(tmp_path):
    briefing = Briefing(network=STAR, n_features=2, discount=0.5)
    team, successor = Triggered().start(briefing), Triggered().start(briefing)
    team.update(np.ones((1, 2)), [[1.0, 0, 0, 0]], np.ones((1, 2)))
    team.save(tmp_path / "team.npz")
    successor.load(tmp_path / "team.npz")
    assert successor.bits_sent == team.bits_sent == (3 * 128 + 3) / 4
    assert set(team.state) == {"theta", "public"}


@pytest.mark.parametrize(
    ("publish", "network", "cause"),
    [
        (lambda moved, theta, own, _: send_if(moved, theta, own.theta), STAR, "know without a message"),
        (lambda moved, theta, own, _: 2 * send_if(moved, theta, own.public), STAR, "a variable of its own"),
        (lambda moved, theta, own, _: send_if(theta > 0, theta, own.public), STAR, "one truth value"),
        (lambda moved, theta, own, _: send_if(moved, theta, own.public), [STAR, STAR], "take turns"),
    ],
)
def test_what_cannot_be_counted_is_refused(publish, network, cause):
    with pytest.raises((ValueError, cooplab.LearnerFailed), match=cause):
        bits(publishing(publish), network, 2)
