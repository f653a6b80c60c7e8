"""A user's policy, in any of its forms, as tables over the states."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from mamdp_env import inputs
from mamdp_env.observations import Layout
from mamdp_env.problem import Problem

PROBES = 8  # for each state and each part of an observation that the state does not fix
REPEATS = 4  # calls for one observation, which show up a function that draws random numbers
READS = {
    "its neighbours' last actions": "if they were blank in training, pass show_actions=False, as to parallel_env",
    "its neighbours' messages": "train with message_size=0",
    "which links are up": "train and score on a network without faults",
}


def tabulate(problem: Problem, policy: Any, show_actions: bool, message_size: int, dtype: Any) -> list[np.ndarray]:
    """Return one `(states or 1, actions)` table for each agent. The arguments are those of `Problem.with_policy`."""
    if problem.model.n_summaries == 1:
        raise ValueError(
            "policy: no agent has a choice here, since the policy is part of the chain; use Problem.from_tables, "
            "or replace(policy=...) on a problem from Gymnasium"
        )
    if isinstance(policy, Mapping):
        names = [f"agent_{agent}" for agent in range(problem.n_agents)]
        if absent := [name for name in names if name not in policy]:
            raise ValueError(f"policy: the dict has no key {absent[0]!r}; key it by the agents' names, or pass a list")
        policy = [policy[name] for name in names]
    if callable(policy):
        policy = [policy] * problem.n_agents
    elif not isinstance(policy, Sequence) or not any(callable(entry) or np.ndim(entry) == 2 for entry in policy):
        array = inputs.finite("policy", policy)
        policy = array if array.ndim == 3 else [array] * problem.n_agents
    if len(policy) != problem.n_agents:
        raise ValueError(f"policy: expected one for each of {problem.n_agents} agents, got {len(policy)}")
    if all(map(callable, policy)):
        layout = Layout(problem, inputs.count("message_size", message_size, least=0), dtype)
        return _ask(problem, policy, layout, functools.partial(_probes, problem, show_actions, message_size))
    if any(map(callable, policy)):
        raise ValueError("policy: give every agent a table, or every agent a function")
    tables = [inputs.finite("policy", table) for table in policy]
    for table in tables:
        if table.ndim != 2:
            raise ValueError(f"policy: expected a function or a table (states, actions), got shape {table.shape}")
    return tables


def _ask(problem: Problem, functions: Sequence[Callable], layout: Layout, probes: Callable) -> list[np.ndarray]:
    """Call each agent's function on every state, and refuse it if anything but the state changes its answer."""
    n_actions, rng = problem.model.n_actions.tolist(), np.random.default_rng(0)
    inputs.refuse_huge("policy", (problem.n_agents, problem.n_states, max(n_actions)))
    tables = [np.full((problem.n_states, n), 1 / n) for n in n_actions]
    answers: dict[tuple, np.ndarray] = {}  # agents that share a function mostly share observations too

    def answer(agent: int, state: int, observation: np.ndarray) -> np.ndarray:
        key = id(functions[agent]), n_actions[agent], observation.tobytes()
        if key not in answers:
            name = f"policy (agent_{agent} in state {state})"
            shape, asked = (n_actions[agent],), (functions[agent](observation.copy()) for _ in range(REPEATS))
            chances, *again = (inputs.shaped(name, x, shape, "of probabilities, (actions,)") for x in asked)
            if np.abs(again - chances).max() > inputs.ROW_TOLERANCE:
                raise ValueError(f"{name}: its answer changes between calls; return the probabilities, not a sample")
            answers[key] = inputs.distributions(name, chances)
        return answers[key]

    for state in np.flatnonzero(~problem.terminal).tolist():
        answers.clear()
        for agent, observation in enumerate(layout.write(state)):
            tables[agent][state] = answer(agent, state, observation)
        for part, heard in probes(rng):
            for agent, observation in enumerate(layout.write(state, **heard)):
                if np.abs(answer(agent, state, observation) - tables[agent][state]).max() > inputs.ROW_TOLERANCE:
                    raise ValueError(
                        f"policy: agent_{agent}'s answer in state {state} depends on {part}, and only a function of "
                        f"the state has an exact value; {READS[part]}"
                    )
    return tables


def _probes(
    problem: Problem, show_actions: bool, message_size: int, rng: np.random.Generator
) -> Iterator[tuple[str, dict[str, np.ndarray]]]:
    """Yield things that the agents might hear, as arguments of `Layout.write`: extreme ones, and random ones."""
    (actions, messages, links), n_actions = READS, problem.model.n_actions
    for share in np.linspace(0, 1, PROBES):
        if show_actions:
            yield actions, {"actions": rng.binomial(n_actions - 1, share)}
        if message_size:
            yield messages, {"messages": rng.normal(0, 1000**share, (problem.n_agents, int(message_size)))}
        if not problem.network.steady:
            yield links, {"delivered": rng.random(len(problem.network.senders)) < share}
