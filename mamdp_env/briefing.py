"""What the agents may know about their problem. A learner gets this, and never the model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
from pettingzoo import AECEnv

from mamdp_env import validation as inputs
from mamdp_env.network import Network
from mamdp_env.streams import ACTIONS, stream

Observations = Mapping[str, Any]
Policy = Callable[[Observations, np.random.Generator], dict[str, Any]]


class Samples(NamedTuple):
    """A block of transitions. The last five fields are `(seeds, steps)`, and the first three of those are rows."""

    features: np.ndarray  # (rows, features)
    rewards: np.ndarray  # (rows, agents)
    state: np.ndarray
    next_state: np.ndarray
    reward_row: np.ndarray
    discount: np.ndarray  # 0 where the transition ends an episode
    first: np.ndarray  # 1 where it begins one

    def part(self, start: int, stop: int) -> "Samples":
        """Return some of the steps."""
        return Samples(self.features, self.rewards, *(np.ascontiguousarray(x[:, start:stop]) for x in self[2:]))


class Transition(NamedTuple):
    """One step of an environment, as the arguments of a TD team's `update`."""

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
    """The network, the number of features and the discount; and, for the dict API, how to read and act.

    `feature_norm` bounds the length of a feature vector, and the default step sizes respect it. Without it, a team
    goes by the longest vector that it has met so far, or by 1 if that is more.
    """

    network: Network
    n_features: int
    discount: float
    feature_norm: float | None = None
    agents: Sequence[str] = field(default=(), repr=False)
    features: Callable[[Observations], Any] | None = field(default=None, repr=False)
    policy: Policy | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        network = Network.of(self.network)
        self.__dict__.update(
            network=network,
            n_features=inputs.count("n_features", self.n_features),
            discount=inputs.fraction("discount", self.discount),
            agents=tuple(self.agents or (f"agent_{agent}" for agent in range(network.n_agents))),
        )
        if len(self.agents) != network.n_agents:
            raise ValueError(f"network: it has {network.n_agents} nodes, but there are {len(self.agents)} agents")
        if self.feature_norm is not None and inputs.finite("feature_norm", self.feature_norm) < 0:
            raise ValueError(f"feature_norm: a length cannot be negative, got {self.feature_norm}")

    @classmethod
    def for_env(
        cls,
        env: Any,
        network: Any,
        features: Callable[[Observations], Any],
        discount: float,
        policy: Callable[[Observations], dict[str, Any]] | None = None,
    ) -> "Briefing":
        """Brief a team on any PettingZoo parallel environment, which this resets once to count the features.

        `features` maps the dict of observations to the one vector that all agents share. `policy` maps it to a dict of
        actions, for `team.act` and `cooplab.run`; by default they are drawn at random.
        """
        if isinstance(env, AECEnv):
            raise ValueError("env: expected a ParallelEnv, but its agents take turns; use its module's parallel_env()")
        vector = inputs.finite("features", features(env.reset(seed=0)[0]))
        if vector.ndim != 1:
            raise ValueError(f"features: expected the function to return one vector, got shape {vector.shape}")
        spaces = {agent: env.action_space(agent) for agent in env.possible_agents}

        def act(observations: Observations, rng: np.random.Generator) -> dict[str, Any]:
            if policy is not None:
                return policy(observations)
            for space in spaces.values():
                space.seed(int(rng.integers(2**32)))
            return {agent: spaces[agent].sample() for agent in observations}

        agents, network = env.possible_agents, Network.of(network)
        if isinstance(network.graph, nx.Graph) and set(network.graph) == set(agents):
            network = replace(network, graph=nx.to_scipy_sparse_array(network.graph, agents, weight=None))
        return cls(
            network=network, n_features=len(vector), discount=discount, agents=agents, features=features, policy=act
        )

    @property
    def n_agents(self) -> int:
        return self.network.n_agents

    @staticmethod
    def action_stream(seed: int) -> np.random.Generator:
        """Return the generator with which `policy` repeats the actions of this seed in `cooplab.run`."""
        return stream(inputs.count("seed", seed, least=0), ACTIONS)

    def read(
        self,
        observations: Observations,
        rewards: Mapping[str, float],
        next_observations: Observations,
        terminations: Mapping[str, bool],
        truncations: Mapping[str, bool],
    ) -> Transition:
        """Turn the dicts of one step into arrays."""
        if self.features is None:
            raise ValueError("this briefing cannot read observations; use Briefing.for_env, or call team.update")
        parts = rewards, next_observations, terminations, truncations
        gone = [agent for agent in self.agents if not all(agent in part for part in parts)]
        ended = [agent for agent in self.agents if terminations.get(agent) or truncations.get(agent)]
        if gone or 0 < len(ended) < len(self.agents):
            raise ValueError(f"{(gone or ended)[0]} left before the others; a TD team needs every agent in every step")
        terminated = {bool(terminations[agent]) for agent in self.agents}
        if len(terminated) > 1:
            raise ValueError("terminations: some agents terminated and others were truncated, but all share one state")
        phi, next_phi = (
            inputs.shaped("features", self.features(seen), (self.n_features,), "(n_features,)")
            for seen in (observations, next_observations)
        )
        paid = np.array([rewards[agent] for agent in self.agents], dtype=np.float64).reshape(self.n_agents)
        for agent in np.flatnonzero(~np.isfinite(paid))[:1]:
            raise ValueError(f"rewards: {self.agents[agent]} got {paid[agent]}; every reward must be finite")
        return Transition(phi, paid, next_phi, terminated.pop(), bool(ended))

    def samples(self, phi: Any, rewards: Any, next_phi: Any, terminated: Any, truncated: Any, first: bool) -> Samples:
        """Check one transition, or a leading axis of them, and return them as one seed's block.

        `first` tells whether the first of them begins an episode.
        """
        phi = inputs.finite("phi", phi)
        if phi.ndim not in (1, 2) or phi.shape[-1] != self.n_features:
            raise ValueError(
                f"phi: expected {self.n_features} features, or (steps, {self.n_features}); got {phi.shape}"
            )
        steps = phi.shape[:-1]
        next_phi = inputs.shaped("next_phi", next_phi, phi.shape, "of phi")
        rewards = inputs.shaped("rewards", rewards, (*steps, self.n_agents), "(..., agents)")
        ends = np.zeros((2, *steps), bool)
        for row, (name, flags) in enumerate({"terminated": terminated, "truncated": truncated}.items()):
            ends[row] = inputs.shaped(name, flags, steps if np.ndim(flags) else (), "(steps,)")
        terminal, over = ends[0].reshape(1, -1), ends.any(axis=0).reshape(1, -1)
        rows = np.arange(over.size)[None]
        firsts = np.append(1.0 * first, over)[None, :-1]
        table, rewards = np.vstack([phi, next_phi]), rewards.reshape(-1, self.n_agents)
        return Samples(table, rewards, rows, rows + over.size, rows, self.discount * ~terminal, firsts)
