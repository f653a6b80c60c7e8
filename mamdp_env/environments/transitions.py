"""The one transition on arrays, and the compiled loops around it: the sampler's, and the environments'.

A *walker* is what has a state: the whole team where that is shared, and else one agent. In each step every walker owns
two uniforms, one for a start and one for an outcome, so a seed gives the same samples in every loop.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from mamdp_env.problems.process import Process

START, OUTCOME = range(2)
CACHED_CELLS = 2**17

# An unsigned index spares Numba its test for a negative one, which would cost these loops a third of their speed.
index = np.uintp


class Categorical(NamedTuple):
    """Rows of probabilities, from which `draw` takes an entry in constant time.

    Each row cuts [0, 1) into equal cells, and `guide` holds the entry in whose interval each cell begins.
    """

    cumulative: np.ndarray  # (entries,), the running totals within each row, which end on exactly 1
    guide: np.ndarray  # (rows * cells + 1,)
    n_cells: int

    @classmethod
    def of_sparse(cls, cumulative: np.ndarray, row: np.ndarray) -> "Categorical":
        """Take each entry's running total and row."""
        n_rows = int(row[-1]) + 1
        width = len(row) / n_rows
        n_cells = 2 ** math.ceil(math.log2(np.clip(CACHED_CELLS / n_rows, width, 16 * width)))
        first_cell_after = row * n_cells + np.ceil(cumulative * n_cells).astype(np.int64)
        return cls(cumulative, np.cumsum(np.bincount(first_cell_after), dtype=np.uint32), n_cells)

    @classmethod
    def of_dense(cls, probabilities: np.ndarray) -> "Categorical":
        """Take distributions along the last axis."""
        row = np.arange(probabilities.size) // probabilities.shape[-1]
        return cls.of_sparse(running_totals(probabilities).ravel(), row)


class Dynamics(NamedTuple):
    """A problem's model, in the flat form that the loops read."""

    outcomes: Categorical  # a row for each chain, state and summary
    starts: Categorical  # a row for each walker, or one for all
    next_state: np.ndarray
    reward_row: np.ndarray
    rewards: np.ndarray
    action_rewards: np.ndarray  # (states or 1, agents, actions); empty where there are none
    strides: np.ndarray
    terminal: np.ndarray
    n_summaries: int
    chain_stride: int  # from one walker's rows to the next one's; 0 where they share them
    start_stride: int

    @classmethod
    def of(cls, problem: Process, start: np.ndarray) -> "Dynamics":
        """Take the distribution that episodes start from, `(states,)` or `(walkers, states)`."""
        model = problem.model
        action_rewards = np.zeros((0, 0, 0)) if model.action_rewards is None else model.action_rewards
        return cls(
            outcomes=Categorical.of_sparse(model.cumulative, model.row),
            starts=Categorical.of_dense(start),
            next_state=model.next_state,
            reward_row=model.reward_row,
            rewards=model.rewards,
            action_rewards=np.ascontiguousarray(action_rewards.swapaxes(0, 1)),
            strides=model.strides,
            terminal=problem.terminal,
            n_summaries=model.n_summaries,
            chain_stride=model.n_states * model.n_summaries * (model.n_chains > 1),
            start_stride=start.ndim - 1,
        )


class Behavior(NamedTuple):
    """The policy that the sampler follows, as flat tables over `(agents or 1, states or 1, actions)`."""

    actions: Categorical
    ratios: np.ndarray
    agent_stride: int
    state_stride: int
    n_actions: int

    @classmethod
    def of(cls, problem: Process) -> "Behavior":
        """Take the problem's behaviour."""
        n_tables, n_states, n_actions = shape = problem.ratios.shape
        return cls(
            actions=Categorical.of_dense(np.broadcast_to(problem.behavior, shape)),
            ratios=problem.ratios.ravel(),
            agent_stride=n_states * (n_tables > 1),
            state_stride=int(n_states > 1),
            n_actions=n_actions,
        )


