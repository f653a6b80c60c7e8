"""A user's policy, in any of its forms, as a table for each agent."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mamdp_env import validation
from mamdp_env.briefing import Briefing, agent_names
from mamdp_env.problems.observations import ObservationLayout, Received, as_keys
from mamdp_env.problems.tables import depth

PolicyFunction = Callable[[np.ndarray], ArrayLike]
OnePolicy = ArrayLike | PolicyFunction
PolicyLike = OnePolicy | Sequence[OnePolicy] | Mapping[str, OnePolicy]

MAX_PROBES = 2**18  # observations of all agents together, up to which every one that can occur is tried
PROBES = 8  # for each entry of a table, beyond that
LEAST_PROBES = 256
REPEATS = 3  # more calls for each of the first observations, which show up a function that draws random numbers
BATCH = 2**20  # numbers in the observations that are written at once
MAX_REMEMBERED = 2**24  # and in those whose answers are kept


class NoExactValue(ValueError):
    """The problem is too large for the oracles, or the policy is no function of the state. Episodes still score it."""


def one_each(policy: Any, n_agents: int, ndim: float, name: str = "policy") -> list:
    """Return a function or a table for each agent. A table has `ndim` axes or more, and one for all has just `ndim`."""
    if isinstance(policy, Mapping):
        names = agent_names(n_agents)
        if absent := [agent for agent in names if agent not in policy]:
            raise ValueError(f"{name}: the dict has no key {absent[0]!r}; key it by the agents' names, or pass a list")
        policies = [policy[agent] for agent in names]
    elif depth(policy) > ndim or (isinstance(policy, Sequence) and any(map(callable, policy))):
        policies = list(policy if isinstance(policy, Sequence) else np.asarray(policy))
    else:
        policies = [policy] * n_agents
    if len(policies) != n_agents:
        raise ValueError(f"{name}: expected one for each of {n_agents} agents, got {len(policies)}")
    if len(set(map(callable, policies))) > 1:
        raise ValueError(f"{name}: give every agent a table, or every agent a function")
    return policies


class Answers:
    """The agents' functions on arrays of observations. Each is asked once about each observation that it meets."""

    def __init__(self, functions: Sequence[PolicyFunction], n_actions: Sequence[int]) -> None:
        self._functions = functions
        self._n_actions = n_actions
        groups = defaultdict(list)  # agents that share a function mostly share observations
        for agent, function in enumerate(functions):
            groups[id(function), n_actions[agent]].append(agent)
        self._groups: list[tuple[list[int], dict[bytes, np.ndarray]]] = [(agents, {}) for agents in groups.values()]

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        """Return probabilities `(copies, agents, most actions)`."""
        probabilities = np.zeros((*observations.shape[:2], max(self._n_actions)))
        for agents, known in self._groups:
            if len(known) * observations.shape[-1] * len(self._groups) > MAX_REMEMBERED:
                known.clear()
            seen = observations[:, agents].reshape(-1, observations.shape[-1])
            keys = as_keys(seen).tolist()
            places = dict(zip(keys, itertools.count()))
            if new := {key: seen[place] for key, place in places.items() if key not in known}:
                known |= zip(new, self._ask(agents[0], list(new.values()), len(known)), strict=True)
            ranks = dict(zip(places, itertools.count()))
            answers = np.array([known[key] for key in places]).take(list(map(ranks.__getitem__, keys)), axis=0)
            probabilities[:, agents, : answers.shape[1]] = answers.reshape(len(observations), len(agents), -1)
        return probabilities

    def _ask(self, agent: int, observations: list[np.ndarray], n_known: int) -> np.ndarray:
        name = f"policy of agent {agent}"
        function = self._functions[agent]
        answers = validation.finite(name, np.array([np.asarray(function(x.copy())).copy() for x in observations]))
        validation.shaped(name, answers[0], (self._n_actions[agent],), "of probabilities, (actions,)")
        for first, observation in zip(answers, observations[: max(LEAST_PROBES - n_known, 0)], strict=False):
            again = [np.asarray(function(observation.copy())) - first for _ in range(REPEATS)]
            if np.abs(again).max() > validation.ROW_TOLERANCE:
                raise ValueError(
                    f"{name}: its answer changes between calls; return the probabilities, not a sample, or give "
                    "mamdp_env.evaluate an object with `act`"
                )
        return validation.distributions(name, answers)


