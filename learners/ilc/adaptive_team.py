"""The default team, which learns the variances and the model's error, and judges every step."""

from collections.abc import Callable, Mapping
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from ilc_env.briefing import Briefing
from ilc_env.models.regression import idct, spectrum
from ilc_env.statistics import filled, mean, median
from learners.ilc.adaptive.cost import ExpectedCost
from learners.ilc.adaptive.feedforward import KEPT, feedforward
from learners.ilc.adaptive.judge import least_weight, proven_noise, repeats
from learners.ilc.adaptive.migration import adopted
from learners.ilc.adaptive.model import Model
from learners.ilc.adaptive.pooling import belief, own_estimates
from learners.ilc.adaptive.spectra import TINY
from learners.ilc.adaptive.step import State, flattened, forecast, initial, nested, update
from learners.ilc.adaptive.verdicts import Verdict, unconfirmed, verdicts
from learners.ilc.blocks import block_slices
from learners.ilc.checks import checked_reference, checked_variable
from learners.ilc.exact.similarity import GRID
from learners.ilc.migration import upgraded
from learners.ilc.modes import mode_variances, sample_variances
from learners.ilc.planner.planner import Planner, Position
from learners.ilc.team import ILCTeam


class AdaptiveTeam(ILCTeam):
    """The team of `JointKalman()`, and of either filter with `robust=True`. It needs no stated variance.

    Of the variables in `state`, `prior_mean` `(agents, lifted outputs)` is the one to set for a head start: the y − Fu
    that is expected before any trial.

    Parameters
    ----------
    name, briefing
        As in `ILCTeam`.
    planner : callable
        Returns the planner for outputs of given typical sizes and, if one is given, a least sample weight.
    similarity : (outputs,) or None
        A first guess, if any. With 0 the machines do not pool.
    drift : (outputs,)
        The variance of a drift that is known of.

    Examples
    --------
    >>> from ilc_env import Briefing
    >>> from learners import JointKalman
    >>> team, rng = JointKalman().start(Briefing(n_agents=1, horizon=500)), np.random.default_rng(0)
    >>> for _ in range(5):
    ...     inputs = team.next_inputs()
    ...     team.record(inputs, rng.normal(1.3 * inputs + np.sin(np.arange(500) / 20), 0.01))
    >>> print(team.verdicts[0].state, team.noise.round(2))
    at the noise [[0.01]]
    """

    _VARIABLES: ClassVar[tuple[str, ...]] = ("inputs", "baseline", "has_run", "prior_mean", "trials", "restarts")

    def __init__(
        self,
        name: str,
        briefing: Briefing,
        planner: Callable[..., Planner],
        similarity: np.ndarray | None,
        drift: np.ndarray,
    ) -> None:
        super().__init__(name, briefing, planner(briefing.output_sizes))
        self._planner_for = planner
        self._settings = similarity, drift
        self._prior_mean = np.zeros((briefing.n_agents, briefing.lifted_outputs))
        self._trials = np.zeros((), dtype=int)
        self._restarts = np.zeros(briefing.n_agents, dtype=int)
        self._flagged: list[tuple[int, int]] = []
        self._references = np.full(self._shape, np.nan)
        self._moves: list[np.ndarray] = []
        self._model = self._assumed(briefing.output_sizes)
        self._state = self._fresh()

    @property
    def uncertainty(self) -> np.ndarray:
        """The standard deviation `(agents, lifted outputs)` of the error in `estimate`."""
        return np.sqrt(self._variance(self._inputs)).reshape(self.briefing.n_agents, -1)

    @property
    def common(self) -> np.ndarray:
        """The part of `estimate` that the machines share, at their first inputs, `(lifted outputs,)`."""
        error = idct(self._state.pooled.common) + self._state.offset.mean(axis=0)
        return error.T.ravel() - self.briefing.response(self._state.origin.mean(axis=0))

    @property
    def noise(self) -> np.ndarray:
        """The RMS of what does not repeat, `(agents, outputs)`."""
        return np.sqrt(self.noise_spectrum.mean(axis=-1))

    @property
    def noise_spectrum(self) -> np.ndarray:
        """Its variance `(agents, outputs, time)` at evenly spaced frequencies, from 0 to half the sampling rate."""
        return self._state.filters.noise.copy()

    @property
    def verdicts(self) -> list[Verdict]:
        """For each machine, the `state` of its learning and the `reason`."""
        return verdicts(self._model, self._state, self._expected(self.next_inputs()).mT)

    @property
    def held_out(self) -> dict[str, np.ndarray]:
        """The mean square `(agents, outputs)` by which each machine's third trial, or else its second, was forecast."""
        return dict(zip(("no learning", "each alone", "pooled"), self._state.misses.copy(), strict=True))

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

    @property
    def flagged_trials(self) -> list[tuple[int, int]]:
        """The `(agent, trial)` of every trial that ran away and was left out, both counted from 0."""
        return list(self._flagged)

    @property
    def flagged_agents(self) -> list[int]:
        """The agents that are so unlike the rest that the fleet does not learn from them."""
        return np.flatnonzero(self._state.pooled.unlike).tolist()

    @property
    def restarts(self) -> dict[int, int]:
        """For each agent that changed for good, the trial that confirmed it."""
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

    def model_uncertainty(self, hertz: ArrayLike) -> np.ndarray:
        """Return the standard deviation of each row of `model_error`, `(agents, frequencies, outputs)`.

        Parameters
        ----------
        hertz : (frequencies,)
        """
        filters, paths = self._relative_paths(self._radians(hertz))
        covariance = self._model.error_covariance(self._state.filters.covariance, filters)
        return np.sqrt(np.abs(np.einsum("foip,aoijf,fojp->afo", paths.conj(), covariance, paths)))

    def new_task(self, reference: ArrayLike | None = None) -> None:
        """Forget the disturbances, and keep what was learned about the machines.

        Parameters
        ----------
        reference : (time, outputs) or (agents, time, outputs), optional
            The move that the machines are to follow. Its first input is the feedforward that the earlier moves have
            taught. With no reference, each agent goes back to its first applied input.
        """
        references = checked_reference(reference, self._shape)
        learned = self._state.judge.accepted_inputs
        errors = np.where(self._state.filters.seen.mT, self._expected(learned) + 0 * self._references, np.nan)
        if not np.isnan(errors).all():
            move = np.dstack([self._references, errors, learned.reshape(self._input_shape)])
            self._moves = [*self._moves, move][-KEPT:]
        self._references = references
        super().new_task()
        if reference is not None and self._moves:
            self._baseline = np.tile(self._planner.limits.rest(self._baseline), self.briefing.horizon)
            self._inputs = feedforward(self._model, self._state, self._moves, references, self._baseline)
            self._state = initial(self._model, self._inputs, self._state.offset, self._state)

    @property
    def state(self) -> dict[str, np.ndarray]:
        state = super().state | {name: part.copy() for name, part in flattened(self._state).items()}
        state["units"] = self._model.units.copy()
        state["flagged"] = np.array(self._flagged, dtype=int).reshape(-1, 2)
        state["references"] = self._references.copy()
        state["moves"] = np.array(self._moves)
        state["estimate"] = self.estimate
        state["common"] = self.common
        state["similarity"] = self.similarity
        return state

    def restore(self, state: Mapping[str, ArrayLike]) -> None:
        if "model" in state:
            raise ValueError("state: it was learned with another setting of robust")
        if "units" not in state:  # only some variables, and no evidence
            super().restore(state)
            self._state = self._state if self._has_run.any() else self._fresh()
            return
        own = {name: getattr(self, f"_{name}") for name in self._VARIABLES}
        checked = {name: checked_variable(name, state[name], own) for name in own}
        old = flattened(self._state)
        new = {name: checked_variable(name, state[name], old) for name in old}
        self._model = self._assumed(np.array(state["units"], dtype=float))
        self._state = nested(new)
        self._flagged = [(int(agent), int(trial)) for agent, trial in np.asarray(state["flagged"])]
        self._references = np.full(self._shape, state.get("references", np.nan))
        self._moves = list(np.array(state.get("moves", [])))
        super().restore(checked)

    def _upgraded(self, saved: dict[str, np.ndarray]) -> Mapping[str, ArrayLike]:
        if "units" in saved:
            return saved
        old = {name: np.asarray(part) for name, part in upgraded(saved).items()}
        checked_variable("inputs", old["inputs"], {"inputs": self._inputs})
        units = np.sqrt(old["model"][:, :2].sum(axis=1))
        state = adopted(self._assumed(units), old)
        return {name: old[name] for name in (*self._VARIABLES, "flagged")} | flattened(state) | {"units": units}

    def _assumed(self, units: np.ndarray) -> Model:
        """Return the model for outputs of these typical sizes, and set the planner for them."""
        briefing = self.briefing
        similarity, drift = self._settings
        self._planner = self._planner_for(units)
        nominal = self._planner.model
        correlations = np.array([briefing.disturbance_correlation, briefing.noise_correlation])
        exact = np.array([[mode_variances(rho, briefing.horizon) for rho in row] for row in correlations])
        shape, noise_shape = spectrum(exact)  # as coarse as the measured spectra, which would else refute them
        disturbance, noise = briefing.variances[..., None]
        spectra = noise * noise_shape, disturbance * shape, drift[:, None] * shape
        return Model(
            nominal.plant,
            briefing.n_agents,
            units,
            nominal.output_weights,
            nominal.sample_weights,
            *spectra,
            similarity,
        )

    def _fresh(self, known: State | None = None) -> State:
        """Return the state before a task. Without a head start, no error is expected at the first inputs."""
        offset = self._prior_mean.reshape(self._shape)
        offset = offset + self._response(self._baseline) if offset.any() else offset
        return initial(self._model, self._baseline, offset.mT.copy(), known)

    def _learn(self, inputs: np.ndarray, outputs: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        if not self._has_run.any():
            if not self.briefing.stated:
                sizes = filled(median(np.sqrt(mean(outputs**2, axis=1))), 0)
                self._model = self._assumed(np.where(sizes > 0, sizes, sizes.max() or 1.0))
            self._state = self._fresh()
        self._state = update(self._model, self._state, inputs, (outputs + 0 * residuals).mT)
        filters = self._state.filters
        self._flagged += [(agent, int(self._trials)) for agent in np.flatnonzero(filters.left_out.any(axis=1)).tolist()]
        self._restarts[filters.changed.any(axis=1)] = self._trials
        self._trials += 1
        return self._state.judge.miss.mT

    def _watch_error(self, outputs: np.ndarray) -> None:
        """Do not warn: the judge takes back a step that does harm."""

    def _forget(self, disturbances: np.ndarray) -> None:
        self._prior_mean = np.zeros_like(disturbances)
        self._state = self._fresh(self._state)

    def _expected(self, inputs: np.ndarray) -> np.ndarray:
        return forecast(self._model, self._state, inputs).mT

    def _disturbances(self, inputs: np.ndarray) -> np.ndarray:
        return self._expected(inputs) - self._response(inputs)

    def _variance(self, inputs: np.ndarray) -> np.ndarray:
        filters, pooled, *_ = self._state
        started = filters.seen.max(axis=-1, keepdims=True)
        variance = sample_variances(pooled.variance)
        variance += (started & ~filters.seen) * pooled.total.mean(axis=-1, keepdims=True)
        # What is not yet proven to be noise may be part of the error.
        proven = proven_noise(self._model, self._state.judge, filters.noise) / (self._model.cost(filters.noise) + TINY)
        variance += (1 - proven[:, None, None]) * started * filters.noise.mean(axis=-1, keepdims=True)
        _, paths = self._model.responses(inputs - self._state.origin)
        for block in block_slices(len(inputs), filters.anchor[0].size):
            steps = self._model.regressors(paths[block]) - started[block, ..., None] * idct(filters.anchor[block])
            variance[block] += np.einsum("aokt,aokt->aot", filters.covariance[block] @ steps, steps)
        return np.maximum(variance, 0).mT

    def _plan(self) -> np.ndarray:
        state = self._state
        start = self._planner.shaped(state.judge.accepted_inputs, self._baseline)
        errors = self._expected(start)
        # The penalty on the input falls only as far as the machine has shown that it can be forecast.
        doubt = self._model.cost(state.filters.variance)
        unforeseen = self._model.cost(state.judge.miss**2 - state.filters.noise) - doubt
        trust = np.minimum(state.judge.trust, 1)
        floor = np.maximum(unforeseen, doubt / 10 / trust**2)
        share = trust * ~unconfirmed(state) * ~repeats(self._model, state.judge, state.filters.noise)
        planner = self._planner
        if np.ptp(self._model.sample_weights):
            least = least_weight(self._model, state.judge, state.filters.noise, errors.mT)
            planner = self._planner_for(self._model.units, least)
        cost = ExpectedCost.of(self._model, state, planner)
        return planner(cost, Position(start, errors, self._inputs, self._baseline, floor), share[:, None])

    def _model_error(self, frequencies: np.ndarray) -> np.ndarray:
        filters, paths = self._relative_paths(frequencies)
        weights = self._state.filters.weights
        errors = weights.reshape(*weights.shape[:2], -1, len(filters)) @ filters
        return np.einsum("aoif,foip->afop", errors, paths)

    def _relative_paths(self, frequencies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the filters' frequency responses, and each path's times the inverse of the whole model's."""
        model = self._model
        delays = np.vander(np.exp(-1j * frequencies), model.plant.horizon, increasing=True).T
        taps = model.plant.impulse_response
        nominal = np.tensordot(delays[: len(taps)].T, taps, 1) / model.units[:, None]
        inverse = np.linalg.pinv(nominal) / model.units
        paths = np.einsum("oiq,q,fqi,fip->foip", model.sources, model.units, nominal, inverse)
        return model.bank.taps @ delays, paths
