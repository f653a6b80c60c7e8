"""The default team, which learns the variances and the model's error, and judges every step."""

from collections.abc import Callable, Mapping
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from ilc_env.briefing import Briefing
from ilc_env.models.regression import idct
from ilc_env.statistics import filled, mean, median
from learners.ilc.adaptive.cost import ExpectedCost
from learners.ilc.adaptive.model import Model
from learners.ilc.adaptive.pooling import belief, own_estimates
from learners.ilc.adaptive.step import State, forecast, initial, update
from learners.ilc.blocks import block_slices
from learners.ilc.exact.similarity import GRID
from learners.ilc.modes import mode_variances, sample_variances
from learners.ilc.planner.planner import Planner, Position
from learners.ilc.team import ILCTeam


class AdaptiveTeam(ILCTeam):
    _VARIABLES: ClassVar[tuple[str, ...]] = ("inputs", "baseline", "has_run", "prior_mean", "units")

    def __init__(
        self,
        name: str,
        briefing: Briefing,
        planner: Callable[[np.ndarray], Planner],
        similarity: np.ndarray | None,
        drift: np.ndarray,
    ) -> None:
        super().__init__(name, briefing, planner(briefing.output_sizes))
        self._planner_for = planner
        self._settings = similarity, drift
        self._prior_mean = np.zeros((briefing.n_agents, briefing.lifted_outputs))
        self._begin(briefing.output_sizes)

    @property
    def uncertainty(self) -> np.ndarray:
        """The standard deviation `(agents, lifted outputs)` of the error in `estimate`."""
        return np.sqrt(self._variance(self._inputs)).reshape(self.briefing.n_agents, -1)

    @property
    def noise(self) -> np.ndarray:
        """The RMS of what does not repeat, `(agents, outputs)`."""
        return np.sqrt(self._state.filters.noise.mean(axis=-1))

    @property
    def similarity(self) -> np.ndarray:
        """The common share of the disturbances, `(outputs,)`: the given one, or the mean of `similarity_belief`."""
        given = self._model.similarity
        return self.similarity_belief[1] @ GRID if given is None else given.copy()

    @property
    def similarity_belief(self) -> tuple[np.ndarray, np.ndarray]:
        """A grid of similarities `(40,)`, and the probability that the trials give to each, `(outputs, 40)`."""
        own, variance = own_estimates(self._state.filters)
        own[self._state.pooled.unlike] = np.nan
        return GRID.copy(), belief(own, variance, self._state.pooled.total)

    def _begin(self, units: np.ndarray) -> None:
        """Set up the model for outputs of these sizes, and a state in which nothing is learned."""
        briefing = self.briefing
        similarity, drift = self._settings
        self._units = units
        self._planner = self._planner_for(units)
        correlations = briefing.disturbance_correlation, briefing.noise_correlation
        shape, noise_shape = (np.array([mode_variances(rho, briefing.horizon) for rho in np.ravel(x)]) for x in correlations)
        disturbance, noise = briefing.variances[..., None]
        nominal = self._planner.model
        spectra = noise * noise_shape, disturbance * shape, drift[:, None] * shape
        self._model = Model(nominal.plant, briefing.n_agents, units, nominal.output_weights, *spectra, similarity)
        self._state = initial(self._model, self._baseline, self._prior_mean.reshape(self._shape).mT.copy())

    def _learn(self, inputs: np.ndarray, outputs: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        if not self._has_run.any():
            sizes = filled(median(np.sqrt(mean(outputs**2, axis=1))), 0)
            self._begin(self._units if self.briefing.stated else np.where(sizes > 0, sizes, sizes.max() or 1.0))
        self._state = update(self._model, self._state, inputs, (outputs + 0 * residuals).mT)
        return self._state.judge.miss.mT

    def _watch_error(self, outputs: np.ndarray) -> None:
        """Do not warn: the judge takes back a step that does harm."""

    def _forget(self, disturbances: np.ndarray) -> None:
        self._prior_mean = np.zeros_like(disturbances)
        self._state = initial(self._model, self._baseline, 0 * self._state.offset, self._state)

    def _expected(self, inputs: np.ndarray) -> np.ndarray:
        return forecast(self._model, self._state, inputs).mT

    def _disturbances(self, inputs: np.ndarray) -> np.ndarray:
        return self._expected(inputs) - self._response(inputs)

    def _variance(self, inputs: np.ndarray) -> np.ndarray:
        filters, pooled, *_ = self._state
        started = filters.seen.any(axis=-1, keepdims=True)
        variance = sample_variances(pooled.variance)
        variance += (started & ~filters.seen) * pooled.total.mean(axis=-1, keepdims=True)
        _, paths = self._model.responses(inputs - self._state.origin)
        for block in block_slices(len(inputs), filters.anchor[0].size):
            steps = self._model.regressors(paths[block]) - started[block, ..., None] * idct(filters.anchor[block])
            variance[block] += np.einsum("aokt,aokt->aot", filters.covariance[block] @ steps, steps)
        return np.maximum(variance, 0).mT

    def _plan(self) -> np.ndarray:
        state = self._state
        start = np.where(state.runs[:, None] > 0, state.judge.accepted_inputs, self._baseline)
        cost = ExpectedCost.of(self._model, state)
        errors = self._expected(start)
        floor = self._model.cost(FN * state.filters.noise + FV * state.filters.variance)
        floor = np.maximum(floor, FM * self._model.cost(state.judge.miss**2 - state.filters.noise))
        share = np.minimum(state.judge.trust, 1)[:, None]
        return self._planner(cost, Position(start, errors, self._inputs, self._baseline, floor), share)
FM=0;FN=0;FV=1
