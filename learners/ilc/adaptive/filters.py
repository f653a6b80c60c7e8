"""What a machine's own trials say about one of its outputs. Each row of an array is one such output.

In cosine modes, each mode of the disturbance d has a scalar Kalman filter. The regressors X pass through the same
filter, so the weights w of the model's error have a Gaussian posterior.
"""

from typing import NamedTuple

import numpy as np

from ilc_env.models.regression import dct, idct, posterior, spectrum
from learners.ilc.adaptive.gaps import bridged, completed
from learners.ilc.adaptive.model import Model
from learners.ilc.adaptive.noise import Noise, updated_noise
from learners.ilc.adaptive.spectra import FAR, REFUTED, TINY, revised, rounding, white_level

PRIOR_COUNT = 0.03  # the number of weights that the model's prior counts for
MAX_PASSES = 3  # more would make the weights too sure of a resonance that the bank cannot match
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

    @property
    def known_noise(self) -> Noise:
        """The three parts of the noise, together."""
        return Noise(self.noise, self.measured_noise, self.pairs)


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


class Innovation(NamedTuple):
    """A trial's y − Fu and X less the filtered ones, in modes, and the share of the samples that both have."""

    values: np.ndarray
    steps: np.ndarray
    share: np.ndarray


class Spectra(NamedTuple):
    """The parts of an innovation that the weights do not explain."""

    noise: Noise
    variance: np.ndarray
    """The doubt about d before the trial."""
    moved: np.ndarray
    """By how much d has moved since."""
    own: np.ndarray
    """What belongs to this trial alone: the noise, or more."""

    @property
    def total(self) -> np.ndarray:
        """The innovation's variance."""
        return self.variance + self.moved + self.own


def empty_filters(model: Model) -> Filters:
    """Return the filters before any trial, with the leading axes `(agents, outputs)`."""
    plant = model.plant
    rows = model.n_agents, plant.n_outputs
    prior = np.tile(model.prior, (*rows, plant.n_inputs))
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
    quietest = shape * white_level(spectrum(completed(mean, ~seen) ** 2 / shape)) / seen.mean(axis=-1, keepdims=True)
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
    filters, innovation = _innovation(model, filters, trial)
    spectra = Spectra(filters.known_noise, filters.variance, 0 * filters.noise, filters.noise)
    new = filters
    for _ in range(MAX_PASSES):
        before = spectra.total
        gram, moment = _added(filters.gram, filters.moment, innovation.steps, innovation.values, before)
        new = _refitted(model, _stepped(new, filters, innovation, spectra), gram, moment, trial)
        # The weights absorb this share of the innovation, and in a short trial that may be all of it.
        absorbed = np.einsum("rkl,rkl->r", new.covariance, gram - filters.gram)[:, None] / model.plant.horizon
        spectra = _explained(model, filters, trial, innovation, new.weights, absorbed * before)
        if np.all(np.mean(np.abs(np.log(spectra.total / before)), axis=-1) < SETTLED):
            break

    # A machine that is not linear has other weights near each input, so the old evidence must give way.
    noise, variance, moved, own = (part.sum(axis=-1) for part in (spectra.noise.level, *spectra[1:]))
    kept = 1 - FORGETTING * (moved + own - noise) / (variance + moved + own)
    evidence, added = (np.einsum("rkk,rk->r", part, new.prior) for part in (gram, gram - filters.gram))
    kept = np.clip(MEMORY * added / (evidence + TINY), kept, 1)[:, None]  # or a steady drift would erase it all
    far = FAR * (noise + trial.effect.sum(axis=-1))
    return _stepped(new, filters, innovation, spectra)._replace(
        gram=gram * kept[..., None],
        moment=moment * kept,
        noise=spectra.noise.level,
        measured_noise=spectra.noise.measured,
        pairs=spectra.noise.pairs,
        last_residuals=np.where(trial.rejected, filters.last_residuals, trial.residuals),
        last_paths=np.where(trial.rejected[..., None], filters.last_paths, trial.paths),
        left_out=own > np.maximum(far, moved),
        changed=moved > np.maximum(far, own),
    )


def _innovation(model: Model, filters: Filters, trial: Trial) -> tuple[Filters, Innovation]:
    """Return the filters with any newly seen samples, and how the trial differs from them."""
    measured = ~np.isnan(trial.residuals)
    compared = measured & filters.seen
    share = compared.mean(axis=-1, keepdims=True)
    regressors = model.regressors(trial.paths)
    if compared.all():
        return filters, Innovation(dct(trial.residuals) - filters.mean, dct(regressors) - filters.anchor, share)
    values = trial.residuals - idct(filters.mean)
    steps = regressors - idct(filters.anchor)
    like = np.where(compared, values, np.nan)
    known_values, known_steps = bridged(values, like), bridged(steps, like)
    filters = filters._replace(
        mean=filters.mean + dct(np.where(measured, values - known_values, 0)),
        anchor=filters.anchor + dct(measured[:, None] * (steps - known_steps)),
        seen=filters.seen | measured,
    )
    return filters, Innovation(dct(known_values), dct(known_steps), share)


