"""The exact errors of joint estimation, with the equation numbers of Schöllig and D'Andrea (2011)."""

import numpy as np
from numpy.typing import ArrayLike

from ilc_env.fleet import Fleet
from ilc_env.validation import PerChannel, per_channel


def variance(fleet: Fleet, trials: ArrayLike, assumed: PerChannel | None = None) -> np.ndarray:
    """Return the variance of the error in an agent's estimate of its disturbance, (34).

    Parameters
    ----------
    fleet : Fleet
        With several channels, the result is their mean.
    trials : float or array
        It may be `inf`. The result has its shape.
    assumed : float or (channels,), optional
        The similarity that the filter believes: by default the true one. At 0 the estimation is independent.

    Examples
    --------
    >>> print(variance(Fleet(), [1, 10, np.inf], assumed=1).round(5))
    [0.08375 0.05372 0.045  ]
    """
    # The filter splits into one for the fleet's mean and one for an agent's deviation from it, whose errors add up.
    n = fleet.n_agents
    believed = _assumed(fleet, assumed)
    total = np.zeros(1)
    for share, slope in ((1 / n, n - 1), (1 - 1 / n, -1)):
        prior = 1 + slope * believed
        actual = 1 + slope * np.asarray(fleet.similarity)
        left = _prior_weight(fleet, trials, prior)
        total = total + share * (left**2 * actual + left * (1 - left) * prior)  # bias and noise
    return np.mean(total * fleet.briefing.variances[0], axis=-1)


def performance_index(fleet: Fleet, trials: ArrayLike, assumed: PerChannel | None = None) -> np.ndarray:
    """Return R of (28): the error of independent estimation over that of joint estimation. Above 1, pooling pays.

    Parameters
    ----------
    fleet, trials, assumed
        As in `variance`.

    Examples
    --------
    >>> print(performance_index(Fleet(), [10, 100], assumed=0.75).round(2))
    [1.22 0.98]
    """
    process = np.mean(fleet.process_variance)
    alone = variance(fleet, trials, 0) + process
    joint = variance(fleet, trials, assumed) + process
    # Where both errors vanish, as noise/trials, only a filter for identical agents divides that among them: (50).
    noise = fleet.briefing.variances[1] * (np.asarray(fleet.disturbance_variance) > 0)
    shared = noise / np.where(_assumed(fleet, assumed) == 1, fleet.n_agents, 1)
    limit = noise.sum() / shared.sum() if noise.any() else 1.0
    return np.divide(alone, joint, out=np.full(np.shape(joint), limit), where=joint > 0)[()]


def break_even(fleet: Fleet, trials: ArrayLike, assumed: float) -> np.ndarray:
    """Return the least true similarity at which a filter for `assumed` matches independent estimation, (61).

    Parameters
    ----------
    fleet : Fleet
        With one channel.
    trials : float or array
        As in `variance`.
    assumed : float
        The similarity that the filter believes.

    Examples
    --------
    >>> print(break_even(Fleet(), np.inf, assumed=0.75).round(3))
    0.568
    """
    per_channel("assumed", assumed, 1, high=1)
    if fleet.briefing.n_outputs > 1:
        raise ValueError("fleet: each channel breaks even on its own, so give a fleet with one channel")
    n = fleet.n_agents
    left = _prior_weight(fleet, trials, 1.0)[..., 0]
    # (61) with 1/(1 + γj) in the place of γj, so that it holds at infinity too.
    learned = 1 - left
    threshold = assumed * (1 + (n - 1) * (assumed * learned) ** 2) / (2 + (n - 2) * assumed * learned)
    return np.where((n == 1) | (learned == 0), 0.0, threshold)[()]


def _prior_weight(fleet: Fleet, trials: ArrayLike, prior: np.ndarray | float) -> np.ndarray:
    """Return the weight `(..., channels)` that a filter leaves on a prior of `prior` times the disturbance variance."""
    known = fleet.briefing
    if fleet.real_plants is not None or np.any(known.drift_variance):
        raise ValueError("fleet: the closed forms hold only without real_plants and drift")
    if fleet.horizon > 1 and np.any(known.disturbance_correlation != known.noise_correlation):
        raise ValueError("fleet: the closed forms hold only if disturbances and noise have one correlation in time")
    j = np.asarray(trials, dtype=float)[..., None]
    if not np.all(j >= 0):
        raise ValueError(f"trials must be 0 or more, not {trials!r}")
    disturbance, noise = known.variances
    signal = prior * disturbance
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where((j == 0) | (signal == 0), 1.0, 1 / (1 + j * signal / noise))


def _assumed(fleet: Fleet, assumed: PerChannel | None) -> np.ndarray:
    return per_channel("assumed", fleet.similarity if assumed is None else assumed, fleet.briefing.n_outputs, high=1)
