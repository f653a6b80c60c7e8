"""What the agents may know about their problem. A learner gets this, and never the model."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from pettingzoo import AECEnv, ParallelEnv

from mamdp_env import validation
from mamdp_env.network import Network, NetworkLike
from mamdp_env.streams import ACTIONS, stream

# Each is a parallel environment's dict by agent, or a vector environment's array.
Observations = Any
Flags = Any
Policy = Callable[[Observations, np.random.Generator], Any]


class Samples(NamedTuple):
    """A block of transitions. All but the tables are `(seeds, steps)`, and on own trajectories `(..., agents)`."""

    features: np.ndarray  # (rows, features)
    rewards: np.ndarray  # (rows, agents)
    state: np.ndarray  # a row of `features`
    next_state: np.ndarray
    reward_row: np.ndarray
    discount: np.ndarray  # 0 where the transition ends an episode. Where none can, the agents' axis has length 1.
    first: np.ndarray  # 1 where it begins one; shaped as `discount`
    ratio: np.ndarray | None = None  # the policy's probability of the action over the behaviour's; None on policy

    def part(self, start: int, stop: int) -> "Samples":
        """Return some of the steps."""
        steps = {name: x for name, x in zip(self._fields[2:], self[2:], strict=True) if x is not None}
        return self._replace(**{name: np.ascontiguousarray(x[:, start:stop]) for name, x in steps.items()})


class Batch(NamedTuple):
    """One step of a parallel or a vector environment, as the arguments of a TD team's `update`."""

    phi: np.ndarray
    rewards: np.ndarray
    next_phi: np.ndarray
    terminated: np.ndarray | bool
    truncated: np.ndarray | bool
    valid: np.ndarray | None = None
    ratio: np.ndarray | None = None


class Transition(NamedTuple):
    """One checked step of a parallel environment with a shared state."""

    phi: np.ndarray
    rewards: np.ndarray
    next_phi: np.ndarray
    terminated: bool
    truncated: bool

    def check_follows(self, last: "Transition") -> None:
        """Refuse a `phi` that has moved on with the environment since it was the last step's `next_phi`."""
        moved = np.array_equal(self.phi, self.next_phi) and not np.array_equal(self.phi, last.next_phi)
        if moved and not (last.terminated or last.truncated):
            raise ValueError(
                "features: its answer for the earlier observations changed with the step. Let it read only its "
                "argument, not env.state(), and copy observations whose arrays the environment reuses"
            )


