"""A problem's checked arrays, and what follows from them. `Problem` adds the ways to build and to change one."""

import dataclasses
import hashlib
from collections.abc import Sequence
from functools import cached_property
from typing import Required, Self, TypedDict

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from mamdp_env import validation
from mamdp_env.briefing import Briefing
from mamdp_env.compiling import aligned_zeros
from mamdp_env.labels import Labels, arranged
from mamdp_env.network import Network, NetworkLike
from mamdp_env.problems.chains import Chain, Outcomes
from mamdp_env.problems.model import Model
from mamdp_env.validation import Table

Policies = Sequence[Table] | np.ndarray


class Definition(TypedDict, total=False):
    """The arguments of a problem's constructor, which is what a builder works out."""

    model: Required[Model]
    features: Required[Table]
    discount: Required[float]
    network: Required[NetworkLike]
    policies: Policies | None
    behavior: Policies | None
    start: Table | None
    terminal: ArrayLike
    shared_state: bool | None
    state_labels: Labels | None


class Process:
    """A model with features, a discount, a network and a policy. Treat its attributes as read-only."""

    #: Who talks to whom.
    network: Network
    #: The discount γ, from 0 to 1.
    discount: float
    #: Each state's feature vector, `(states, features)`.
    features: np.ndarray
    #: The policy that is evaluated, `(agents or 1, states or 1, actions)`.
    policies: np.ndarray
    #: The policy that is followed. On policy it is `policies`.
    behavior: np.ndarray
    #: The distribution of an episode's first state: `(states,)`, or `(agents, states)` where the agents' differ.
    start: np.ndarray
    #: The mask of states that end an episode, `(states,)`.
    terminal: np.ndarray

    def __init__(
        self,
        *,
        model: Model,
        features: Table,
        discount: float,
        network: NetworkLike,
        policies: Policies | None = None,
        behavior: Policies | None = None,
        start: Table | None = None,
        terminal: ArrayLike = (),
        shared_state: bool | None = None,
        state_labels: Labels | None = None,
    ) -> None:
        self.model = model
        self.network = Network.of(network)
        if self.network.n_agents != self.n_agents:
            raise ValueError(f"network: it has {self.network.n_agents} nodes, but rewards has {self.n_agents} agents")
        self.state_labels = state_labels or Labels("states")
        self.discount = validation.fraction("discount", discount)
        self._set_features(arranged("features", features, self.state_labels, None))
        self.terminal = validation.terminal_mask(terminal, self.n_states)
        self.start = self._checked_start(start)
        self.policies = self.behavior = self._checked_policies("policy", policies)
        # Even one that equals the policy is kept, for when the policy changes.
        self._given_behavior = None if behavior is None else self._checked_policies("behavior", behavior)
        if self._given_behavior is not None:
            self._set_behavior(self._given_behavior)
        if shared_state is not None and validation.flag("shared_state", shared_state) != model.shared_state:
            self._fold_policy(shared_state)
        if self.shared_state and self.start.ndim > 1:
            raise ValueError("start: the agents share one state, so they need one start; or pass shared_state=False")
        self.chains = [self._chain(agent) for agent in range(self.n_chains)]
        if start is None and not self.terminal.any():
            self.start = self.stationary_start()
        if self.discount == 1 and any(chain.meets_endless for chain in self.chains):
            raise ValueError(
                "discount: 1 is allowed only where every episode ends, and some here never do; "
                "lower it, or list the end states in `terminal=`"
            )

    @property
    def n_agents(self) -> int:
        """The number of agents."""
        return len(self.model.n_actions)

    @property
    def n_states(self) -> int:
        """The number of states, terminal ones included."""
        return self.model.n_states

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of states, once for each trajectory."""
        return (self.n_states,) * (1 if self.shared_state else self.n_agents)

    @property
    def n_features(self) -> int:
        """The length of a feature vector."""
        return self.features.shape[1]

    @property
    def n_chains(self) -> int:
        """1 if all agents walk the same chain in the same way, and else the number of agents."""
        if self.shared_state:
            return 1
        return max(self.model.n_chains, len(self.policies), len(self.behavior), len(np.atleast_2d(self.start)))

    @property
    def shared_state(self) -> bool:
        """Whether all agents see one trajectory, and not one each."""
        return self.model.shared_state

    @property
    def unlike_chains(self) -> bool:
        """Whether the agents' chains or behaviours differ, and with them their matrices A."""
        return self.n_chains > 1

    @property
    def off_policy(self) -> bool:
        """Whether some agent follows another policy than the one that is evaluated."""
        return self.behavior is not self.policies

    @cached_property
    def feature_norm(self) -> float:
        """The length of the longest feature vector."""
        return float(np.linalg.norm(self.features, axis=1).max())

    @cached_property
    def ratios(self) -> np.ndarray:
        """The policy's probability over the behaviour's, `(agents or 1, states or 1, actions)`; 0 where that is 0."""
        return self.policies / np.where(self.behavior > 0, self.behavior, np.inf)

    @cached_property
    def briefing(self) -> Briefing:
        """What a team may know of the problem. An environment's briefing can also read its observations."""
        used = ~self.terminal if self.ratios.shape[1] > 1 else [0]
        return Briefing(
            network=self.network,
            n_features=self.n_features,
            discount=self.discount,
            feature_norm=self.feature_norm,
            shared_state=self.shared_state,
            max_ratio=max(1.0, float(self.ratios[:, used].max())),
            n_actions=self.model.n_actions.tolist(),
        )

    @property
    def transitions(self) -> sparse.csr_array:
        """The chain under the policy, `(states, states)`. Where the agents' differ, see `chains[agent].transitions`."""
        if self.unlike_chains:
            raise ValueError("each agent has a chain of its own; use problem.chain_of(agent)")
        return self.chains[0].transitions

    @cached_property
    def rewards(self) -> np.ndarray:
        """Each agent's expected reward under the policy on leaving each state, `(agents, states)`."""
        return np.vstack([chain.rewards for chain in self.chains])

    @cached_property
    def chain_shares(self) -> np.ndarray:
        """The share of the honest agents that walks each of the `chains`."""
        return self.network.shares if self.unlike_chains else np.ones(1)

    @cached_property
    def visit_frequencies(self) -> np.ndarray:
        """The weights `d`: the long-run share of the honest agents' steps that is taken from each state."""
        return self.chain_shares @ [chain.visit_frequencies for chain in self.chains]

    @cached_property
    def error_scale(self) -> float:
        """The mean of E[r²] times the square of the horizon: about the most that a sound learner's error can be."""
        energy = going_on = 0.0
        for share, chain in zip(self.chain_shares, self.chains, strict=True):
            outcomes = chain.outcomes
            rewards = self.model.rewards[:, chain.agents]
            row_energy = np.vecdot(rewards, rewards) / rewards.shape[1]
            energy += share * (outcomes.probability * outcomes.ratio) @ row_energy[outcomes.reward_row]
            going_on += share * outcomes.probability @ ~self.terminal[outcomes.next_state]
        if self.model.action_rewards is not None:
            energy += np.mean(self.model.action_rewards**2)
        return float(energy / max(1 - self.discount * going_on, np.finfo(float).eps) ** 2)

    @cached_property
    def digest(self) -> str:
        """A hash that changes with any number in the problem or its network."""
        digest = hashlib.sha256(self.network.digest.encode())
        parts = [getattr(self.model, field.name) for field in dataclasses.fields(self.model)]
        parts += [self.features, self.feature_precision, self.discount]
        for part in [*parts, self.policies, self.behavior, self.start, self.terminal]:
            array = np.ascontiguousarray(0 if part is None else part)
            digest.update(str(array.shape).encode())
            digest.update(array.data)
        return digest.hexdigest()

    @property
    def feature_precision(self) -> float:
        """The relative rounding error of the type in which the features were given."""
        return float(np.finfo(self._feature_type).eps)

    def outcomes(self, agent: int = 0) -> Outcomes:
        """Return all that one of this agent's independent samples can be, with the probabilities."""
        return self.chain_of(agent).outcomes

    def chain_of(self, agent: int) -> Chain:
        """Return the chain that this agent walks."""
        if validation.count("agent", agent, least=0) >= self.n_agents:
            raise ValueError(f"agent: expected a number from 0 to {self.n_agents - 1}, got {agent}")
        return self.chains[int(agent) % self.n_chains]

    def check_one_trajectory(self) -> None:
        """Refuse a problem on which one trajectory cannot visit the states by their weights `d`."""
        for agent, chain in enumerate(self.chains):
            classes = chain.closed_classes
            if classes.max() > 0:
                whose = f"agent {agent}'s" if self.unlike_chains else "the"
                first = np.argmax(classes == 0)
                second = np.argmax(classes == 1)
                raise ValueError(
                    f"start: {whose} chain can settle in {classes.max() + 1} closed classes, such as those of states "
                    f"{first} and {second}, and one trajectory sees only one of them; choose a `start` that leads to "
                    'one, list absorbing states in `terminal=`, or use sampling="iid"'
                )

    def as_chain(self) -> Self:
        """Return the problem itself, since its states are already listed."""
        return self

    def stationary_start(self) -> np.ndarray:
        """Return the weights `d` in the form of `start`, with each agent's own where they differ."""
        starts = np.array([chain.visit_frequencies for chain in self.chains])
        return starts if self.unlike_chains else starts[0]

    def definition(self) -> Definition:
        """Return arguments from which the constructor makes this problem again."""
        return Definition(
            model=self.model,
            features=self.features.astype(self._feature_type, copy=False),
            discount=self.discount,
            network=self.network,
            policies=self.policies,
            behavior=self._given_behavior,
            start=self.start,
            terminal=self.terminal,
            state_labels=self.state_labels,
        )

    def _chain(self, agent: int) -> Chain:
        starts = np.atleast_2d(self.start)
        if not self.unlike_chains:
            return Chain(self.model, slice(None), self.policies, self.behavior, starts[0], self.terminal)
        policies = self.policies[[agent % len(self.policies)]]
        behavior = self.behavior[[agent % len(self.behavior)]]
        model = self.model.of_agent(agent)
        start = starts[agent % len(starts)]
        return Chain(model, slice(agent, agent + 1), policies, behavior, start, self.terminal)

    def _fold_policy(self, shared_state: bool) -> None:
        """Move between one trajectory and one each. Actions meant for the one cannot be taken in the other."""
        if self.unlike_chains or self.off_policy:
            raise ValueError("shared_state: agents with chains or behaviours of their own cannot share a trajectory")
        self.model = self.model.folded(self.policies, shared_state)
        self.policies = self.behavior = self._checked_policies("policy", None)
        self._given_behavior = None

    def _set_features(self, given: Table) -> None:
        features = validation.finite("features", given)
        if features.ndim != 2 or len(features) != self.n_states or not features.size:
            raise ValueError(
                f"features: expected shape (states, features) = ({self.n_states}, q), got {features.shape}"
            )
        validation.refuse_wide("features", features.shape[1])
        self.features = aligned_zeros(features.shape)  # a compiled rule then loads rows a quarter faster
        self.features[:] = features
        # Features that were dependent before they were rounded to float32 still are. Whole numbers were not rounded.
        self._feature_type = np.float32 if validation.is_single(given) and (features % 1).any() else np.float64

    def _set_behavior(self, behavior: np.ndarray) -> None:
        uncovered = (self.policies > 0) & (behavior == 0) & ~self.terminal[:, None]
        if uncovered.any():
            agent, state, action = np.argwhere(uncovered)[0]
            raise ValueError(
                f"behavior: agent {agent} never takes action {action} in state {state}, but the policy does, so no "
                "sample tells its value; give that action some probability"
            )
        if (behavior != self.policies).any():
            if self.shared_state:
                raise ValueError("behavior: each agent needs a trajectory of its own for it; use Problem.from_mdp")
            self.behavior = behavior

    def _checked_policies(self, name: str, given: Policies | None) -> np.ndarray:
        """Return a table for each agent. Agents that act alone and alike have one between them."""
        n_actions = self.model.n_actions
        if given is None:
            uniform = (np.arange(n_actions.max()) < n_actions[:, None]) / n_actions[:, None]
            return uniform[:, None] if self.shared_state else uniform[:1, None]
        if len(given) == 1 and self.shared_state:
            given = [given[0]] * self.n_agents
        if len(given) not in (1, self.n_agents):
            raise ValueError(f"{name}: expected a table for each of {self.n_agents} agents, got {len(given)}")
        tables = []
        for agent, (table, n) in enumerate(zip(given, n_actions, strict=False)):
            place = f"{name} of agent {agent}"
            table = validation.finite(place, arranged(place, table, self.state_labels, Labels("actions")))
            if table.ndim != 2 or len(table) not in (1, self.n_states) or table.shape[1] < n or table[:, n:].any():
                raise ValueError(
                    f"{place}: expected shape (states, actions) = ({self.n_states}, {n}), got {table.shape}"
                )
            probabilities = validation.distributions(place, table[:, :n])
            tables.append(np.pad(probabilities, ((0, 0), (0, n_actions.max() - n))))
        policies = np.array(np.broadcast_arrays(*tables))
        return policies[:1].copy() if not self.shared_state and (policies == policies[0]).all() else policies

    def _checked_start(self, given: Table | None) -> np.ndarray:
        if given is None:
            return ~self.terminal / np.sum(~self.terminal)
        start = validation.finite("start", arranged("start", given, self.state_labels))
        if start.ndim == 0:
            if validation.count("start", given, least=0) >= self.n_states:
                raise ValueError(f"start: expected a state from 0 to {self.n_states - 1}, got {given}")
            start = 1.0 * (np.arange(self.n_states) == start)
        if start.shape not in ((self.n_states,), (self.n_agents, self.n_states)):
            raise ValueError(f"start: expected a state or shape (states,) = ({self.n_states},), got {start.shape}")
        if start[..., self.terminal].any():
            raise ValueError("start: an episode cannot start in a terminal state")
        start = validation.distributions("start", start)
        return start[0] if start.ndim > 1 and (start == start[0]).all() else start
