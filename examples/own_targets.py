"""Four rules that do not converge to TD's fixed point. Each declares the answer against which it is scored."""

from dataclasses import dataclass

import networkx as nx
import numpy as np

import cooplab
import learners
from learners import RobbinsMonro, Target, dot, td_error
from mamdp_env import Problem, oracle


def td_system(problem, weights, discount):
    """Return A and each agent's b, such that the mean of δφ under these weights of the states is Aθ + b."""
    phi = problem.features
    return phi.T * weights @ (discount * problem.transitions @ phi - phi), problem.rewards * weights @ phi


@dataclass(frozen=True, kw_only=True)
class QLearning(learners.TDLearner):
    """Tabular Q-learning of the mean reward. The chain's states are pairs: state × n_actions + action."""

    step_size: float = RobbinsMonro(0.3, offset=200, power=1)
    n_actions: int = 2

    def update(self, own, peers, sample, alpha):
        same_state = np.kron(np.eye(len(own.theta) // self.n_actions), np.ones((self.n_actions, self.n_actions)))
        best = np.max(np.where(dot(same_state, sample.next_phi) > 0, own.theta, -np.inf))
        error = sample.reward + sample.discount * best - dot(sample.phi, own.theta)
        return peers.mixed.theta + alpha * error * sample.phi

    @property
    def target(self):
        return Target(solve=self.value_iteration)

    def value_iteration(self, problem):
        q = np.zeros(problem.n_states)
        for _ in range(int(40 / (1 - problem.discount))):
            best = q.reshape(-1, self.n_actions).max(axis=1).repeat(self.n_actions)
            q = problem.rewards.mean(axis=0) + problem.discount * problem.transitions @ best
        return q


def differential_values(problem):
    weights = oracle.stationary_distribution(problem)
    a, b = td_system(problem, weights, discount=1.0)
    rate = problem.rewards.mean(axis=0) @ weights
    return np.linalg.solve(a, rate * weights @ problem.features - b.mean(axis=0))


@dataclass(frozen=True, kw_only=True)
class AverageRewardTD(learners.TDLearner):
    """TD without a discount, on the reward minus its running mean. No mix of the features may be constant."""

    variables = ("theta", "rate")
    target = Target(solve=differential_values)
    step_size: float = RobbinsMonro(0.05, offset=100, power=1)

    def initial(self, n_features):
        return {"rate": 0.0}

    def update(self, own, peers, sample, alpha):
        error = sample.reward - own.rate + dot(sample.next_phi - sample.phi, own.theta)
        return peers.mixed.theta + alpha * error * sample.phi, own.rate + alpha * (sample.reward - own.rate)


def emphatic_fixed_point(problem):
    flow = np.eye(problem.n_states) - problem.discount * problem.transitions.T
    a, b = td_system(problem, np.linalg.solve(flow, oracle.stationary_distribution(problem)), problem.discount)
    return np.linalg.solve(a, -b.mean(axis=0))


@dataclass(frozen=True, kw_only=True)
class EmphaticTD(learners.TDLearner):
    """Off-policy TD, weighted by the follow-on trace. It needs sampling="markov"."""

    variables = ("theta", "follow_on")
    traces = ("follow_on",)
    target = Target(solve=emphatic_fixed_point)
    step_size: float = RobbinsMonro(0.02, offset=500, power=1)

    def initial(self, n_features):
        return {"follow_on": 0.0}

    def update(self, own, peers, sample, alpha):
        weight = sample.ratio * (1 + np.where(sample.first, 0.0, own.follow_on))
        return peers.mixed.theta + alpha * weight * td_error(own.theta, sample) * sample.phi, sample.discount * weight


@dataclass(frozen=True, kw_only=True)
class PersonalisedTD(learners.TDLearner):
    """Each agent learns its own values, pulled towards its neighbours'. So each has a target of its own."""

    step_size: float = RobbinsMonro(0.05, offset=200, power=1)
    pull: float = 0.1

    def update(self, own, peers, sample, alpha):
        return own.theta + alpha * (td_error(own.theta, sample) * sample.phi - self.pull * peers.laplacian.theta)

    @property
    def target(self):
        return Target(solve=self.equilibrium)

    def equilibrium(self, problem):
        a, b = td_system(problem, oracle.stationary_distribution(problem), problem.discount)
        laplacian = problem.network.matrix("laplacian").toarray()
        system = np.kron(np.eye(problem.n_agents), a) - self.pull * np.kron(laplacian, np.eye(problem.n_features))
        return np.linalg.solve(system, -b.ravel()).reshape(b.shape)


def cases():
    """Return each rule with a problem that suits it, all made from one random MDP with 6 states and 2 actions."""
    rng, ring = np.random.default_rng(0), nx.cycle_graph(4)
    moves, rewards, features = rng.dirichlet([0.3] * 6, (6, 2)), rng.normal(1, 1, (4, 6, 2)), rng.normal(size=(6, 2))
    pairs = moves.reshape(12, 6).repeat(2, axis=1) / 2  # the next action is a coin toss
    policy = np.tile([0.8, 0.2], (6, 1))
    on_policy = Problem.from_mdp(moves, rewards, policy, features, 0.7, ring)
    return [
        (QLearning(), Problem.from_chain(pairs, rewards.reshape(4, 12), np.eye(12), 0.7, ring)),
        (AverageRewardTD(), on_policy),
        (EmphaticTD(), on_policy.replace(behavior=np.full((6, 2), 0.5))),
        (PersonalisedTD(), on_policy),
    ]


if __name__ == "__main__":
    for learner, problem in cases():
        errors = cooplab.run(problem, learner, 50_000, seeds=2, sampling="markov")["value_error"].mean("seed")[0].values
        print(f"{type(learner).__name__}: the error falls from {errors[0]:.2g} to {errors[-1]:.2g}")
