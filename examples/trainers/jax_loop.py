"""A training loop that never leaves JAX. Its step is built from the problem's tables, and its policy is scored exactly.

Each agent follows the policy gradient of its own and its neighbours' returns.
"""

import networkx as nx
import numpy as np

import mamdp_env
from cooplab.messages import optional
from mamdp_env import oracle, problems

jax = optional("jax", "jax")
jnp = jax.numpy

NUM_ENVS, STEPS, UPDATES, LEARNING_RATE = 128, 40, 300, 0.3


class Tables:
    """A problem whose agents have equally many states and actions, with a row for each neighbourhood's state."""

    def __init__(self, problem):
        width = max(map(len, problem.scopes))
        self.scopes, self.strides = np.zeros((2, problem.n_agents, width), int)  # an unused slot has the stride 0
        for agent, scope in enumerate(problem.scopes):
            self.scopes[agent, : len(scope)] = scope
            self.strides[agent, : len(scope)] = problem.shape[0] ** np.arange(len(scope))[::-1]
        self.first_rows = np.cumsum([0, *(table[..., 0].size for table in problem.rewards)])
        self.rewards = jnp.vstack([table.reshape(-1, table.shape[-1]) for table in problem.rewards])
        moves = np.vstack([table.reshape(-1, *table.shape[-2:]) for table in problem.transitions])
        self.moves = jnp.array(moves.cumsum(-1)[..., :-1])
        self.starts = jnp.array(np.cumsum(problem.starts, axis=-1)[:, :-1])

    def reset(self, key):
        return draw(key, self.starts)

    def rows(self, states):
        return self.first_rows[:-1] + (states[self.scopes] * self.strides).sum(-1)

    def step(self, key, states, actions):
        """Return one copy's next states and rewards, each `(agents,)`."""
        rows = self.rows(states)
        return draw(key, self.moves[rows, actions]), self.rewards[rows, actions]


def draw(key, cumulative):
    return (cumulative <= jax.random.uniform(key, (len(cumulative), 1))).sum(-1)


def train(problem, seed=0):
    """Return a table of action probabilities for each agent."""
    tables = Tables(problem)
    affected = np.eye(problem.n_agents) + problem.graph.incoming.toarray()  # row j: whose actions move j's state

    def episode(logits, key):
        def step(states, key):
            acting, moving = jax.random.split(key)
            rows = tables.rows(states)
            actions = draw(acting, jax.nn.softmax(logits)[rows].cumsum(-1)[:, :-1])
            states, rewards = tables.step(moving, states, actions)
            return states, (rows, actions, rewards)

        first, *_ = keys = jax.random.split(key, STEPS + 1)
        rows, actions, rewards = jax.lax.scan(step, tables.reset(first), keys[1:])[1]
        ahead = np.triu(problem.discount ** (np.arange(STEPS) - np.arange(STEPS)[:, None]))
        return rows, actions, ahead @ rewards @ affected

    def update(logits, key):
        rows, actions, returns = jax.vmap(episode, (None, 0))(logits, jax.random.split(key, NUM_ENVS))
        advantages = (returns - returns.mean(0)) / returns.std()
        gradient = jax.grad(lambda logits: (advantages * jax.nn.log_softmax(logits)[rows, actions]).sum())(logits)
        visits = jnp.bincount(rows.ravel(), length=len(logits))
        return logits + LEARNING_RATE * gradient / jnp.sqrt(1 + visits)[:, None], None

    logits, _ = jax.lax.scan(update, 0 * tables.rewards, jax.random.split(jax.random.key(seed), UPDATES))
    parts = np.split(np.array(jax.nn.softmax(logits)), tables.first_rows[1:-1])
    return [part.reshape(table.shape) for part, table in zip(parts, problem.rewards, strict=True)]


if __name__ == "__main__":
    epidemic = problems.epidemic(nx.cycle_graph(8))
    learned = mamdp_env.evaluate(epidemic, train(epidemic)).value
    print(f"exact values: learned {learned:.2f}, best {epidemic.start @ oracle.optimal_value(epidemic):.2f}")
