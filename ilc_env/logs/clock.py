"""Places the logged times of every run on one even grid of samples."""

import re
from typing import NamedTuple

import numpy as np

WALL_CLOCK = 1e8  # no trial lasts this many units, and every date since 1973 is later
TIME_UNIT = re.compile(r"(?<![a-z])(m|milli|u|μ|micro|n|nano)?s(ec(ond)?s?)?(?![a-z])")
MAX_JITTER = 0.55  # of a sample, either way; the half that is promised, and room for an error in the period
MAX_OVERRUN = 5  # times the usual length of a run
LEAST_PAUSE = 10  # samples


class OffClock(ValueError):
    """A row whose time fits no sample."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(f"its time is off the clock: {cause}")
        self.row = row


class Placed(NamedTuple):
    """A run's sample numbers, counted from its first row, and the time of that sample in periods."""

    samples: np.ndarray
    start: float
    misfit: np.ndarray
    """For each row, its distance from the grid in periods. It is infinite where two rows fall on one sample."""


def sample_numbers(times: np.ndarray, run: np.ndarray, n_trials: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's sample, the time of each sample, and the runs whose clock does not tell where they start.

    `run` numbers each row's run as agent × `n_trials` + trial. Rows of a run with equal times share a sample.
    """
    order = np.argsort(run, kind="stable")
    run = run[order]
    if np.any((np.diff(times[order]) < 0) & (np.diff(run) == 0)):
        order = order[np.lexsort((times[order], run))]
    times = times[order]
    distinct = np.r_[True, (np.diff(times) > 0) | (np.diff(run) > 0)]
    rows = order[distinct]
    run = run[distinct]
    firsts = np.flatnonzero(np.diff(run, prepend=-1))
    runs = np.split(times[distinct], firsts[1:])

    period, placed = _best_grid(runs)
    misfit = np.concatenate([one.misfit for one in placed])
    if misfit.max() > MAX_JITTER:
        cause = f"the others come every {period:g}, give or take half of that; resample the runs to one even clock"
        raise OffClock(rows[misfit.argmax()], cause)

    starts = np.array([one.start for one in placed])
    lengths = np.array([one.samples[-1] for one in placed])
    shared = _restarts(starts, lengths, run[firsts] // n_trials) & (np.abs(starts * period) < WALL_CLOCK)
    origin = np.quantile(starts[shared], 0.5, method="lower") if shared.any() else 0.0
    delays = np.where(shared, np.round(starts - origin), 0)
    counts = np.array([len(times) for times in runs])
    samples = np.concatenate([one.samples for one in placed]) + np.repeat(delays, counts)

    # A run that starts late has lost its first rows. If it ends late too, it is shifted, and so is all its error.
    last = max(np.quantile(delays + lengths, 0.5, method="lower"), counts.max() - 1)
    limits = np.repeat(np.where(delays > 0, last, MAX_OVERRUN * last + 1), counts)
    outside = (samples < 0) | (samples > limits)
    if outside.any():
        span = f"from {origin * period:g} to {(origin + last) * period:g}"
        raise OffClock(rows[outside.argmax()], f"most runs go {span}; start each run's clock at the same moment")
    usual = np.quantile(delays + lengths, 0.5, method="lower")
    late = np.flatnonzero(samples > usual)
    resumed = late[(run[late] == run[late - 1]) & (samples[late] - samples[late - 1] > max(usual / 4, LEAST_PAUSE))]
    if len(resumed):
        row = rows[resumed[0]]
        raise OffClock(row, "it follows a pause, after most runs have ended; give each run a trial number of its own")

    by_row = np.empty(len(order), dtype=int)
    by_row[order] = samples[np.cumsum(distinct) - 1]
    first = _rounded(origin * period, period * (3 * misfit.std() / np.sqrt(counts.mean()) + 1e-9))
    return by_row, first + period * np.arange(by_row.max() + 1), run[firsts][~shared]


def in_seconds(times: np.ndarray) -> np.ndarray:
    """Return times since 1970 in seconds, whether they count those or their thousandths, and other times unchanged."""
    typical = np.median(times)
    for per_second in (1e3, 1e6, 1e9):
        if 1e9 < typical / per_second < 1e10:
            return times / per_second
    return times


def _best_grid(runs: list[np.ndarray]) -> tuple[float, list[Placed]]:
    """Return the period that fits the runs best, and the runs on its grid."""
    gaps = np.concatenate([np.diff(times) for times in runs])
    if not len(gaps):
        return 1e-9, [_place(times, 1e-9) for times in runs]
    usual = np.quantile(gaps, 0.5, method="lower")
    # Counting rows suits heavy jitter, and rounding the gaps suits lost rows. With both, the period may be round.
    counted = _period(runs, [np.arange(len(times)) for times in runs])
    rounded = _period(runs, [np.cumsum(np.round(np.diff(times, prepend=times[0]) / usual)) for times in runs])
    periods = dict.fromkeys([rounded, counted, _rounded(usual, 0.1 * usual)])

    grids = [(period, [_place(times, period) for times in runs]) for period in periods]
    if all(max(one.misfit.max() for one in placed) > MAX_JITTER for _, placed in grids):
        searched = _searched_period(runs, usual)
        refined = _period(runs, [_place(times, searched).samples for times in runs])
        grids += [(period, [_place(times, period) for times in runs]) for period in (refined, searched)]
    return min(grids, key=lambda grid: sum(np.sum(np.minimum(one.misfit, 1e3) ** 2) for one in grid[1]))


def _searched_period(runs: list[np.ndarray], guess: float) -> float:
    """Return the period that leaves the widest stretch between samples with no time in it.

    The first rows of the runs place it roughly, and each doubling of their number halves the range to search.
    """
    runs = sorted(runs, key=len)[-16:]
    period, reach, n_rows = guess, 0.2, 100
    while True:
        periods = period * (1 + reach * np.linspace(-1, 1, int(100 * reach * min(n_rows, len(runs[-1]))) + 3))
        free = np.zeros(len(periods))
        for times in runs:
            phases = np.sort((times[:n_rows] - times[0]) / periods[:, None] % 1)
            free += len(phases[0]) * np.diff(phases, append=1).max(axis=1)
        period = periods[free.argmax()]
        if n_rows >= len(runs[-1]):
            return period
        reach, n_rows = 0.15 / n_rows, 2 * n_rows


def _period(runs: list[np.ndarray], samples: list[np.ndarray]) -> float:
    """Return the median slope of time against sample number, with no more digits than the times bear out."""
    slopes, errors = [], []
    for times, numbers in zip(runs, samples, strict=True):
        if numbers[-1] > 0:
            x, y = numbers - numbers.mean(), times - times[0]
            y -= y.mean()
            slopes.append(x @ y / (x @ x))
            errors.append(np.sqrt(np.mean((y - slopes[-1] * x) ** 2) / (x @ x)))
    slope = np.median(slopes)
    standard_error = 1.25 * np.median(errors) / np.sqrt(len(slopes))  # of a median
    return _rounded(slope, min(3 * standard_error, 0.02 * slope) + 1e-9 * slope)


def _place(times: np.ndarray, period: float) -> Placed:
    ticks = (times - times[0]) / period
    samples = np.arange(len(times), dtype=float)
    spread = np.ptp(ticks - samples)
    collisions = np.zeros(len(times), dtype=bool)
    if spread > 0.95:  # rows may be lost
        # Jitter leaves a stretch between two samples that no time falls in. Cut in its middle.
        phases = np.sort(ticks % 1)
        arcs = np.diff(phases, append=phases[0] + 1)
        cut = np.floor(ticks - phases[arcs.argmax()] - arcs.max() / 2)
        if spread > 2 * MAX_JITTER or arcs.max() > 0.5:  # more than jitter, or there is hardly any
            samples = cut - cut[0]
            collisions = np.diff(samples, prepend=-1) == 0
    offsets = ticks - samples
    centre = (offsets.min() + offsets.max()) / 2
    return Placed(samples, times[0] / period + centre, np.where(collisions, np.inf, np.abs(offsets - centre)))


def _restarts(starts: np.ndarray, lengths: np.ndarray, agents: np.ndarray) -> np.ndarray:
    """Return which runs are on a clock that starts anew with each trial, rather than running on through them."""
    near_most = np.abs(starts - np.quantile(starts, 0.5, method="lower")) <= lengths.max()
    shared = near_most & (2 * near_most.sum() > len(starts))
    # Tomorrow's run may be at an earlier time of day, so it only matters that two runs do not overlap.
    runs_on = (starts[1:] > starts[:-1] + lengths[:-1]) | (starts[1:] + lengths[1:] < starts[:-1])
    for agent in np.flatnonzero(np.bincount(agents) > 1):
        own = np.flatnonzero(agents == agent)
        shared[own] = runs_on[own[:-1]].mean() < 0.5
    return shared


def _rounded(value: float, tolerance: float) -> float:
    """Return the number with the fewest digits that lies within the tolerance."""
    if abs(value) <= tolerance:
        return 0.0
    candidates = (float(f"{value:.{digits}g}") for digits in range(1, 18))
    return next(number for number in candidates if abs(number - value) <= tolerance)
