"""A trust region, for what no linear model can tell: a saturated actuator, say, that no longer answers its input."""

import numpy as np

from ilc_env.statistics import filled

FULL_TRUST = 4.0  # so that one miss, from which the model learns, shortens no step
FRESH_TRUST = (FULL_TRUST, 0, 0)
LEAST_TRUST = 1e-6
FACTOR = 4.0
PATIENCE = 8  # the predicted reduction, in margins of noise, by which some actual one must show
LEAST_RATIO = 0.05  # of the actual to the predicted reduction; a machine that sticks by friction still brings more


def updated_trust(
    trust: np.ndarray, costs: np.ndarray, noise: float, freedom: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return `trust` after one more step, and the agents whose step raised the cost and is rejected.

    Steps are tested together, once the noise can no longer hide whether they reduced the cost.

    Parameters
    ----------
    trust : (agents, 3)
        The level, which if below 1 is the share of a planned step that is taken. Then the predicted and the actual
        reduction of the cost a sample, summed since the last test.
    costs : (3, agents)
        Measured at the accepted input, predicted for the new one, and measured there. NaN if unknown.
    noise : float
        What the noise adds to a measured cost.
    freedom : (agents,)
        The number of independent samples in each cost.
    """
    level, predicted_sum, actual_sum = trust.T
    before, predicted, after = costs
    margin = 2 * np.sqrt((8 * before + 4 * noise) * noise / freedom)  # two standard errors of a reduction
    predicted_now = filled(before - predicted - noise, 0)
    actual_now = filled(before - after, 0)
    rejected = (predicted_now > 2 * margin) & (actual_now < -2 * margin)

    predicted_sum = np.maximum(predicted_sum + predicted_now, 0)
    actual_sum = actual_sum + actual_now
    succeeded = ~rejected & (actual_sum > np.maximum(margin, LEAST_RATIO * predicted_sum))
    failed = rejected | (~succeeded & (predicted_sum > PATIENCE * margin))
    level = np.where(succeeded, np.minimum(level * FACTOR, FULL_TRUST), level)
    level = np.where(failed, np.maximum(level / FACTOR, LEAST_TRUST), level)

    # A failure keeps part of the sums, so that slow progress is seen in the end.
    predicted_sum = np.where(failed, np.minimum(predicted_sum, PATIENCE * margin / 2), ~succeeded * predicted_sum)
    actual_sum = np.where(failed, np.maximum(actual_sum, 0), ~succeeded * actual_sum)
    return np.array([level, predicted_sum, actual_sum]).T, rejected
