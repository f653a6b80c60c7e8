"""The expectation of a function of the next joint state, with no matrix over the joint states.

The agents move independently, given the state, so their next states can be summed out a few agents at a time. Each
such step is one batch of matrix products. Its cost is the joint states times about 2 to the graph's width.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from mamdp_env.problems.local.problem import LocalProblem

Axis = tuple[str, int]  # "state", "action" or "next", and the agent

MOST_SUMMED = 32  # next states in one step. More would save passes over memory, but cost more arithmetic.
MAX_FACTOR = 2**14


class Step(NamedTuple):
    """Agents whose next states are summed out together."""

    agents: list[int]
    shared: list[Axis]  # what their moves depend on, and the table already does
    added: list[Axis]  # what it does not yet
    summed: list[Axis]
    rest: list[Axis]


class Contraction:
    """A plan for E[V(s′) | s], or with `actions` for E[V(s′) | s, a]. Making it is cheap, and tells its cost."""

    def __init__(self, problem: LocalProblem, actions: bool) -> None:
        agents = range(problem.n_agents)
        self._scopes = [[("state", j) for j in problem.scopes[i]] + [("action", i)] * actions for i in agents]
        self._sizes = {(kind, i): problem.shape[i] for kind in ("state", "next") for i in agents}
        self._sizes |= {("action", i): problem.n_actions[i] for i in agents}
        self._first = self._real(("next", i) for i in agents)
        self._last = self._real((kind, i) for kind in ["state"] + ["action"] * actions for i in agents)

        self._steps: list[Step] = []
        axes = self._first
        left = set(agents)
        while left:
            step = self._step(axes, [])
            while left:
                grown = min((self._step(axes, [*step.agents, agent]) for agent in sorted(left)), key=self._result_size)
                factor = self._size(grown.shared + grown.added + grown.summed)
                if step.agents and (self._size(grown.summed) > MOST_SUMMED or factor > MAX_FACTOR):
                    break
                step = grown
                left -= set(step.agents)
            self._steps.append(step)
            axes = step.shared + step.added + step.rest
        #: The most numbers that one table holds.
        self.size = max(map(self._result_size, self._steps))

    def expectation(self, tables: Sequence[np.ndarray]) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function from values `(joint states,)` to their expectation under each agent's transitions.

        Its result is flat, over the joint states and then any actions.
        """
        factors = []
        for step in self._steps:
            axes = step.shared + step.added + step.summed
            parts = [self._spread(tables[i], [*self._scopes[i], ("next", i)], axes) for i in step.agents]
            product = np.ascontiguousarray(math.prod(parts))
            factors.append(product.reshape(self._size(step.shared), self._size(step.added), -1))
        # Fresh memory for each step would take longer than the arithmetic.
        arranged, result = np.empty((2, max(self.size, self._size(self._first))))

        def expect(table: np.ndarray) -> np.ndarray:
            axes = self._first
            for step, factor in zip(self._steps, factors, strict=True):
                table = self._spread(table, axes, step.shared + step.summed + step.rest)
                operand = arranged[: table.size].reshape(len(factor), factor.shape[2], -1)
                np.copyto(operand.reshape(table.shape), table)
                table = result[: self._result_size(step)].reshape(*factor.shape[:2], -1)
                np.matmul(factor, operand, out=table)
                axes = step.shared + step.added + step.rest
            return self._spread(table, axes, self._last).flatten()

        return expect

    def total(self, tables: Iterable[np.ndarray]) -> np.ndarray:
        """Return the sum of a table for each agent, laid out as `expectation` is."""
        total = np.zeros(())
        for table, scope in zip(tables, self._scopes, strict=True):
            total = total + self._spread(table, scope, self._last)
        return total.ravel()

    def _step(self, axes: list[Axis], agents: list[int]) -> Step:
        given = self._real(dict.fromkeys(axis for agent in agents for axis in self._scopes[agent]))
        summed = [axis for axis in axes if axis[0] == "next" and axis[1] in agents]
        shared = [axis for axis in axes if axis in given]
        added = [axis for axis in given if axis not in axes]
        return Step(agents, shared, added, summed, [axis for axis in axes if axis not in shared + summed])

    def _spread(self, table: np.ndarray, axes: list[Axis], onto: list[Axis]) -> np.ndarray:
        """Return a view of a table over `axes` that broadcasts over the axes `onto`."""
        axes = self._real(axes)
        table = table.reshape([self._sizes[axis] for axis in axes])
        table = table.transpose([axes.index(axis) for axis in onto if axis in axes])
        return np.expand_dims(table, [place for place, axis in enumerate(onto) if axis not in axes])

    def _real(self, axes: Iterable[Axis]) -> list[Axis]:
        """Leave out the axes of length 1, since NumPy allows an array only 64."""
        return [axis for axis in axes if self._sizes[axis] > 1]

    def _size(self, axes: list[Axis]) -> int:
        return math.prod(self._sizes[axis] for axis in axes)

    def _result_size(self, step: Step) -> int:
        return self._size(step.shared + step.added + step.rest)
