"""Places the logged times of every run on one clock, which starts anew with each trial."""

import re
from statistics import median_low

import numpy as np

from ilc_env.logs.log import Log
from ilc_env.logs.period import MAX_JITTER, best_grid, rounded

WALL_CLOCK = 1e8  # no trial lasts this many units, and every date since 1973 is later
TIME_UNIT = re.compile(r"(?<![a-z])(m|milli|u|μ|micro|n|nano)?s(ec(ond)?s?)?(?![a-z])")
MAX_OVERRUN = 5  # times the usual length of a run
LEAST_PAUSE = 10  # samples


def read_times(log: Log) -> np.ndarray:
    """Return each row's time. Milliseconds to nanoseconds since 1970 become seconds, unless a unit is stated."""
    times = np.concatenate([clock.times() for clock in log.clocks])
    log.refuse(np.isnan(times), "the time is empty; fill it in on every row")
    name = log.keys["time"]
    if name in log.units or TIME_UNIT.search(name):
        return times
    typical = np.median(times)
    return next((times / per_second for per_second in (1e3, 1e6, 1e9) if 1e9 < typical / per_second < 1e10), times)


def sample_numbers(
    log: Log, times: np.ndarray, run: np.ndarray, n_trials: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's sample, the time of each sample, and the runs whose clock does not tell where they start.

    `run` numbers each row's run as agent × `n_trials` + trial. Rows of a run with equal times share a sample.
    """
    runs, counts = np.unique(run, return_counts=True)
    rows = np.split(run.argsort(kind="stable"), counts.cumsum()[:-1])
    moments, moment_of_row = zip(*(np.unique(times[own], return_inverse=True) for own in rows), strict=True)

    def refuse(index: int, wrong_moments: np.ndarray, cause: str) -> None:
        if wrong_moments.any():
            row = rows[index][wrong_moments[moment_of_row[index]]][0]
            raise ValueError(f"{log.where(row)}: its time is off the clock: {cause}")

    period, samples, starts, misfits = best_grid(moments)
    largest = [misfit.max() for misfit in misfits]
    if max(largest) > MAX_JITTER:
        worst = largest.index(max(largest))
        cause = f"the others come every {period:g}, give or take half of that; resample the runs to one even clock"
        refuse(worst, misfits[worst] == largest[worst], cause)

    lengths = np.array([own[-1] for own in samples])
    restarting = _restarts(starts, lengths, runs // n_trials) & (np.abs(starts * period) < WALL_CLOCK)
    origin = median_low(starts[restarting]) if restarting.any() else 0.0
    delays = restarting * np.round(starts - origin)
    usual = median_low(delays + lengths)
    last = max(usual, max(map(len, moments)) - 1)
    span = f"most runs go from {origin * period:g} to {(origin + last) * period:g}"

    sample_of_row = np.empty(len(times), dtype=int)
    for index, delay in enumerate(delays):
        own = delay + samples[index]
        # A run that starts late has lost its first rows. If it ends late too, it is shifted, and so is all its error.
        limit = last if delay > 0 else MAX_OVERRUN * last + 1
        refuse(index, (own < 0) | (own > limit), f"{span}; start each run's clock at the same moment")
        resumed = (own > usual) & (np.diff(own, prepend=delay) > max(usual / 4, LEAST_PAUSE))
        cause = "it follows a pause, after most runs have ended; give each run a trial number of its own"
        refuse(index, resumed, cause)
        sample_of_row[rows[index]] = own[moment_of_row[index]]

    standard_error = np.concatenate(misfits).std() / np.sqrt(counts.mean())
    first = rounded(origin * period, period * (3 * standard_error + 1e-9))
    return sample_of_row, first + period * np.arange(sample_of_row.max() + 1), runs[~restarting]


def _restarts(starts: np.ndarray, lengths: np.ndarray, agents: np.ndarray) -> np.ndarray:
    """Return which runs are on a clock that starts anew with each trial, rather than running on through them."""
    near_most = np.abs(starts - median_low(starts)) <= lengths.max()
    restarting = near_most & (near_most.mean() > 0.5)
    # Tomorrow's run may be at an earlier time of day, so it only matters that two runs do not overlap.
    ends = starts + lengths
    runs_on = (starts[1:] > ends[:-1]) | (ends[1:] < starts[:-1])
    for agent in np.flatnonzero(np.bincount(agents) > 1):
        own = np.flatnonzero(agents == agent)
        restarting[own] = runs_on[own[:-1]].mean() < 0.5
    return restarting
