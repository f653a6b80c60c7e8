"""The logs' `OutlierTest`, applied to the trials as they come in. Signals are `(agents, time, outputs)`."""

from typing import NamedTuple

import numpy as np

from ilc_env.statistics import filled
from learners.ilc.exact.fleet_filter import FleetFilter


class Verdict(NamedTuple):
    """Masks `(agents,)`."""

    runaway: np.ndarray
    """The trial is to be left out."""
    changed: np.ndarray
    """The machine has changed for good, and is to start afresh from this trial."""
    first: np.ndarray
    """The agent has no earlier trial to compare with."""


def screen_trial(
    fleet_filter: FleetFilter,
    residuals: np.ndarray,
    errors: np.ndarray,
    suspects: np.ndarray,
    margin: np.ndarray,
    trial: int,
) -> Verdict:
    """Judge each agent's trial by its own past or, if it has none, by the fleet.

    Parameters
    ----------
    fleet_filter : FleetFilter
        Before it has seen this trial.
    residuals, errors : (agents, time, outputs)
        The disturbances that the trial shows, and how far they lie from the agents' own past.
    suspects : (agents, time, outputs)
        The `residuals` of each agent's last trial if that was left out, and NaN if not.
    margin : (agents, 1, outputs)
        The variance that the change of input may add.
    trial : int
        Counted from 0.
    """
    test = fleet_filter.test
    noise = fleet_filter.noise
    prior = fleet_filter.prior
    surprising = test.surprising(errors, fleet_filter.own_variance + noise + margin)
    ran = ~np.isnan(residuals).all(axis=(1, 2))
    first = ran & np.isnan(errors).all(axis=(1, 2))
    if first.any():
        first_noise = noise + trial * fleet_filter.drift + margin
        means = filled(fleet_filter.own_mean, residuals)
        # A machine may differ from the others by half the disturbance, however alike they are.
        variances = filled(fleet_filter.own_variance, first_noise) + prior / 50
        surprising |= first & (test.surprising(residuals, prior + first_noise) | test.unlike_fleet(means, variances))

    changed = surprising.copy()
    if surprising.any():  # two such trials in a row that agree show a machine that has changed
        changed &= test.alike(residuals - suspects, 2 * noise + fleet_filter.drift + margin)
    return Verdict(surprising & ~changed, changed, first)
