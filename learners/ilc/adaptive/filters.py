"""What a machine's own trials say about one of its outputs. Each row of an array is one such output.

In cosine modes, each mode of the disturbance d has a scalar Kalman filter. The regressors X pass through the same
filter, so the weights w of the model's error have a Gaussian posterior.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ilc_env.models.regression import dct, idct, posterior_covariance, spectrum
from learners.ilc.adaptive.gaps import bridged, completed
from learners.ilc.adaptive.model import Model
from learners.ilc.adaptive.noise import Noise, updated_noise
from learners.ilc.adaptive.spectra import FAR, REFUTED, TINY, revised, rounding, white_level

PRIOR_SCALE = 0.02  # of the bank's prior: the error that is expected before any shows
PRIOR_COUNT = 0.03  # the number of weights that this counts for
MAX_PASSES = 6
SETTLED = 0.1  # the mean change in a spectrum's logarithm, from one pass to the next
FORGETTING = 0.5  # of the evidence about the weights, after a trial that they cannot explain
MEMORY = 30  # trials like the last, whose worth of that evidence is always kept


class Filters(NamedTuple):
    """The own estimate of d is `mean` − `weights` @ `anchor`, with an error of this `variance`."""

    mean: np.ndarray
    """The filtered y − Fu, in modes."""
    anchor: np.ndarray
    """The filtered X, `(weights, modes)`."""
    variance: np.ndarray
    seen: np.ndarray
    """The samples that were ever measured."""
    gram: np.ndarray
    """With `moment`, what the differences between trials say about the weights."""
    moment: np.ndarray
    prior: np.ndarray
    """The weights' prior variance. `weights` and `covariance` are their posterior."""
    weights: np.ndarray
    covariance: np.ndarray
    noise: np.ndarray
    """With the next two, a `Noise`."""
    measured_noise: np.ndarray
    pairs: np.ndarray
    last_residuals: np.ndarray
    """With `last_paths`, the last trial that was not taken back."""
    last_paths: np.ndarray
    left_out: np.ndarray
    """Whether the last trial ran away, and counted for next to nothing."""
    changed: np.ndarray
    """Whether it confirmed that d has changed for good."""


class Trial(NamedTuple):
    """One trial of each row, and what the rest of the team knows about it."""

    outputs: np.ndarray
    residuals: np.ndarray
    """y − Fu in time, with NaN where it is missing."""
    paths: np.ndarray
    effect: np.ndarray
    """The spectrum by which the step could have moved d, as friction does."""
    rejected: np.ndarray
    """Whether the step is taken back, and with it what it did to d."""
    drifts: np.ndarray
    """Whether the judge found that the machine itself has changed."""
    stated_noise: np.ndarray
    fleet_mean: np.ndarray
    """With `fleet_variance`, the prior of d, given the other machines."""
    fleet_variance: np.ndarray
    fleet_weights: np.ndarray


def empty_filters(model: Model) -> Filters:
    """Return the filters before any trial, with the leading axes `(agents, outputs)`."""
    plant = model.plant
    rows = model.n_agents, plant.n_outputs
    prior = np.tile(PRIOR_SCALE * model.bank.prior, (*rows, plant.n_inputs))
    zeros = np.zeros((*rows, plant.horizon))
    return Filters(
        mean=zeros,
        anchor=np.zeros((*prior.shape, plant.horizon)),
        variance=zeros,
        seen=zeros > 0,
        gram=np.zeros((*prior.shape, prior.shape[-1])),
        moment=0 * prior,
        prior=prior,
        weights=0 * prior,
        covariance=prior[..., None] * np.eye(prior.shape[-1]),
        noise=zeros + model.noise,
        measured_noise=zeros,
        pairs=zeros,
        last_residuals=zeros,
        last_paths=np.zeros((*rows, plant.n_inputs, plant.horizon)),
        left_out=np.zeros(rows, dtype=bool),
        changed=np.zeros(rows, dtype=bool),
    )


