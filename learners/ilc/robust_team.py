"""The team that also learns how the model is wrong, and leaves out runaway trials."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ilc_env.briefing import Briefing
from ilc_env.statistics import effective_samples, filled, mean
from learners.ilc.adaptive.denoising import noise_correction
from learners.ilc.adaptive.filter_bank import FilterBank
from learners.ilc.adaptive.model_error import ModelError
from learners.ilc.adaptive.regression import regress
from learners.ilc.adaptive.runaways import screen_trial
from learners.ilc.adaptive.trust import FRESH_TRUST, updated_trust
from learners.ilc.exact.fleet_filter import FleetFilter, parts_of
from learners.ilc.kalman_team import KalmanTeam
from learners.ilc.planner.hessian import Hessian, LearnedHessian
from learners.ilc.planner.planner import Planner

FIRST_UNEXPLAINED = 0.05**2  # of the first step, which no trial has tested
OPENING = 4096  # samples
MAX_SECTIONS = 40
MAX_WEIGHTS = 250  # of one output
MAX_EVIDENCE = 2**25  # numbers in the fleet's precision matrices


class RobustTeam(KalmanTeam):
    """The filter holds y − Fu − ΔF(u − origin), and is corrected whenever the estimate of Δ moves.

    An agent's filter is a weighted mean of its trials, and its `anchor` is the same mean of their F(u − origin). Any
    linear machine would reproduce that pair, so a new trial differs from it by the response to the step between them.
    The next input is planned from the `accepted_inputs`: the last ones that did no harm.
    """

    _VARIABLES = (
        *KalmanTeam._VARIABLES,
        *("suspects", "origin", "anchor", "unexplained", "accepted_inputs", "accepted_outputs", "trust"),
    )

    def __init__(self, name: str, briefing: Briefing, planner: Planner, fleet_filter: FleetFilter) -> None:
        super().__init__(name, briefing, planner, fleet_filter)
        self._delta: ModelError | None = None
        self._units = briefing.output_sizes
        self._pools = fleet_filter.similarity is None or bool(fleet_filter.similarity.any())
        # The share of the last change's effect that Δ did not explain.
        self._unexplained = np.full((briefing.n_agents, briefing.n_outputs), FIRST_UNEXPLAINED)
        self._begin_task()

    @property
    def state(self) -> dict[str, np.ndarray]:
        names = ("precision", "information", "priors") if self._delta else ()
        return super().state | {f"model_error.{name}": getattr(self._delta, name).copy() for name in names}

    def restore(self, state: Mapping[str, ArrayLike]) -> None:
        super().restore({name: state[name] for name in state if not name.startswith("model_error.")})
        if "model" in state:
            parts = parts_of(state, "model_error.")
            self._delta = ModelError(self._bank, self._units, self._pools, **parts) if parts else None

    def _begin_task(self) -> None:
        self._origin = self._baseline.copy()
        self._anchor = np.zeros(self._shape)
        self._suspects = np.full(self._shape, np.nan)  # each agent's last trial, if that was left out
        self._accepted_inputs = self._baseline.copy()
        self._accepted_outputs = np.full(self._shape, np.nan)
        self._trust = np.tile(FRESH_TRUST, (self.briefing.n_agents, 1))

    def _forget(self, disturbances: np.ndarray) -> None:
        super()._forget(disturbances)
        self._begin_task()

    # Learning from a trial

    def _learn(self, inputs: np.ndarray, outputs: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        if not self._has_run.any():
            self._set_origin(outputs, residuals)
        residuals = residuals - self._prior_mean.reshape(self._shape)
        expected = self._filter.own_mean
        step = self._step(inputs)
        change = self._response(inputs - self._inputs)
        change_size = _mean_square(change)

        # What this trial shows of Δ times the step, and what of that is left once Δ has been fitted to it.
        anchored = _apply(self._delta, self._anchor)
        effects = residuals - anchored - expected
        corrected = residuals - anchored - _apply(self._delta, step)
        # A change that is below the noise is alike all along a trial, so the opening of a long one tells enough.
        samples = OPENING if (change_size < self._filter.noise).all() else None
        delta = self._fitted(self._delta, step, effects, outputs, samples)
        fitted = _apply(delta, step)
        left = effects - fitted
        # What is not linear, such as friction, may move the disturbance by as much as the change of input does.
        margin = np.maximum(change_size, _mean_square(change + _apply(delta, change)))

        runaway, changed = self._screen(corrected, left, margin)
        broken = runaway | changed
        if broken.any():  # such a trial cannot be compared with the agent's past, so Δ is fitted again without it
            effects[broken] = left[broken] = np.nan
            residuals[runaway] = corrected[runaway] = np.nan
            outputs = np.where(runaway[:, None, None], np.nan, outputs)
            delta = self._fitted(self._delta and self._delta.without(changed), step, effects, outputs, samples)
            fitted = _apply(delta, step)
        self._update_trust(inputs, outputs, corrected - self._filter.own_mean)

        unexplained = self._unexplained_variance(left, margin[:, 0])
        reanchored = _apply(delta, self._anchor)
        self._move_anchor(step, residuals, unexplained)
        self._filter.revise(anchored - reanchored, unexplained)
        self._filter.record(residuals - reanchored - fitted)
        self._trials += 1
        self._delta = delta
        return np.where(np.isnan(expected), corrected, left)

    def _set_origin(self, outputs: np.ndarray, residuals: np.ndarray) -> None:
        """Count from the first inputs. If they hold the machines in place, the prior describes what they leave."""
        self._origin = self._baseline.copy()
        if self._origin.any():
            without_input = np.nansum(self._cost((residuals - self._prior_mean.reshape(self._shape)) ** 2))
            if np.nansum(self._cost(outputs**2)) < without_input:
                self._prior_mean = -self.briefing.response(self._origin)

    def _fitted(
        self, delta: ModelError | None, step: np.ndarray, effects: np.ndarray, outputs: np.ndarray, samples: int | None
    ) -> ModelError | None:
        """Return the evidence `delta` with the first `samples` of this trial added."""
        n_agents, _, n_outputs = self._shape
        units = self._units
        if not step[:, :samples].any() or n_agents * n_outputs**3 > MAX_EVIDENCE:
            return delta
        step, effects, outputs = (signal[:, :samples] / units for signal in (step, effects, outputs))
        past_variance = _where_known(self._filter.own_variance[:, :samples], effects)
        past_noise = filled(mean(past_variance, axis=1), 0) / units**2
        noise = self._filter.noise / units**2
        correlation = np.asarray(self.briefing.noise_correlation)
        regression = regress(self._bank, step, effects, outputs - step - effects, past_noise, noise, correlation)
        if regression is None:
            return delta
        delta = delta or ModelError.empty(self._bank, units, self._pools, n_agents)
        return delta.updated(regression, past_noise + noise)

    def _screen(self, residuals: np.ndarray, errors: np.ndarray, margin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the agents whose trial ran away, and those that have changed and now start afresh."""
        trial = int(self._trials)
        runaway, changed, first = screen_trial(self._filter, residuals, errors, self._suspects, margin, trial)
        self._suspects[~np.isnan(residuals).all(axis=(1, 2))] = np.nan
        self._suspects[runaway] = residuals[runaway]
        self._flagged += [(agent, trial) for agent in runaway.nonzero()[0].tolist()]
        if changed.any():
            self._filter.forget(changed)
            self._restarts[changed & ~first] = trial
            self._trust[changed] = FRESH_TRUST
        return runaway, changed

    def _update_trust(self, inputs: np.ndarray, outputs: np.ndarray, surprises: np.ndarray) -> None:
        """Test each step against the accepted trial, and accept the new one unless it did harm."""
        accepted = ~np.isnan(outputs).all(axis=(1, 2))
        if (inputs != self._accepted_inputs).any():
            known = ~np.isnan(self._accepted_outputs + surprises)
            predicted = (outputs - surprises) ** 2 + self._filter.own_variance
            costs = self._cost(np.where(known, [self._accepted_outputs**2, predicted, outputs**2], np.nan))
            noise = self._weights @ (self._filter.noise + self._filter.drift)
            freedom = effective_samples(known.sum(axis=1).min(axis=1), self._filter.test.correlation.max())
            self._trust, rejected = updated_trust(self._trust, costs, noise, freedom)
            accepted &= ~rejected
        np.copyto(self._accepted_inputs, inputs, where=(accepted | ~self._has_run)[:, None])
        np.copyto(self._accepted_outputs, outputs, where=accepted[:, None, None])

    def _unexplained_variance(self, left: np.ndarray, margin: np.ndarray) -> np.ndarray:
        """Return the variance `(agents, outputs)` by which the change of input moved the disturbance, beyond Δ."""
        if not margin.any():
            return margin
        excess = self._filter.test.excess(left, self._filter.own_variance + self._filter.noise)
        unexplained = np.minimum(excess, margin)
        np.divide(unexplained, margin, out=self._unexplained, where=margin > 0)
        return unexplained

    def _move_anchor(self, step: np.ndarray, residuals: np.ndarray, unexplained: np.ndarray) -> None:
        """Move each anchor along its `step`, by the mean gain with which the filter is about to take the trial."""
        if step.any():
            variance = filled(self._filter.own_variance, np.inf) + unexplained[:, None]
            gains = 1 - self._filter.noise / (variance + self._filter.noise)
            mean_gains = mean(_where_known(gains, residuals), axis=(1, 2))
            self._anchor += filled(mean_gains, 0)[:, None, None] * step

    def _watch_error(self, outputs: np.ndarray) -> None:
        """Do not warn: the trust region takes back a step that does harm."""

    # Predicting and planning

    def _disturbances(self, inputs: np.ndarray) -> np.ndarray:
        disturbances = super()._disturbances(inputs)
        if self._delta is None:
            return disturbances
        return disturbances + self._delta.convolution(self._response(inputs - self._origin))

    def _variance(self, inputs: np.ndarray) -> np.ndarray:
        change = self._response(inputs - self._inputs)
        variance = super()._variance(inputs) + self._unexplained[:, None] * _mean_square(change)
        return variance if self._delta is None else variance + self._delta.variance(self._step(inputs))

    def _correctable(self, inputs: np.ndarray) -> np.ndarray:
        return self._expected(inputs) + noise_correction(self._filter)

    def _plan(self) -> np.ndarray:
        start = np.where(self._has_run[:, None], self._accepted_inputs, self._baseline)
        step_size = np.minimum(self._trust[:, :1], 1)
        suspect = ~np.isnan(self._suspects).all(axis=(1, 2))
        if suspect.any():
            # An agent whose only trial was left out follows the fleet. If that ran elsewhere or not at all, it repeats.
            unknown = np.isnan(self._accepted_outputs).all(axis=(1, 2))
            elsewhere = np.any(self._baseline != self._origin, axis=1) | unknown.all()
            repeats = suspect & unknown & elsewhere
            start[repeats] = self._inputs[repeats]
            step_size[repeats] = 0
        return self._planner(self._hessian(), self._position(start), step_size)

    def _hessian(self) -> Hessian:
        if self._delta is None:
            return self._planner.model
        identity = np.eye(self.briefing.n_outputs)
        taps = self._delta.convolution.taps.copy()
        taps[:, 0] += identity
        gain = np.maximum(np.mean(self._delta.gains**2, axis=1), 1e-12)
        unexplained = self._weights * self._unexplained * np.minimum(gain, 1)[:, None]
        variance = self._delta.variance_spectrum(self._weights) + unexplained[:, None, None] * identity
        return LearnedHessian(self._planner.model, taps, self._bank.frequencies, variance, gain)

    def _model_error(self, frequencies: np.ndarray) -> np.ndarray:
        return super()._model_error(frequencies) if self._delta is None else self._delta.response(frequencies)

    def _step(self, inputs: np.ndarray) -> np.ndarray:
        """Return the model's response to the step from the anchor to `inputs`."""
        return self._response(inputs - self._origin) - self._anchor

    @cached_property
    def _bank(self) -> FilterBank:
        n_agents, horizon, n_outputs = self._shape
        weights = min(MAX_WEIGHTS, np.sqrt(MAX_EVIDENCE / (n_agents * n_outputs)))
        sections = min(MAX_SECTIONS, int((weights / n_outputs - 1) / 2)) if horizon > 1 else 0
        return FilterBank(self._planner.model.plant, sections)


def _apply(delta: ModelError | None, signals: np.ndarray) -> np.ndarray:
    return np.zeros(signals.shape) if delta is None else delta.convolution(signals)


def _where_known(values: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Return `values`, with NaN wherever `other` has it."""
    return np.where(np.isnan(other), np.nan, values)


def _mean_square(signals: np.ndarray) -> np.ndarray:
    """Return the mean over time, `(agents, 1, outputs)`."""
    return np.einsum("ato,ato->ao", signals, signals)[:, None] / signals.shape[1]