class Copies(NamedTuple):
    """Where each copy of an environment stands. `play` and `restart` change it in place."""

    states: np.ndarray  # (copies, walkers)
    cycles: np.ndarray  # (copies,) steps in this episode; 0 just after a reset
    steps: np.ndarray  # (copies,) steps since the seed was set
    over: np.ndarray  # (copies,) whether the episode has ended
    restarted: np.ndarray  # (copies, walkers): an agent's own episode ended in the last step, and it began another
    uniforms: np.ndarray  # (copies, rows, walkers, 2), drawn ahead
    cursors: np.ndarray  # (copies,) the row of uniforms for the next step


def running_totals(probabilities: np.ndarray) -> np.ndarray:
    """Return totals along the last axis that end on exactly 1, so that nothing impossible is ever drawn."""
    totals = np.cumsum(probabilities, axis=-1)
    return totals / totals[..., -1:]


def draw(categorical: Categorical, row: int, uniform: float) -> int:
    """Return the entry of this row whose interval holds `uniform`."""
    cell = index(row * categorical.n_cells + int(uniform * categorical.n_cells))
    entry = np.int64(categorical.guide[cell])
    entry += categorical.cumulative[index(entry)] <= uniform  # one boundary in a cell is common, so it takes no branch
    if categorical.cumulative[index(entry)] <= uniform:
        last = np.int64(categorical.guide[cell + index(1)])
        while entry < last:
            middle = (entry + last) >> 1
            entry, last = (middle + 1, last) if categorical.cumulative[middle] <= uniform else (entry, middle)
    return entry


def starting_state(dynamics: Dynamics, walker: int, uniform: float) -> int:
    """Draw the first state of an episode."""
    row = walker * dynamics.start_stride
    return draw(dynamics.starts, row, uniform) - row * len(dynamics.terminal)


def transition(dynamics: Dynamics, walker: int, state: int, summary: int, uniform: float) -> tuple[int, int]:
    """Draw what follows a state and a summary of the actions: the next state, and the row of rewards."""
    row = walker * dynamics.chain_stride + state * dynamics.n_summaries + summary
    outcome = index(draw(dynamics.outcomes, row, uniform))
    return dynamics.next_state[outcome], dynamics.reward_row[outcome]


def fill_rewards(dynamics: Dynamics, state: int, actions: np.ndarray, reward_row: int, rewards: np.ndarray) -> None:
    """Fill in `rewards` `(agents,)` for a transition of a shared state."""
    by_outcome = dynamics.rewards[index(reward_row)]
    if len(dynamics.action_rewards):
        by_action = dynamics.action_rewards[index(min(state, len(dynamics.action_rewards) - 1))]
        for agent in range(len(rewards)):
            rewards[agent] = by_outcome[agent] + by_action[agent, index(actions[agent])]
    else:
        for agent in range(len(rewards)):
            rewards[agent] = by_outcome[agent]


def walk(
    dynamics: Dynamics,
    behavior: Behavior,
    uniforms: np.ndarray,
    choices: np.ndarray | None,
    states: np.ndarray,
    next_states: np.ndarray,
    reward_rows: np.ndarray | None,
    current: np.ndarray | None,
    ratios: np.ndarray | None,
    rewards: np.ndarray | None,
) -> None:
    """Follow the behaviour, with `uniforms` `(steps, walkers, 2)`. The code for what is None is compiled away.

    Parameters
    ----------
    states, next_states, reward_rows : (steps, walkers)
        They are filled in. The last is None where it would equal the first.
    current : (walkers,), or None for independent samples
        The states to go on from, or -1 for a new episode. It is kept up to date.
    choices : (steps, agents), or None if no agent has a choice
        Uniforms, each of which is replaced by the action that it draws.
    ratios : (steps, walkers), or None on policy
    rewards : (steps, agents), or None unless the actions themselves pay
        Both are filled in.
    """
    n_steps, n_walkers, _ = uniforms.shape
    for step in range(n_steps):
        if current is None:  # two short loops keep all their values in registers
            for walker in range(n_walkers):
                states[step, walker] = starting_state(dynamics, walker, uniforms[step, walker, START])
        for walker in range(n_walkers):  # the walkers' steps are independent, so the processor overlaps them
            state = states[step, walker] if current is None else current[walker]
            if current is not None and state < 0:
                state = starting_state(dynamics, walker, uniforms[step, walker, START])
            summary = 0
            if choices is not None:
                for agent in range(walker, choices.shape[1] if n_walkers == 1 else walker + 1):
                    row = agent * behavior.agent_stride + state * behavior.state_stride
                    chosen = draw(behavior.actions, row, choices[step, index(agent)])
                    choices[step, index(agent)] = action = chosen - row * behavior.n_actions
                    summary += action * dynamics.strides[index(agent)]
                    if ratios is not None:
                        ratios[step, walker] = behavior.ratios[index(chosen)]
            following, reward_row = transition(dynamics, walker, state, summary, uniforms[step, walker, OUTCOME])
            if rewards is not None and choices is not None:
                fill_rewards(dynamics, state, choices[step], reward_row, rewards[step])
            states[step, walker] = state
            next_states[step, walker] = following
            if reward_rows is not None:
                reward_rows[step, walker] = reward_row
            if current is not None:
                current[walker] = -1 if dynamics.terminal[index(following)] else following


