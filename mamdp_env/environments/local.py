"""The simulation of a `LocalProblem`, in which each agent's next state is drawn from a table of its own."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mamdp_env.adapters import Observations
from mamdp_env.briefing import Briefing
from mamdp_env.compiling import Bound
from mamdp_env.environments.acting import Actor
from mamdp_env.environments.simulation import Reward, Simulation
from mamdp_env.environments.transitions import index, running_totals
from mamdp_env.lookup import TableBriefing
from mamdp_env.problems.local.observations import LocalLayout
from mamdp_env.problems.local.problem import LocalProblem
from mamdp_env.streams import TRANSITIONS, key_of, splitmix, uniform

if TYPE_CHECKING:
    from mamdp_env.environments.picture import Picture


class Tables(NamedTuple):
    """All agents' tables end to end, with a row for each neighbourhood's state and action."""

    cumulative: np.ndarray  # (rows, most states) running totals over the next state
    rewards: np.ndarray  # (rows,)
    first_rows: np.ndarray  # (agents,)
    starts: np.ndarray  # (agents, most states) running totals
    n_actions: np.ndarray  # (agents,)
    first_sights: np.ndarray  # these three are the layout's, but the strides span the actions too
    seen: np.ndarray
    strides: np.ndarray


class Copies(NamedTuple):
    """Where each copy stands. `play` and `restart` change it in place."""

    states: np.ndarray  # (copies, agents)
    cycles: np.ndarray  # (copies,) steps in this episode
    steps: np.ndarray  # (copies,) steps since the seed was set
    over: np.ndarray  # (copies,) whether the episode has ended
    keys: np.ndarray  # (copies,) of each one's stream of uniforms
    drawn: np.ndarray  # (copies,) how many it has used
    rows: np.ndarray  # (agents,) room for one copy's rows
    chances: np.ndarray  # (agents,) and for its uniforms


class LocalSimulation(Simulation):
    """All agents move at once, each by the states that it saw."""

    problem: LocalProblem
    layout: LocalLayout

    def __init__(
        self,
        problem: LocalProblem,
        layout: LocalLayout,
        n_copies: int,
        max_cycles: int,
        show_actions: bool,
        reward: Reward,
    ) -> None:
        super().__init__(problem, layout, n_copies, max_cycles, show_actions, reward)
        self.states = np.zeros((n_copies, problem.n_agents), np.int64)
        self.state_size = sum(problem.shape)
        self._state_places = np.cumsum([0, *problem.shape[:-1]])

        distinct, first_rows = _end_to_end(problem.transitions, problem.rewards)
        tables = Tables(
            cumulative=_totals([problem.transitions[agent] for agent in distinct]),
            rewards=np.concatenate([problem.rewards[agent].ravel() for agent in distinct]),
            first_rows=first_rows.astype(index),
            starts=_totals(problem.starts),
            n_actions=self._n_actions.astype(index),
            first_sights=layout.first_sights.astype(index),
            seen=layout.seen.astype(index),
            strides=(layout.strides * np.repeat(self._n_actions, np.diff(layout.first_sights))).astype(index),
        )
        over = np.zeros(n_copies, bool)
        keys, drawn = np.zeros((2, n_copies), np.uint64)
        rows = np.zeros(problem.n_agents, index)
        self._copies = Copies(self.states, self.cycles, self.steps, over, keys, drawn, rows, np.zeros(len(rows)))
        self._restart_one = Bound(restart, HELPERS, tables, self._copies)
        self._play_all = Bound(play, HELPERS, tables, self._copies)

    @functools.cached_property
    def briefing(self) -> Briefing:
        layout = self.layout
        distinct, first_rows = _end_to_end(self.problem.policies)
        totals = _totals([self.problem.policies[agent] for agent in distinct])
        policy = Actor(layout, functools.partial(_policy_totals, layout, totals, first_rows))
        return TableBriefing.of(self.problem.briefing, features=layout.features, policy=policy, lookup=layout)

    def observe_jointly(self) -> np.ndarray:
        return self.state()

    def state(self) -> np.ndarray:
        one_hot = np.zeros((self.n_copies, self.state_size), self.layout.space.dtype)
        np.put_along_axis(one_hot, self._state_places + self.states, 1, axis=1)
        return one_hot

    def _seed(self, copy: int, seed: int) -> None:
        self._copies.keys[copy] = key_of(seed, TRANSITIONS)
        self._copies.drawn[copy] = 0

    def _restart(self, copies: Sequence[int]) -> None:
        for copy in copies:
            self._restart_one(copy)

    def _play(self, actions: np.ndarray, rewards: np.ndarray, flags: np.ndarray) -> bool:
        return bool(self._play_all(self.max_cycles, actions, rewards, flags))

    def _new_picture(self) -> "Picture":
        from mamdp_env.environments.picture import LocalPicture

        return LocalPicture(self.problem)


def _end_to_end(*kinds: Sequence[np.ndarray]) -> tuple[list[int], np.ndarray]:
    """Return agents that between them have all the distinct tables, and where each agent's rows begin among theirs."""
    owners: dict[tuple[int, ...], int] = {}
    owner = [owners.setdefault(tuple(map(id, own)), agent) for agent, own in enumerate(zip(*kinds, strict=True))]
    distinct = list(owners.values())
    first_rows = np.cumsum([0, *(kinds[0][agent][..., 0].size for agent in distinct)])
    return distinct, first_rows[np.searchsorted(distinct, owner)]


