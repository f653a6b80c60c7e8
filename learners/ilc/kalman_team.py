"""A fleet's Kalman filters at work, with one posterior for each output channel."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ilc_env.briefing import Briefing
from ilc_env.statistics import effective_samples
from ilc_env.validation import PerChannel, per_channel
from learners.ilc import migration
from learners.ilc.correlated_channel import CorrelatedChannel
from learners.ilc.evidence import Evidence
from learners.ilc.planner import Planner
from learners.ilc.posterior import Channel, Prior
from learners.ilc.similarity import GRID, similarity_belief
from learners.ilc.team import ILCTeam

LEAST_NOISE = 1e-14  # of the disturbance variance, so that a fleet without noise needs no case of its own


class Solution(NamedTuple):
    """The posterior means, `(agents, time, outputs)` and `(time, outputs)`, and what they were found with."""

    disturbances: np.ndarray
    common: np.ndarray
    similarity: np.ndarray
    priors: list[Prior]


class KalmanTeam(ILCTeam):
    """The team of `IndependentKalman` and `JointKalman`.

    Of the variables in `state`, `prior_mean` `(agents, lifted outputs)` is the one to set for a head start.
    `estimate`, `common` and `similarity` follow from the others.

    Examples
    --------
    >>> from ilc_env import Fleet
    >>> from learners import JointKalman
    >>> team = JointKalman(similarity=1).start(Fleet(3, disturbance_variance=1).briefing, state={"prior_mean": 2})
    >>> team.record(inputs=None, outputs=[[6.0], [6.0], [6.0]])
    >>> print(team.estimate[0], team.uncertainty[0])
    [5.] [0.5]
    """

    def __init__(
        self, name: str, briefing: Briefing, planner: Planner, similarity: PerChannel | None, drift: PerChannel | None
    ) -> None:
        super().__init__(name, briefing, planner)
        n_agents, horizon, n_outputs = self._shape
        self._given = None if similarity is None else per_channel("similarity", similarity, n_outputs, high=1)
        self._drift = per_channel("drift_variance", briefing.drift_variance if drift is None else drift, n_outputs)
        self._prior = np.asarray(briefing.disturbance_variance)
        self._noise = np.maximum(briefing.noise_variance, LEAST_NOISE * (self._prior + self._drift) + 1e-100)
        correlations = np.column_stack([briefing.disturbance_correlation, briefing.noise_correlation])
        self._correlation = np.abs(correlations).max(axis=1)
        self._assumptions = np.column_stack([self._prior, self._noise, correlations])
        self._channels = [
            CorrelatedChannel((n_agents, horizon), noise, *pair) if pair.any() else Channel((n_agents, horizon), noise)
            for noise, pair in zip(self._noise, correlations, strict=True)
        ]
        self._variables |= {
            "prior_mean": np.zeros((n_agents, briefing.lifted_outputs)),
            "trials": np.zeros((), dtype=int),
            "restarts": np.zeros(n_agents, dtype=int),
        }
        self._flagged: list[tuple[int, int]] = []
        self._solved: Solution | None = None

    @property
    def estimate(self) -> np.ndarray:
        return self._disturbances().reshape(self.briefing.n_agents, -1)

    @property
    def uncertainty(self) -> np.ndarray:
        """The standard deviation `(agents, lifted outputs)` of the error in `estimate`, at the similarity in use."""
        return np.sqrt(self._variance(self._variables["inputs"])).reshape(self.briefing.n_agents, -1)

    @property
    def similarity(self) -> np.ndarray:
        """The similarity in use, `(outputs,)`: the given one, or the mean of `similarity_belief`."""
        return self._solution().similarity.copy()

    @property
    def similarity_belief(self) -> tuple[np.ndarray, np.ndarray]:
        """A grid of similarities `(40,)`, and the probability that the trials give to each, `(outputs, 40)`."""
        return GRID.copy(), self._belief(self._solution().priors[0].pooled)

    @property
    def flagged_trials(self) -> list[tuple[int, int]]:
        """The `(agent, trial)` of every trial that was left out, both counted from 0."""
        return list(self._flagged)

    @property
    def flagged_agents(self) -> list[int]:
        """The agents that are so unlike the rest that they learn from the fleet, but the fleet not from them."""
        return np.flatnonzero(~self._solution().priors[0].pooled).tolist()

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
        state = super().state
        state["estimate"] = self.estimate
        state["common"] = self._solution().common.ravel() + state["prior_mean"].mean(axis=0)
        state["similarity"] = self.similarity
        state["model"] = self._assumptions.copy()
        state["flagged"] = np.array(self._flagged, dtype=int).reshape(-1, 2)
        for index, channel in enumerate(self._channels):
            for name, evidence in channel.evidence.items():
                state |= {f"{index}.{name}.{part}": value.copy() for part, value in evidence.parts.items()}
        return state

    def restore(self, state: Mapping[str, ArrayLike]) -> None:
        if "model" not in state:
            super().restore(state)
        else:
            self._check_assumptions(state)
            if absent := [name for name in self._variables if name not in state]:
                raise ValueError(f"state: it has no {absent[0]!r}, so it was learned with another setting of robust")
            super().restore({name: state[name] for name in self._variables})
            for index, channel in enumerate(self._channels):
                channel.restore({name: Evidence(**parts_of(state, f"{index}.{name}.")) for name in channel.evidence})
            self._flagged = [(int(agent), int(trial)) for agent, trial in np.asarray(state["flagged"])]
        self._solved = None

    def _learn(self, inputs: np.ndarray, outputs: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        residuals = residuals - self._prior_mean
        surprises = residuals - np.nan_to_num(self._alone()[0])
        self._measure(residuals)
        return surprises

    def _measure(self, residuals: np.ndarray) -> None:
        """Add a trial to the filters, and let the disturbances drift to the next."""
        for index, channel in enumerate(self._channels):
            channel.record(residuals[..., index])
            channel.drift(np.full((len(residuals), 1), self._drift[index]))
        self._variables["trials"] += 1
        self._solved = None

    def _forget(self, disturbances: np.ndarray) -> None:
        for channel in self._channels:
            channel.forget(np.ones(len(disturbances), dtype=bool))
        self._variables["prior_mean"] = disturbances
        self._solved = None

    def _disturbances(self) -> np.ndarray:
        return self._solution().disturbances + self._prior_mean

    def _variance(self, inputs: np.ndarray) -> np.ndarray:
        pairs = zip(self._channels, self._solution().priors, strict=True)
        return np.stack([channel.variance(prior) for channel, prior in pairs], axis=-1)

    @property
    def _prior_mean(self) -> np.ndarray:
        return self._variables["prior_mean"].reshape(self._shape)

    def _alone(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and variance `(agents, time, outputs)` that each agent's own trials give, NaN without any."""
        means, variances = zip(*(channel.samples.alone() for channel in self._channels), strict=True)
        return np.stack(means, axis=-1), np.stack(variances, axis=-1)

    def _pool(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mask of the agents that count towards the common part, and each one's extra prior variance."""
        n_agents, _, n_outputs = self._shape
        return np.ones(n_agents, dtype=bool), np.zeros((n_agents, n_outputs))

    def _belief(self, pooled: np.ndarray) -> np.ndarray:
        worth = effective_samples(self.briefing.horizon, self._correlation) / self.briefing.horizon
        settings = zip(self._channels, self._prior, worth, strict=True)
        return np.array([similarity_belief(channel.samples, pooled, *rest) for channel, *rest in settings])

    def _solution(self) -> Solution:
        """Return the posterior, which is worked out when first asked for after a trial."""
        if self._solved is None:
            pooled, extra = self._pool()
            similarity = self._belief(pooled) @ GRID if self._given is None else self._given
            individual = (1 - similarity) * self._prior + extra
            common = similarity * self._prior
            priors = [Prior(individual[:, [index]], common[index], pooled) for index in range(len(common))]
            means = [channel.mean(prior) for channel, prior in zip(self._channels, priors, strict=True)]
            disturbances, shared = (np.stack(part, axis=-1) for part in zip(*means, strict=True))
            self._solved = Solution(disturbances, shared, similarity, priors)
        return self._solved

    def _check_assumptions(self, state: Mapping[str, ArrayLike]) -> None:
        if not np.array_equal(state["model"], self._assumptions):
            raise ValueError("state: it was learned under other variances or correlations; start from that briefing")

    def _from_format_1(self, state: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        self._check_assumptions(state)
        return migration.from_format_1(super()._from_format_1(state))


def parts_of(state: Mapping[str, ArrayLike], prefix: str) -> dict[str, np.ndarray]:
    """Return copies of the arrays whose names have this prefix, without it."""
    return {name.removeprefix(prefix): np.array(state[name], float) for name in state if name.startswith(prefix)}
