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
    """The team of the paper's filters: `IndependentKalman()`, and `JointKalman` with a given similarity.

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

    _VARIABLES: ClassVar[tuple[str, ...]] = (*ILCTeam._VARIABLES, "prior_mean")

    def __init__(self, name: str, briefing: Briefing, planner: Planner, fleet_filter: FleetFilter) -> None:
        super().__init__(name, briefing, planner)
        self._filter = fleet_filter  # it sees y − Fu less the prior mean
        self._prior_mean = np.zeros((briefing.n_agents, briefing.lifted_outputs))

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
        return GRID.copy(), self._filter.similarity_belief()

    @property
    def state(self) -> dict[str, np.ndarray]:
        state = super().state | self._filter.state
        state["estimate"] = self.estimate
        state["common"] = self._filter.posterior.common.ravel() + self._prior_mean.mean(axis=0)
        state["similarity"] = self.similarity
        return state

    def restore(self, state: Mapping[str, ArrayLike]) -> None:
        if "filters.mean" in state or parts_of(state, "model_error."):
            raise ValueError("state: its estimates rest on a learned model error, which needs robust=True")
        if "model" not in state:  # only some variables, and no evidence
            super().restore(state)
            return
        if not np.array_equal(state["model"], self._filter.assumptions):
            raise ValueError("state: it was learned under other variances or correlations; start from that briefing")
        super().restore({name: state[name] for name in self._VARIABLES})
        self._filter.restore(state)

    def _learn(self, inputs: np.ndarray, outputs: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        residuals = residuals - self._prior_mean.reshape(self._shape)
        surprises = residuals - filled(self._filter.own_mean, 0)
        self._filter.record(residuals)
        return surprises

    def _disturbances(self, inputs: np.ndarray) -> np.ndarray:
        return self._filter.posterior.disturbances + self._prior_mean.reshape(self._shape)

    def _forget(self, disturbances: np.ndarray) -> None:
        self._filter.forget()
        self._prior_mean = disturbances

    def _variance(self, inputs: np.ndarray) -> np.ndarray:
        return self._filter.variance()
