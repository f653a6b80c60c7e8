"""One trial of learning, as a pure function of a state that is also the saved form."""

from typing import Any, NamedTuple

import numpy as np

from ilc_env.models.regression import dct, idct, spectrum
from ilc_env.statistics import filled, mean
from learners.ilc.adaptive.filters import Filters, Trial, empty_filters, first_trial, later_trial
from learners.ilc.adaptive.judge import Judge, fresh_judge, judged
from learners.ilc.adaptive.model import Model
from learners.ilc.adaptive.pooling import Pooled, pooled, shared_weights
from learners.ilc.blocks import block_slices

SPREAD = 0.2  # of a step's power, which friction may spread to all bands
HELD_OUT = 3  # trials. Pooling pays in the first ones, and later a machine's own data outweigh it.


class State(NamedTuple):
    """All that a team has learned."""

    filters: Filters
    pooled: Pooled
    judge: Judge
    shared: np.ndarray
    """The common part of the model's error, `(outputs, weights)`."""
    origin: np.ndarray
    """The lifted inputs that the task began with. d is the error there, less `offset`."""
    offset: np.ndarray
    first_step: np.ndarray
    """From the origin. It is the broadest step, and so the one that tells the machine's gain."""
    runs: np.ndarray
    """How many trials of this task each machine has run."""
    misses: np.ndarray
    """The mean square by which an early trial was forecast `(3, agents, outputs)`: with no learning, alone, pooled."""


PARTS: dict[str, Any] = {"filters": Filters, "pooled": Pooled, "judge": Judge}


def flattened(state: State) -> dict[str, np.ndarray]:
    """Return the state's arrays by name."""
    arrays = state._asdict()
    for part in PARTS:
        arrays |= {f"{part}.{name}": array for name, array in arrays.pop(part)._asdict().items()}
    return arrays


def nested(arrays: dict[str, np.ndarray]) -> State:
    """Undo `flattened`."""
    parts = {part: kind(*(arrays[f"{part}.{name}"] for name in kind._fields)) for part, kind in PARTS.items()}
    return State._make((arrays | parts)[name] for name in State._fields)


def initial(model: Model, origin: np.ndarray, offset: np.ndarray, known: State | None = None) -> State:
    """Return the state before a task, with what was `known` of the noise and the model's error."""
    filters = known.filters._replace(seen=np.zeros_like(known.filters.seen)) if known else empty_filters(model)
    return State(
        filters=filters,
        pooled=pooled(model, filters),
        judge=fresh_judge(model, origin),
        shared=known.shared if known else filters.weights[0],
        origin=origin.copy(),
        offset=offset,
        first_step=0 * origin,
        runs=np.zeros(model.n_agents, dtype=int),
        misses=np.full((3, *offset.shape[:2]), np.nan),
    )


def forecast(model: Model, state: State, inputs: np.ndarray) -> np.ndarray:
    """Return the outputs expected of lifted `inputs`."""
    _, answer = model.answers(state.filters.weights, inputs - state.origin)
    return state.offset + idct(state.pooled.mean) + answer


def update(model: Model, state: State, inputs: np.ndarray, outputs: np.ndarray) -> State:
    """Return the state after a trial: judge it, add it to each machine's filters, and pool those."""
    filters = state.filters
    expected = forecast(model, state, inputs)
    answer, effect = _effect(model, filters, inputs - state.judge.accepted_inputs)
    tested = np.count_nonzero(filters.gram, axis=(1, 2, 3)) > 0
    judge = judged(model, state.judge, inputs, outputs, expected, answer, effect, filters.noise, tested)
    outputs = np.where(judge.contradicted[:, None, None], np.nan, outputs)

    nominal, paths = model.responses(inputs - state.origin)
    residuals = outputs - nominal - state.offset
    everyone = np.ones((*outputs.shape[:2], 1), dtype=bool)
    trial = Trial(
        outputs=outputs,
        residuals=residuals,
        paths=paths,
        effect=effect,
        rejected=everyone & judge.rejected[:, None, None],
        drifts=everyone & judge.drifts[:, None, None],
        stated_noise=everyone * model.noise,
        fleet_mean=state.pooled.prior_mean,
        fleet_variance=state.pooled.prior_variance,
        fleet_weights=everyone * state.shared,
    )
    filters = _filtered(model, filters, trial)

    # Each machine's weights were fitted around the fleet's, and move with those.
    shared = shared_weights(model, filters, state.shared) if model.pools else state.shared
    weights = filters.weights + np.matvec(filters.covariance, (shared - state.shared) / filters.prior)
    filters = filters._replace(weights=weights, variance=filters.variance + model.drift)

    ran = ~np.isnan(outputs).all(axis=(1, 2))
    untried = ran & ~state.first_step.any(axis=1)
    return state._replace(
        filters=filters,
        pooled=pooled(model, filters),
        judge=judge,
        shared=shared,
        first_step=np.where(untried[:, None], inputs - state.origin, state.first_step),
        runs=state.runs + ran,
        misses=_held_out(state, residuals, outputs - expected, filters.left_out),
    )


def _held_out(state: State, residuals: np.ndarray, miss: np.ndarray, left_out: np.ndarray) -> np.ndarray:
    """Return `misses` with this trial's, where it is an early one of a machine that is pooled."""
    squares = mean(np.square([residuals, miss + idct(state.pooled.mean - state.pooled.alone), miss]), axis=-1)
    counts = (state.runs > 0) & (state.runs < HELD_OUT) & ~left_out.any(axis=1) & ~state.pooled.unlike
    return filled(np.where(counts[:, None], squares, np.nan), state.misses)


def _effect(model: Model, filters: Filters, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return what these steps should do to the outputs, and the spectrum of what they may do."""
    nominal, learned = model.answers(filters.weights, steps)
    power = np.maximum(dct(nominal) ** 2, dct(learned) ** 2)
    return learned, np.maximum(spectrum(power), SPREAD * power.mean(axis=-1, keepdims=True))


def _filtered(model: Model, filters: Filters, trial: Trial) -> Filters:
    """Return the filters with the trial added to each output that has it."""
    measured = ~np.isnan(trial.residuals).all(axis=-1)
    filters = filters._replace(left_out=np.zeros_like(measured), changed=np.zeros_like(measured))
    result = Filters(*map(np.empty_like, filters))
    for whole, part in zip(result, filters, strict=True):
        whole[~measured] = part[~measured]
    started = filters.seen.any(axis=-1)
    for add, chosen in ((first_trial, measured & ~started), (later_trial, measured & started)):
        agents, outputs = np.nonzero(chosen)
        for block in block_slices(len(agents), 4 * filters.anchor[0, 0].size):  # small enough to stay in the cache
            rows = agents[block], outputs[block]
            new = add(model, Filters(*(part[rows] for part in filters)), Trial(*(part[rows] for part in trial)))
            for whole, part in zip(result, new, strict=True):
                whole[rows] = part
    return result
