"""A PyTorch loop that feeds whole rollouts to a team of critics, and reads their values back as tensors."""

import networkx as nx

import learners
import mamdp_env
from cooplab.messages import optional
from mamdp_env import oracle, problems

torch = optional("torch", "torchrl")


@torch.no_grad()
def rollout(env, actor, observations):
    """Play one episode. Return the features `(steps + 1, features)` and the rewards `(steps, agents)`."""
    phi, rewards = [], []
    while True:
        seen = torch.stack([torch.from_numpy(observation) for observation in observations.values()])
        phi.append(seen[0, : env.briefing.n_features])
        if not env.agents:
            return torch.stack(phi), torch.tensor(rewards)
        actions = torch.multinomial(actor(seen), 1)[:, 0].tolist()
        observations, paid, *_ = env.step(dict(zip(env.agents, actions, strict=True)))
        rewards.append(list(paid.values()))


def evaluate(farm, episodes=100, seed=0):
    """Return each agent's estimate of an untrained actor's value, `(agents,)`, and the exact one."""
    torch.manual_seed(seed)
    env = mamdp_env.parallel_env(farm, max_cycles=100, show_actions=False)
    actor = torch.nn.Sequential(torch.nn.Linear(*env.observation_space("agent_0").shape, 2), torch.nn.Softmax(-1))
    team = learners.ConsensusLSTD().start(env.briefing)

    for episode in range(episodes):
        phi, rewards = rollout(env, actor, env.reset(seed=None if episode else seed)[0])
        last = torch.arange(len(rewards)) == len(rewards) - 1
        team.update(phi[:-1], rewards, phi[1:], truncated=last)  # tensors on the CPU, with no gradient

    values = torch.from_numpy(team.values(farm.features))  # (states, agents)
    scored = farm.with_policy(lambda seen: actor(torch.from_numpy(seen)).detach(), show_actions=False)
    return torch.from_numpy(farm.start) @ values, farm.start @ oracle.value_function(scored)


if __name__ == "__main__":
    torch.set_num_threads(1)
    estimates, exact = evaluate(problems.server_farm(nx.cycle_graph(4)))
    print("the agents' estimates:", *(f"{estimate:.2f}" for estimate in estimates), f"\nexact: {exact:.2f}")
