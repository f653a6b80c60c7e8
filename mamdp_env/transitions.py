"""The one transition on arrays, and the compiled loops around it: the sampler's, and the environments'.

A *walker* is what has a state: the whole team where that is shared, and else one agent. In each step every walker owns
two uniforms, one for a start and one for an outcome, so a seed gives the same samples in every loop.
"""

from typing import NamedTuple

import numpy as np

from mamdp_env.process import Process

START, OUTCOME = range(2)
GUIDE_CELLS = 1024  # a table over this many equal parts of [0, 1) narrows the search for a start

# An unsigned index spares Numba its test for a negative one, which would cost these loops a third of their speed.
index = np.uintp


class Dynamics(NamedTuple):
    """A problem's model, in the flat form that the loops read. A stride is 0 where all walkers share one table."""

    row_starts: np.ndarray
    cumulative: np.ndarray
    next_state: np.ndarray
    reward_row: np.ndarray
    rewards: np.ndarray
    action_rewards: np.ndarray  # (states or 1, agents, actions); empty where there are none
    strides: np.ndarray
    terminal: np.ndarray
    start_cumulative: np.ndarray  # (walkers or 1) * states
    start_guide: np.ndarray  # (walkers or 1) * (cells + 1): the place in start_cumulative at which each cell begins
    n_summaries: int
    chain_stride: int
    outcome_span: int
    n_cells: int
    guide_stride: int
    start_span: int

    @classmethod
    def of(cls, problem: Process, start: np.ndarray) -> "Dynamics":
        """Take the distribution that episodes start from, `(states,)` or `(walkers, states)`."""
        model, starts = problem.model, running_totals(np.atleast_2d(start))
        n_cells = GUIDE_CELLS if len(starts) == 1 else GUIDE_CELLS // 16  # many guides must still fit in the cache
        edges = np.minimum(np.linspace(0, 1, n_cells + 1), np.nextafter(1, 0))
        guide = np.array([totals.searchsorted(edges, "right") for totals in starts])
        action_rewards = np.zeros((0, 0, 0)) if model.action_rewards is None else model.action_rewards
        return cls(
            row_starts=model.row_starts,
            cumulative=model.cumulative,
            next_state=model.next_state,
            reward_row=model.reward_row,
            rewards=model.rewards,
            action_rewards=np.ascontiguousarray(action_rewards.swapaxes(0, 1)),
            strides=model.strides,
            terminal=problem.terminal,
            start_cumulative=starts.ravel(),
            start_guide=(guide + model.n_states * np.arange(len(starts))[:, None]).ravel(),
            n_summaries=model.n_summaries,
            chain_stride=model.n_states * model.n_summaries * (model.n_chains > 1),
            outcome_span=span_of(np.diff(model.row_starts).max()),
            n_cells=n_cells,
            guide_stride=(n_cells + 1) * (len(starts) > 1),
            start_span=span_of(np.diff(guide).max() + 1),
        )


class Behavior(NamedTuple):
    """The policy that the sampler follows, as flat tables over `(agents or 1, states or 1, actions)`."""

    cumulative: np.ndarray
    ratios: np.ndarray
    agent_stride: int
    state_stride: int
    n_actions: int
    span: int

    @classmethod
    def of(cls, problem: Process) -> "Behavior":
        """Take the problem's behaviour."""
        n_tables, n_states, n_actions = shape = problem.ratios.shape
        return cls(
            cumulative=running_totals(np.broadcast_to(problem.behavior, shape)).ravel(),
            ratios=problem.ratios.ravel(),
            agent_stride=n_states * n_actions * (n_tables > 1),
            state_stride=n_actions * (n_states > 1),
            n_actions=n_actions,
            span=span_of(n_actions),
        )


class Path(NamedTuple):
    """What `walk` fills in, each as `(steps * walkers,)`. The last two are empty where they are not needed."""

    state: np.ndarray
    next_state: np.ndarray
    reward_row: np.ndarray
    discount: np.ndarray
    first: np.ndarray
    ratio: np.ndarray
    rewards: np.ndarray  # (steps * agents,), where the actions themselves pay


