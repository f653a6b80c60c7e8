"""What the agents may know about their problem. A learner gets this, and never the model."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pettingzoo import AECEnv, ParallelEnv

from mamdp_env import validation
from mamdp_env.network import Network, NetworkLike, in_order
from mamdp_env.rollouts import Batch, Rollout, Samples, Transition, checked_rollout
from mamdp_env.streams import ACTIONS, stream

# Each is a parallel environment's dict by agent, or a vector environment's array.
Observations = Any
Flags = Any
Policy = Callable[[Observations, np.random.Generator], Any]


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

        return cls(
            network=in_order(Network.of(network), agents),
            n_features=len(vector),
            discount=discount,
            agents=agents,
            features=functools.partial(_checked_features, features, len(vector)),
            policy=act,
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

        Examples
        --------
        >>> import mamdp_env
        >>> envs = mamdp_env.vector_env(num_envs=3)
        >>> observations, _ = envs.reset(seed=0)
        >>> following, rewards, terminations, truncations, _ = envs.step(envs.action_space.sample())
        >>> envs.briefing.transition(observations, rewards, following, terminations, truncations).phi.shape
        (3, 8)
        """
        if self.features is None:
            raise ValueError("this briefing cannot read observations; use Briefing.for_env, or call team.update")
        if isinstance(rewards, (dict, Mapping)):
            rewards, terminations, truncations = self._from_dicts(rewards, next_observations, terminations, truncations)
        phi = self.features(observations)
        next_phi = self.features(next_observations)
        valid = None if ended is None else ~ended
        ratio = None
        if self.episodes is not None:
            episodes = self.episodes(next_observations)
            terminations = episodes[..., 0] > 0
            truncations = ~terminations & np.expand_dims(truncations, -1)
            ratio = episodes[..., 1]
        return Batch(phi, rewards, next_phi, terminations, truncations, valid, ratio)

    def read(
        self,
        observations: Observations,
        rewards: Mapping[str, float],
        next_observations: Observations,
        terminations: Mapping[str, bool],
        truncations: Mapping[str, bool],
    ) -> Transition:
        """Return `transition` for a team of your own: checked, and for one step on a shared state.

        Parameters
        ----------
        observations, rewards, next_observations, terminations, truncations : dict by agent

        Returns
        -------
        phi : (features,)
        rewards : (agents,)
        next_phi : (features,)
        terminated, truncated : bool

        Examples
        --------
        >>> import mamdp_env
        >>> env = mamdp_env.parallel_env()
        >>> observations, _ = env.reset(seed=0)
        >>> following, rewards, terminations, truncations, _ = env.step(dict.fromkeys(env.agents, 1))
        >>> env.briefing.read(observations, rewards, following, terminations, truncations).rewards.shape
        (4,)
        """
        step = self._checked(self.transition(observations, rewards, next_observations, terminations, truncations))
        vectors = (x.flatten() for x in (step.phi, step.rewards, step.next_phi))
        return Transition._make([*vectors, step.terminated.item(), step.truncated.item()])

    def samples(
        self,
        phi: ArrayLike,
        rewards: ArrayLike,
        next_phi: ArrayLike,
        terminated: ArrayLike,
        truncated: ArrayLike,
        first: bool,
    ) -> Samples:
        """Check transitions along one shared trajectory, and return them as a sampler's block for one seed.

        Parameters
        ----------
        phi, next_phi : (features,) or (steps, features)
        rewards : (agents,) or (steps, agents)
        terminated, truncated : bool or (steps,)
        first : bool
            Whether the first transition begins an episode.

        Examples
        --------
        >>> briefing = Briefing(network=[[0]], n_features=2, discount=0.9)
        >>> briefing.samples(np.eye(2), [[0], [1]], np.eye(2), [False, True], False, first=True).discount
        array([[0.9, 0. ]])
        """
        rollout = self._checked(Batch._make([phi, rewards, next_phi, terminated, truncated, None, None]))
        steps = len(rollout.valid)
        rows = np.arange(steps)[None]
        return Samples(
            features=np.vstack([rollout.phi, rollout.next_phi])[:, 0, 0],
            rewards=rollout.rewards[:, 0],
            state=rows,
            next_state=rows + steps,
            reward_row=rows,
            discount=self.discount * ~rollout.terminated.reshape(1, -1),
            first=1.0 * rollout.first(np.array([[first]]))[:-1].reshape(1, -1),
        )

    def _checked(self, batch: Batch) -> Rollout:
        rollout = checked_rollout(batch, self.agents, self.n_features, self.shared_state)
        if rollout.terminated.shape[1:] != (1, 1):
            raise ValueError("expected one trajectory, which all agents share; for several, use briefing.transition")
        return rollout

    def _from_dicts(
        self, rewards: Mapping[str, float], observations: Observations, terminations: Flags, truncations: Flags
    ) -> tuple[np.ndarray, bool, bool]:
        """Return the rewards `(agents,)`, and whether the episode terminated or was truncated."""
        agents = self.agents
        parts = (rewards, observations, terminations, truncations)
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
            vector = np.array([rewards[agent] for agent in agents], np.float64).reshape(len(agents))
        except KeyError as error:
            raise ValueError(f"rewards: there is none for {error}; a TD team needs every agent in every step") from None
        terminated = bool(terminations[agents[0]])
        return vector, terminated, terminated or bool(truncations[agents[0]])


def _checked_features(
    features: Callable[[Observations], np.ndarray], n_features: int, observations: Observations
) -> np.ndarray:
    """Call a user's function, so that an error names it."""
    vectors = validation.finite("features", features(observations))
    if vectors.shape[-1:] != (n_features,):
        raise ValueError(f"features: expected shape (n_features,) = ({n_features},), got {vectors.shape}")
    return vectors


def agent_names(n_agents: int) -> list[str]:
    """Return the names by which our environments know the agents."""
    return [f"agent_{agent}" for agent in range(n_agents)]
