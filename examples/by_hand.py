"""Algorithm 1 for one agent, by hand. Its neighbours' parameters reach it only through its observations."""

import networkx as nx
import numpy as np

import mamdp_env
from mamdp_env import oracle, problems

STEPS, STEP_SIZE = 1500, 0.1


class Agent:
    def __init__(self, n_features, discount):
        self.theta, self.w, self.discount = np.zeros(n_features), np.zeros(n_features), discount

    def message(self):
        return np.concatenate([self.theta, self.w])

    def learn(self, seen, reward, next_seen, terminated):
        gaps = (self.message() - next_seen.messages[next_seen.mask]).sum(axis=0)
        theta_gap, w_gap = np.split(gaps, 2)
        future = 0.0 if terminated else self.discount * next_seen.features @ self.theta
        td_error = reward + future - seen.features @ self.theta
        self.theta = self.theta + STEP_SIZE * (td_error * seen.features - theta_gap - w_gap)
        self.w = self.w + STEP_SIZE * theta_gap


def learn(problem, steps, seed):
    env = mamdp_env.parallel_env(problem, max_cycles=steps, message_size=2 * problem.n_features, dtype=np.float64)
    agents = {name: Agent(problem.n_features, problem.discount) for name in env.possible_agents}
    observations, _ = env.reset(seed=seed)
    for _ in range(steps):
        env.publish({name: agent.message() for name, agent in agents.items()})
        following, rewards, terminations, _, _ = env.step(dict.fromkeys(agents, 0))  # a chain has one action
        for name, agent in agents.items():
            agent.learn(env.unpack(observations[name]), rewards[name], env.unpack(following[name]), terminations[name])
        observations = following if env.agents else env.reset()[0]
    return np.array([agent.theta for agent in agents.values()])


if __name__ == "__main__":
    problem = problems.boyan_chain(nx.path_graph(4))
    print("each agent's estimate:", learn(problem, STEPS, seed=0).round(1), sep="\n")
    print("the exact answer:", oracle.fixed_point(problem).round(1), sep="\n")
