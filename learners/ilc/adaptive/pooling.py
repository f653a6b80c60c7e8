"""What the machines learn from each other. The disturbance and the model's error each have a common part."""

from typing import NamedTuple

import numpy as np

from ilc_env.models.regression import posterior, spectrum
from ilc_env.statistics import chi2_quantile, filled, mean, median
from learners.ilc.adaptive.filters import Filters
from learners.ilc.adaptive.gaps import completed
from learners.ilc.adaptive.model import Model
from learners.ilc.adaptive.spectra import FAR, TINY, freedom, revised
from learners.ilc.exact.evidence import Evidence
from learners.ilc.exact.similarity import GRID, similarity_belief

MAX_MODES = 500  # that the similarity is learned from


class Pooled(NamedTuple):
    """The posterior of each machine's disturbance, in modes, and what it was found from."""

    mean: np.ndarray
    variance: np.ndarray
    prior_mean: np.ndarray
    """With `prior_variance`, what the other machines alone say."""
    prior_variance: np.ndarray
    alone: np.ndarray
    """The mean that the machine would have found with no others."""
    common: np.ndarray
    """The common part's mean, `(outputs, modes)`."""
    total: np.ndarray
    """The spectrum of a whole disturbance, `(outputs, modes)`."""
    unlike: np.ndarray
    """The machines that count for nothing in the common part, `(agents,)`."""


def pooled(model: Model, filters: Filters) -> Pooled:
    """Learn the spectra of the common and the individual part, and weigh each machine's own estimate against them."""
    own, variance = own_estimates(filters)
    unlike = _unlike(own)
    members = np.where(unlike[:, None, None], np.nan, own)
    count = np.sum(~np.isnan(members[..., :1]), axis=0)
    share = _stated_share(model, members, variance) * model.pools

    # Each machine's part shows in its distance from the fleet's mean.
    lost = 1 if model.pools else 0  # a degree of freedom, to that mean
    spread = spectrum((own - lost * filled(mean(members, axis=0), 0)) ** 2) * count / np.maximum(count - lost, 1)
    usual_spread, usual_variance = (filled(mean(part + 0 * members, axis=0), 0) for part in (spread, variance))
    usual = _signal((1 - share) * model.disturbance, usual_variance, usual_spread, np.maximum(count - lost, 0))
    individual = filled(_signal(usual, variance, spread, (count > lost) | unlike[:, None, None]), usual)

    precision = filled(1 / (individual + variance + 0 * members), 0)
    information = filled(precision * own, 0)
    total_precision, total_information = precision.sum(axis=0) + TINY, information.sum(axis=0)
    fleet_mean = spectrum((total_information / total_precision) ** 2)
    common = _signal(share * model.disturbance, 1 / total_precision, fleet_mean, count > 0) * model.pools

    common_variance = common / (1 + common * (total_precision - precision))
    prior_mean = common_variance * (total_information - information)
    prior_variance = common_variance + individual
    gain = filled(prior_variance / (prior_variance + variance), 0)
    return Pooled(
        mean=prior_mean + gain * filled(own - prior_mean, 0),
        variance=filled(gain * variance, prior_variance),
        prior_mean=prior_mean,
        prior_variance=prior_variance,
        alone=filled(own * (common + individual) / (common + individual + variance), 0),
        common=common * total_information / (1 + common * total_precision),
        total=common + usual,
        unlike=unlike,
    )


def own_estimates(filters: Filters) -> tuple[np.ndarray, np.ndarray]:
    """Return the modes of each machine's disturbance by its own trials, and their variance. Both are NaN if unknown."""
    own = filters.mean - np.vecmat(filters.weights, filters.anchor)
    started = filters.seen.any(axis=-1)
    partly = started & ~filters.seen.all(axis=-1)
    if partly.any():
        own[partly] = completed(own[partly], ~filters.seen[partly])
    own[~started] = np.nan
    return own, filters.variance + 0 * own


def belief(own: np.ndarray, variance: np.ndarray, total: np.ndarray) -> np.ndarray:
    """Return the probability `(outputs, grid)` of each similarity, in which a mode counts as much as its power."""
    beliefs = []
    for output, power in enumerate(total + TINY):
        modes = np.argsort(-power, kind="stable")[:MAX_MODES]
        power = power[modes]
        precision = filled(power / (variance + 0 * own)[:, output, modes], 0)
        evidence = Evidence(precision, precision * filled(own[:, output, modes], 0) / np.sqrt(power))
        beliefs.append(similarity_belief(evidence, 1.0, np.minimum(power / np.average(power, weights=power), 1)))
    return np.array(beliefs)


def shared_weights(model: Model, filters: Filters, before: np.ndarray) -> np.ndarray:
    """Return the common part `(outputs, weights)` of the weights, which were fitted around the one `before`."""
    kept = filters.covariance / filters.prior[..., None, :]
    precision = (np.eye(kept.shape[-1]) - kept) / filters.prior[..., None]
    information = (filters.weights - np.matvec(kept, before)) / filters.prior
    usual = np.sort(filters.prior, axis=0)[(len(kept) - 1) // 2]
    shown = np.maximum(usual - np.tile(model.prior, model.plant.n_inputs), 0)
    prior = 4 * shown  # weak, so that a few machines give their mean
    return posterior(prior, precision.sum(axis=0), information.sum(axis=0))[0]


def _signal(guess: np.ndarray, noise: np.ndarray, measured: np.ndarray, count: np.ndarray) -> np.ndarray:
    """Return the spectrum of a signal, from a `guess` and `count` spectra that were `measured` in this `noise`."""
    return np.where(count > 0, np.maximum(revised(guess + noise, measured, count) - noise, 0), guess)


def _stated_share(model: Model, members: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Return the share `(outputs, 1)` of the stated disturbance that is first guessed to be common."""
    if model.similarity is not None:
        return model.similarity[:, None]
    if not (model.pools and model.disturbance.any()):
        return np.ones((1, 1))
    return belief(members, variance, model.disturbance) @ GRID[:, None]


def _unlike(own: np.ndarray) -> np.ndarray:
    """Return the machines that differ from the rest by much of the disturbance, and by far more than is usual."""
    centre = median(own)
    distance = np.mean((own - centre) ** 2, axis=-1)
    peers = np.sum(~np.isnan(distance), axis=0)
    modes = np.array(freedom(own))
    far = max(FAR, chi2_quantile(modes, 5) / chi2_quantile(modes, 0)) * median(distance)
    return np.any((peers > 2) & (distance > np.maximum(far, np.mean(centre**2, axis=-1) / 2)), axis=1)