def _totals(tables: Sequence[np.ndarray]) -> np.ndarray:
    """Return the running totals of all the tables' distributions, as rows of one width."""
    rows = [table.reshape(-1, table.shape[-1]) for table in tables]
    padded = np.zeros((sum(map(len, rows)), max(part.shape[1] for part in rows)))
    for part, end in zip(rows, np.cumsum(list(map(len, rows))), strict=True):
        padded[end - len(part) : end, : part.shape[1]] = part
    return running_totals(padded)


def _policy_totals(layout: LocalLayout, totals: np.ndarray, first_rows: np.ndarray, seen: Observations) -> np.ndarray:
    return totals.take(first_rows + layout.rows(layout.features(seen)), axis=0)


def draw_states(cumulative: np.ndarray, copies: Copies, copy: int) -> None:
    """Draw each agent's state from its row of running totals, which `copies.rows` names."""
    key = copies.keys[copy]
    drawn = copies.drawn[copy]
    rows, chances, states = copies.rows, copies.chances, copies.states[copy]
    for agent in range(len(rows)):  # a loop of its own, so that it runs in SIMD lanes
        chances[agent] = uniform(key, drawn + np.uint64(agent))
    for agent in range(len(rows)):
        states[agent] = cumulative[rows[agent], 0] <= chances[agent]
    for state in range(1, cumulative.shape[1] - 1):
        for agent in range(len(rows)):
            states[agent] += cumulative[rows[agent], state] <= chances[agent]
    copies.drawn[copy] = drawn + np.uint64(len(rows))


def restart(tables: Tables, copies: Copies, copy: int) -> None:
    """Begin an episode in one copy."""
    for agent in range(len(copies.rows)):
        copies.rows[agent] = agent
    draw_states(tables.starts, copies, copy)
    copies.cycles[copy] = 0
    copies.over[copy] = False


def play(
    tables: Tables, copies: Copies, max_cycles: int, actions: np.ndarray, rewards: np.ndarray, flags: np.ndarray
) -> bool:
    """Take one step, as `transitions.play` does for a problem with one table."""
    n_copies, n_agents = actions.shape
    allowed: bool | np.bool_ = True
    for copy in range(n_copies):
        for agent in range(n_agents):
            allowed &= index(actions[copy, agent]) < tables.n_actions[agent]
    if not allowed:
        return False

    for copy in range(n_copies):
        if copies.over[copy]:
            restart(tables, copies, copy)
            for agent in range(n_agents):
                rewards[copy, agent] = 0.0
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
            copies.cycles[copy] += 1
            copies.steps[copy] += 1
            copies.over[copy] = copies.cycles[copy] >= max_cycles
        flags[0, copy] = False
        flags[1, copy] = copies.over[copy]
    return True


HELPERS = (splitmix, uniform, draw_states, restart)
