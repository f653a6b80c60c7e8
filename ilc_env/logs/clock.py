"""Places the logged times of every run on one clock, which starts anew with each trial."""

import re

import numpy as np

from ilc_env.logs.period import MAX_JITTER, best_grid, misfits, rounded

WALL_CLOCK = 1e8  # no trial lasts this many units, and every date since 1973 is later
TIME_UNIT = re.compile(r"(?<![a-z])(m|milli|u|μ|micro|n|nano)?s(ec(ond)?s?)?(?![a-z])")
MAX_OVERRUN = 5  # times the usual length of a run
LEAST_PAUSE = 10  # samples
PAUSE = "it follows a pause, after most runs have ended; give each run a trial number of its own"


class OffClock(ValueError):
    """A row whose time fits no sample. The arguments are that row and the cause."""


def sample_numbers(times: np.ndarray, run: np.ndarray, n_trials: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's sample, the time of each sample, and the runs whose clock does not tell where they start.

    `run` numbers each row's run as agent × `n_trials` + trial. Rows of a run with equal times share a sample.
    """
    runs, counts = np.unique(run, return_counts=True)
    rows_by_run = np.split(run.argsort(kind="stable"), counts.cumsum()[:-1])
    moments, positions = zip(*(np.unique(times[rows], return_inverse=True) for rows in rows_by_run), strict=True)
    period, placed = best_grid(moments)
    misfit = misfits(placed)
    if misfit.max() > MAX_JITTER:
        cause = f"the others come every {period:g}, give or take half of that; resample the runs to one even clock"
        for rows, position, one in zip(rows_by_run, positions, placed, strict=True):
            _refuse(rows, one.misfit[position] == misfit.max(), cause)

    starts = np.array([one.start for one in placed])
    lengths = np.array([one.samples[-1] for one in placed])
    restarting = _restarts(starts, lengths, runs // n_trials) & (np.abs(starts * period) < WALL_CLOCK)
    origin = _lower_median(starts[restarting]) if restarting.any() else 0.0
    delays = restarting * np.round(starts - origin)
    usual = _lower_median(delays + lengths)
    last = max(usual, max(map(len, moments)) - 1)
    span = f"most runs go from {origin * period:g} to {(origin + last) * period:g}"

    by_row = np.empty(len(times), dtype=int)
    for rows, position, one, delay in zip(rows_by_run, positions, placed, delays, strict=True):
        samples = delay + one.samples
        # A run that starts late has lost its first rows. If it ends late too, it is shifted, and so is all its error.
        outside = (samples < 0) | (samples > (last if delay > 0 else MAX_OVERRUN * last + 1))
        _refuse(rows, outside[position], f"{span}; start each run's clock at the same moment")
        resumed = (samples > usual) & (np.diff(samples, prepend=delay) > max(usual / 4, LEAST_PAUSE))
        _refuse(rows, resumed[position], PAUSE)
        by_row[rows] = samples[position]

    standard_error = misfit.std() / np.sqrt(len(misfit) / len(runs))
    first = rounded(origin * period, period * (3 * standard_error + 1e-9))
    return by_row, first + period * np.arange(by_row.max() + 1), runs[~restarting]


def in_seconds(times: np.ndarray) -> np.ndarray:
    """Return times since 1970 in seconds, whether they count those or their thousandths, and other times unchanged."""
    typical = np.median(times)
    for per_second in (1e3, 1e6, 1e9):
        if 1e9 < typical / per_second < 1e10:
            return times / per_second
    return times


def _restarts(starts: np.ndarray, lengths: np.ndarray, agents: np.ndarray) -> np.ndarray:
    """Return which runs are on a clock that starts anew with each trial, rather than running on through them."""
    near_most = np.abs(starts - _lower_median(starts)) <= lengths.max()
    restarting = near_most & (near_most.mean() > 0.5)
    # Tomorrow's run may be at an earlier time of day, so it only matters that two runs do not overlap.
    ends = starts + lengths
    runs_on = (starts[1:] > ends[:-1]) | (ends[1:] < starts[:-1])
    for agent in np.flatnonzero(np.bincount(agents) > 1):
        own = np.flatnonzero(agents == agent)
        restarting[own] = runs_on[own[:-1]].mean() < 0.5
    return restarting


def _lower_median(values: np.ndarray) -> float:
    return np.quantile(values, 0.5, method="lower")


def _refuse(rows: np.ndarray, wrong: np.ndarray, cause: str) -> None:
    if wrong.any():
        raise OffClock(rows[wrong.argmax()], cause)
