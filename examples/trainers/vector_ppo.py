"""PPO on many copies of a server farm at once, with a distributed critic, scored against the exact optimum.

No agent sees another's reward. Each learns the value of the *team's* reward by talking to its neighbours, and the
agents share one actor.
"""

import networkx as nx
import numpy as np

import learners
import mamdp_env
from cooplab.messages import optional
from mamdp_env import oracle, problems

torch = optional("torch", "torchrl")

NUM_ENVS, STEPS = 64, 32  # of one rollout
EPOCHS, MINIBATCHES, CLIP, ENTROPY, LEARNING_RATE = 4, 4, 0.2, 0.01, 3e-3


def make_actor(n_inputs, n_actions):
    """Return a network from one agent's observation to the logits of its actions."""
    return torch.nn.Sequential(
        torch.nn.Linear(n_inputs, 64),
        torch.nn.Tanh(),
        torch.nn.Linear(64, 64),
        torch.nn.Tanh(),
        torch.nn.Linear(64, n_actions),
    )


@torch.no_grad()
def collect(envs, actor, observations, ended):
    """Play one rollout. Return its arrays, each over `(steps, envs, ...)`."""
    rows = []
    for _ in range(STEPS):
        policy = torch.distributions.Categorical(logits=actor(torch.from_numpy(observations)))
        actions = policy.sample()
        following, rewards, terminated, truncated, _ = envs.step(actions.numpy())
        valid = ~ended  # the step after an episode's end is an automatic reset, and no transition
        log_probabilities = policy.log_prob(actions).numpy()
        rows.append(
            (observations, actions.numpy(), log_probabilities, rewards, following, terminated, truncated, valid)
        )
        observations, ended = following, terminated | truncated
    return [np.stack(column) for column in zip(*rows, strict=True)]


def criticise(critic, briefing, observations, rewards, following, terminated, truncated, valid):
    """Teach the critic a rollout, and return each agent's advantages, `(steps, envs, agents)`."""
    phi, next_phi = (seen[:, :, 0, : briefing.n_features] for seen in (observations, following))
    critic.update(phi, rewards, next_phi, terminated, truncated, valid=valid)
    future = np.where(terminated[..., None], 0, critic.values(next_phi))
    # On a farm an agent's action changes no other's reward in this step, so its own share stands in for the team's.
    return rewards / briefing.n_agents + briefing.discount * future - critic.values(phi)


def improve(actor, optimizer, observations, actions, old_log_probabilities, advantages):
    """Take PPO's clipped steps on one rollout, given as a row for each decision of each agent."""
    advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(actions)).chunk(MINIBATCHES):
            policy = torch.distributions.Categorical(logits=actor(observations[rows]))
            ratio = torch.exp(policy.log_prob(actions[rows]) - old_log_probabilities[rows])
            gain = torch.minimum(ratio * advantages[rows], ratio.clamp(1 - CLIP, 1 + CLIP) * advantages[rows])
            loss = -(gain + ENTROPY * policy.entropy()).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()


def train(farm, rollouts=40, seed=0):
    """Yield the actor after each rollout."""
    torch.manual_seed(seed)
    envs = mamdp_env.vector_env(farm, num_envs=NUM_ENVS, max_cycles=50, show_actions=False)
    following, _ = envs.reset(seed=seed * NUM_ENVS)
    ended = np.zeros(NUM_ENVS, bool)
    actor = make_actor(following.shape[-1], envs.briefing.n_actions[0])
    optimizer = torch.optim.Adam(actor.parameters(), lr=LEARNING_RATE)
    # The policy changes, so the critic remembers only about the last two rollouts.
    critic = learners.ConsensusLSTD(forgetting=1 - 1 / (2 * STEPS * NUM_ENVS)).start(envs.briefing, seed)

    for _ in range(rollouts):
        seen, actions, log_probabilities, *outcomes = collect(envs, actor, following, ended)
        _, next_seen, terminated, truncated, valid = outcomes
        following, ended = next_seen[-1], terminated[-1] | truncated[-1]
        advantages = criticise(critic, envs.briefing, seen, *outcomes)
        batch = (torch.from_numpy(x[valid]).flatten(0, 1) for x in (seen, actions, log_probabilities, advantages))
        improve(actor, optimizer, *batch)
        yield actor


@torch.no_grad()
def exact_value(farm, actor):
    """Return the expected return of the team under this actor, with no sampling error."""
    scored = farm.with_policy(lambda seen: actor(torch.from_numpy(seen)).softmax(-1), show_actions=False)
    return farm.start @ oracle.value_function(scored)


if __name__ == "__main__":
    torch.set_num_threads(1)
    farm = problems.server_farm(nx.cycle_graph(6))
    for rollout, actor in enumerate(train(farm), start=1):
        if rollout % 10 == 0:
            print(f"after {rollout} rollouts: {exact_value(farm, actor):.3f}")
    uniform, best = farm.start @ oracle.value_function(farm), farm.start @ oracle.optimal_value(farm)
    print(f"exact values: uniform {uniform:.3f}, best {best:.3f}")
