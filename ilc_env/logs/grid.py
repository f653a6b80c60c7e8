"""Puts every run on one even grid: by its rows where only the stamps are uneven, and else by interpolation."""

from statistics import median_low

import numpy as np

from ilc_env.logs.arrangement import Run
from ilc_env.logs.clock import Clock, fit_clocks
from ilc_env.logs.log import Log
from ilc_env.statistics import mean
from ilc_env.trials import LEAST_SAMPLES, note

MAX_VALUES = 50_000_000
WALL_CLOCK = 1e8  # no trial lasts this many units, and every date since 1973 is later
# These three are in samples.
EVEN = 0.05  # stamps that are off by less were only rounded
MAX_SCATTER = 1.2  # half a sample either way, and room for the error of the fit
REACH = 0.9  # a sample with no row this near is missing
CLEARLY = 4  # a factor in mean square; interpolation alone can halve that of the noise


def even_grid(log: Log, runs: list[Run], times: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the time of each sample, and the `values` `(column, row)` as `(column, agent, trial, time)`."""
    clocks = fit_clocks([times[run.rows] for run in runs])
    last = median_low(clock.samples[-1] for clock in clocks)
    first, period, restarting = _common_clock(clocks, last)

    by_rows, by_stamps, even, misfits = [], [], [], []
    for run, clock, restarts in zip(runs, clocks, restarting, strict=True):
        _check(log, run, clock, period, last)
        whole = clock.samples[-1] == last
        drift = abs(clock.period / period - 1) * clock.samples[-1]
        even.append(clock.scatter < MAX_SCATTER * period and (whole or drift < 0.5))
        zero = first if restarts else clock.start
        by_rows.append(clock.samples + (0 if whole else round((clock.start - zero) / period)))
        by_stamps.append((clock.times - zero) / period)
        misfits.append(np.abs((times[run.rows] - zero) / period - by_rows[-1]).max())

    counted = np.array(even)
    uneven = np.greater(misfits, EVEN)
    places = [rows if by_count else stamps for by_count, rows, stamps in zip(even, by_rows, by_stamps, strict=True)]
    grid = _sampled(runs, places, values)
    if uneven.any() and last >= LEAST_SAMPLES:
        # Stamps alone cannot tell late stamps from late samples. The signals can, where the runs repeat each other.
        for other in (by_rows, by_stamps):
            rival = _sampled(runs, other, values)
            if np.any(CLEARLY * _mismatch(rival) < _mismatch(grid)):
                places, grid = other, rival
                counted[:] = other is by_rows

    names = np.array([run.name for run in runs])
    for chosen, how in ((counted, "Placed by their rows"), (~counted, "Interpolated")):
        misfit = f"their stamps are up to {np.max(misfits, where=chosen, initial=0):.2f} samples off"
        log.notes += note(f"{how} on an even clock of period {period:g}, as {misfit}", names[chosen & uneven])
    log.notes += note(f"Cut, since most runs start at {first:g}", names[[own[0] < -1 + EVEN for own in places]])
    unsure = ~restarting & [clock.samples[-1] != last for clock in clocks]
    log.notes += note("Longer or shorter than most runs, and taken to start at their first row", names[unsure])
    return first + period * np.arange(grid.shape[-1]), grid


def _common_clock(clocks: list[Clock], last: float) -> tuple[float, float, np.ndarray]:
    """Return the grid's first time and period, and which runs' clocks start anew with their trial, as most do."""
    period = median_low(clock.period for clock in clocks if clock.samples[-1] >= last)
    doubt = min(median_low(clock.scatter for clock in clocks), period) / 2 + 1e-9 * period
    starts = np.array([clock.start for clock in clocks])
    origin = median_low(starts)
    restarting = (np.abs(starts - origin) <= period * last / 2) & (abs(origin) < WALL_CLOCK)
    restarting &= restarting.mean() > 0.5
    first = _rounded(origin, doubt) if restarting.any() else 0.0
    return first, _rounded(period, doubt / (last + 1)), restarting


def _check(log: Log, run: Run, clock: Clock, period: float, last: float) -> None:
    """Refuse a run that goes on after a long pause, or has quite another rate than the others."""
    resumed = (clock.samples[1:] > last) & (np.diff(clock.samples) > max(last / 4, LEAST_SAMPLES / 2))
    if resumed.any():
        raise ValueError(
            f"{log.where(run.rows[1:][resumed][0])}: its time is off the clock: it follows a pause, after most runs "
            "have ended; give each run a trial number of its own"
        )
    if abs(clock.period / period - 1) > 1 / 4 + 2 / len(run.rows):
        raise ValueError(
            f"{log.where(run.rows[0])}: {run.name} is sampled every {clock.period:g}, but most runs every "
            f"{period:g}; log all at one rate, and in one unit"
        )


def _sampled(runs: list[Run], places: list[np.ndarray], values: np.ndarray) -> np.ndarray:
    """Return the values at whole samples, from the place of each row, which may lie between two."""
    agents, trials, *_ = zip(*runs, strict=True)
    shape = len(values), int(max(agents)) + 1, int(max(trials)) + 1, max(round(own[-1]) for own in places) + 1
    if np.prod(shape, dtype=float) > MAX_VALUES:
        raise ValueError(f"(columns, agents, trials, samples) = {shape} is past the limit of {MAX_VALUES:,} values")
    grid = np.full(shape, np.nan)
    for run, own in zip(runs, places, strict=True):
        samples = np.arange(max(round(own[0]), 0), round(own[-1]) + 1)
        samples = samples[own[np.searchsorted(own, samples - REACH)] < samples + REACH]
        for signal, column in zip(grid[:, run.agent, run.trial], values, strict=True):
            signal[samples] = np.interp(samples, own, column[run.rows])
    return grid


def _mismatch(grid: np.ndarray) -> np.ndarray:
    """Return how far the runs are from their mean, in mean square, for each column."""
    return mean((grid - mean(grid, axis=(1, 2))[:, None, None]) ** 2, axis=(1, 2, 3))


def _rounded(value: float, tolerance: float) -> float:
    """Return the number with the fewest digits that lies within the tolerance."""
    candidates = [0.0, *(float(f"{value:.{digits}g}") for digits in range(1, 18))]
    return next(number for number in candidates if abs(number - value) <= tolerance)