@dataclass(frozen=True, eq=False, kw_only=True)
class Briefing:
    """What a team is told before it starts.

    Parameters
    ----------
    network : Network, NetworkX graph or adjacency matrix
    n_features : int
    discount : float
    feature_norm : float, optional
        A bound on the length of a feature vector, which the default step sizes respect. Without it, a team goes by
        the vectors that it has met.
    shared_state : bool
        False if each agent has a trajectory of its own.
    max_ratio : float
        A bound on the importance ratios, for the default step sizes; 1 on policy.
    n_actions : sequence of int
        Each agent's number of actions, where that is known.
    agents, features, policy, episodes : optional
        For `team.act` and `team.observe`, and filled in by an environment or by `for_env`: the agents' names, and
        functions from observations to the features, to actions (given a generator), and on own trajectories to each
        agent's `[its episode ended, the ratio of its last action]`.

    Examples
    --------
    >>> Briefing(network=Network.server(10), n_features=8, discount=0.9).n_agents
    10
    """

    network: Network
    n_features: int
    discount: float
    feature_norm: float | None = None
    shared_state: bool = True
    max_ratio: float = 1.0
    n_actions: Sequence[int] = field(default=(), repr=False)
    agents: Sequence[str] = field(default=(), repr=False)
    features: Callable[[Observations], np.ndarray] | None = field(default=None, repr=False)
    policy: Policy | None = field(default=None, repr=False)
    episodes: Callable[[Observations], np.ndarray] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        network = Network.of(self.network)
        checked = {
            "network": network,
            "n_features": validation.count("n_features", self.n_features),
            "discount": validation.fraction("discount", self.discount),
            "shared_state": validation.flag("shared_state", self.shared_state),
            "max_ratio": validation.real("max_ratio", self.max_ratio, least=1),
            "n_actions": tuple(self.n_actions),
            "agents": tuple(self.agents or agent_names(network.n_agents)),
        }
        if self.feature_norm is not None:
            checked["feature_norm"] = validation.real("feature_norm", self.feature_norm, least=0)
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        if len(self.agents) != network.n_agents:
            raise ValueError(f"network: it has {network.n_agents} nodes, but there are {len(self.agents)} agents")

    @classmethod
    def for_env(
        cls,
        env: ParallelEnv,
        network: NetworkLike,
        features: Callable[[Observations], np.ndarray],
        discount: float,
        policy: Callable[[Observations], Mapping[str, object]] | None = None,
    ) -> "Briefing":
        """Brief a team on any PettingZoo parallel environment, which this resets once to count the features.

        Parameters
        ----------
        env : ParallelEnv
        network : Network, NetworkX graph or adjacency matrix
            Nodes that bear the agents' names are matched to them.
        features : callable
            From the dict of observations to the one vector `(features,)` that all agents share.
        discount : float
        policy : callable, optional
            From that dict to a dict of actions, for `team.act` and `cooplab.run`. By default actions are random.

        Examples
        --------
        >>> import mamdp_env
        >>> env = mamdp_env.parallel_env()
        >>> Briefing.for_env(env, Network.server(4), lambda seen: seen["agent_0"][:8], 0.9).n_features
        8
        """
        if isinstance(env, AECEnv):
            raise ValueError("env: expected a ParallelEnv, but its agents take turns; use its module's parallel_env()")
        vector = validation.finite("features", features(env.reset(seed=0)[0]))
        if vector.ndim != 1:
            raise ValueError(f"features: expected the function to return one vector, got shape {vector.shape}")
        agents = env.possible_agents
        spaces = {agent: env.action_space(agent) for agent in agents}

        def act(observations: Observations, rng: np.random.Generator) -> Mapping[str, object]:
            if policy is not None:
                return policy(observations)
            for space in spaces.values():
                space.seed(int(rng.integers(2**32)))
            return {agent: spaces[agent].sample() for agent in observations}

        network = _in_order(Network.of(network), agents)
        return cls(
            network=network, n_features=len(vector), discount=discount, agents=agents, features=features, policy=act
        )

    @property
    def n_agents(self) -> int:
        """The number of agents."""
        return self.network.n_agents

    @property
    def off_policy(self) -> bool:
        """Whether the agents follow another policy than the one that they evaluate."""
        return self.max_ratio > 1

    @staticmethod
    def action_stream(seed: int) -> np.random.Generator:
        """Return the generator with which `policy` repeats the actions of this seed in `cooplab.run`."""
        return stream(validation.count("seed", seed, least=0), ACTIONS)

    def transition(
        self,
        observations: Observations,
        rewards: Mapping[str, float] | np.ndarray,
        next_observations: Observations,
        terminations: Flags,
        truncations: Flags,
        ended: np.ndarray | None = None,
    ) -> Batch:
        """Turn one step into the arguments of `team.update`, which checks their shapes and values.

        Parameters
        ----------
        observations, rewards, next_observations, terminations, truncations
            A parallel environment's dicts, or a vector environment's arrays.
        ended : (envs,), optional
            The copies whose episode ended in the step before. This step only reset them, so it is not valid there.
        """
        if self.features is None:
            raise ValueError("this briefing cannot read observations; use Briefing.for_env, or call team.update")
        terminated: Flags
        if isinstance(rewards, (dict, Mapping)):
            paid, terminated, truncated = self._from_dicts(rewards, next_observations, terminations, truncations)
        else:
            paid, terminated, truncated = rewards, terminations, truncations
        phi, next_phi = self.features(observations), self.features(next_observations)
        valid = None if ended is None else ~ended
        if self.episodes is None:
            return Batch(phi, paid, next_phi, terminated, truncated, valid)
        episodes = self.episodes(next_observations)
        terminated = episodes[..., 0] > 0
        return Batch(
            phi, paid, next_phi, terminated, ~terminated & np.expand_dims(truncated, -1), valid, episodes[..., 1]
        )

    def read(
        self,
        observations: Observations,
        rewards: Mapping[str, float],
        next_observations: Observations,
        terminations: Mapping[str, bool],
        truncations: Mapping[str, bool],
    ) -> Transition:
        """Turn the dicts of one step on a shared state into checked arrays."""
        step = self.transition(observations, rewards, next_observations, terminations, truncations)
        phi = validation.shaped("features", step.phi, (self.n_features,), "(n_features,)")
        next_phi = validation.shaped("features", step.next_phi, (self.n_features,), "(n_features,)")
        if not np.isfinite(step.rewards).all():
            agent = np.isfinite(step.rewards).argmin()
            raise ValueError(f"rewards: {self.agents[agent]} got {step.rewards[agent]}; every reward must be finite")
        return Transition(phi, step.rewards, next_phi, bool(step.terminated), bool(step.truncated))

    def samples(
        self,
        phi: ArrayLike,
        rewards: ArrayLike,
        next_phi: ArrayLike,
        terminated: ArrayLike,
        truncated: ArrayLike,
        first: bool,
    ) -> Samples:
        """Check one transition on a shared state, or a leading axis of them, and return them as one seed's block.

        `first` tells whether the first of them begins an episode.
        """
        phi = validation.finite("phi", phi)
        if phi.ndim not in (1, 2) or phi.shape[-1] != self.n_features:
            raise ValueError(
                f"phi: expected {self.n_features} features, or (steps, {self.n_features}); got {phi.shape}"
            )
        steps = phi.shape[:-1]
        features = np.vstack([phi, validation.shaped("next_phi", next_phi, phi.shape, "of phi")])
        paid = validation.shaped("rewards", rewards, (*steps, self.n_agents), "(..., agents)").reshape(
            -1, self.n_agents
        )
        ends = np.zeros((2, len(paid)), bool)
        for row, (name, flags) in enumerate({"terminated": terminated, "truncated": truncated}.items()):
            ends[row] = validation.shaped(name, flags, steps if np.ndim(flags) else (), "(steps,)")
        rows = np.arange(len(paid))[None]
        firsts = np.append(1.0 * first, ends.any(axis=0))[None, :-1]
        return Samples(features, paid, rows, rows + len(paid), rows, self.discount * ~ends[:1], firsts)

    def _from_dicts(
        self, rewards: Mapping[str, float], observations: Observations, terminations: Flags, truncations: Flags
    ) -> tuple[np.ndarray, bool, bool]:
        """Return the rewards `(agents,)`, and whether the episode terminated or was truncated."""
        agents, parts = self.agents, (rewards, observations, terminations, truncations)
        ending = any(terminations.values()) or any(truncations.values())
        if ending or min(map(len, parts)) < len(agents):
            gone = [agent for agent in agents if not all(agent in part for part in parts)]
            ended = [agent for agent in agents if terminations.get(agent) or truncations.get(agent)]
            if gone or 0 < len(ended) < len(agents):
                raise ValueError(
                    f"{(gone or ended)[0]} left before the others; a TD team needs every agent in every step"
                )
            if len({bool(terminations[agent]) for agent in agents}) > 1:
                raise ValueError(
                    "terminations: some agents terminated and others were truncated, but all share one state"
                )
        try:
            paid = np.array([rewards[agent] for agent in agents], np.float64).reshape(len(agents))
        except KeyError as error:
            raise ValueError(f"rewards: there is none for {error}; a TD team needs every agent in every step") from None
        terminated = bool(terminations[agents[0]])
        return paid, terminated, terminated or bool(truncations[agents[0]])


def agent_names(n_agents: int) -> list[str]:
    """Return the names by which our environments know the agents."""
    return [f"agent_{agent}" for agent in range(n_agents)]


def _in_order(network: Network, agents: Sequence[str]) -> Network:
    """Renumber a network whose nodes are the agents' names, so that it follows their order."""
    graphs, mixings, names, _ = network.topology
    if names is None or set(names) != set(agents):
        if any(isinstance(name, str) and name in agents for name in names or ()):
            raise ValueError(f"network: some of its nodes bear the agents' names, but not all; those are {agents[:8]}")
        return network
    number_of = {name: number for number, name in enumerate(names)}
    order = [number_of[agent] for agent in agents]
    return dataclasses.replace(
        network,
        graph=[graph[order][:, order].T for graph in graphs],
        mixing=[mixing[order][:, order] for mixing in mixings] or None,
        byzantine=np.flatnonzero(~network.honest[order]).tolist(),
    )
