"""A policy-evaluation problem for a team of agents on a network."""

import copy
import dataclasses
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ParamSpec

import numpy as np
from scipy import sparse

from mamdp_env import chains, inputs, tables
from mamdp_env.model import Model
from mamdp_env.network import Network

P = ParamSpec("P")


def builder(build: Callable[P, "Problem"]) -> Callable[P, "Problem"]:
    """Let a problem remember the call that built it, so that `replace` can repeat the call with changes."""

    @functools.wraps(build)
    def remembering(*args: P.args, **kwargs: P.kwargs) -> "Problem":
        call = inspect.signature(build).bind(*args, **kwargs)
        call.apply_defaults()
        call.arguments["network"] = Network.of(call.arguments["network"])
        problem = build(*call.args, **call.kwargs)
        # Copies, so that later changes to the user's arrays reach no problem that is built again.
        settings = {
            name: copy.deepcopy(x) if isinstance(x, np.ndarray | list) or sparse.issparse(x) else x
            for name, x in call.arguments.items()
        }
        problem.__dict__.update(settings=settings, _builder=remembering)
        return problem

    return remembering


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Problem:
    """All agents see one state, each sees only its own reward, and all want the value of the mean reward.

    Build one with `from_chain`, `from_tables`, `from_gymnasium` or `mamdp_env.problems`. Entering a terminal state
    ends the episode. `start` is a state or a distribution; by default it is uniform over the other states where there
    are terminal ones, and else the stationary distribution.
    """

    model: Model
    features: np.ndarray  # (states, features)
    discount: float
    network: Network
    policies: Any = None  # becomes (agents, states or 1, actions); uniform by default
    start: Any = None  # becomes (states,)
    terminal: Any = ()  # becomes a mask (states,)

    def __post_init__(self) -> None:
        settle = self.__dict__.update
        settle(network=Network.of(self.network), discount=inputs.fraction("discount", self.discount))
        if self.network.n_agents != self.n_agents:
            raise ValueError(f"network: it has {self.network.n_agents} nodes, but rewards has {self.n_agents} agents")
        settle(features=self._checked_features(), policies=self._checked_policies())
        settle(terminal=inputs.terminal_mask(self.terminal, self.n_states))
        continuing = self.start is None and not self.terminal.any()
        settle(start=self._checked_start())
        if continuing:
            settle(start=self.visit_frequencies)
        if self.discount == 1 and (self.endless & (self.start > 0)).any():
            raise ValueError(
                "discount: 1 is allowed only where every episode ends, and some here never do; "
                "lower it, or list the end states in `terminal=`"
            )

    @staticmethod
    @builder
    def from_chain(
        transitions: Any,
        rewards: Any,
        features: Any,
        discount: float,
        network: Any,
        start: Any = None,
        terminal: Any = (),
    ) -> "Problem":
        """Build a problem whose policy is already folded into a Markov chain.

        `transitions` is `(states, states)`, dense or sparse. `rewards` is `(agents, states)`, paid on leaving a state,
        or `(agents, states, next states)`. `features` is `(states, features)`.
        """
        model = tables.chain_model(transitions, rewards, terminal)
        return Problem(
            model=model, features=features, discount=discount, network=network, start=start, terminal=terminal
        )

    @staticmethod
    @builder
    def from_tables(
        transitions: Any,
        rewards: Any,
        policies: Any,
        features: Any,
        discount: float,
        network: Any,
        start: Any = None,
        terminal: Any = (),
    ) -> "Problem":
        """Build a problem from tables over the joint action.

        `transitions` is `(S, A1, ..., AN, S)`, `rewards` is `(N, S, A1, ..., AN, S)`, and `policies` holds one
        `(S, Ai)` table for each agent.
        """
        return Problem(
            model=tables.joint_action_model(transitions, rewards, policies, terminal),
            policies=policies,
            features=features,
            discount=discount,
            network=network,
            start=start,
            terminal=terminal,
        )

    @staticmethod
    @builder
    def from_gymnasium(
        env: Any, network: Any, discount: float, features: Any = None, policy: Any = None, seed: int = 0
    ) -> "Problem":
        """Build a problem from a toy-text environment, or its id, under a `(states, actions)` policy.

        The default policy is uniform and the default features are one-hot. Each agent gets a fixed, random multiple of
        the reward, and the multiples average 1. Transitions that end an episode lead to one added, last state.
        """
        shares = np.random.default_rng(seed).exponential(size=network.n_agents)
        model, start = tables.toy_text_model(env, policy, shares / shares.mean())
        end = model.n_states - 1
        if features is None:
            inputs.refuse_wide("features: one for each state", end)
        features = np.eye(end) if features is None else inputs.finite("features", features)
        if features.ndim == 2 and len(features) == end:
            features = np.pad(features, ((0, 1), (0, 0)))
        return Problem(model=model, features=features, discount=discount, network=network, start=start, terminal=[end])

    def replace(self, **changes: Any) -> "Problem":
        """Return the problem built again with other arguments, such as `network=` or a garnet's `n_states=`."""
        if self._builder is Problem and (lost := sorted(changes.keys() - self.settings.keys())):
            raise ValueError(f"{lost[0]}: a copied problem keeps only {', '.join(self.settings)}; use the original")
        return self._builder(**{**self.settings, **changes})

    def with_policy(
        self, policy: Any, *, show_actions: bool = True, message_size: int = 0, dtype: Any = np.float32
    ) -> "Problem":
        """Return the problem under another policy, with the same start distribution, for the oracles to score.

        `policy` is a table `(states, actions)`, a function from one agent's observation to its action probabilities
        `(actions,)`, or a list or dict of one for each agent. A function is called now, on the observations of
        `parallel_env(problem, ...)` with these same keywords. It is refused if its answer is seen to depend on the
        neighbours' slots or the link mask, since the state then no longer decides what follows.
        """
        from mamdp_env.policies import tabulate  # it builds on this module

        tables = tabulate(self, policy, show_actions, message_size, dtype)
        problem = dataclasses.replace(self, policies=tables)
        shared = all(np.array_equal(table, tables[0]) for table in tables)  # and so fit for a team of any size
        problem.__dict__.update(
            settings={**self.settings, "policies": tables[0] if shared else tables},
            _builder=self._builder if isinstance(self._builder, _UnderPolicy) else _UnderPolicy(self),
        )
        return problem

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The arguments that built this problem."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @cached_property
    def _builder(self) -> Callable[..., "Problem"]:
        return Problem

    def __getstate__(self) -> dict[str, Any]:
        """A copy keeps the problem, but not the user's arguments, which may be large or refuse to be copied."""
        return {name: value for name, value in self.__dict__.items() if name not in ("settings", "_builder")}

    def __repr__(self) -> str:
        sizes = f"{self.n_agents} agents, {self.n_states} states, {self.n_features} features"
        return f"Problem({sizes}, discount {self.discount:g})"

    @property
    def n_agents(self) -> int:
        return len(self.model.n_actions)

    @property
    def n_states(self) -> int:
        return self.model.n_states

    @property
    def n_features(self) -> int:
        return self.features.shape[1]

    @cached_property
    def feature_norm(self) -> float:
        """The length of the longest feature vector."""
        return float(np.linalg.norm(self.features, axis=1).max())

    @cached_property
    def chances(self) -> np.ndarray:
        """The probability of each of the model's outcomes under the policy, given its state."""
        return self.model.chances(self.policies)

    @cached_property
    def transitions(self) -> sparse.csr_array:
        """The chain under the policy, `(states, states)`."""
        matrix = self._by_state(self.model.next_state, self.n_states)
        matrix.eliminate_zeros()
        return matrix

    @cached_property
    def rewards(self) -> np.ndarray:
        """Each agent's expected reward on leaving each state, `(agents, states)`."""
        expected = (self._by_state(self.model.reward_row, len(self.model.rewards)) @ self.model.rewards).T
        if self.model.action_rewards is not None:
            expected += np.einsum("isa,ia->is", self.policies, self.model.action_rewards)
        expected[:, self.terminal] = 0
        return expected

    @cached_property
    def visit_frequencies(self) -> np.ndarray:
        """The long-run share of steps taken from each state: the weights `d`."""
        return chains.visit_frequencies(self.transitions, self.start, self.terminal)

    @cached_property
    def endless(self) -> np.ndarray:
        """The mask of states from which an episode may go on for ever."""
        backwards = self.transitions.T
        return chains.reachable(backwards, ~chains.reachable(backwards, self.terminal))

    def _by_state(self, column: np.ndarray, n_columns: int) -> sparse.csr_array:
        state = self.model.row // self.model.n_summaries
        return sparse.csr_array((self.chances, (state, column)), shape=(self.n_states, n_columns))

    def _checked_features(self) -> np.ndarray:
        features = inputs.finite("features", self.features)
        if features.ndim != 2 or len(features) != self.n_states or not features.size:
            raise ValueError(
                f"features: expected shape (states, features) = ({self.n_states}, q), got {features.shape}"
            )
        inputs.refuse_wide("features", features.shape[1])
        return features

    def _checked_policies(self) -> np.ndarray:
        n_actions = self.model.n_actions
        if self.policies is None:
            return ((np.arange(n_actions.max()) < n_actions[:, None]) / n_actions[:, None])[:, None]
        if len(self.policies) != self.n_agents:
            raise ValueError(f"policies: expected a table for each of {self.n_agents} agents, got {len(self.policies)}")
        policies = np.zeros((self.n_agents, max(map(len, self.policies)), n_actions.max()))
        for agent, (given, n) in enumerate(zip(self.policies, n_actions, strict=True)):
            table = inputs.finite(name := f"policies[{agent}]", given)
            if table.ndim != 2 or len(table) not in (1, self.n_states) or table.shape[1] < n or table[:, n:].any():
                raise ValueError(
                    f"{name}: expected shape (states, actions) = ({self.n_states}, {n}), got {table.shape}"
                )
            policies[agent, :, :n] = inputs.distributions(name, table[:, :n])
        return policies

    def _checked_start(self) -> np.ndarray:
        if self.start is None:
            return ~self.terminal / np.sum(~self.terminal)
        if np.ndim(self.start) == 0:
            if inputs.count("start", self.start, least=0) >= self.n_states:
                raise ValueError(f"start: expected a state from 0 to {self.n_states - 1}, got {self.start}")
            start = 1.0 * (np.arange(self.n_states) == self.start)
        else:
            start = inputs.distributions("start", inputs.shaped("start", self.start, (self.n_states,), "(states,)"))
        if start[self.terminal].any():
            raise ValueError("start: an episode cannot start in a terminal state")
        return start


@dataclass(frozen=True)
class _UnderPolicy:
    """The builder of a problem that came from `with_policy`."""

    original: Problem

    def __call__(self, policies: Any, **settings: Any) -> Problem:
        return self.original.replace(**settings).with_policy(policies)
