"""A trust region, for what no linear model can tell: a saturated actuator, say, that no longer answers its input."""

from typing import NamedTuple

import numpy as np

FULL_TRUST = 4.0  # so that one miss, from which the model learns, shortens no step
LEAST_TRUST = 1e-6
FACTOR = 4.0
PATIENCE = 8  # the predicted reduction, in margins of noise, by which some actual one must show
LEAST_RATIO = 0.05  # of the actual to the predicted reduction; a machine that sticks by friction still brings more


class Trust(NamedTuple):
    """Each agent's trust region, `(agents,)`. Reductions are in the cost a sample, summed since the last test."""

    level: np.ndarray
    """The share of a planned step that is taken, if below 1."""
    predicted_reduction: np.ndarray
    actual_reduction: np.ndarray

    def updated(
        self, before: np.ndarray, predicted: np.ndarray, after: np.ndarray, noise: float, freedom: np.ndarray
    ) -> tuple["Trust", np.ndarray]:
        """Return the region after one more step, and the agents whose step raised the cost and is rejected.

        Steps are tested together, once the noise can no longer hide whether they reduced the cost.

        Parameters
        ----------
        before, predicted, after : (agents,)
            The cost: measured at the accepted input, predicted for the new one, and measured there. NaN if unknown.
        noise : float
            What the noise adds to a measured cost.
        freedom : (agents,)
            The number of independent samples in each cost.
        """
        margin = 2 * np.sqrt((8 * before + 4 * noise) * noise / freedom)  # two standard errors of a reduction
        predicted_now = np.nan_to_num(before - predicted - noise)
        actual_now = np.nan_to_num(before - after)
        rejected = (predicted_now > 2 * margin) & (actual_now < -2 * margin)

        predicted_sum = np.maximum(self.predicted_reduction + predicted_now, 0)
        actual_sum = self.actual_reduction + actual_now
        succeeded = ~rejected & (actual_sum > np.maximum(margin, LEAST_RATIO * predicted_sum))
        failed = rejected | (~succeeded & (predicted_sum > PATIENCE * margin))
        factor = np.select([succeeded, failed], [FACTOR, 1 / FACTOR], 1)
        level = np.clip(self.level * factor, LEAST_TRUST, FULL_TRUST)

        # A failure keeps part of the sums, so that slow progress is seen in the end.
        predicted_sum = np.where(failed, np.minimum(predicted_sum, PATIENCE * margin / 2), ~succeeded * predicted_sum)
        actual_sum = np.where(failed, np.maximum(actual_sum, 0), ~succeeded * actual_sum)
        return Trust(level, predicted_sum, actual_sum), rejected
