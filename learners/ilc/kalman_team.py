"""The team that estimates its disturbances with Kalman filters, and takes the model to be right."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from ilc_env.briefing import Briefing
from ilc_env.statistics import filled
from learners.ilc.exact.fleet_filter import FleetFilter, parts_of
from learners.ilc.exact.similarity import GRID
from learners.ilc.planner.planner import Planner
from learners.ilc.team import ILCTeam


class KalmanTeam(ILCTeam):
    """The team of `IndependentKalman` and `JointKalman`.

    Of the variables in `state`, `prior_mean` `(agents, lifted outputs)` is the one to set for a head start.
    `estimate`, `common` and `similarity` follow from the others.

    Parameters
    ----------
    name, briefing, planner
        As in `ILCTeam`.
    fleet_filter : FleetFilter
        Holds what the trials say about the disturbances.

    Examples
    --------
    >>> from ilc_env import Fleet
    >>> from learners import JointKalman
    >>> team = JointKalman(similarity=1).start(Fleet(3, disturbance_variance=1).briefing, state={"prior_mean": 2})
    >>> team.record(inputs=None, outputs=[[6.0], [6.0], [6.0]])
    >>> print(team.estimate[0], team.uncertainty[0])
    [5.] [0.5]
    """

    _VARIABLES: ClassVar[tuple[str, ...]] = (*ILCTeam._VARIABLES, "prior_mean", "trials", "restarts")

    def __init__(self, name: str, briefing: Briefing, planner: Planner, fleet_filter: FleetFilter) -> None:
        super().__init__(name, briefing, planner)
        self._filter = fleet_filter  # it sees y − Fu less the prior mean
        self._prior_mean = np.zeros((briefing.n_agents, briefing.lifted_outputs))
        self._trials = np.zeros((), dtype=int)
        self._restarts = np.zeros(briefing.n_agents, dtype=int)
        self._flagged: list[tuple[int, int]] = []

    @property
    def uncertainty(self) -> np.ndarray:
        """The standard deviation `(agents, lifted outputs)` of the error in `estimate`, at the similarity in use."""
        return np.sqrt(self._variance(self._inputs)).reshape(self.briefing.n_agents, -1)

    @property
    def similarity(self) -> np.ndarray:
        """The similarity in use, `(outputs,)`: the given one, or the mean of `similarity_belief`."""
        return self._filter.posterior.similarity.copy()

    @property
    def similarity_belief(self) -> tuple[np.ndarray, np.ndarray]:
        """A grid of similarities `(40,)`, and the probability that the trials give to each, `(outputs, 40)`."""
        return GRID.copy(), self._filter.similarity_belief(self._filter.posterior.pooled)

    @property
    def flagged_trials(self) -> list[tuple[int, int]]:
        """The `(agent, trial)` of every trial that was left out, both counted from 0."""
        return list(self._flagged)

    @property
    def flagged_agents(self) -> list[int]:
        """The agents that are so unlike the rest that they learn from the fleet, but the fleet not from them."""
        return np.flatnonzero(~self._filter.posterior.pooled).tolist()

    @property
    def restarts(self) -> dict[int, int]:
        """For each agent that changed for good, the trial from which it learned anew."""
        return {agent: int(trial) for agent, trial in enumerate(self._restarts) if trial}

    @property
    def notes(self) -> list[str]:
        """What was flagged, in sentences."""
        notes = [f"agent_{agent} is unlike the rest of the fleet, and was not pooled." for agent in self.flagged_agents]
        notes += [f"agent_{k} changed, and learned anew from trial {trial + 1}." for k, trial in self.restarts.items()]
        if self._flagged:
            agent, trial = self._flagged[0]
            count = len(self._flagged)
            notes.append(f"{count} runaway trial(s) were left out, the first being agent_{agent}'s trial {trial + 1}.")
        return notes

    @property
    def state(self) -> dict[str, np.ndarray]:
        state = super().state | self._filter.state
        state["estimate"] = self.estimate
        state["common"] = self._filter.posterior.common.ravel() + self._prior_mean.mean(axis=0)
        state["similarity"] = self.similarity
        state["flagged"] = np.array(self._flagged, dtype=int).reshape(-1, 2)
        return state

    def restore(self, state: Mapping[str, ArrayLike]) -> None:
        if "model" not in state:  # only some variables, and no evidence
            super().restore(state)
            return
        if not np.array_equal(state["model"], self._filter.assumptions):
            raise ValueError("state: it was learned under other variances or correlations; start from that briefing")
        if absent := [name for name in self._VARIABLES if name not in state]:
            raise ValueError(f"state: it has no {absent[0]!r}, so it was learned with another setting of robust")
        if parts_of(state, "model_error."):
            raise ValueError("state: its estimates rest on a learned model error, which needs robust=True")
        super().restore({name: state[name] for name in self._VARIABLES})
        self._filter.restore(state)
        self._flagged = [(int(agent), int(trial)) for agent, trial in np.asarray(state["flagged"])]

    def _learn(self, inputs: np.ndarray, outputs: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        residuals = residuals - self._prior_mean.reshape(self._shape)
        surprises = residuals - filled(self._filter.own_mean, 0)
        self._filter.record(residuals)
        self._trials += 1
        return surprises

    def _disturbances(self, inputs: np.ndarray) -> np.ndarray:
        return self._filter.posterior.disturbances + self._prior_mean.reshape(self._shape)

    def _forget(self, disturbances: np.ndarray) -> None:
        self._filter.forget(np.ones(len(disturbances), dtype=bool))
        self._prior_mean = disturbances

    def _variance(self, inputs: np.ndarray) -> np.ndarray:
        return self._filter.variance()
