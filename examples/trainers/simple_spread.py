"""TD learners in someone else's environment: they evaluate a policy on mpe2's simple_spread, from local rewards."""

import networkx as nx
import numpy as np

import cooplab
import learners
from cooplab.messages import optional
from mamdp_env import Briefing

simple_spread = optional("mpe2.simple_spread_v4", "mpe")
N = 3
GOALS = {"agent_0": 0, "agent_1": 0, "agent_2": 1}  # two rivals keep colliding, so the agents' rewards differ
PUSHES = np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]])  # the direction of each action


def offsets(observation):
    """Return where the landmarks are, as one agent sees them, `(landmarks, 2)`."""
    return observation[4 : 4 + 2 * N].reshape(N, 2)


def policy(observations):
    """Each agent pushes towards its goal, and brakes as it gets there."""
    wishes = {agent: offsets(seen)[GOALS[agent]] - 0.5 * seen[:2] for agent, seen in observations.items()}
    return {agent: int(np.argmax(PUSHES @ wish)) for agent, wish in wishes.items()}


def features(observations):
    """Return a constant, each landmark's distance to its nearest agent, and how close the two rivals are."""
    seen = np.array([offsets(observation) for observation in observations.values()])
    gap = np.linalg.norm(seen[0, 0] - seen[1, 0])
    return np.array([1, *np.linalg.norm(seen, axis=-1).min(axis=0), np.exp(-2 * gap)])


def evaluate(steps=10_000, seeds=1):
    """Score each learner against centralised LSTD on the same transitions, which is itself an estimate."""
    env = simple_spread.parallel_env(N=N, local_ratio=0.5)  # half of a reward is for the agent's own collisions
    briefing = Briefing.for_env(env, nx.path_graph(N), features, discount=0.8, policy=policy)
    step_size = learners.RobbinsMonro(0.1, offset=500, power=1)
    contenders = [
        learners.ConsensusLSTD(),
        learners.DistributedTDv2(step_size=step_size),
        learners.IndependentTD(step_size=step_size),  # sends nothing, and so learns each agent's own value
    ]
    return cooplab.run(env, contenders, steps=steps, seeds=seeds, briefing=briefing)


if __name__ == "__main__":
    results = evaluate()
    errors = results.value_error.mean("seed").sel(step=[0, 100, 1000, 10_000], method="nearest")
    print("mean square distance from centralised LSTD's values, by step", errors.to_pandas().to_string(), sep="\n")