def tabulate(
    functions: Sequence[PolicyFunction], briefing: Briefing, layout: ObservationLayout, show_actions: bool
) -> list[np.ndarray]:
    """Call each agent's function for every entry of its table, and refuse it if more than the state counts."""
    n_entries = max(rows.size for rows in layout.table_rows)
    validation.refuse_huge("policy", (briefing.n_agents, n_entries, max(briefing.n_actions)))
    answers = Answers(functions, briefing.n_actions)

    table = np.vstack([answers(layout.write_entries(x, Received())) for x in _batches(layout, n_entries)])
    for entries, observations in _probes(briefing, layout, show_actions, n_entries):
        moved = (np.abs(answers(observations) - table[entries]) > validation.ROW_TOLERANCE).any(axis=(0, 2))
        if moved.any():
            raise NoExactValue(
                f"policy of agent {moved.argmax()}: its answer depends on its neighbours' last actions, its "
                "neighbours' messages, which links are up or how its last step ended. Only a function of the state has "
                "an exact value, and mamdp_env.evaluate scores any other. If the actions were blank in training, pass "
                "show_actions=False."
            )
    sizes = zip(layout.table_rows, briefing.n_actions, strict=True)
    return [table[: rows.size, agent, :n].reshape(*rows.shape, n) for agent, (rows, n) in enumerate(sizes)]


def _batches(layout: ObservationLayout, length: int) -> list[np.ndarray]:
    batch = max(1, BATCH // (len(layout.agents) * layout.space.shape[0]))
    return np.split(np.arange(length), range(batch, length, batch))


def _probes(
    briefing: Briefing, layout: ObservationLayout, show_actions: bool, n_entries: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield entries of the table, and observations of them in which all that the state does not fix varies.

    A *pattern* is a last action for each slot, and whether each link is up. Where they are too many they are sampled.
    """
    network = briefing.network
    rng = np.random.default_rng(0)
    hears_actions = show_actions and not network.is_server
    choices = np.repeat([max(briefing.n_actions) if hears_actions else 1, 2 - network.steady], network.degrees.max())
    n_patterns = math.prod(choices.tolist())
    exhaustive = n_patterns <= max(PROBES, MAX_PROBES / (n_entries * briefing.n_agents))
    for numbers in _batches(layout, max(LEAST_PROBES, n_entries * (n_patterns if exhaustive else PROBES))):
        ranks, entries = np.divmod(numbers, n_entries)
        shape = (len(entries), briefing.n_agents)
        share = rng.uniform(-0.25, 1.25, (len(entries), 1)).clip(0, 1)  # so that the extremes are common
        if exhaustive:
            patterns = ranks[:, None] // (choices.cumprod() // choices) % choices
        else:
            patterns = rng.binomial(choices - 1, share)
        chosen, down = np.hsplit(patterns, 2)
        messages = rng.normal(0, 1000 ** share[..., None], (*shape, layout.message_size))
        highest = np.full(shape, briefing.n_actions) * hears_actions - 1  # or blank; the pattern lowers them below
        heard = Received(highest, messages, arrived=down.take(layout.slots, axis=1) == 0)
        if (largest := layout.largest_episodes) is not None:
            restarted = rng.random(shape) < share * largest[0]
            ratios = np.broadcast_to(share * largest[1] if briefing.off_policy else 1.0, shape)
            heard = heard._replace(episodes=np.stack([restarted, ratios], axis=-1))
        observations = layout.write_entries(entries, heard)
        actions = layout.unpack(observations).actions
        actions[:] = np.minimum(actions, chosen[:, None])
        yield entries, observations
