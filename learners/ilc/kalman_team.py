"""A fleet's Kalman filters at work: one posterior for each output channel, behind the tests for outliers."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ilc_env.briefing import Briefing
from ilc_env.variances import PerChannel, effective_samples, mean, median, per_channel
from learners.ilc.outliers import Judge
from learners.ilc.posterior import Channel, CorrelatedChannel
from learners.ilc.similarity import GRID, similarity_belief
from learners.ilc.team import ILCLearner, ILCTeam

LEAST_NOISE = 1e-14  # of the disturbance variance, so that a fleet without noise needs no case of its own


class _Solution(NamedTuple):
    estimate: np.ndarray
    common: np.ndarray
    similarity: np.ndarray
    apart: np.ndarray
    priors: list[tuple[np.ndarray, float, np.ndarray]]


class KalmanTeam(ILCTeam):
    """The team of `IndependentKalman` and `JointKalman`.

    Of the variables in `state`, `prior_mean` `(agents, lifted outputs)` is the one to set for a head start.
    `estimate`, `common` and `similarity` follow from the others.
    """

    _may_be_missing = ("suspects",)

    def __init__(
        self,
        learner: ILCLearner,
        briefing: Briefing,
        similarity: PerChannel | None,
        drift: PerChannel | None,
        robust: bool,
    ) -> None:
        super().__init__(learner, briefing)
        n_agents, horizon, n_channels = self._shape = briefing.n_agents, briefing.horizon, briefing.n_outputs
        self._given = None if similarity is None else per_channel("similarity", similarity, n_channels, high=1)
        self._drift = per_channel("drift_variance", briefing.drift_variance if drift is None else drift, n_channels)
        self._robust = robust
        self._prior = np.asarray(briefing.disturbance_variance)
        self._noise = np.maximum(briefing.noise_variance, LEAST_NOISE * (self._prior + self._drift) + 1e-100)
        correlations = np.column_stack([briefing.disturbance_correlation, briefing.noise_correlation])
        self._judge = Judge(self._prior, np.abs(correlations).max(axis=1))
        self._model = np.column_stack([self._prior, self._noise, correlations])
        self._channels = [
            CorrelatedChannel((n_agents, horizon), noise, *pair) if pair.any() else Channel((n_agents, horizon), noise)
            for noise, pair in zip(self._noise, correlations, strict=True)
        ]
        self._variables |= {
            "prior_mean": np.zeros((n_agents, briefing.lifted_outputs)),
            "trials": np.zeros((), dtype=int),
            "restarts": np.zeros(n_agents, dtype=int),
            "suspects": np.full(self._shape, np.nan),  # each agent's last trial, if that was left out
        }
        self._flagged: list[tuple[int, int]] = []
        self._cache: _Solution | None = None

    @property
    def estimate(self) -> np.ndarray:
        return self._solved.estimate.reshape(self._shape[0], -1) + self._variables["prior_mean"]

    @property
    def uncertainty(self) -> np.ndarray:
        """The standard deviation of the error in `estimate`, at the similarity in use."""
        pairs = zip(self._channels, self._solved.priors, strict=True)
        return np.sqrt(np.stack([channel.variance(*prior) for channel, prior in pairs], -1)).reshape(self._shape[0], -1)

    @property
    def similarity(self) -> np.ndarray:
        """The similarity in use, `(channels,)`: the given one, or the mean of `similarity_belief`."""
        return self._solved.similarity.copy()

    @property
    def similarity_belief(self) -> tuple[np.ndarray, np.ndarray]:
        """A grid of similarities `(40,)`, and the probability that the trials give to each, `(channels, 40)`."""
        return GRID.copy(), self._belief(~self._solved.apart)

    @property
    def flagged_trials(self) -> list[tuple[int, int]]:
        """The `(agent, trial)` of every trial that was left out, both counted from 0."""
        return list(self._flagged)

    @property
    def flagged_agents(self) -> list[int]:
        """The agents that are so unlike the rest that they learn from the fleet, but the fleet not from them."""
        return np.flatnonzero(self._solved.apart).tolist()

    @property
    def restarts(self) -> dict[int, int]:
        """For each agent that changed for good, the trial from which it learned anew."""
        return {agent: int(trial) for agent, trial in enumerate(self._variables["restarts"]) if trial}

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
        state = super().state | {"estimate": self.estimate, "similarity": self.similarity, "model": self._model.copy()}
        state["common"] = self._solved.common.ravel() + self._variables["prior_mean"].mean(axis=0)
        state["flagged"] = np.array(self._flagged, dtype=int).reshape(-1, 2)
        for index, channel in enumerate(self._channels):
            for name, evidence in channel.evidence.items():
                state |= {f"{index}.{name}.{part}": value.copy() for part, value in evidence.parts.items()}
        return state

    def restore(self, state: Mapping[str, Any]) -> None:
        if "model" not in state:
            super().restore(state)
        elif not np.array_equal(state["model"], self._model):
            raise ValueError("state: it was learned under other variances or correlations; start from that briefing")
        else:
            super().restore({name: state[name] for name in self._variables})
            parts: dict[str, Any] = {}
            for key in (key for key in state if "." in key):
                index, name, part = key.split(".")
                parts.setdefault(index, {}).setdefault(name, {})[part] = np.array(state[key], dtype=float)
            for number, channel in enumerate(self._channels):
                channel.restore(parts[str(number)])
            self._flagged = [(int(agent), int(trial)) for agent, trial in state["flagged"]]
        self._cache = None

    def _learn(self, inputs: np.ndarray, residuals: np.ndarray) -> None:
        residuals = (residuals - self._variables["prior_mean"]).reshape(self._shape)
        for index, channel in enumerate(self._channels):
            channel.check_room(residuals[..., index])
        if self._robust:
            residuals = self._screened(inputs, residuals)
        for index, channel in enumerate(self._channels):
            channel.record(residuals[..., index])
            channel.drift(np.full((self._shape[0], 1), self._drift[index]))
        self._variables["trials"] += 1
        self._cache = None

    def _screened(self, inputs: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """Return the residuals without runaway trials. Each is judged by its agent's past, or else by the fleet."""
        trial, suspects = int(self._variables["trials"]), self._variables["suspects"]
        # A wrong model makes the apparent disturbance move with the input, by up to the predicted change itself.
        change = self.briefing.response(inputs - self._variables["inputs"]).reshape(self._shape)
        leeway = np.mean(change**2, axis=1, keepdims=True)
        expected, variance = self._alone()
        errors, ran = residuals - expected, ~np.isnan(residuals).all(axis=(1, 2))
        runaway = self._judge.surprising(errors, variance + self._noise + leeway)
        if (new := ran & np.isnan(errors).all(axis=(1, 2))).any():
            noise = self._noise + trial * self._drift
            runaway |= new & self._judge.surprising(residuals, self._prior + noise + leeway)
            means = np.where(np.isnan(expected), residuals, expected)
            runaway |= new & self._judge.apart(means, np.where(np.isnan(expected), noise, variance))

        if runaway.any():
            # Two such trials in a row that agree show a machine that has changed. It starts afresh.
            changed = runaway & self._judge.alike(residuals - suspects, 2 * self._noise + self._drift + leeway)
            for channel in self._channels:
                channel.forget(changed)
            self._variables["restarts"][changed & ~new] = trial
            errors[runaway] = np.nan
            runaway &= ~changed
            self._flagged += [(int(agent), trial) for agent in np.flatnonzero(runaway)]
        suspects[ran] = np.nan
        suspects[runaway] = residuals[runaway]

        if leeway.any():  # a surprise that the change of input explains, and chance does not, is followed as a drift
            steps = np.minimum(self._judge.excess(errors, variance + self._noise), leeway[:, 0])
            for channel, step in zip(self._channels, steps.T, strict=True):
                channel.drift(step[:, None])
        return np.where(runaway[:, None, None], np.nan, residuals)

    def _alone(self) -> tuple[np.ndarray, np.ndarray]:
        means, variances = zip(*(channel.samples.alone() for channel in self._channels), strict=True)
        return np.stack(means, axis=-1), np.stack(variances, axis=-1)

    def _belief(self, pooled: np.ndarray) -> np.ndarray:
        worth = effective_samples(self._shape[1], self._judge.correlation) / self._shape[1]
        settings = zip(self._channels, self._prior, worth, strict=True)
        return np.array([similarity_belief(channel.samples, pooled, *rest) for channel, *rest in settings])

    @property
    def _solved(self) -> _Solution:
        """The posterior, worked out when first asked for after a trial."""
        if self._cache is None:
            apart, extra = np.zeros(self._shape[0], dtype=bool), np.zeros(self._shape[::2])
            if self._robust:
                means, variances = self._alone()
                apart = self._judge.apart(means, variances)
                if apart.any():  # the prior of such a machine is as wide as its distance from the others
                    extra[apart] = np.nan_to_num(mean((means[apart] - median(means)) ** 2, axis=1))
            similarity = self._belief(~apart) @ GRID if self._given is None else self._given
            individual, common = (1 - similarity) * self._prior + extra, similarity * self._prior
            priors = [(individual[:, index, None], common[index], ~apart) for index in range(self._shape[2])]
            solved = [channel.mean(*prior) for channel, prior in zip(self._channels, priors, strict=True)]
            estimate, shared = (np.stack(part, axis=-1) for part in zip(*solved, strict=True))
            self._cache = _Solution(estimate, shared, similarity, apart, priors)
        return self._cache