class Copies(NamedTuple):
    """Where each copy of an environment stands. `play` and `restart` change it in place."""

    states: np.ndarray  # (copies, walkers)
    restarted: np.ndarray  # (copies, walkers): an agent's own episode ended in the last step, and it began another
    cycles: np.ndarray  # (copies,) steps in this episode; 0 just after a reset
    steps: np.ndarray  # (copies,) steps since the seed was set
    over: np.ndarray  # (copies,) whether the episode has ended
    uniforms: np.ndarray  # (copies, rows, walkers, 2), drawn ahead
    cursors: np.ndarray  # (copies,) the row of uniforms for the next step


def running_totals(probabilities: np.ndarray) -> np.ndarray:
    """Return totals along the last axis that end on exactly 1, so that nothing impossible is ever drawn."""
    totals = np.cumsum(probabilities, axis=-1)
    return totals / totals[..., -1:]


def span_of(n_places: int) -> int:
    """Return the first leap of a binary search among this many places."""
    return 1 << int(n_places - 1).bit_length() >> 1


def pick(cumulative: np.ndarray, first: int, last: int, span: int, uniform: float) -> int:
    """Return the place from `first` to `last` whose interval holds `uniform`.

    Every search takes the same leaps, so that there is no branch to mispredict.
    """
    while span:
        probe = min(first + span - 1, last)
        first += span * (cumulative[index(probe)] <= uniform)
        span >>= 1
    return first


def starting_state(dynamics: Dynamics, walker: int, uniform: float) -> int:
    """Draw the first state of an episode."""
    cell = walker * dynamics.guide_stride + int(uniform * dynamics.n_cells)
    first, last = dynamics.start_guide[index(cell)], dynamics.start_guide[index(cell + 1)]
    place = pick(dynamics.start_cumulative, first, last, dynamics.start_span, uniform)
    return place - walker * len(dynamics.terminal) * (dynamics.guide_stride > 0)


def transition(dynamics: Dynamics, walker: int, state: int, summary: int, uniform: float) -> tuple[int, int]:
    """Draw what follows a state and a summary of the actions: the next state, and the row of rewards."""
    row = walker * dynamics.chain_stride + state * dynamics.n_summaries + summary
    first, end = dynamics.row_starts[index(row)], dynamics.row_starts[index(row + 1)]
    outcome = index(pick(dynamics.cumulative, first, end - 1, dynamics.outcome_span, uniform))
    return dynamics.next_state[outcome], dynamics.reward_row[outcome]


def reward(dynamics: Dynamics, agent: int, state: int, action: int, reward_row: int) -> float:
    """Return what one agent is paid for a transition."""
    paid = dynamics.rewards[index(reward_row), index(agent)]
    if len(dynamics.action_rewards):
        paid += dynamics.action_rewards[
            index(min(state, len(dynamics.action_rewards) - 1)), index(agent), index(action)
        ]
    return paid


def walk(
    dynamics: Dynamics,
    behavior: Behavior,
    discount: float,
    independent: bool,
    states: np.ndarray,
    uniforms: np.ndarray,
    choices: np.ndarray,
    path: Path,
) -> None:
    """Follow the behaviour from `states` `(walkers,)`, where -1 begins an episode, and leave there where to go on.

    `uniforms` is `(steps, walkers, 2)`. `choices` is `(steps, agents)`, or has no columns if no agent has a choice.
    Each of its uniforms is replaced by the action that it draws.
    """
    n_walkers, n_choosers = len(states), choices.shape[1]
    choosers_each = n_choosers // n_walkers
    for step in range(len(uniforms)):
        for walker in range(n_walkers):  # the walkers' steps are independent, so the processor overlaps them
            place, state = index(step * n_walkers + walker), states[walker]
            path.first[place] = state < 0
            if state < 0:
                state = starting_state(dynamics, walker, uniforms[step, walker, START])
            summary = 0
            for agent in range(walker * choosers_each, (walker + 1) * choosers_each):
                first = agent * behavior.agent_stride + state * behavior.state_stride
                last = first + behavior.n_actions - 1
                chosen = pick(behavior.cumulative, first, last, behavior.span, choices[step, index(agent)])
                choices[step, index(agent)] = chosen - first
                summary += (chosen - first) * dynamics.strides[index(agent)]
                if len(path.ratio):
                    path.ratio[place] = behavior.ratios[index(chosen)]
            following, reward_row = transition(dynamics, walker, state, summary, uniforms[step, walker, OUTCOME])
            if len(path.rewards):
                for agent in range(n_choosers):
                    action = int(choices[step, agent])
                    path.rewards[index(step * n_choosers + agent)] = reward(dynamics, agent, state, action, reward_row)
            ends = dynamics.terminal[index(following)]
            path.state[place], path.next_state[place], path.reward_row[place] = state, following, reward_row
            path.discount[place] = 0.0 if ends else discount
            if independent:
                states[walker] = -1
            else:
                states[walker] = -1 if ends else following


