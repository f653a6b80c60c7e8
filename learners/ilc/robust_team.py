"""Kalman filters that also learn how the model is wrong."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ilc_env.briefing import Briefing
from ilc_env.statistics import effective_samples, mean
from ilc_env.validation import PerChannel
from learners.ilc.filter_bank import FilterBank
from learners.ilc.kalman_team import parts_of
from learners.ilc.model_error import ModelError
from learners.ilc.objective import Correction
from learners.ilc.planner import Planner
from learners.ilc.regression import regress
from learners.ilc.screened_team import ScreenedTeam
from learners.ilc.spectrum import without_noise
from learners.ilc.trust import FULL_TRUST, Trust

FIRST_UNEXPLAINED = 0.05**2  # of the first step, which no trial has tested
OPENING = 4096  # samples
MAX_SECTIONS = 40
MAX_WEIGHTS = 250  # of one output
MAX_EVIDENCE = 2**25  # numbers in the fleet's precision matrices


class RobustTeam(ScreenedTeam):
    """The filters hold y − Fu − ΔF(u − origin), and are corrected whenever the estimate of Δ moves.

    An agent's filter is a weighted mean of its trials, and its `anchor` is the same mean of their F(u − origin). Any
    linear machine would reproduce that pair, so a new trial differs from it by the response to the step between them.
    The next input is planned from the `accepted_inputs`: the last ones that did no harm.
    """

    _may_be_missing = (*ScreenedTeam._may_be_missing, "accepted_outputs")

    def __init__(
        self, name: str, briefing: Briefing, planner: Planner, similarity: PerChannel | None, drift: PerChannel | None
    ) -> None:
        super().__init__(name, briefing, planner, similarity, drift)
        self._error: ModelError | None = None
        self._variables |= {
            "origin": np.zeros_like(self._variables["inputs"]),
            "anchor": np.zeros(self._shape),
            "unexplained": np.full(self._shape[::2], FIRST_UNEXPLAINED),  # the share of the last change's effect
            "accepted_inputs": np.zeros_like(self._variables["inputs"]),
            "accepted_outputs": np.full(self._shape, np.nan),
            "trust": np.tile([FULL_TRUST, 0, 0], (briefing.n_agents, 1)),
        }

    @property
    def estimate(self) -> np.ndarray:
        return (self._disturbances() + self._deviation(self._variables["inputs"])).reshape(self._shape[0], -1)

    @property
    def state(self) -> dict[str, np.ndarray]:
        names = ("precision", "information", "priors") if self._error else ()
        return super().state | {f"model_error.{name}": getattr(self._error, name).copy() for name in names}

    def restore(self, state: Mapping[str, ArrayLike]) -> None:
        super().restore(state)
        if "model" in state:
            parts = parts_of(state, "model_error.")
            self._error = ModelError(self._bank, self.briefing.output_sizes, self._pools, **parts) if parts else None

    def _learn(self, inputs: np.ndarray, outputs: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        variables = self._variables
        if not variables["has_run"].any():
            self._set_origin(outputs, residuals)
        residuals = residuals - self._prior_mean
        expected, variance = self._alone()
        step = self._response(inputs - variables["origin"]) - variables["anchor"]
        change = self._response(inputs - variables["inputs"])

        # What this trial shows of Δ times the step, and what of that is left once Δ has been fitted to it.
        anchored = _apply(self._error, variables["anchor"])
        effects = residuals - anchored - expected
        explained = _apply(self._error, step)
        surprises = effects - explained
        # A change that is below the noise is alike all along a trial, so the opening of a long one tells enough.
        used = np.s_[:, : OPENING if np.all(_mean_square(change) < self._noise) else None]
        past = outputs - step - effects
        error = self._fitted(step[used], effects[used], past[used], variance[used])
        fitted = _apply(error, step)
        left = effects - fitted
        # What is not linear, such as friction, may move the disturbance by as much as the change of input does.
        margin = np.maximum(_mean_square(change), _mean_square(change + _apply(error, change)))

        corrected = residuals - anchored - explained
        runaway, changed = self._screen(corrected, left, expected, variance, margin)
        if runaway.any() or changed.any():
            for signal in (effects, left, surprises):
                signal[runaway | changed] = np.nan
            variance[changed] = np.nan
            residuals[runaway] = np.nan
            self._error = self._error and self._error.without(changed)
            error = self._fitted(step[used], effects[used], past[used], variance[used])
            fitted = _apply(error, step)
        self._update_trust(inputs, np.where(runaway[:, None, None], np.nan, outputs), surprises, variance, changed)

        unexplained = self._unexplained(left, variance, margin[:, 0])
        reanchored = _apply(error, variables["anchor"])
        for index, channel in enumerate(self._channels):
            if error is not self._error or changed.any():
                channel.shift((anchored - reanchored)[..., index])
            channel.allow(unexplained[:, [index]])
        self._error = error
        self._measure(residuals - reanchored - fitted)

        if step.any():  # the anchor moves by the filter's mean gain
            gains = 1 - self._noise / (np.nan_to_num(variance, nan=np.inf) + unexplained[:, None] + self._noise)
            variables["anchor"] += (
                np.nan_to_num(mean(_where_known(gains, residuals), axis=(1, 2)))[:, None, None] * step
            )
        return np.where(np.isnan(expected), _where_known(corrected, residuals), left)

    def _unexplained(self, left: np.ndarray, variance: np.ndarray, margin: np.ndarray) -> np.ndarray:
        """Return the variance `(agents, outputs)` by which the change of input moved the disturbance, beyond Δ."""
        if not margin.any():
            return margin
        unexplained = np.minimum(self._test.excess(left, variance + self._noise), margin)
        np.divide(unexplained, margin, out=self._variables["unexplained"], where=margin > 0)
        return unexplained

    def _set_origin(self, outputs: np.ndarray, residuals: np.ndarray) -> None:
        """Count from the first inputs. If they hold the machines in place, the prior describes what they leave."""
        variables = self._variables
        variables["origin"] = variables["baseline"].copy()
        if variables["origin"].any():
            before, after = (np.nansum(self._cost(errors)) for errors in (residuals - self._prior_mean, outputs))
            if after < before:
                variables["prior_mean"] = -self.briefing.response(variables["origin"])

    def _fitted(
        self, step: np.ndarray, effects: np.ndarray, past: np.ndarray, variance: np.ndarray
    ) -> ModelError | None:
        """Return the evidence about Δ with this trial added."""
        n_agents, _, n_outputs = self._shape
        if not step.any() or n_agents * n_outputs**3 > MAX_EVIDENCE:
            return self._error
        units, correlation = self.briefing.output_sizes, np.asarray(self.briefing.noise_correlation)
        past_noise = np.nan_to_num(mean(_where_known(variance, effects), axis=1))
        regression = regress(
            self._bank,
            step / units,
            effects / units,
            past / units,
            past_noise / units**2,
            self._noise / units**2,
            correlation,
        )
        if regression is None:
            return self._error
        error = self._error or ModelError.empty(self._bank, units, self._pools, len(step))
        return error.updated(regression, (past_noise + self._noise) / units**2)

    def _update_trust(
        self, inputs: np.ndarray, outputs: np.ndarray, surprises: np.ndarray, variance: np.ndarray, changed: np.ndarray
    ) -> None:
        """Update the trust region with the trials that were kept."""
        variables = self._variables
        accepted = ~np.isnan(outputs).all(axis=(1, 2))
        if np.any(inputs != variables["accepted_inputs"]):
            before = _where_known(variables["accepted_outputs"], surprises)
            predicted = _where_known(np.sqrt((outputs - surprises) ** 2 + variance), before)
            after = _where_known(outputs, before)
            noise = self._planner.output_weights @ (self._noise + self._drift)
            freedom = effective_samples(np.sum(~np.isnan(before), axis=1).min(axis=1), self._correlation.max())
            region = Trust(*variables["trust"].T)
            trust, rejected = region.updated(
                self._cost(before), self._cost(predicted), self._cost(after), noise, freedom
            )
            variables["trust"] = np.column_stack(trust)
            accepted &= ~rejected
        variables["trust"][changed] = FULL_TRUST, 0, 0
        np.copyto(variables["accepted_inputs"], inputs, where=(accepted | ~variables["has_run"])[:, None])
        np.copyto(variables["accepted_outputs"], outputs, where=accepted[:, None, None])

    def _watch_error(self, outputs: np.ndarray) -> None:
        """The trust region takes back a step that does harm."""

    def _forget(self, disturbances: np.ndarray) -> None:
        super()._forget(disturbances)
        variables = self._variables
        variables["origin"] = variables["baseline"].copy()
        variables["accepted_inputs"] = variables["baseline"].copy()
        variables["anchor"][:] = 0
        variables["accepted_outputs"][:] = np.nan
        variables["trust"][:] = FULL_TRUST, 0, 0

    def _expected(self, inputs: np.ndarray) -> np.ndarray:
        return self._disturbances() + self._response(inputs) + self._deviation(inputs)

    def _correctable(self, inputs: np.ndarray) -> np.ndarray:
        disturbances, _, _, priors = self._solution()
        errors = self._expected(inputs) - disturbances
        for index, (channel, prior) in enumerate(zip(self._channels, priors, strict=True)):
            errors[..., index] += without_noise(channel, prior, disturbances[..., index])
        return errors

    def _variance(self, inputs: np.ndarray) -> np.ndarray:
        variables = self._variables
        change = self._response(inputs - variables["inputs"])
        variance = super()._variance(inputs) + variables["unexplained"][:, None] * _mean_square(change)
        if self._error is None:
            return variance
        return variance + self._error.variance(self._response(inputs - variables["origin"]) - variables["anchor"])

    def _start(self) -> tuple[np.ndarray, np.ndarray]:
        variables = self._variables
        start = np.where(variables["has_run"][:, None], variables["accepted_inputs"], variables["baseline"])
        # An agent whose only trial was left out follows the fleet. If that ran elsewhere, or not at all, it repeats.
        unknown = np.isnan(variables["accepted_outputs"]).all(axis=(1, 2))
        elsewhere = np.any(variables["baseline"] != variables["origin"], axis=1) | unknown.all()
        unproven = unknown & elsewhere & ~np.isnan(variables["suspects"]).all(axis=(1, 2))
        start = np.where(unproven[:, None], variables["inputs"], start)
        return start, np.minimum(variables["trust"][:, 0], 1) * ~unproven

    def _correction(self, agents: slice) -> Correction | None:
        if self._error is None:
            return None
        weights, identity = self._planner.output_weights, np.eye(self.briefing.n_outputs)
        taps = self._error.convolution.taps[agents].copy()
        taps[:, 0] += identity
        gain = np.maximum(np.mean(self._error.gains[agents] ** 2, axis=1), 1e-12)
        variance = self._error.variance_spectrum(agents, weights)
        unexplained = weights * self._variables["unexplained"][agents] * np.minimum(gain, 1)[:, None]
        variance += unexplained[:, None, None] * identity
        return Correction(taps, self._bank.frequencies, variance, gain)

    def _model_error(self, frequencies: np.ndarray) -> np.ndarray:
        return super()._model_error(frequencies) if self._error is None else self._error.response(frequencies)

    def _response(self, inputs: np.ndarray) -> np.ndarray:
        return self.briefing.response(inputs).reshape(self._shape) if inputs.any() else np.zeros(self._shape)

    def _deviation(self, inputs: np.ndarray) -> np.ndarray | float:
        """Return what the model's error adds to the model's response."""
        return (
            0.0 if self._error is None else self._error.convolution(self._response(inputs - self._variables["origin"]))
        )

    @property
    def _pools(self) -> bool:
        return self._given is None or bool(self._given.any())

    @cached_property
    def _bank(self) -> FilterBank:
        n_agents, horizon, n_outputs = self._shape
        weights = min(MAX_WEIGHTS, np.sqrt(MAX_EVIDENCE / (n_agents * n_outputs)))
        filters = min(2 * MAX_SECTIONS + 1, weights / n_outputs, np.inf if horizon > 1 else 1)
        return FilterBank(self._planner.plant, max(0, int((filters - 1) // 2)))

    def _from_format_1(self, state: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Such a team followed the disturbance at its last input, and has yet to learn about Δ."""
        inputs = {"origin": state["inputs"], "accepted_inputs": state["inputs"]}
        fresh = {"anchor": 0.0, "unexplained": 0.0, "accepted_outputs": np.nan, "trust": [FULL_TRUST, 0, 0]}
        return super()._from_format_1(state) | inputs | {name: np.array(value) for name, value in fresh.items()}


def _apply(error: ModelError | None, signals: np.ndarray) -> np.ndarray:
    return np.zeros_like(signals) if error is None else error.convolution(signals)


def _where_known(values: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Return `values`, with NaN wherever `other` has it."""
    return np.where(np.isnan(other), np.nan, values)


def _mean_square(signals: np.ndarray) -> np.ndarray:
    return np.mean(signals**2, axis=1, keepdims=True)