def first_trial(model: Model, filters: Filters, trial: Trial) -> Filters:
    """Start from a task's first trial. The noise is that of its quietest bands, or less if that is stated or known."""
    mean = dct(bridged(trial.residuals, trial.residuals))
    anchor = dct(bridged(model.regressors(trial.paths), trial.residuals))
    seen = ~np.isnan(trial.residuals)
    shape = np.where(filters.noise > 0, filters.noise, 1)
    quietest = shape * white_level(completed(mean, ~seen) / np.sqrt(shape)) / seen.mean(axis=-1, keepdims=True)
    noise = np.where(filters.noise > 0, np.minimum(shape, revised(shape, quietest)), quietest)
    noise = np.maximum(noise, rounding(trial.outputs))
    return filters._replace(
        mean=mean,
        anchor=anchor,
        variance=noise,
        seen=seen,
        noise=noise,
        measured_noise=np.where(filters.pairs > 0, filters.measured_noise, noise),
        last_residuals=trial.residuals,
        last_paths=trial.paths,
    )


def later_trial(model: Model, filters: Filters, trial: Trial) -> Filters:
    """Add a trial. The weights and the spectra depend on each other, so they are fitted in turn."""
    filters, innovation, steps, share = _innovation(model, filters, trial)
    difference = trial.residuals - filters.last_residuals
    overlap = np.mean(~np.isnan(difference), axis=-1, keepdims=True).clip(1 / model.plant.horizon)
    worth = overlap * np.any(np.abs(difference) > 0, axis=-1, keepdims=True)  # a copy is no repeat
    known_noise = Noise(filters.noise, filters.measured_noise, filters.pairs)
    least = rounding(trial.outputs)

    expected = filters.variance + filters.noise
    new = _moved(filters, filters.variance / expected, innovation, steps)
    for passes in range(MAX_PASSES):
        # d's own spectrum is evidence too. Without it, an input that answers noise would pass for gain.
        deviation = new.mean - trial.fleet_mean
        guess = trial.fleet_variance + new.variance
        total = np.maximum(revised(guess, spectrum(_less(deviation, new.weights, new.anchor) ** 2)), new.variance)
        gram, moment = _added(filters.gram, filters.moment, steps, innovation, expected)
        prior = np.maximum(suited_prior(model, new, trial.fleet_weights), _evident_gains(model, gram, moment))
        new = fitted(new, prior, *_added(gram, moment, new.anchor, deviation, total), trial.fleet_weights)

        # What the weights leave unexplained, against the filter and against the last trial, which tells the noise.
        doubt = spectrum(np.einsum("rkt,rkt->rt", new.covariance @ steps, steps))
        surprise = spectrum(_less(innovation, new.weights, steps) ** 2) + doubt
        unexplained = difference - model.error(new.weights)((trial.paths - filters.last_paths).mT)[..., 0]
        change = spectrum(dct(bridged(unexplained, unexplained)) ** 2) / overlap / 2
        noise = updated_noise(known_noise, change + doubt / 2, trial.effect, worth, trial.stated_noise, least)
        variance = filters.variance * noise.level / filters.noise

        # A surprise moves d by as much as the step can explain, or as the last trial confirms. The rest is noise.
        before, expected = expected, np.maximum(revised(variance + noise.level, surprise), variance + noise.level)
        excess = expected - variance
        unconfirmed = noise.level + 2 * change * ~trial.drifts
        own = np.where(trial.rejected, excess, np.clip(excess - trial.effect, noise.level, unconfirmed))
        gain = 1 - own / expected
        variance = share * gain * own + (1 - share) * (expected - own)
        new = _moved(filters, gain, innovation, steps)._replace(
            variance=variance, prior=new.prior, weights=new.weights, covariance=new.covariance
        )
        settled = np.mean(np.abs(np.log(expected / before)), axis=-1) < SETTLED
        if settled.all() and (passes or filters.pairs.min() > 2):  # early on, the prior needs a second pass
            break
    # A machine that is not linear has other weights near each input, so the old evidence must give way.
    kept = 1 - FORGETTING * (excess - noise.level).sum(-1, keepdims=True) / expected.sum(-1, keepdims=True)
    evidence, added = (np.einsum("rkk,rk->r", part, new.prior)[:, None] for part in (gram, gram - filters.gram))
    kept = np.clip(MEMORY * added / (evidence + TINY), kept, 1)  # or a steady drift would erase it all
    far = FAR * np.sum(noise.level + trial.effect, axis=-1)
    return new._replace(
        gram=gram * kept[..., None],
        moment=moment * kept,
        noise=noise.level,
        measured_noise=noise.measured,
        pairs=noise.pairs,
        last_residuals=np.where(trial.rejected, filters.last_residuals, trial.residuals),
        last_paths=np.where(trial.rejected[..., None], filters.last_paths, trial.paths),
        left_out=np.sum(own, axis=-1) > np.maximum(far, np.sum(excess - own, axis=-1)),
        changed=np.sum(excess - own, axis=-1) > np.maximum(far, np.sum(own, axis=-1)),
    )


