"""A trust region, for what no linear model can tell: a saturated actuator, say, that no longer answers its input."""

from typing import NamedTuple

import numpy as np

FULL_TRUST = 4.0  # so that one miss, from which the model learns, shortens no step
LEAST_TRUST = 1e-6
FACTOR = 4.0
PATIENCE = 8  # what may be promised without a verdict, in multiples of what chance can do
LEAST_PROGRESS = 0.05  # of what was promised; a machine that sticks by friction still brings more


class Trust(NamedTuple):
    """Each agent's account of its steps, `(agents,)`. Falls are in the cost a sample, since the last verdict."""

    level: np.ndarray
    """The share of a planned step that is taken, if below 1."""
    promised_fall: np.ndarray
    actual_fall: np.ndarray

    def judged(
        self, before: np.ndarray, promised: np.ndarray, after: np.ndarray, noise: float, freedom: np.ndarray
    ) -> tuple["Trust", np.ndarray]:
        """Return the account after one more step, and the agents for which that step did harm and is taken back.

        Steps are judged together once the noise can no longer hide whether they brought any progress.

        Parameters
        ----------
        before, promised, after : (agents,)
            The cost: measured at the accepted input, predicted for the new one, and measured there. NaN if unknown.
        noise : float
            What the noise adds to a measured cost.
        freedom : (agents,)
            The number of independent samples in each cost.
        """
        chance = 2 * np.sqrt((8 * before + 4 * noise) * noise / freedom)  # two standard deviations
        promise = np.nan_to_num(before - promised - noise)
        fall = np.nan_to_num(before - after)
        harmed = (promise > 2 * chance) & (fall < -2 * chance)
        promised_fall = np.maximum(self.promised_fall + promise, 0)
        actual_fall = self.actual_fall + fall
        kept = ~harmed & (actual_fall > np.maximum(chance, LEAST_PROGRESS * promised_fall))
        broken = harmed | (~kept & (promised_fall > PATIENCE * chance))
        level = np.clip(self.level * np.select([kept, broken], [FACTOR, 1 / FACTOR], 1), LEAST_TRUST, FULL_TRUST)
        # After a verdict against it, slow progress stays on the account, and so is seen in the end.
        promised_fall = np.where(broken, np.minimum(promised_fall, PATIENCE * chance / 2), ~kept * promised_fall)
        actual_fall = np.where(broken, np.maximum(actual_fall, 0), ~kept * actual_fall)
        return Trust(level, promised_fall, actual_fall), harmed
