"""The plain loop: a team learns the value of a policy in the PettingZoo environment."""

import networkx as nx

import learners
import mamdp_env
from mamdp_env import oracle, problems

problem = problems.garnet(n_states=20, n_features=4, network=nx.cycle_graph(5))
env = mamdp_env.parallel_env(problem, max_cycles=3000)
team = learners.DistributedTDv2().start(env.briefing, seed=0)

observations, _ = env.reset(seed=0)
while env.agents:
    actions = team.act(observations)
    next_observations, rewards, terminations, truncations, _ = env.step(actions)
    team.observe(observations, actions, rewards, next_observations, terminations, truncations)
    observations = next_observations

print("each agent's estimate:", team.estimate.round(1), sep="\n")
print("the exact answer:", oracle.fixed_point(problem).round(1), sep="\n")
