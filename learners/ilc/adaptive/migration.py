"""Teams that were saved up to release 0.2.0, which filtered samples and put the model's error on the outputs."""

from collections.abc import Mapping

import numpy as np

from ilc_env.models.filter_bank import FilterBank
from ilc_env.models.regression import dct
from ilc_env.statistics import filled, mean
from learners.ilc.adaptive.filters import MAX_PASSES, Filters, fitted, suited_prior
from learners.ilc.adaptive.model import Model
from learners.ilc.adaptive.pooling import pooled
from learners.ilc.adaptive.step import State, initial
from learners.ilc.exact.evidence import Evidence
from learners.ilc.exact.fleet_filter import parts_of
from learners.ilc.modes import mode_variances


def adopted(model: Model, old: Mapping[str, np.ndarray]) -> State:
    """Return the state that has the old team's estimate, and its evidence about the model's error."""
    inputs, horizon = old["inputs"], model.plant.horizon
    origin = old.get("origin", old["baseline"]) + 0 * inputs
    estimate = (old["estimate"] + model.plant(origin)).reshape(len(inputs), horizon, -1).mT
    state = initial(model, origin, 0 * estimate)
    filters = _with_weights(model, state.filters, old) if "model_error.precision" in old else state.filters

    evidence = [Evidence(**parts_of(old, f"{output}.samples.")) for output in range(len(old["model"]))]
    variance = np.stack([samples.alone()[1] for samples in evidence], axis=1)
    shape = np.array([mode_variances(correlation, horizon) for correlation in old["model"][:, 3]])
    noise = old["model"][:, 1:2] * shape + filters.mean
    paths = model.responses(inputs - origin)[1]
    filters = filters._replace(
        mean=dct(estimate),
        anchor=dct(model.regressors(paths)),
        variance=filled(mean(variance, axis=-1), 0)[..., None] * shape,
        seen=~np.isnan(variance),
        noise=noise,
        measured_noise=noise,
        last_residuals=estimate + 0 * variance,
        last_paths=paths,
    )
    posterior = pooled(model, filters)._replace(mean=filters.mean - np.vecmat(filters.weights, filters.anchor))
    judge = state.judge._replace(accepted_inputs=old.get("accepted_inputs", inputs))
    if "trust" in old:
        judge = judge._replace(accepted_outputs=old["accepted_outputs"].mT, trust=old["trust"][:, 0])
    return state._replace(filters=filters, pooled=posterior, judge=judge, runs=old["trials"] * filters.seen.any((1, 2)))


def _with_weights(model: Model, filters: Filters, old: Mapping[str, np.ndarray]) -> Filters:
    """Carry the old normal equations over, by writing each new regressor as a sum of the old ones."""
    plant, units = model.plant, model.units
    impulses = np.eye(plant.n_inputs, plant.shape[1])
    nominal, paths = model.responses(impulses)
    before = _old_bank(model)(nominal / units[:, None]).reshape(len(impulses), -1, plant.horizon)
    after = model.regressors(paths) / units[:, None, None]
    sums = np.concatenate(after, axis=-1) @ np.linalg.pinv(np.concatenate(before, axis=-1), rtol=1e-6)
    gram = sums @ old["model_error.precision"] @ sums.mT
    moment = np.matvec(sums, old["model_error.information"])
    for _ in range(MAX_PASSES):
        filters = fitted(filters, suited_prior(model, filters, 0 * moment), gram, moment, 0 * moment)
    return filters._replace(gram=gram, moment=moment)


def _old_bank(model: Model) -> FilterBank:
    plant = model.plant
    gains = np.abs(np.fft.rfft(plant.impulse_response, 2 * plant.horizon, axis=0))
    passes = np.any(gains > 0.01 * gains.max(axis=0), axis=(1, 2))
    centre = min(3.0, 4 * np.pi * np.flatnonzero(passes).max(initial=1) / plant.horizon)
    weights = min(250, np.sqrt(2**25 / (model.n_agents * plant.n_outputs)))
    most = min(40, int((weights / plant.n_outputs - 1) / 2)) if plant.horizon > 1 else 0
    log_ratio, resolution = np.log(200) / max(most, 1), 2 * np.pi / plant.horizon
    centres: list[float] = []
    while len(centres) < most and centre > resolution / 4:
        centres.append(centre)
        centre = min(centre / np.exp(log_ratio), centre - resolution)
    rising = np.array(centres[::-1])
    return FilterBank(plant.horizon, np.column_stack([rising, 0.6 * np.maximum(log_ratio * rising, resolution)]))
