"""Kalman filters that keep runaway trials and broken machines out."""

import numpy as np

from ilc_env.briefing import Briefing
from ilc_env.logs.outliers import OutlierTest
from ilc_env.statistics import mean, median
from ilc_env.validation import PerChannel
from learners.ilc.kalman_team import KalmanTeam
from learners.ilc.planner import Planner


class ScreenedTeam(KalmanTeam):
    """Applies the logs' `OutlierTest` as the trials come in. `suspects` holds each last trial that was left out."""

    _may_be_missing = (*KalmanTeam._may_be_missing, "suspects")

    def __init__(
        self, name: str, briefing: Briefing, planner: Planner, similarity: PerChannel | None, drift: PerChannel | None
    ) -> None:
        super().__init__(name, briefing, planner, similarity, drift)
        self._test = OutlierTest(self._prior, self._correlation)
        self._variables["suspects"] = np.full(self._shape, np.nan)

    def _screen(
        self, residuals: np.ndarray, errors: np.ndarray, expected: np.ndarray, variance: np.ndarray, margin: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the agents whose trial ran away, and those that have changed. A first trial is judged by the fleet."""
        trial, suspects = int(self._variables["trials"]), self._variables["suspects"]
        ran = ~np.isnan(residuals).all(axis=(1, 2))
        runaway = self._test.surprising(errors, variance + self._noise + margin)
        new = ran & np.isnan(errors).all(axis=(1, 2))
        if new.any():
            noise = self._noise + trial * self._drift
            unknown = np.isnan(expected)
            runaway |= new & self._test.surprising(residuals, self._prior + noise + margin)
            means, variances = np.where(unknown, residuals, expected), np.where(unknown, noise + margin, variance)
            # A machine may differ from the others by half the disturbance, however alike they are.
            runaway |= new & self._test.unlike_fleet(means, variances + self._prior / 50)

        changed = np.zeros_like(runaway)
        if runaway.any():
            # Two such trials in a row that agree show a machine that has changed. It starts afresh.
            changed = runaway & self._test.alike(residuals - suspects, 2 * self._noise + self._drift + margin)
            for channel in self._channels:
                channel.forget(changed)
            self._variables["restarts"][changed & ~new] = trial
            runaway &= ~changed
            self._flagged += [(int(agent), trial) for agent in np.flatnonzero(runaway)]
        suspects[ran] = np.nan
        suspects[runaway] = residuals[runaway]
        return runaway, changed

    def _pool(self) -> tuple[np.ndarray, np.ndarray]:
        means, variances = self._alone()
        unlike = self._test.unlike_fleet(means, variances)
        extra = np.zeros(self._shape[::2])
        if unlike.any():  # the prior of such a machine is as wide as its distance from the others
            extra[unlike] = np.nan_to_num(mean((means[unlike] - median(means)) ** 2, axis=1))
        return ~unlike, extra

    def _forget(self, disturbances: np.ndarray) -> None:
        super()._forget(disturbances)
        self._variables["suspects"][:] = np.nan
