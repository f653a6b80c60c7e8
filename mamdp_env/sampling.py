"""Transitions from a problem, in bulk. A seed gives the very samples that the environment would."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mamdp_env.briefing import Samples
from mamdp_env.problem import Problem
from mamdp_env.streams import ACTIONS, TRANSITIONS, stream

GUIDE_CELLS = 1024  # a table over this many equal parts of [0, 1) narrows the search for a start


def pick(cumulative: Any, first: int, count: int, uniform: float) -> int:
    """Return the place, among `count` from `first`, whose interval holds `uniform`."""
    while count > 8:
        half = count >> 1
        first += half * (cumulative[first + half - 1] <= uniform)
        count -= half
    passed = 0
    for place in range(first, first + count - 1):  # counting has no branch to mispredict
        passed += cumulative[place] <= uniform
    return first + passed


def walk(tables: tuple, state: int, uniforms: np.ndarray, choices: np.ndarray, path: tuple) -> int:
    """Fill in a path from uniforms drawn beforehand, and return the state to go on from, or -1 for a new episode.

    `uniforms` is `(steps, 2)`, for a start and an outcome. `choices` is `(steps, agents that choose)`, and each of its
    uniforms is replaced by the action. This is plain Python that Numba can compile.
    """
    starts, start_cumulative, guide, policy_cumulative, strides, n_summaries = tables[:6]
    row_starts, cumulative, next_state, reward_row, discount, ends = tables[6:]
    states, next_states, reward_rows, discounts, firsts = path
    for step in range(len(uniforms)):
        firsts[step] = state < 0
        if state < 0:
            cell = int(uniforms[step, 0] * GUIDE_CELLS)
            state = starts[pick(start_cumulative, guide[cell], guide[cell + 1] - guide[cell] + 1, uniforms[step, 0])]
        row = state * n_summaries
        for agent in range(choices.shape[1]):
            policy = policy_cumulative[agent, state % policy_cumulative.shape[1]]
            action = pick(policy, 0, len(policy), choices[step, agent])
            choices[step, agent] = action
            row += action * strides[agent]
        outcome = pick(cumulative, row_starts[row], row_starts[row + 1] - row_starts[row], uniforms[step, 1])
        following = next_state[outcome]
        states[step], next_states[step], reward_rows[step] = state, following, reward_row[outcome]
        discounts[step] = discount[following]
        state = -1 if ends[following] else following
    return state


def cumulative_policies(policies: np.ndarray) -> np.ndarray:
    """Return running totals over the actions that end on exactly 1, so that no impossible action is ever drawn."""
    totals = np.cumsum(policies, axis=-1)
    return totals / totals[..., -1:]


def cumulative_start(start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the states that can start an episode, and their running total of probability."""
    states = np.flatnonzero(start)
    return states, np.cumsum(start[states])


class Sampler:
    """Draws each seed's next transitions: independent ones from the weights `d`, or one long trajectory."""

    def __init__(self, problem: Problem, seeds: Sequence[int], independent: bool, walker: Callable = walk) -> None:
        model = problem.model
        self._problem, self._walk = problem, walker
        self._streams = [(stream(seed, TRANSITIONS), stream(seed, ACTIONS)) for seed in seeds]
        self._states = [-1] * len(seeds)
        self._choosers = problem.n_agents if model.n_summaries > 1 else 0
        starts, cumulative = cumulative_start(problem.visit_frequencies if independent else problem.start)
        self._tables = (
            *(starts, cumulative, cumulative[:-1].searchsorted(np.linspace(0, 1, GUIDE_CELLS + 1), "right")),
            *(cumulative_policies(problem.policies), model.strides, model.n_summaries),
            *(model.row_starts, model.cumulative, model.next_state, model.reward_row),
            problem.discount * ~problem.terminal,
            problem.terminal | independent,
        )

    @property
    def floats_a_step(self) -> int:
        """The memory that one seed's sample takes."""
        return 8 + 3 * self._choosers

    def draw(self, steps: int) -> Samples:
        model, shape = self._problem.model, (len(self._streams), steps)
        state, next_state, reward_row = np.empty((3, *shape), np.int64)
        discount, first = np.empty((2, *shape))
        choices = np.empty((*shape, self._choosers))
        for seed, (transitions, actions) in enumerate(self._streams):
            path = state[seed], next_state[seed], reward_row[seed], discount[seed], first[seed]
            uniforms = transitions.random((steps, 2)), actions.random(out=choices[seed])
            self._states[seed] = self._walk(self._tables, self._states[seed], *uniforms, path)
        rewards = model.rewards
        if model.action_rewards is not None:
            own = model.action_rewards[np.arange(self._choosers), choices.astype(np.int64)]
            rewards = (rewards[reward_row] + own).reshape(-1, self._choosers)
            reward_row = np.arange(len(rewards)).reshape(shape)
        return Samples(self._problem.features, rewards, state, next_state, reward_row, discount, first)
