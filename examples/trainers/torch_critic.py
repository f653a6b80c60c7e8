"""A neural critic for each agent, which averages its weights with its neighbours', beside the linear learners.

A network has no θ, so all are ranked by `true_value_error`: their distance from the problem's true values.
"""

from dataclasses import dataclass

import networkx as nx
import numpy as np

import cooplab
import learners
from cooplab.messages import optional
from mamdp_env import problems

torch = optional("torch", "torchrl")


@dataclass(frozen=True)
class NeuralTD:
    """The settings. Any object whose `start` returns a team is a learner, and its fields can be swept."""

    width: int = 32
    batch: int = 16
    step_size: float = 0.5

    def start(self, briefing, seed=0):
        return NeuralTeam(self, briefing, seed)


class NeuralTeam:
    """One small network for each agent, stacked along a first axis so that they all run at once."""

    def __init__(self, settings, briefing, seed):
        self.settings, self.briefing = settings, briefing
        self.rng = np.random.default_rng(seed)
        self.channel = learners.Channel(briefing, seed)  # it applies the network's faults, and counts the bits
        self.transitions = []

        # All start alike: an average of unrelated networks would be no network at all.
        generator = torch.Generator().manual_seed(seed)
        inner = 3 * torch.randn(briefing.n_features, settings.width, generator=generator)
        offsets = torch.randn(1, settings.width, generator=generator)
        start = inner, offsets, torch.zeros(settings.width, 1), torch.zeros(1, 1)
        self.weights = [x.repeat(briefing.n_agents, 1, 1).requires_grad_() for x in start]

    def forward(self, phi):
        """Return each agent's value of each row of features, `(agents, rows)`."""
        inner, offsets, outer, constant = self.weights
        hidden = torch.tanh(phi @ inner + offsets)
        return (hidden @ outer / self.settings.width**0.5 + constant)[..., 0]

    @torch.no_grad()
    def values(self, phi):
        """Return each agent's values, `(rows, agents)`. This is all that `cooplab.run` needs for a score."""
        return self.forward(torch.tensor(phi, dtype=torch.float32)).T.numpy()

    def act(self, observations):
        return self.briefing.policy(observations, self.rng)

    def observe(self, observations, actions, rewards, following, terminations, truncations):
        phi, next_phi = (seen["agent_0"][: self.briefing.n_features] for seen in (observations, following))
        discount = 0.0 if terminations["agent_0"] else self.briefing.discount
        self.transitions.append((phi, list(rewards.values()), next_phi, discount))
        if len(self.transitions) == self.settings.batch:
            self.learn(*(torch.tensor(np.array(x), dtype=torch.float32) for x in zip(*self.transitions, strict=True)))
            self.transitions = []

    def learn(self, phi, rewards, next_phi, discount):
        """Take a step of semi-gradient TD on each agent's own reward, then average with the neighbours."""
        targets = rewards.T + discount * self.forward(next_phi).detach()
        loss = (targets - self.forward(phi)).square().mean(dim=1).sum() / 2
        gradients = torch.autograd.grad(loss, self.weights)
        with torch.no_grad():
            for weight, gradient in zip(self.weights, gradients, strict=True):
                weight -= self.settings.step_size * gradient
            heard = self.channel.exchange({layer: x.detach() for layer, x in enumerate(self.weights)})
            for layer, mixed in heard.mixed.items():
                self.weights[layer].copy_(torch.from_numpy(mixed))


def compare(steps=20_000, seeds=4):
    """Run on a chain whose true values no linear function of the features comes near."""
    problem = problems.garnet(n_states=12, n_features=4, network=nx.cycle_graph(5), discount=0.7)
    contenders = {
        "neural": NeuralTD(),
        "consensus TD": learners.ConsensusTD(),
        "consensus LSTD": learners.ConsensusLSTD(),
    }
    return cooplab.run(problem, contenders, steps=steps, seeds=seeds)


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(cooplab.table(compare())[["learner", "true_value_error", "low", "high", "floats_sent"]].to_string())
