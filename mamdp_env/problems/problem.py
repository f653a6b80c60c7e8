"""A policy-evaluation problem for a team of agents on a network: how to build one, and how to change it."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import ParamSpec, Unpack

import gymnasium
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from mamdp_env import validation
from mamdp_env.labels import Labels, arranged
from mamdp_env.network import Network, NetworkLike
from mamdp_env.problems import tables
from mamdp_env.problems.observations import TabularLayout
from mamdp_env.problems.policies import PolicyLike, one_each, tabulate
from mamdp_env.problems.process import Definition, Process
from mamdp_env.problems.specification import Specification
from mamdp_env.problems.toy_text import toy_text_model, with_end_state
from mamdp_env.validation import Table

P = ParamSpec("P")


def builder(define: Callable[P, Definition]) -> Callable[P, "Problem"]:
    """Turn a function that works out a problem's `Definition` into one that builds it through a `Specification`."""
    signature = inspect.signature(define).replace(return_annotation="Problem")

    @functools.wraps(define)
    def build(*args: P.args, **kwargs: P.kwargs) -> "Problem":
        named = signature.bind_partial(*args).arguments
        return Problem.from_specification(Specification.of(build, **named, **kwargs))

    build.__signature__ = signature  # type: ignore[attr-defined]
    return build


