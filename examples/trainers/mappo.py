"""MAPPO and independent PPO on an epidemic, scored exactly. The agents share one actor, and only the critic differs.

A third critic is the paper's version 2: no agent sees another's reward, yet each learns the team's value.
"""

import networkx as nx
import numpy as np

import learners
import mamdp_env
from cooplab.messages import optional
from mamdp_env import oracle, problems

torch = optional("torch", "torchrl")

NUM_ENVS, STEPS = 128, 32  # of one rollout
EPOCHS, MINIBATCHES, CLIP, LEARNING_RATE, GAE_LAMBDA = 2, 8, 0.2, 3e-3, 0.5
ENTROPY = 0.15  # at first; with much less, the agents stop acting before they learn what it is worth


def mlp(n_inputs, n_outputs):
    layers = [torch.nn.Linear(n_inputs, 64), torch.nn.ReLU(), torch.nn.Linear(64, 64), torch.nn.ReLU()]
    return torch.nn.Sequential(*layers, torch.nn.Linear(64, n_outputs))


def descend(optimizer, loss_of, n_rows):
    """Take a step on each of some minibatches, given the loss as a function of their rows."""
    for _ in range(EPOCHS):
        for rows in torch.randperm(n_rows).chunk(MINIBATCHES):
            optimizer.zero_grad()
            loss_of(rows).backward()
            optimizer.step()


class IndependentCritic:
    """Independent PPO: each agent values its own reward, from its own observation."""

    def __init__(self, envs):
        self.discount = envs.briefing.discount
        self.network = mlp(self.n_inputs(envs), 1)
        self.optimizer = torch.optim.Adam(self.network.parameters(), lr=LEARNING_RATE)

    def n_inputs(self, envs):
        return envs.observation_space.shape[-1]

    def view(self, rollout):
        return rollout["seen"], rollout["rewards"].float(), rollout["next_seen"]

    def values(self, inputs):
        return self.network(inputs)[..., 0] / (1 - self.discount)  # so that the network's output is of a reward's size

    def advantages(self, rollout):
        """Learn from a rollout, and return its advantages, `(steps, envs, agents or 1)`."""
        inputs, rewards, next_inputs = self.view(rollout)
        with torch.no_grad():
            values = self.values(inputs)
            advantages = rewards + self.discount * self.values(next_inputs) - values  # a truncation bootstraps
        for step in reversed(range(STEPS - 1)):
            advantages[step] += self.discount * GAE_LAMBDA * ~rollout["truncated"][step, :, None] * advantages[step + 1]
        inputs, returns = inputs.flatten(0, 2), (values + advantages).flatten()
        descend(self.optimizer, lambda rows: (self.values(inputs[rows]) - returns[rows]).square().mean(), len(returns))
        return advantages


class CentralCritic(IndependentCritic):
    """MAPPO: one critic values the team's reward, from the whole state."""

    def n_inputs(self, envs):
        return envs.single_state_space.shape[0]

    def view(self, rollout):
        team_reward = rollout["rewards"].float().mean(-1, keepdim=True)
        return rollout["state"][:, :, None], team_reward, rollout["next_state"][:, :, None]


class NetworkedCritic:
    """Distributed TD, version 2: each agent learns the team's value from its own reward and by messages."""

    def __init__(self, envs):
        self.discount = envs.briefing.discount
        size = envs.single_state_space.shape[0]
        briefing = mamdp_env.Briefing(network=envs.problem.network, n_features=size, discount=self.discount)
        self.team = learners.DistributedTDv2().start(briefing)

    def advantages(self, rollout):
        phi, rewards, next_phi, truncated = (
            rollout[x].numpy() for x in ("state", "rewards", "next_state", "truncated")
        )
        self.team.update(phi, rewards, next_phi, False, truncated)
        # An action changes no other agent's reward in the same step, so the agent's own share stands in for the team's.
        share = rewards / rewards.shape[-1]
        return torch.from_numpy(share + self.discount * self.team.values(next_phi) - self.team.values(phi)).float()


CRITICS = {"independent PPO": IndependentCritic, "MAPPO": CentralCritic, "PPO with version 2": NetworkedCritic}


@torch.no_grad()
def collect(envs, actor, seen):
    """Play one rollout. Return its tensors by name, each `(steps, envs, ...)`, and the observations to go on from."""
    rows = []
    for _ in range(STEPS):
        policy = torch.distributions.Categorical(logits=actor(torch.from_numpy(seen)))
        actions = policy.sample()
        row = {"seen": seen, "state": envs.state(), "actions": actions, "log_probabilities": policy.log_prob(actions)}
        seen, row["rewards"], _, row["truncated"], info = envs.step(actions.numpy())
        rows.append(
            row | {"next_seen": info.get("final_obs", seen), "next_state": info.get("final_state", envs.state())}
        )
    return {name: torch.from_numpy(np.stack([row[name] for row in rows])) for name in rows[0]}, seen


def improve(actor, optimizer, rollout, advantages, entropy):
    """Take PPO's clipped steps, with a row for each decision of each agent."""
    seen, actions, old = (rollout[name].flatten(0, 2) for name in ("seen", "actions", "log_probabilities"))
    advantages = advantages.expand_as(rollout["actions"]).flatten()
    advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)

    def loss_of(rows):
        policy = torch.distributions.Categorical(logits=actor(seen[rows]))
        ratio = torch.exp(policy.log_prob(actions[rows]) - old[rows])
        gain = torch.minimum(ratio * advantages[rows], ratio.clamp(1 - CLIP, 1 + CLIP) * advantages[rows])
        return -(gain + entropy * policy.entropy()).mean()

    descend(optimizer, loss_of, len(actions))


def train(problem, make_critic, rollouts=50, seed=0):
    """Return the trained policy, as a function from one agent's observation to its action probabilities."""
    torch.manual_seed(seed)
    # A policy that reads its neighbours' last actions has no exact value, so they are hidden.
    envs = mamdp_env.vector_env(problem, NUM_ENVS, max_cycles=100, show_actions=False, autoreset_mode="SameStep")
    seen, _ = envs.reset(seed=seed * NUM_ENVS)
    actor, critic = mlp(seen.shape[-1], envs.briefing.n_actions[0]), make_critic(envs)
    optimizer = torch.optim.Adam(actor.parameters(), lr=LEARNING_RATE)
    for entropy in np.linspace(ENTROPY, 0, rollouts):
        rollout, seen = collect(envs, actor, seen)
        improve(actor, optimizer, rollout, critic.advantages(rollout), entropy)
    return lambda observation: actor(torch.from_numpy(observation)).softmax(-1).detach()


if __name__ == "__main__":
    torch.set_num_threads(1)
    epidemic = problems.epidemic(nx.cycle_graph(8))
    for name, make_critic in CRITICS.items():
        print(f"{name}: {mamdp_env.evaluate(epidemic, train(epidemic, make_critic), show_actions=False).value:.2f}")
    nothing = mamdp_env.evaluate(epidemic, lambda _: [1, 0]).value
    print(f"exact values: doing nothing {nothing:.2f}, best {epidemic.start @ oracle.optimal_value(epidemic):.2f}")
