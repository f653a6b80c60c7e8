"""A user's policy, in any of its forms, as a table for each agent."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mamdp_env import validation
from mamdp_env.briefing import Briefing, agent_names
from mamdp_env.problems.observations import ObservationLayout, Received, as_keys

PolicyFunction = Callable[[np.ndarray], ArrayLike]
OnePolicy = ArrayLike | PolicyFunction
PolicyLike = OnePolicy | Sequence[OnePolicy] | Mapping[str, OnePolicy]

PROBES = 8  # for each entry of a table, and each part of an observation that the state does not fix
LEAST_PROBES = 256  # for each such part
REPEATS = 3  # more calls for each of the first observations, which show up a function that draws random numbers
BATCH = 2**20  # numbers in the observations that are written at once
MAX_REMEMBERED = 2**24  # and in those whose answers are kept


class NoExactValue(ValueError):
    """The problem is too large for the oracles, or the policy is no function of the state. Episodes still score it."""


def one_each(policy: Any, n_agents: int, ndim: int, name: str = "policy") -> list:
    """Return a function or a table for each agent. A table has `ndim` axes or more, and one for all has just `ndim`."""
    if isinstance(policy, Mapping):
        names = agent_names(n_agents)
        if absent := [agent for agent in names if agent not in policy]:
            raise ValueError(f"{name}: the dict has no key {absent[0]!r}; key it by the agents' names, or pass a list")
        policies = [policy[agent] for agent in names]
    elif isinstance(policy, list | tuple) and any(callable(entry) or np.ndim(entry) >= ndim for entry in policy):
        policies = list(policy)
    elif not callable(policy) and np.ndim(policy) > ndim:
        policies = list(np.asarray(policy))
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
            places = dict(zip(keys, range(len(keys)), strict=True))
            if new := {key: seen[place] for key, place in places.items() if key not in known}:
                known |= zip(new, self._ask(agents[0], list(new.values()), len(known)), strict=True)
            answers = np.empty((len(keys), self._n_actions[agents[0]]))
            answers[list(places.values())] = list(map(known.__getitem__, places))
            answers = answers[list(map(places.__getitem__, keys))]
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
    rng = np.random.default_rng(0)
    batch = max(1, BATCH // (briefing.n_agents * layout.space.shape[0]))

    def batches(length: int) -> list[np.ndarray]:
        return np.split(np.arange(length) % n_entries, range(batch, length, batch))

    table = np.vstack([answers(layout.write_entries(x, Received())) for x in batches(n_entries)])
    for entries in batches(max(LEAST_PROBES, PROBES * n_entries)):
        for part, received in _probes(briefing, layout, show_actions, len(entries), rng):
            probed = answers(layout.write_entries(entries, received))
            moved = (np.abs(probed - table[entries]) > validation.ROW_TOLERANCE).any(axis=(0, 2))
            if moved.any():
                raise NoExactValue(
                    f"policy of agent {moved.argmax()}: its answer depends on {part}. Only a function of the state has "
                    "an exact value; mamdp_env.evaluate scores any other, from episodes"
                )
    sizes = zip(layout.table_rows, briefing.n_actions, strict=True)
    return [table[: rows.size, agent, :n].reshape(*rows.shape, n) for agent, (rows, n) in enumerate(sizes)]


def _probes(
    briefing: Briefing, layout: ObservationLayout, show_actions: bool, n_copies: int, rng: np.random.Generator
) -> Iterator[tuple[str, Received]]:
    """Yield things that the agents might hear: extreme ones, and random ones."""
    network = briefing.network
    shape = (n_copies, briefing.n_agents)
    share = rng.uniform(-0.25, 1.25, (n_copies, 1)).clip(0, 1)
    heard = Received()  # each part joins the earlier ones, since a function may react only to two at once
    if show_actions and not network.is_server:
        heard = heard._replace(actions=rng.binomial(np.subtract(briefing.n_actions, 1), share))
        yield "its neighbours' last actions (if they were blank in training, pass show_actions=False)", heard
    if layout.message_size:
        heard = heard._replace(messages=rng.normal(0, 1000 ** share[..., None], (*shape, layout.message_size)))
        yield "its neighbours' messages", heard
    if not network.steady:
        heard = heard._replace(arrived=rng.random((n_copies, len(network.senders))) < share)
        yield "which links are up", heard
    if (largest := layout.largest_episodes) is not None:
        restarted = rng.random(shape) < share * largest[0]
        ratios = np.broadcast_to(share * largest[1] if briefing.off_policy else 1.0, shape)
        yield "how its last step ended", heard._replace(episodes=np.stack([restarted, ratios], axis=-1))