class Problem(Process):
    """Each agent sees only its own reward, and all want the value of the team's mean reward under one policy.

    Build one with `from_chain`, `from_tables`, `from_mdp`, `from_gymnasium` or `mamdp_env.problems`. The agents share
    one trajectory or, where `shared_state` is false, each walks its own.

    Parameters
    ----------
    specification : Specification, optional
        The recipe, which `replace` edits.
    **definition
        The arrays that a builder works out, in the form that `definition` returns.

    Examples
    --------
    >>> problem = Problem.from_chain([[0.5, 0.5], [1, 0]], [[0, 3], [2, 1]], np.eye(2), 0.9, [[0, 1], [1, 0]])
    >>> problem.replace(shared_state=False)
    Problem(2 agents, 2 states, 2 features, discount 0.9, own trajectories)
    """

    def __init__(self, specification: Specification | None = None, **definition: Unpack[Definition]) -> None:
        super().__init__(**definition)
        self._specification = specification

    @staticmethod
    def from_specification(specification: Specification) -> "Problem":
        """Build the problem that a recipe describes."""
        definition = specification.definition()
        if specification.policies is not None:
            original = Process(**definition | {"shared_state": None})
            definition.update({"policies": specification.policies, "start": original.start})
        return Problem(specification, **definition)

    @staticmethod
    @builder
    def from_chain(
        transitions: Table | Sequence[Table],
        rewards: Table | Sequence[Table],
        features: Table,
        discount: float,
        network: NetworkLike,
        start: Table | None = None,
        terminal: ArrayLike = (),
        shared_state: bool | None = None,
    ) -> Definition:
        """Build a problem whose policy is already folded into a Markov chain.

        Parameters
        ----------
        transitions : (states, states), or (agents, states, states) for a chain each
            Dense, sparse or a list of either. Tables from pandas are read by their labels, in the order of these rows.
        rewards : (agents, states), paid on leaving a state, or (agents, states, next states)
            Dense or sparse.
        features : (states, features)
        discount : float
            From 0 to 1, and 1 only where every episode ends.
        network : Network, NetworkX graph or adjacency matrix
        start : int or (states,), optional
            A state or a distribution. By default it is uniform over the other states where there are terminal ones,
            and else the stationary distribution.
        terminal : sequence of int
            The states that end an episode when they are entered.
        shared_state : bool, optional
            False gives each agent a trajectory of its own, as a chain for each does.

        Examples
        --------
        >>> Problem.from_chain([[0, 1], [1, 0]], [[1, 2]], np.eye(2), 0.9, [[0]]).visit_frequencies
        array([0.5, 0.5])
        """
        chains = tables.each_agents("transitions", transitions, 2)
        states = Labels.of_rows("transitions", next(iter(chains.values())), "states")
        agents = Labels("agents", Network.of(network).topology.names)
        return Definition(
            model=tables.chain_model(chains, rewards, terminal, states, agents),
            features=features,
            discount=discount,
            network=network,
            start=start,
            state_labels=states,
            terminal=terminal,
            shared_state=shared_state,
        )

    @staticmethod
    @builder
    def from_tables(
        transitions: Table,
        rewards: Table,
        policies: Sequence[Table],
        features: Table,
        discount: float,
        network: NetworkLike,
        start: Table | None = None,
        terminal: ArrayLike = (),
    ) -> Definition:
        """Build a problem in which the agents' joint action moves one shared state.

        Parameters
        ----------
        transitions : (S, A1, ..., AN, S)
        rewards : (N, S, A1, ..., AN, S)
        policies : list of (S, Ai)
            Each agent's action probabilities.
        features, discount, network, start, terminal
            As in `from_chain`.

        Examples
        --------
        >>> moves, pay = np.full((2, 3, 2), 0.5), np.ones((1, 2, 3, 2))
        >>> Problem.from_tables(moves, pay, [np.full((2, 3), 1 / 3)], np.eye(2), 0.9, [[0]])
        Problem(1 agent, 2 states, 2 features, discount 0.9)
        """
        states = Labels.of_rows("transitions", transitions, "states")
        actions = [Labels.of_rows("transitions", transitions, "actions", 1 + agent) for agent in range(len(policies))]
        agents = Labels("agents", Network.of(network).topology.names)
        transitions = arranged("transitions", transitions, states)
        rewards = arranged("rewards", rewards, agents, states, *actions, states)
        policies = [arranged("policies", table, states, own) for table, own in zip(policies, actions, strict=True)]
        return Definition(
            model=tables.joint_action_model(transitions, rewards, policies, terminal),
            policies=policies,
            features=features,
            discount=discount,
            network=network,
            start=start,
            state_labels=states,
            terminal=terminal,
        )

    @staticmethod
    @builder
    def from_mdp(
        transitions: Table | Sequence[Table],
        rewards: Table | Sequence[Table],
        policy: Table,
        features: Table,
        discount: float,
        network: NetworkLike,
        behavior: Table | Sequence[Table] | None = None,
        start: Table | None = None,
        terminal: ArrayLike = (),
    ) -> Definition:
        """Build a problem in which each agent acts alone, in its own copy of an MDP.

        Parameters
        ----------
        transitions : (S, A, S), or (N, S, A, S) for an MDP each
        rewards : (N, S, A)
        policy : (S, A)
            The action probabilities that are evaluated.
        behavior : (S, A) or (N, S, A), optional
            Those that are followed; by default `policy`. It must take every action that the policy takes.
        features, discount, network, start, terminal
            As in `from_chain`.

        Examples
        --------
        >>> moves, pay, policy = [np.eye(2), np.eye(2)], np.ones((1, 2, 2)), [[0.9, 0.1], [0.9, 0.1]]
        >>> Problem.from_mdp(moves, pay, policy, np.eye(2), 0.9, [[0]], behavior=np.full((2, 2), 0.5))
        Problem(1 agent, 2 states, 2 features, discount 0.9, own trajectories, off policy)
        """
        mdps = tables.each_agents("transitions", transitions, 3)
        first = next(iter(mdps.values()))
        states = Labels.of_rows("transitions", first, "states")
        actions = Labels.of_rows("transitions", first, "actions", 1)
        agents = Labels("agents", Network.of(network).topology.names)
        model = tables.mdp_model(mdps, arranged("rewards", rewards, agents, states, actions), terminal, states, actions)
        shape = (model.n_states, model.n_summaries)
        return Definition(
            model=model,
            policies=tables.action_tables("policy", policy, shape, states, actions),
            behavior=tables.action_tables("behavior", behavior, shape, states, actions),
            features=features,
            discount=discount,
            network=network,
            start=start,
            state_labels=states,
            terminal=terminal,
        )

    @staticmethod
    @builder
    def from_gymnasium(
        env: str | gymnasium.Env,
        network: NetworkLike,
        discount: float,
        features: Table | None = None,
        policy: Table | None = None,
        seed: int = 0,
        shared_state: bool | None = None,
        behavior: Table | Sequence[Table] | None = None,
    ) -> Definition:
        """Build a problem from a toy-text environment. Transitions that end an episode lead to one added, last state.

        Parameters
        ----------
        env : gymnasium.Env or its id
        network, discount
            As in `from_chain`.
        features : (states, features), optional
            By default one-hot.
        policy : (states, actions), optional
            By default uniform.
        seed : int
            Each agent gets a fixed, random multiple of the reward, and the multiples average 1.
        shared_state : bool, optional
            False lets each agent play its own copy, as a `behavior` does.
        behavior : (states, actions) or (agents, states, actions), optional
            As in `from_mdp`.

        Examples
        --------
        >>> Problem.from_gymnasium("FrozenLake-v1", [[0, 1], [1, 0]], 0.9)
        Problem(2 agents, 17 states, 16 features, discount 0.9)
        """
        rng = np.random.default_rng(validation.count("seed", seed, least=0))
        shares = rng.exponential(size=Network.of(network).n_agents)
        model, start = toy_text_model(env, shares / shares.mean())
        end = model.n_states - 1
        states = Labels("states")
        actions = Labels("actions")
        if features is None:
            validation.refuse_wide("features: one for each state", end)
            features = np.eye(end)

        def with_end(name: str, given: Table | Sequence[Table] | None) -> list[np.ndarray] | None:
            checked = tables.action_tables(name, given, (end, model.n_summaries), states, actions)
            return checked and [np.vstack([table, table[-1]]) for table in checked]

        return Definition(
            model=model,
            policies=with_end("policy", policy),
            behavior=with_end("behavior", behavior),
            features=with_end_state(arranged("features", features, states, None), end),
            discount=discount,
            network=network,
            start=start,
            terminal=[end],
            shared_state=behavior is None if shared_state is None else shared_state,
        )

    @property
    def specification(self) -> Specification:
        """The recipe that built this problem. That of a copy is its arrays."""
        return self._specification or Specification(_as_given, {**self.definition(), "shared_state": None})

    @property
    def settings(self) -> dict[str, object]:
        """The arguments that built this problem, which are the keys that `replace` takes."""
        return self.specification.settings

    def replace(self, **changes: object) -> "Problem":
        """Return the problem built again with other arguments.

        Parameters
        ----------
        **changes
            Any argument of its builder, such as `network` or a garnet's `n_states`. Every problem also takes
            `features`, `discount` and `shared_state`. The last change wins: `n_features` undoes earlier `features`,
            and `policy` an earlier `with_policy`.

        Examples
        --------
        >>> from mamdp_env import problems
        >>> problems.boyan_chain([[0]]).replace(discount=0.5, features=np.eye(13))
        Problem(1 agent, 13 states, 13 features, discount 0.5)
        """
        lost = sorted(changes.keys() - self.settings.keys())
        if lost and self._specification is None:
            raise ValueError(f"{lost[0]}: a copied problem keeps only {', '.join(self.settings)}; use the original")
        return Problem.from_specification(self.specification.replace(**changes))

    def with_policy(
        self, policy: PolicyLike, *, show_actions: bool = True, message_size: int = 0, dtype: DTypeLike = np.float32
    ) -> "Problem":
        """Return the problem under another policy, with the same start distribution, for the oracles to score.

        Parameters
        ----------
        policy : table, function, or a list or dict of one for each agent
            A table is `(states, actions)`. A function maps one agent's observation to its action probabilities
            `(actions,)`, and is called now. It is refused if its answer is seen to depend on the neighbours' slots
            or the link mask; `mamdp_env.evaluate` scores such a policy.
        show_actions, message_size, dtype
            Those of the environment whose observations a function expects.

        Examples
        --------
        >>> from mamdp_env import problems
        >>> never_working = problems.server_farm([[0]], capacity=2).with_policy([[1, 0]])
        >>> never_working.visit_frequencies
        array([0., 0., 1.])
        """
        if self.model.n_summaries == 1:
            raise ValueError(
                "policy: no agent has a choice here, since the policy is part of the chain; use Problem.from_tables, "
                "or replace(policy=...) on a problem from Gymnasium"
            )
        policies = one_each(arranged("policy", policy, self.state_labels, Labels("actions")), self.n_agents, 2)
        if callable(policies[0]):
            policies = tabulate(policies, self.briefing, self.layout(message_size, dtype), show_actions)
        played = Problem(**self.definition() | {"policies": policies})
        checked = played.policies
        alike = (checked == checked[0]).all()  # and so fit for a team of any size
        played._specification = dataclasses.replace(self.specification, policies=checked[:1] if alike else checked)
        return played

    def layout(self, message_size: int = 0, dtype: DTypeLike = np.float32) -> TabularLayout:
        """Return what writes and reads the agents' observations."""
        return TabularLayout(self, message_size, dtype)

    def on_policy(self) -> "Problem":
        """Return the problem in which the agents follow the policy that is evaluated, and no other behaviour."""
        return Problem(**self.definition() | {"behavior": None})

    def stationary(self) -> "Problem":
        """Return the problem whose episodes start from the weights `d`. Its first steps are independent samples."""
        return Problem(**self.definition() | {"start": self.stationary_start()})

    def __getstate__(self) -> dict[str, object]:
        """A copy keeps the problem, but not the user's arguments, which may be large or refuse to be pickled."""
        return {**self.__dict__, "_specification": None}

    def __repr__(self) -> str:
        sizes = {"agent": self.n_agents, "state": self.n_states, "feature": self.n_features}
        parts = [validation.counted(size, noun) for noun, size in sizes.items()]
        parts.append(f"discount {self.discount:g}")
        if not self.shared_state:
            parts.append("unlike chains" if self.unlike_chains else "own trajectories")
        if self.off_policy:
            parts.append("off policy")
        return f"Problem({', '.join(parts)})"


def _as_given(**definition: Unpack[Definition]) -> Definition:
    """The builder of a problem that has no other."""
    return definition
