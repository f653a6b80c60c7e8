"""What a run's stamps tell of the moments at which its rows were sampled."""

import re
from typing import NamedTuple

import numpy as np
from scipy.ndimage import grey_opening

from ilc_env.logs.columns import Column

TIME_UNIT = re.compile(r"(?i)(?<![a-z])(m|milli|u|μ|micro|n|nano)?s(ec(ond)?s?)?(?![a-z])")
PLAIN = 0.4  # a wait this near to a whole number of samples is that many
LATE = 3  # fewer stamps than this, which lag behind those on both sides, came late
LASTING = 9  # a lag that so many stamps keep is that of lost rows


class Clock(NamedTuple):
    """One run's rows, and the even clock that fits them best."""

    samples: np.ndarray
    """Each row's sample, counted from the first and past any lost rows."""
    moments: np.ndarray
    """Each row's stamp, less any time for which the row was held up."""
    end: float
    """The last row's sample."""
    start: float
    period: float
    scatter: float
    """The range of the moments about the even clock."""


def read_times(clock: Column) -> np.ndarray:
    """Return each row's time. Milliseconds to nanoseconds since 1970 become seconds, unless its heading has a unit."""
    times = clock.times()
    clock.refuse(np.isnan(times), "is no time; give every row a number, or an ISO date such as 2026-03-02 09:15:00.25")
    for per_second in (1e3, 1e6, 1e9):
        if 1e9 < times[0] / per_second < 1e10 and not TIME_UNIT.search(clock.heading):
            return times / per_second
    return times


def rough_period(runs: list[np.ndarray]) -> float:
    """Return about the period of these runs' stamps. The few waits from one run to the next do not move a median."""
    stamps = np.concatenate(runs)
    span = len(stamps) // len(runs) // 4 + 1
    average = _usual(stamps[span:] - stamps[:-span]) / span  # in which batches even out, but lost rows count too
    punctual = np.flatnonzero(abs(np.diff(stamps, append=np.inf)) > average / 2)
    return _usual(np.diff(stamps[punctual])) / _usual(np.diff(punctual))


def fit_clock(stamps: np.ndarray, period: float) -> Clock:
    """Return the clock of one run, whose stamps are in order."""
    moments = stamps
    waits = np.diff(stamps) / period
    ticks = waits.round().clip(1)
    samples = np.r_[0, ticks.cumsum()]
    if np.any(abs(waits - ticks) > PLAIN):
        rows = np.arange(len(stamps))
        punctual = rows[np.r_[waits > 0.5, True]]  # a row that the next one follows at once had been waiting
        lags = stamps[punctual] / period - punctual
        # An opening takes away narrow peaks, and keeps steps and slopes.
        timely = grey_opening(lags, LATE)
        moments = period * (rows + np.interp(rows, punctual, np.where(lags > timely + 1, timely, lags)))
        # Lost rows leave a step that lasts. Batches differ by a row though none is lost, so only single rows tell.
        lasting = (np.diff(grey_opening(lags, LASTING)) > PLAIN) & (np.diff(punctual) == 1)
        lost = np.diff(lags).round() * lasting
        samples = rows + np.interp(rows, punctual, np.r_[0, lost.cumsum()])

    slope = np.polyfit(samples, moments - moments[0], 1)[0] if samples[-1] else period
    offsets = moments - slope * samples
    return Clock(samples, moments, samples[-1], offsets[:LASTING].mean(), slope, np.ptp(offsets))


def _usual(waits: np.ndarray) -> float:
    """Return the mean of the waits above 0 that are near their median, or 1 if there are none."""
    waits = waits[waits > 0]
    if not waits.size:
        return 1.0
    middle = np.quantile(waits, 0.5, method="lower")
    return waits[abs(waits - middle) <= middle / 2].mean()
