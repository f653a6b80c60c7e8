"""Two control learners on the server farm: a networked actor-critic, and independent Q-learning.

Each agent gets only its own reward. The Q-learners leave the work to one another. The actor-critic's agents learn the
team's value by talking to their neighbours, and so cooperate. `cooplab.run` values both teams' policies exactly.
"""

from dataclasses import dataclass

import networkx as nx
import numpy as np
from scipy.special import softmax

import cooplab
import learners
from mamdp_env import problems


class LinearTeam:
    """Agents that each score their actions as `weights[agent] @ phi`. A subclass adds `probabilities` and `learn`."""

    def __init__(self, settings, briefing, seed):
        self.settings, self.briefing = settings, briefing
        self.weights = np.zeros((briefing.n_agents, max(briefing.n_actions), briefing.n_features))
        self.seed, self.steps = seed, 0

    @property
    def policy(self):
        """For each agent, a function from its observation, which begins with the features, to its probabilities."""
        n_features = self.briefing.n_features
        return [lambda seen, own=own: self.probabilities(own @ seen[:n_features]) for own in self.weights]

    def behavior(self, scores):
        return self.probabilities(scores)

    def act(self, observations):
        cumulative = self.behavior(self.weights @ self.briefing.features(observations)).cumsum(axis=1)
        rng = np.random.default_rng([self.seed, self.steps])  # so that there is no generator to save
        actions = (rng.random((len(cumulative), 1)) > cumulative[:, :-1]).sum(axis=1)
        return dict(zip(self.briefing.agents, actions, strict=True))

    def observe(self, observations, actions, rewards, next_observations, terminations, truncations):
        agents, features = self.briefing.agents, self.briefing.features
        chosen = np.eye(self.weights.shape[1])[[actions[agent] for agent in agents]]  # (agents, actions), one-hot
        rewards = np.array([rewards[agent] for agent in agents])
        ends = terminations[agents[0]], truncations[agents[0]]
        self.learn(features(observations), chosen, rewards, features(next_observations), *ends)
        self.steps += 1

    @property
    def state(self):
        return {"weights": self.weights.copy(), "seed": self.seed, "steps": self.steps}

    def save(self, path):
        np.savez(path, **self.state)

    def load(self, path):
        with np.load(path) as saved:
            self.weights, self.seed, self.steps = saved["weights"], int(saved["seed"]), int(saved["steps"])


def policy_gradient(weights, phi, chosen, rewards, values, discounted_next_values):
    """Return one sample of the gradient of the team's value. Row i reads only agent i's entries."""
    # The values are those of the mean reward, of which an action here changes only the agent's own N-th. With its whole
    # reward, each agent would count its energy N times too heavily, and leave the work to the others.
    advantages = rewards / len(weights) + discounted_next_values - values
    score = chosen - softmax(weights @ phi, axis=1)
    return (advantages[:, None] * score)[..., None] * phi


class ActorCriticTeam(LinearTeam):
    def __init__(self, settings, briefing, seed):
        super().__init__(settings, briefing, seed)
        self.critic = settings.critic.start(briefing, seed=seed)

    @property
    def floats_sent(self):
        return self.critic.floats_sent

    @property
    def bits_sent(self):
        return self.critic.bits_sent

    def probabilities(self, scores):
        return softmax(scores, axis=-1)

    def learn(self, phi, chosen, rewards, next_phi, terminated, truncated):
        values, next_values = self.critic.values([phi, next_phi])
        discount = 0.0 if terminated else self.briefing.discount
        gradient = policy_gradient(self.weights, phi, chosen, rewards, values, discount * next_values)
        self.weights += self.settings.step_size * gradient
        self.critic.update(phi, rewards, next_phi, terminated, truncated)

    def save(self, path):
        super().save(path)
        self.critic.save(f"{path}.critic")

    def load(self, path):
        super().load(path)
        self.critic.load(f"{path}.critic")


class QLearningTeam(LinearTeam):
    def probabilities(self, scores):
        best = scores == scores.max(axis=-1, keepdims=True)
        return best / best.sum(axis=-1, keepdims=True)

    def behavior(self, scores):
        exploration = self.settings.exploration
        return (1 - exploration) * self.probabilities(scores) + exploration / scores.shape[-1]

    def learn(self, phi, chosen, rewards, next_phi, terminated, truncated):
        discount = 0.0 if terminated else self.briefing.discount
        targets = rewards + discount * (self.weights @ next_phi).max(axis=1)
        td_errors = chosen * (targets[:, None] - self.weights @ phi)
        self.weights += self.settings.step_size * td_errors[..., None] * phi


@dataclass(frozen=True)
class ActorCritic:
    family = "control"

    step_size: float = 0.1
    critic: learners.TDLearner = learners.DistributedTDv2()  # noqa: RUF009 (it is frozen)

    def start(self, briefing, seed=0):
        return ActorCriticTeam(self, briefing, seed)


@dataclass(frozen=True)
class IndependentQ:
    family = "control"

    step_size: float = 0.05
    exploration: float = 0.2

    def start(self, briefing, seed=0):
        return QLearningTeam(self, briefing, seed)


if __name__ == "__main__":
    farm = problems.server_farm(nx.cycle_graph(4))
    results = cooplab.run(farm, [ActorCritic(), IndependentQ()], steps=5000, seeds=2)
    print("The exact value of the best joint policy, minus that of the team's:")
    print(results["optimality_gap"].mean("seed").sel(step=[0, 100, 1000, 5000]).to_pandas().round(2))
