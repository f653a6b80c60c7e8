"""Four more rules, which show the reach of the rule language. All of them compile."""

from dataclasses import dataclass

import networkx as nx
import numpy as np

import cooplab
import learners
from learners import RobbinsMonro, dot, td_error
from mamdp_env import problems


@dataclass(frozen=True, kw_only=True)
class ExactDiffusion(learners.TDLearner):
    """Adapt, correct, combine. An agent sends its corrected value, and combines what it hears in the next step."""

    variables = ("corrected", "adapted", "theta")

    def update(self, own, peers, sample, alpha):
        theta = (own.corrected + peers.mixed.corrected) / 2
        adapted = theta + alpha * sample.ratio * td_error(theta, sample) * sample.phi
        return adapted + theta - own.adapted, adapted, theta

    def estimate(self, own):
        return own.theta


@dataclass(frozen=True, kw_only=True)
class AdamTD(learners.TDLearner):
    """Adam's steps. The agents average their second moments too, or each would weigh its own reward differently."""

    variables = ("theta", "mean", "square")
    step_size: float = RobbinsMonro(0.05, offset=1000)
    betas: tuple = (0.9, 0.999)

    def update(self, own, peers, sample, alpha):
        (first, second), count = self.betas, sample.step + 1
        g = sample.ratio * td_error(own.theta, sample) * sample.phi
        mean, square = first * own.mean + (1 - first) * g, second * peers.mixed.square + (1 - second) * g**2
        direction = mean / (1 - first**count) / (np.sqrt(square / (1 - second**count)) + 1e-8)
        return peers.mixed.theta + alpha * direction, mean, square


@dataclass(frozen=True, kw_only=True)
class GTD2(learners.TDLearner):
    """Gradient TD, whose helper variable has a step size of its own."""

    variables = ("theta", "helper")
    beta: float = RobbinsMonro(0.2, power=0.6)

    def update(self, own, peers, sample, alpha):
        guess = dot(sample.phi, own.helper)
        theta = peers.mixed.theta + alpha * sample.ratio * guess * (sample.phi - sample.discount * sample.next_phi)
        return theta, peers.mixed.helper + self.beta * (sample.ratio * td_error(own.theta, sample) - guess) * sample.phi


@dataclass(frozen=True, kw_only=True)
class TriggeredTD(learners.TDLearner):
    """Event-triggered TD. An agent speaks only when it has moved far from what its neighbours last heard."""

    variables = ("theta", "public")
    threshold: float = 3.0

    def update(self, own, peers, sample, alpha):
        g = sample.ratio * td_error(own.theta, sample) * sample.phi
        theta = own.theta + (peers.mixed.public - own.public) / 2 + alpha * g
        moved = np.max(abs(theta - own.public)) > self.threshold * alpha
        return theta, learners.send_if(moved, theta, own.public)


if __name__ == "__main__":
    problem = problems.garnet(n_states=20, n_features=4, network=nx.cycle_graph(6), discount=0.7)
    results = cooplab.run(problem, [ExactDiffusion(), AdamTD(), GTD2(), TriggeredTD()], steps=50_000, seeds=4)
    print(cooplab.table(results).to_string())
