"""A user's policy, in any of its forms, as tables over the states."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from mamdp_env import validation
from mamdp_env.briefing import agent_names
from mamdp_env.labels import Labels, arranged
from mamdp_env.problems.observations import Received, TabularLayout
from mamdp_env.problems.process import Process

PolicyFunction = Callable[[np.ndarray], ArrayLike]
OnePolicy = ArrayLike | PolicyFunction
PolicyLike = OnePolicy | Sequence[OnePolicy] | Mapping[str, OnePolicy]

PROBES = 8  # for each state and each part of an observation that the state does not fix
REPEATS = 4  # calls for one observation, which show up a function that draws random numbers
REMEDIES = {
    "its neighbours' last actions": "if they were blank in training, pass show_actions=False, as to parallel_env",
    "its neighbours' messages": "train with message_size=0",
    "which links are up": "train and score on a network without faults",
    "how its last step ended": "hide the observation's last two entries from it",
}


def tabulate(
    problem: Process, policy: PolicyLike, show_actions: bool, message_size: int, dtype: DTypeLike
) -> list[np.ndarray]:
    """Return one `(states or 1, actions)` table for each agent. The arguments are those of `Problem.with_policy`."""
    if problem.model.n_summaries == 1:
        raise ValueError(
            "policy: no agent has a choice here, since the policy is part of the chain; use Problem.from_tables, "
            "or replace(policy=...) on a problem from Gymnasium"
        )
    policies = _one_each(policy, problem)
    functions = [policy for policy in policies if callable(policy)]
    if len(functions) == len(policies):
        layout = TabularLayout(problem, validation.count("message_size", message_size, least=0), dtype)
        return _ask(problem, functions, layout, functools.partial(_probes, problem, show_actions, message_size))
    if functions:
        raise ValueError("policy: give every agent a table, or every agent a function")
    tables = [_as_array(table, problem) for table in policies]
    for table in tables:
        if table.ndim != 2:
            raise ValueError(f"policy: expected a function or a table (states, actions), got shape {table.shape}")
    return tables


def _one_each(policy: PolicyLike, problem: Process) -> Sequence[OnePolicy]:
    n_agents = problem.n_agents
    if callable(policy):
        return [policy] * n_agents
    if isinstance(policy, Mapping):
        names = agent_names(n_agents)
        if absent := [name for name in names if name not in policy]:
            raise ValueError(f"policy: the dict has no key {absent[0]!r}; key it by the agents' names, or pass a list")
        return [policy[name] for name in names]
    if isinstance(policy, Sequence) and any(callable(entry) or np.ndim(entry) == 2 for entry in policy):
        policies = list(policy)
    else:
        array = _as_array(policy, problem)
        policies = list(array) if array.ndim == 3 else [array] * n_agents
    if len(policies) != n_agents:
        raise ValueError(f"policy: expected one for each of {n_agents} agents, got {len(policies)}")
    return policies


def _as_array(table: object, problem: Process) -> np.ndarray:
    return validation.finite("policy", arranged("policy", table, problem.state_labels, Labels("actions")))


def _ask(
    problem: Process,
    functions: Sequence[PolicyFunction],
    layout: TabularLayout,
    probes: Callable[[np.random.Generator], Iterator[tuple[str, Received]]],
) -> list[np.ndarray]:
    """Call each agent's function on every state, and refuse it if anything but the state changes its answer."""
    n_actions = problem.model.n_actions.tolist()
    rng = np.random.default_rng(0)
    validation.refuse_huge("policy", (problem.n_agents, problem.n_states, max(n_actions)))
    tables = [np.full((problem.n_states, n), 1 / n) for n in n_actions]
    answers: dict[tuple[int, int, bytes], np.ndarray] = {}  # agents that share a function mostly share observations

    def answer(agent: int, state: int, observation: np.ndarray) -> np.ndarray:
        key = id(functions[agent]), n_actions[agent], observation.tobytes()
        if key not in answers:
            name = f"policy (agent_{agent} in state {state})"
            asked = (functions[agent](observation.copy()) for _ in range(REPEATS))
            first, *again = (
                validation.shaped(name, x, (n_actions[agent],), "of probabilities, (actions,)") for x in asked
            )
            if np.abs(again - first).max() > validation.ROW_TOLERANCE:
                raise ValueError(f"{name}: its answer changes between calls; return the probabilities, not a sample")
            answers[key] = validation.distributions(name, first)
        return answers[key]

    for state in np.flatnonzero(~problem.terminal).tolist():
        answers.clear()
        states = np.full((1, 1 if problem.shared_state else problem.n_agents), state)
        for agent, observation in enumerate(layout.write(states, Received())[0]):
            tables[agent][state] = answer(agent, state, observation)
        for part, received in probes(rng):
            for agent, observation in enumerate(layout.write(states, received)[0]):
                if np.abs(answer(agent, state, observation) - tables[agent][state]).max() > validation.ROW_TOLERANCE:
                    raise ValueError(
                        f"policy: agent_{agent}'s answer in state {state} depends on {part}, and only a function of "
                        f"the state has an exact value; {REMEDIES[part]}"
                    )
    return tables


def _probes(
    problem: Process, show_actions: bool, message_size: int, rng: np.random.Generator
) -> Iterator[tuple[str, Received]]:
    """Yield things that the agents might hear: extreme ones, and random ones."""
    (actions, messages, links, episodes) = REMEDIES
    n_agents = problem.n_agents
    for share in np.linspace(0, 1, PROBES):
        if show_actions and not problem.network.is_server:
            yield actions, Received(actions=rng.binomial(problem.model.n_actions - 1, share)[None])
        if message_size:
            yield messages, Received(messages=rng.normal(0, 1000**share, (1, n_agents, int(message_size))))
        if not problem.network.steady:
            yield links, Received(arrived=rng.random((1, len(problem.network.senders))) < share)
        if not problem.shared_state:
            restarted = rng.random((1, n_agents)) < share * problem.terminal.any()
            ratios = np.full((1, n_agents), share * problem.briefing.max_ratio if problem.off_policy else 1.0)
            yield episodes, Received(episodes=np.stack([restarted, ratios], axis=-1))
