"""The simulation of a `LocalProblem`, in which each agent's next state is drawn from a table of its own."""

from typing import NamedTuple

import numpy as np

from mamdp_env.compiling import Bound
from mamdp_env.environments.acting import end_to_end
from mamdp_env.environments.simulation import Simulation
from mamdp_env.environments.transitions import allowed, count_step, index
from mamdp_env.problems.local.observations import LocalLayout
from mamdp_env.problems.local.problem import LocalProblem
from mamdp_env.streams import TRANSITIONS, key_of, splitmix, uniform


class Tables(NamedTuple):
    """All agents' tables end to end, with a row for each neighbourhood's state and action."""

    cumulative: np.ndarray  # (rows, most states) running totals over the next state
    rewards: np.ndarray  # (rows,)
    starts: np.ndarray  # (rows, most states) running totals
    first_rows: np.ndarray  # (agents,)
    start_rows: np.ndarray  # (agents,)
    first_sights: np.ndarray  # these three are the layout's, but the strides span the actions too
    seen: np.ndarray
    strides: np.ndarray


class Copies(NamedTuple):
    """Where each copy stands. `play` and `restart` change it in place."""

    states: np.ndarray  # (copies, agents)
    cycles: np.ndarray  # (copies,) steps in this episode
    steps: np.ndarray  # (copies,) steps since the seed was set
    over: np.ndarray  # (copies,) whether the episode has ended
    stream: np.ndarray  # (2, copies) the key of each one's uniforms, and how many it has used
    rows: np.ndarray  # (agents,) room for one copy's rows
    chances: np.ndarray  # (agents,) and for its uniforms


class LocalSimulation(Simulation):
    """All agents move at once, each by the states that it saw."""

    problem: LocalProblem
    layout: LocalLayout

    def _loops(self) -> tuple[Bound, Bound]:
        problem = self.problem
        layout = self.layout
        cumulative, first_rows, distinct = end_to_end(problem.transitions, problem.rewards)
        starts, start_rows, _ = end_to_end(problem.starts)
        rewards = np.concatenate([problem.rewards[agent].ravel() for agent in distinct])
        strides = layout.strides * np.repeat(self._n_actions, np.diff(layout.first_sights))
        numbers = first_rows, start_rows, layout.first_sights, layout.seen, strides
        tables = Tables(cumulative, rewards, starts, *(array.astype(index) for array in numbers))
        self._stream = np.zeros((2, self.n_copies), np.uint64)
        room = np.zeros(problem.n_agents, index), np.zeros(problem.n_agents)
        copies = Copies(self.states, self.cycles, self.steps, self.over, self._stream, *room)
        return Bound(restart, HELPERS, tables, copies), Bound(play, HELPERS, tables, copies)

    def _seed(self, copy: int, seed: int) -> None:
        self._stream[:, copy] = key_of(seed, TRANSITIONS), np.uint64(0)


def draw_states(cumulative: np.ndarray, copies: Copies, copy: int) -> None:
    """Draw each agent's state from its row of running totals, which `copies.rows` names."""
    key = copies.stream[0, copy]
    drawn = copies.stream[1, copy]
    rows, chances, states = copies.rows, copies.chances, copies.states[copy]
    for agent in range(len(rows)):  # a loop of its own, so that it runs in SIMD lanes
        chances[agent] = uniform(key, drawn + np.uint64(agent))
    for agent in range(len(rows)):
        states[agent] = cumulative[rows[agent], 0] <= chances[agent]
    for state in range(1, cumulative.shape[1] - 1):
        for agent in range(len(rows)):
            states[agent] += cumulative[rows[agent], state] <= chances[agent]
    copies.stream[1, copy] = drawn + np.uint64(len(rows))


def restart(tables: Tables, copies: Copies, copy: int) -> None:
    """Begin an episode in one copy."""
    for agent in range(len(copies.rows)):
        copies.rows[agent] = tables.start_rows[agent]
    draw_states(tables.starts, copies, copy)
    copies.cycles[copy] = 0
    copies.over[copy] = False


def play(
    tables: Tables,
    copies: Copies,
    n_actions: np.ndarray,
    max_cycles: int,
    actions: np.ndarray,
    rewards: np.ndarray,
    flags: np.ndarray,
) -> bool:
    """Take one step, as `transitions.play` does for a problem with one table."""
    n_copies, n_agents = actions.shape
    if not allowed(actions, n_actions):
        return False

    for copy in range(n_copies):
        if copies.over[copy]:
            restart(tables, copies, copy)
        else:
            states = copies.states[copy]
            sight = index(0)
            for agent in range(n_agents):
                row = tables.first_rows[agent] + index(actions[copy, agent])
                while sight < tables.first_sights[agent + 1]:
                    row += tables.strides[sight] * index(states[tables.seen[sight]])
                    sight += index(1)
                copies.rows[agent] = row
                rewards[copy, agent] = tables.rewards[row]
            draw_states(tables.cumulative, copies, copy)
            count_step(copies, copy, False, max_cycles, flags)
    return True


HELPERS = (splitmix, uniform, allowed, count_step, draw_states, restart)