def allowed(actions: np.ndarray, n_actions: np.ndarray) -> bool | np.bool_:
    """Tell whether all of `actions` `(copies, agents)` lie in their spaces."""
    inside: bool | np.bool_ = True
    for copy in range(len(actions)):
        for agent in range(len(n_actions)):
            inside &= index(actions[copy, agent]) < index(n_actions[agent])
    return inside


def count_step(copies: Any, copy: int, terminated: bool, max_cycles: int, flags: np.ndarray) -> None:
    """Count a step of one copy, of any kind of problem, and fill in its flags."""
    copies.cycles[copy] += 1
    copies.steps[copy] += 1
    copies.over[copy] = over = terminated or copies.cycles[copy] >= max_cycles
    flags[0, copy] = terminated
    flags[1, copy] = over and not terminated


def restart(dynamics: Dynamics, copies: Copies, copy: int) -> None:
    """Begin an episode in one copy."""
    if copies.cycles[copy] == 0:  # a reset has already used this row's starts
        copies.cursors[copy] += 1
    for walker in range(copies.states.shape[1]):
        uniform = copies.uniforms[copy, copies.cursors[copy], walker, START]
        copies.states[copy, walker] = starting_state(dynamics, walker, uniform)
        copies.restarted[copy, walker] = False
    copies.cycles[copy] = 0
    copies.over[copy] = False


def play(
    dynamics: Dynamics,
    copies: Copies,
    shared_state: bool,
    n_actions: np.ndarray,
    max_cycles: int,
    actions: np.ndarray,
    rewards: np.ndarray,
    flags: np.ndarray,
) -> bool:
    """Take one step with `actions` `(copies, agents)`; a copy whose episode is over is reset instead.

    It fills in `rewards` `(copies, agents)` and `flags` `(2, copies)`, for terminated and truncated, which come as
    zeros. It returns false, and changes nothing, if an action is outside its space.
    """
    n_copies, n_agents = actions.shape
    if not allowed(actions, n_actions):
        return False

    for copy in range(n_copies):
        if copies.over[copy]:
            restart(dynamics, copies, copy)
            continue
        cursor = index(copies.cursors[copy])
        terminated = False
        if shared_state:
            state = copies.states[copy, 0]
            summary = 0
            for agent in range(n_agents):
                summary += actions[copy, agent] * dynamics.strides[agent]
            following, reward_row = transition(dynamics, 0, state, summary, copies.uniforms[copy, cursor, 0, OUTCOME])
            fill_rewards(dynamics, state, actions[copy], reward_row, rewards[copy])
            copies.states[copy, 0] = following
            terminated = dynamics.terminal[index(following)]
        else:
            for agent in range(n_agents):
                state = copies.states[copy, agent]
                action = actions[copy, agent]
                uniform = copies.uniforms[copy, cursor, agent, OUTCOME]
                following, reward_row = transition(dynamics, agent, state, action, uniform)
                rewards[copy, agent] = dynamics.rewards[index(reward_row), agent]
                ends = dynamics.terminal[index(following)]
                if ends:
                    following = starting_state(dynamics, agent, copies.uniforms[copy, cursor + index(1), agent, START])
                copies.states[copy, agent] = following
                copies.restarted[copy, agent] = ends
        copies.cursors[copy] += 1
        count_step(copies, copy, terminated, max_cycles, flags)
    return True


HELPERS = (draw, starting_state, transition, fill_rewards, allowed, count_step, restart)
