"""Watches whether a team's actions follow the policy whose value it is scored against."""

import math
import warnings
from collections.abc import Mapping
from typing import cast

import numpy as np
from pettingzoo.utils import BaseParallelWrapper

from learners import LearnerWarning
from mamdp_env import NetworkedMDP, Problem

FALSE_ALARM = 1e-6  # for each of the two tests, over a run of any length
MAX_CELLS = 256  # further states share their counts, which costs power but never gives a false alarm


class ActionAudit(BaseParallelWrapper):
    """Warns once the actions are far likelier under their own frequencies so far than under the policy.

    While a team follows the policy, that likelihood ratio is a martingale, so by Ville's inequality it ever passes 1/p
    with a probability of at most p. The product over all agents and states finds a small departure everywhere, and the
    largest factor a departure in one place.

    Parameters
    ----------
    env : NetworkedMDP
    """

    def __init__(self, env: NetworkedMDP) -> None:
        super().__init__(env)
        problem = cast(Problem, env.problem)
        n_actions = problem.behavior.shape[-1]
        self._policies = np.broadcast_to(problem.behavior, (problem.n_agents, problem.n_states, n_actions))
        self._agents = np.arange(problem.n_agents)
        cells = (problem.n_agents, min(problem.n_states, MAX_CELLS))
        self._counts = np.zeros((*cells, n_actions))
        self._log_ratios = np.zeros(cells)
        self._warned = False

    def step(self, actions: Mapping[str, int]) -> tuple[dict, dict, dict, dict, dict]:
        states = self.env.states.copy()
        outcome = self.env.step(actions)  # which checks the actions
        taken = np.array([actions[agent] for agent in self.env.possible_agents], int).ravel()
        if not self._warned and self._departs(states, taken):
            self._warned = True
            warnings.warn(
                "Its actions do not follow the problem's policy, so its errors are measured against the values of a "
                'policy that it never played. Act with briefing.policy, or declare family = "control".',
                LearnerWarning,
                stacklevel=2,
            )
        return outcome

    def _departs(self, states: np.ndarray, actions: np.ndarray) -> bool:
        expected = self._policies[self._agents, states, actions]
        if not expected.all():
            return True
        cells = self._agents, states % MAX_CELLS
        counts = self._counts[cells]
        frequency = (counts[self._agents, actions] + expected) / (counts.sum(axis=1) + 1)
        self._counts[(*cells, actions)] += 1
        self._log_ratios[cells] += np.log(frequency / expected)
        largest = self._log_ratios.max() - math.log(self._log_ratios.size)
        return max(self._log_ratios.sum(), largest) > -math.log(FALSE_ALARM)