def restart(dynamics: Dynamics, copies: Copies, copy: int) -> None:
    """Begin an episode in one copy."""
    if copies.cycles[copy] == 0:  # a reset has already used this row's starts
        copies.cursors[copy] += 1
    for walker in range(copies.states.shape[1]):
        uniform = copies.uniforms[copy, copies.cursors[copy], walker, START]
        copies.states[copy, walker] = starting_state(dynamics, walker, uniform)
        copies.restarted[copy, walker] = False
    copies.cycles[copy], copies.over[copy] = 0, False


def play(
    dynamics: Dynamics,
    copies: Copies,
    shared_state: bool,
    max_cycles: int,
    n_actions: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    flags: np.ndarray,
) -> bool:
    """Take one step with `actions` `(copies, agents)`; a copy whose episode is over is reset instead.

    It fills in `rewards` `(copies, agents)` and `flags` `(2, copies)`, for terminated and truncated. It returns false,
    and changes nothing, if an action is outside its space.
    """
    n_copies, n_agents = actions.shape
    allowed = True
    for copy in range(n_copies):
        for agent in range(n_agents):
            allowed &= index(actions[copy, agent]) < index(n_actions[agent])
    if not allowed:
        return False

    for copy in range(n_copies):
        if copies.over[copy]:
            restart(dynamics, copies, copy)
            flags[0, copy] = flags[1, copy] = False
            for agent in range(n_agents):
                rewards[copy, agent] = 0.0
            continue
        cursor, terminated = index(copies.cursors[copy]), False
        if shared_state:
            state, summary = copies.states[copy, 0], 0
            for agent in range(n_agents):
                summary += actions[copy, agent] * dynamics.strides[agent]
            following, reward_row = transition(dynamics, 0, state, summary, copies.uniforms[copy, cursor, 0, OUTCOME])
            for agent in range(n_agents):
                rewards[copy, agent] = reward(dynamics, agent, state, actions[copy, agent], reward_row)
            copies.states[copy, 0], terminated = following, dynamics.terminal[index(following)]
        else:
            for agent in range(n_agents):
                state, action = copies.states[copy, agent], actions[copy, agent]
                uniform = copies.uniforms[copy, cursor, agent, OUTCOME]
                following, reward_row = transition(dynamics, agent, state, action, uniform)
                rewards[copy, agent] = reward(dynamics, agent, state, action, reward_row)
                ends = dynamics.terminal[index(following)]
                if ends:
                    following = starting_state(dynamics, agent, copies.uniforms[copy, cursor + index(1), agent, START])
                copies.states[copy, agent], copies.restarted[copy, agent] = following, ends
        copies.cursors[copy] += 1
        copies.cycles[copy] += 1
        copies.steps[copy] += 1
        truncated = copies.cycles[copy] >= max_cycles and not terminated
        flags[0, copy], flags[1, copy], copies.over[copy] = terminated, truncated, terminated or truncated
    return True


HELPERS = (pick, starting_state, transition, reward, restart)