def _stepped(new: Filters, old: Filters, innovation: Innovation, spectra: Spectra) -> Filters:
    """Take Kalman's step from the `old` estimate. The regressors pass through the same filter as y − Fu."""
    variance = spectra.variance + spectra.moved
    gain = variance / spectra.total
    return new._replace(
        mean=old.mean + gain * innovation.values,
        anchor=old.anchor + gain[:, None] * innovation.steps,
        variance=innovation.share * gain * spectra.own + (1 - innovation.share) * variance,
    )


def _refitted(model: Model, filters: Filters, gram: np.ndarray, moment: np.ndarray, trial: Trial) -> Filters:
    """Fit the weights to the differences between trials, which `gram` and `moment` hold, and to d's own spectrum.

    Without that spectrum, an input that answers noise would pass for gain.
    """
    deviation = filters.mean - trial.fleet_mean
    measured = spectrum((deviation - np.vecmat(filters.weights, filters.anchor)) ** 2)
    total = np.maximum(revised(trial.fleet_variance + filters.variance, measured), filters.variance)
    gram, moment = _added(gram, moment, filters.anchor, deviation, total)
    prior = np.maximum(suited_prior(model, filters, trial.fleet_weights), _evident_gains(model, gram, moment))
    return fitted(filters, prior, gram, moment, trial.fleet_weights)


def _explained(
    model: Model, filters: Filters, trial: Trial, innovation: Innovation, weights: np.ndarray, absorbed: np.ndarray
) -> Spectra:
    """Split what the `weights` leave of the innovation. Its difference from the last trial tells the noise."""
    difference = trial.residuals - filters.last_residuals
    comparable = ~np.isnan(difference).all(axis=-1, keepdims=True)
    overlap = np.mean(~np.isnan(difference), axis=-1, keepdims=True).clip(1 / model.plant.horizon)
    worth = overlap * np.any(np.abs(difference) > 0, axis=-1, keepdims=True)  # a copy is no repeat
    difference -= model.error(weights)((trial.paths - filters.last_paths).mT)[..., 0]
    change = (spectrum(dct(bridged(difference, difference)) ** 2) + absorbed) / overlap / 2
    change = np.where(comparable, change, filters.measured_noise)  # else the pair tells nothing
    noise = updated_noise(filters.known_noise, change, trial.effect, worth, trial.stated_noise, rounding(trial.outputs))
    variance = filters.variance * noise.level / filters.noise

    # A surprise moves d by as much as the step can explain, or as the last trial confirms. The rest is noise.
    measured = spectrum((innovation.values - np.vecmat(weights, innovation.steps)) ** 2) + absorbed
    excess = np.maximum(revised(variance + noise.level, measured) - variance, noise.level)
    unconfirmed = noise.level + 2 * change * ~trial.drifts
    own = np.where(trial.rejected, excess, np.clip(excess - trial.effect, noise.level, unconfirmed))
    return Spectra(noise, variance, excess - own, own)


def fitted(filters: Filters, prior: np.ndarray, gram: np.ndarray, moment: np.ndarray, shared: np.ndarray) -> Filters:
    """Solve for the weights, whose prior has the fleet's `shared` ones as its mean."""
    weights, covariance = posterior(prior, gram, moment + shared / prior)
    return filters._replace(prior=prior, weights=weights, covariance=covariance)


def suited_prior(model: Model, filters: Filters, shared: np.ndarray) -> np.ndarray:
    """Return the prior that suits the size of the weights (MacKay): a model may be right, or wrong a thousandfold."""
    by_path = (*filters.prior.shape[:-1], -1, len(model.bank))
    alone = (filters.weights - np.matvec(filters.covariance, shared / filters.prior)).reshape(by_path)
    determined = np.maximum(1 - np.einsum("...kk->...k", filters.covariance) / filters.prior, 0).reshape(by_path)
    gain = np.maximum((1 + alone[..., :1]) ** 2, 1e-8)  # errors are relative to it
    squares = alone**2 / model.prior
    # With the freedom doubled, weights are kept only where they stand clear of the noise.
    scales = (squares @ model.kinship + PRIOR_COUNT * gain) / (2 * determined @ model.kinship + PRIOR_COUNT)
    return (scales * model.prior).reshape(filters.prior.shape)


def _evident_gains(model: Model, gram: np.ndarray, moment: np.ndarray) -> np.ndarray:
    """Return the prior that each path's gain calls for by itself. A prior that is far too small hides its own error."""
    precision = np.einsum("rkk->rk", gram) + TINY
    is_gain = np.arange(moment.shape[-1]) % len(model.bank) == 0
    return is_gain * ((moment / precision) ** 2 - REFUTED**2 / precision)


def _added(
    gram: np.ndarray, moment: np.ndarray, regressors: np.ndarray, values: np.ndarray, variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Add `values` = weights @ `regressors` + noise of this `variance` to the normal equations."""
    deviation = np.sqrt(variance)
    whitened = regressors / deviation[:, None]
    return gram + whitened @ whitened.mT, moment + np.matvec(whitened, values / deviation)
