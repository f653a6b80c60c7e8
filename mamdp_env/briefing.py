"""What the agents may know about their problem. A learner gets this, and never the model."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from numpy.typing import ArrayLike
from pettingzoo import ParallelEnv

from mamdp_env import adapters, validation
from mamdp_env.adapters import Flags, Observations
from mamdp_env.network import Network, NetworkLike, in_order
from mamdp_env.rollouts import Batch, Rollout, Samples, Transition, checked_rollout, dense
from mamdp_env.streams import ACTIONS, stream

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
    autoreset_mode : AutoresetMode or its value, optional
        When a vector environment resets a copy that has ended: in the "NextStep", in the "SameStep", or, if you reset
        it yourself, "Disabled". An environment or `for_env` fills it in. Without it, `team.observe` takes a vector
        environment only while the rewards bear out "NextStep": nothing in the step after an end, and else something.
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
    autoreset_mode: AutoresetMode | str | None = field(default=None, repr=False)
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
        if self.autoreset_mode is not None:
            checked["autoreset_mode"] = adapters.checked_mode(self.autoreset_mode)
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        if len(self.agents) != network.n_agents:
            raise ValueError(f"network: it has {network.n_agents} nodes, but there are {len(self.agents)} agents")

    @classmethod
    def for_env(
        cls,
        env: ParallelEnv | gymnasium.Env | VectorEnv,
        network: NetworkLike,
        features: Callable[[Observations], Any],
        discount: float,
        policy: Callable[[Observations], Any] | None = None,
    ) -> "Briefing":
        """Brief a team on another project's environment, which this resets once to count the features.

        Parameters
        ----------
        env : PettingZoo ParallelEnv, Gymnasium Env or Gymnasium VectorEnv
            Where it pays a single reward, every agent gets that.
        network : Network, NetworkX graph or adjacency matrix
            Nodes that bear the agents' names are matched to them.
        features : callable
            From the observations to one vector `(features,)` that all agents share, or to one for each agent, as
            `(agents, features)` or a dict. For a vector environment an axis of copies comes first.
        discount : float
        policy : callable, optional
            From the observations to the actions, for `team.act` and `cooplab.run`. By default actions are random.

        Examples
        --------
        >>> import mamdp_env
        >>> env = mamdp_env.parallel_env()
        >>> Briefing.for_env(env, Network.server(4), lambda seen: seen["agent_0"][:8], 0.9).n_features
        8
        """
        network = Network.of(network)
        agents = agent_names(network.n_agents)
        spaces: Any
        if isinstance(env, ParallelEnv):
            agents = env.possible_agents
            network = in_order(network, agents)
            spaces = {agent: env.action_space(agent) for agent in agents}
        elif isinstance(env, gymnasium.Env | VectorEnv):
            spaces = env.action_space
        else:
            raise ValueError(
                f"env: expected a ParallelEnv, or Gymnasium's Env or VectorEnv, got {type(env).__name__}; "
                "if its agents take turns, use its module's parallel_env()"
            )
        copies: tuple[int, ...] = ()
        mode = None
        if isinstance(env, VectorEnv):
            copies = (env.num_envs,)
            mode = adapters.declared_mode(env)

        shape = adapters.checked_features(features, agents, None, env.reset(seed=0)[0]).shape
        shared = (*copies, *shape[-1:])
        by_agent = (*copies, len(agents), *shape[-1:])
        if not shape or shape not in (shared, by_agent):
            raise ValueError(
                f"features: expected the function to return one vector, of a shape like {shared}, "
                f"or one for each agent, like {by_agent}; got shape {shape}"
            )
        return cls(
            network=network,
            n_features=shape[-1],
            discount=discount,
            shared_state=shape == shared,
            autoreset_mode=mode,
            agents=agents,
            features=functools.partial(adapters.checked_features, features, agents, shape[-1]),
            policy=functools.partial(adapters.act, policy, spaces),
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
        infos: Mapping[str, Any] | None = None,
    ) -> Batch:
        """Turn one step into the arguments of `team.update`, which checks their shapes and values.

        Parameters
        ----------
        observations, rewards, next_observations, terminations, truncations
            A parallel environment's dicts, or what a Gymnasium environment returns.
        ended : (envs,), optional
            The copies whose episode ended in the step before. Under "NextStep" this step only reset them, so it is
            not valid there.
        infos : dict, optional
            What the step returned last. Under "SameStep" it holds each episode's last observation, and is needed.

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
        valid = None
        if isinstance(rewards, (dict, Mapping)):
            rewards, terminations, truncations = adapters.from_dicts(
                self.agents, rewards, next_observations, terminations, truncations
            )
        else:
            rewards = np.asarray(rewards)
            ending = np.logical_or(terminations, truncations)
            if rewards.ndim == ending.ndim:  # one reward for all
                rewards = rewards[..., None].repeat(self.n_agents, axis=-1)
            if ending.ndim:
                next_observations = self._led_to(observations, next_observations, ending, infos)
            if ending.ndim and ended is not None:
                valid = ~self._resetting(rewards, ended & ~ending)
        phi = self.features(observations)
        next_phi = self.features(next_observations)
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
        batch = self.transition(observations, rewards, next_observations, terminations, truncations)
        step = self._one_trajectory(batch)
        vectors = (dense(x).astype(np.float64).ravel() for x in (step.phi, step.rewards, step.next_phi))
        return Transition._make([*vectors, bool(batch.terminated), bool(batch.truncated)])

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
        batch = Batch._make([phi, rewards, next_phi, terminated, truncated, None, None])
        return Samples.of([self._one_trajectory(batch)], first)

    def _one_trajectory(self, batch: Batch) -> Rollout:
        rollout = checked_rollout(batch, self.agents, self.n_features, self.discount, self.shared_state)
        if rollout.ended.size != len(rollout.valid):
            raise ValueError("expected one trajectory, which all agents share; for several, use briefing.transition")
        return rollout

    def _led_to(
        self, observations: Observations, following: Observations, ending: np.ndarray, infos: Mapping[str, Any] | None
    ) -> Observations:
        """Return the observations that a vector environment's step led to, before any reset."""
        if observations is following:
            raise ValueError("observations: the environment has overwritten them with the next; copy them first")
        if self.autoreset_mode is AutoresetMode.SAME_STEP:
            return adapters.before_reset(following, ending, infos)
        if infos and "final_obs" in infos:
            raise ValueError("infos: it has 'final_obs', so brief the team with autoreset_mode='SameStep'")
        return following

    def _resetting(self, rewards: np.ndarray, waiting: np.ndarray) -> np.ndarray:
        """Return the copies that a step only reset, of those that were `waiting` at an episode's end."""
        if self.autoreset_mode is None:
            adapters.check_default_mode(rewards, waiting)
        return waiting & (self.autoreset_mode in (None, AutoresetMode.NEXT_STEP))


def agent_names(n_agents: int) -> list[str]:
    """Return the names by which our environments know the agents."""
    return [f"agent_{agent}" for agent in range(n_agents)]
