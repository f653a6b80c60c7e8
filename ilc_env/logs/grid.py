"""Puts every run on one even grid: by its rows where only the stamps are uneven, and else by interpolation."""

from itertools import count
from math import prod

import numpy as np

from ilc_env.logs.arrangement import Run
from ilc_env.logs.clock import fit_clock, rough_period
from ilc_env.logs.log import Log
from ilc_env.statistics import mean

MAX_VALUES = 50_000_000
WALL_CLOCK = 1e8  # no trial lasts this many units, and every date since 1973 is later
EVEN = 0.05  # of a sample: stamps that are off by less were only rounded
MAX_SCATTER = 1.2  # samples: half of one either way, and room for the error of the fit
TOGETHER = 2.5  # samples
REACH = 0.9  # a sample with no row this near is missing
CLEARLY = 4  # a factor in mean square; interpolation alone can halve that of the noise
BY_ROWS = "Placed by their rows, since only their stamps are uneven"
BY_STAMPS = "Interpolated, since their sampling is uneven"


def even_grid(log: Log, runs: list[Run], times: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the time of each sample, and the `values` `(column, row)` as `(column, agent, trial, time)`."""
    stamps = [times[run.rows] for run in runs]
    rough = rough_period(stamps)
    clocks = [fit_clock(own, rough) for own in stamps]
    last, origin, period, scatter = np.quantile([clock[2:] for clock in clocks], 0.5, axis=0, method="lower")
    doubt = scatter / 2 + 1e-9 * period
    period = _rounded(period, doubt / (last + 1))
    # Runs that start or end together share a clock, which shows the first rows that one lacks or has too many.
    offsets = [(clock.start - origin) / period + np.array([0, clock.end - last]) for clock in clocks]
    near = np.abs(offsets).min(axis=1) < TOGETHER
    restarting = near.mean() > 0.5 and abs(origin) < WALL_CLOCK
    first = _rounded(origin * restarting, doubt)

    places, by_stamps = [], []
    for run, own, clock, restarts in zip(runs, stamps, clocks, near & restarting, strict=True):
        zero = first if restarts else clock.start
        whole = clock.end == last
        samples = clock.samples
        if not whole or clock.scatter < EVEN * period:  # uneven stamps blur the start, but a whole run lacks no rows
            samples = samples + round((clock.start - zero) / period)
        misfit = (own - zero) / period - samples
        _check(log, run, samples, misfit, last)

        # A whole run is counted at whatever rate it ticks. In any other, a row too many must not pass for jitter.
        tick, allowed = (clock.period, MAX_SCATTER) if whole else (period, REACH)
        counted = np.ptp(clock.moments - tick * samples) < allowed * period
        by_stamps.append((clock.moments - zero) / period)
        places.append(samples if counted else by_stamps[-1])
        if (worst := abs(misfit).max()) > EVEN:
            log.notes[BY_ROWS if counted else BY_STAMPS].append(f"{run.name}, by up to {worst:.2f} samples")
        if samples[0] < 0:
            log.notes["Cut, since they start before most runs"].append(run.name)
        if not (restarts or whole):
            log.notes["Longer or shorter than most runs, and taken to start at their first row"].append(run.name)

    grid = _sampled(runs, places, values)
    # Stamps alone cannot tell late stamps from late samples. The signals can, where the runs repeat each other.
    if log.notes[BY_ROWS]:
        rival = _sampled(runs, by_stamps, values)
        if any(CLEARLY * _mismatch(rival) < _mismatch(grid)):
            grid = rival
            log.notes[BY_STAMPS] += log.notes.pop(BY_ROWS)
    return first + period * np.arange(grid.shape[-1]), grid


def _check(log: Log, run: Run, samples: np.ndarray, misfit: np.ndarray, last: float) -> None:
    """Refuse a run that goes on after a long pause, or whose stamps stray far from the others' clock."""
    far = max(last / 4, 10)
    astray = (abs(misfit - misfit[0]) > far) | ((samples > last) & (np.diff(samples, prepend=0) > far))
    log.refuse(
        run.rows[astray],
        "its time is off the clock. Log all runs at one rate and in one unit, each with a trial number of its own",
    )


def _sampled(runs: list[Run], places: list[np.ndarray], values: np.ndarray) -> np.ndarray:
    """Return the values at whole samples, from the place of each row, which may lie between two."""
    n_samples = round(max(map(np.max, places))) + 1
    shape = len(values), runs[-1].agent + 1, max(run.trial for run in runs) + 1, n_samples
    if prod(shape) > MAX_VALUES:
        raise ValueError(f"(columns, agents, trials, samples) = {shape} is past the limit of {MAX_VALUES:,} values")
    grid = np.full(shape, np.nan)
    for run, own in zip(runs, places, strict=True):
        samples = np.arange(max(round(own[0]), 0), round(own[-1]) + 1)
        samples = samples[own[own.searchsorted(samples - REACH)] < samples + REACH]
        grid[:, run.agent, run.trial, samples] = [np.interp(samples, own, column[run.rows]) for column in values]
    return grid


def _mismatch(grid: np.ndarray) -> np.ndarray:
    """Return how far the runs are from their mean, in mean square, for each column."""
    return mean((grid - mean(grid, axis=(1, 2))[:, None, None]) ** 2, axis=(1, 2, 3))


def _rounded(value: float, tolerance: float) -> float:
    """Return the number with the fewest digits that lies within the tolerance."""
    return next(near for digits in count(-15) if abs((near := round(value, digits)) - value) <= tolerance)
