"""What the stamps of each run tell of the moments at which its rows were sampled."""

import re
from typing import NamedTuple

import numpy as np
from scipy.ndimage import minimum_filter1d

from ilc_env.logs.log import Log

TIME_UNIT = re.compile(r"(?<![a-z])(m|milli|u|μ|micro|n|nano)?s(ec(ond)?s?)?(?![a-z])")
LOOK_AHEAD = 9  # rows, within which a late stamp has caught up


class Clock(NamedTuple):
    """One run's rows, and the even clock that fits their stamps best."""

    samples: np.ndarray
    """Each row's sample, counted from the first and past any lost rows."""
    times: np.ndarray
    """Each row's stamp, with the rows of a batch spread over the wait before it."""
    start: float
    period: float
    scatter: float
    """The range of the stamps about the even clock, without those of late rows."""


def read_times(log: Log) -> np.ndarray:
    """Return each row's time. Milliseconds to nanoseconds since 1970 become seconds, unless a unit is stated."""
    name = log.keys["time"]
    times = np.concatenate([clock.times() for clock in log.columns(name)])
    log.refuse(np.isnan(times), "the time is empty; fill it in on every row")
    if name in log.units or TIME_UNIT.search(name):
        return times
    typical = np.median(times)
    return next((times / per_second for per_second in (1e3, 1e6, 1e9) if 1e9 < typical / per_second < 1e10), times)


def fit_clocks(runs: list[np.ndarray]) -> list[Clock]:
    """Return a clock for the stamps of each run, which are in order."""
    # Over a quarter of a run, batches and jitter even out.
    spans = [(stamps, len(stamps) // 4 + 1) for stamps in runs]
    rough = _middle(np.concatenate([(stamps[span:] - stamps[:-span]) / span for stamps, span in spans])) or 1.0
    punctual = [_punctual(stamps, rough) for stamps in runs]

    waits = np.concatenate([np.diff(stamps[rows]) for stamps, rows in zip(runs, punctual, strict=True)])
    counts = np.concatenate([np.diff(rows) for rows in punctual])
    period = _middle(waits / counts) or rough
    whole = np.abs(waits / period - counts) < 0.5
    if whole.any():
        period = waits[whole].sum() / counts[whole].sum()
    return [_fit(stamps, rows, period) for stamps, rows in zip(runs, punctual, strict=True)]


def _punctual(stamps: np.ndarray, period: float) -> np.ndarray:
    """Return the rows that were stamped on time. A row that the next one follows at once had been waiting."""
    rows = np.flatnonzero(np.diff(stamps, append=np.inf) > period / 2)
    last_batch = len(rows) > 1 and rows[-1] - rows[-2] > 1  # it may have waited for rows that never came
    return rows[: len(rows) - last_batch]


def _fit(stamps: np.ndarray, punctual: np.ndarray, period: float) -> Clock:
    rows = np.arange(len(stamps))
    lags = (stamps[punctual] - stamps[0]) / period - punctual
    times = stamps[0] + period * (rows + np.interp(rows, punctual, lags))
    # A late stamp catches up. A lost row leaves all later stamps a period behind for good.
    lasting = minimum_filter1d(lags, LOOK_AHEAD, origin=-(LOOK_AHEAD // 2), mode="nearest")
    lost = np.diff(lasting, prepend=lasting[0]).round().clip(0).cumsum()

    def through(samples: np.ndarray) -> Clock:
        x = samples[punctual] - samples[punctual].mean()
        y = stamps[punctual] - stamps[0]
        slope = x @ y / (x @ x) if len(x) > 1 else period
        offsets = y - slope * samples[punctual]
        return Clock(samples, times, stamps[0] + offsets[:LOOK_AHEAD].mean(), slope, np.ptp(offsets))

    counted = through(rows)
    if not lost[-1]:
        return counted
    stepped = through(rows + np.interp(rows, punctual, lost))
    nearest = np.round((stamps - stepped.start) / stepped.period)  # jitter blurs at which row the loss came
    if np.diff(nearest).all():
        stepped = through(nearest - nearest[0])
    return counted if counted.scatter < stepped.scatter and len(punctual) > 2 else stepped


def _middle(values: np.ndarray) -> float:
    """Return the lower median, which is one of the values, or 0 if there are none."""
    return np.quantile(values, 0.5, method="lower") if len(values) else 0.0