def fitted(filters: Filters, prior: np.ndarray, gram: np.ndarray, moment: np.ndarray, shared: np.ndarray) -> Filters:
    """Solve for the weights, whose prior has the fleet's `shared` ones as its mean."""
    covariance = posterior_covariance(prior, gram)
    return filters._replace(prior=prior, covariance=covariance, weights=np.matvec(covariance, moment + shared / prior))


def suited_prior(model: Model, filters: Filters, shared: np.ndarray) -> np.ndarray:
    """Return the prior that suits the size of the weights (MacKay): a model may be right, or wrong a thousandfold."""
    by_path = (*filters.prior.shape[:-1], -1, len(model.bank))
    alone = (filters.weights - np.matvec(filters.covariance, shared / filters.prior)).reshape(by_path)
    squares = alone**2 / model.bank.prior
    determined = np.maximum(1 - np.einsum("...kk->...k", filters.covariance) / filters.prior, 0).reshape(by_path)
    gain = np.maximum((1 + alone[..., :1]) ** 2, 1e-8)  # errors are relative to it
    static, dynamic = (
        (squares[..., part].sum(-1, keepdims=True) + PRIOR_COUNT * PRIOR_SCALE * gain)
        / (determined[..., part].sum(-1, keepdims=True) + PRIOR_COUNT)
        for part in (slice(1), slice(1, None))
    )
    # Friction can pass for any amount of dynamics, so an error above 100% is expected only near where it has shown.
    local = _nearby(squares[..., 1:]) / (_nearby(determined[..., 1:]) + 0.1)
    scales = np.concatenate([static, np.maximum(np.minimum(dynamic, np.maximum(gain, 1)), 0.3 * local)], axis=-1)
    return (scales * model.bank.prior).reshape(filters.prior.shape)


def _evident_gains(model: Model, gram: np.ndarray, moment: np.ndarray) -> np.ndarray:
    """Return the prior that each path's gain calls for by itself. A prior that is far too small hides its own error."""
    precision = np.einsum("rkk->rk", gram) + TINY
    is_gain = np.arange(moment.shape[-1]) % len(model.bank) == 0
    return is_gain * ((moment / precision) ** 2 - (2 * REFUTED) ** 2 / precision)


def _innovation(model: Model, filters: Filters, trial: Trial) -> tuple[Filters, np.ndarray, np.ndarray, np.ndarray]:
    """Return the filters with any newly seen samples, the trial's y − Fu and X less theirs, and the share compared."""
    measured = ~np.isnan(trial.residuals)
    compared = measured & filters.seen
    share = compared.mean(axis=-1, keepdims=True)
    regressors = model.regressors(trial.paths)
    if compared.all():
        return filters, dct(trial.residuals) - filters.mean, dct(regressors) - filters.anchor, share
    innovation = trial.residuals - idct(filters.mean)
    steps = regressors - idct(filters.anchor)
    like = np.where(compared, innovation, np.nan)
    known_innovation, known_steps = bridged(innovation, like), bridged(steps, like)
    filters = filters._replace(
        mean=filters.mean + dct(np.where(measured, innovation - known_innovation, 0)),
        anchor=filters.anchor + dct(measured[:, None] * (steps - known_steps)),
        seen=filters.seen | measured,
    )
    return filters, dct(known_innovation), dct(known_steps), share


def _moved(filters: Filters, gain: np.ndarray, innovation: np.ndarray, steps: np.ndarray) -> Filters:
    """Take Kalman's step, with the regressors passing through the same filter as y − Fu."""
    return filters._replace(mean=filters.mean + gain * innovation, anchor=filters.anchor + gain[:, None] * steps)


def _added(
    gram: np.ndarray, moment: np.ndarray, regressors: np.ndarray, values: np.ndarray, variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Add `values` = weights @ `regressors` + noise of this `variance` to the normal equations."""
    deviation = np.sqrt(variance)
    whitened = regressors / deviation[:, None]
    return gram + whitened @ whitened.mT, moment + np.matvec(whitened, values / deviation)


def _less(values: np.ndarray, weights: np.ndarray, regressors: np.ndarray) -> np.ndarray:
    return values - np.vecmat(weights, regressors)


def _nearby(values: np.ndarray) -> np.ndarray:
    return ndimage.correlate1d(values, np.full(4, 1 / 4))
