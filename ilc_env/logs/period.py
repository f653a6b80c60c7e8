"""The sampling period of runs whose times have jitter and lost rows, and each run's samples at that period."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

MAX_JITTER = 0.55  # of a sample, either way; the half that is promised, and room for an error in the period


class SampleGrid(NamedTuple):
    """Runs on an even grid of samples. Times are in periods."""

    period: float
    samples: Sequence[np.ndarray]
    """For each run, the sample of each of its times, counted from the first."""
    starts: np.ndarray
    """For each run, the time of that first sample."""
    misfits: Sequence[np.ndarray]
    """For each run, the distance of each time from the grid. It is infinite where two fall on one sample."""


def best_grid(runs: Sequence[np.ndarray]) -> SampleGrid:
    """Return the grid that best fits the runs, each of which holds distinct times in order."""
    gaps = np.concatenate([np.diff(times) for times in runs])
    if not len(gaps):
        return _grid(runs, 1e-9)
    usual = np.quantile(gaps, 0.5, method="lower")
    # Counting rows suits heavy jitter, and rounding the gaps suits lost rows. With both, the period may be round.
    counted = _slope(runs, [np.arange(len(times)) for times in runs])
    stepped = _slope(runs, [np.cumsum(np.round(np.diff(times, prepend=times[0]) / usual)) for times in runs])
    grids = [_grid(runs, period) for period in dict.fromkeys([stepped, counted, rounded(usual, 0.1 * usual)])]
    if all(np.concatenate(grid.misfits).max() > MAX_JITTER for grid in grids):
        searched = _grid(runs, _search(runs, usual))
        grids += [_grid(runs, _slope(runs, searched.samples)), searched]
    return min(grids, key=lambda grid: sum(np.sum(np.minimum(misfit, 1e3) ** 2) for misfit in grid.misfits))


def rounded(value: float, tolerance: float) -> float:
    """Return the number with the fewest digits that lies within the tolerance."""
    candidates = [0.0, *(float(f"{value:.{digits}g}") for digits in range(1, 18))]
    return next(number for number in candidates if abs(number - value) <= tolerance)


def _search(runs: Sequence[np.ndarray], guess: float) -> float:
    """Return the period that leaves the widest stretch between samples with no time in it.

    The first rows of the runs place it roughly, and each doubling of their number halves the range to search.
    """
    runs = sorted(runs, key=len)[-16:]
    period = guess
    reach = 0.2
    n_rows = 100
    while True:
        periods = period * (1 + reach * np.linspace(-1, 1, int(100 * reach * min(n_rows, len(runs[-1]))) + 3))
        free = np.zeros(len(periods))
        for times in runs:
            phases = np.sort((times[:n_rows] - times[0]) / periods[:, None] % 1)
            free += len(phases[0]) * np.diff(phases, append=1).max(axis=1)
        period = periods[free.argmax()]
        if n_rows >= len(runs[-1]):
            return period
        reach = 0.15 / n_rows
        n_rows = 2 * n_rows


def _slope(runs: Sequence[np.ndarray], samples: Sequence[np.ndarray]) -> float:
    """Return the median slope of time against sample number, with no more digits than the times bear out."""
    slopes = []
    errors = []
    for times, numbers in zip(runs, samples, strict=True):
        if numbers[-1] > 0:
            x = numbers - numbers.mean()
            y = times - times[0]
            slopes.append(x @ y / (x @ x))
            errors.append(np.std(y - slopes[-1] * x) / np.sqrt(x @ x))
    slope = np.median(slopes)
    standard_error = 1.25 * np.median(errors) / np.sqrt(len(slopes))  # of a median
    return rounded(slope, min(3 * standard_error, 0.02 * slope) + 1e-9 * slope)


def _grid(runs: Sequence[np.ndarray], period: float) -> SampleGrid:
    samples, starts, misfits = zip(*(_place(times, period) for times in runs), strict=True)
    return SampleGrid(period, samples, np.array(starts), misfits)


def _place(times: np.ndarray, period: float) -> tuple[np.ndarray, float, np.ndarray]:
    ticks = (times - times[0]) / period
    samples = np.arange(len(times))
    spread = np.ptp(ticks - samples)
    if spread > 0.95:  # rows may be lost
        # Jitter leaves a stretch between two samples that no time falls in. Cut in its middle.
        phases = np.sort(ticks % 1)
        arcs = np.diff(phases, append=1)
        cut = np.floor(ticks - phases[arcs.argmax()] - arcs.max() / 2)
        if spread > 2 * MAX_JITTER or arcs.max() > 0.5:  # more than jitter, or there is hardly any
            samples = cut - cut[0]
    offsets = ticks - samples
    centre = (offsets.min() + offsets.max()) / 2
    misfit = np.abs(offsets - centre)
    misfit[1:][np.diff(samples) == 0] = np.inf
    return samples, times[0] / period + centre, misfit
