"""Where a run starts, on a clock that runs on through the trials and so cannot tell.

A run with fewer samples than most has lost its first rows or its last, and one with more began early or ended late.
Its signals tell which: at the right shift they match those of a run of the usual length.
"""

from statistics import median_high

import numpy as np
import pandas as pd

from ilc_env.statistics import mean
from ilc_env.trials import run_lengths

MAX_SHIFT = 20  # samples, and a tenth of a run; a move that starts much sooner is another task
LEAST_IMPROVEMENT = 4  # the factor by which a shift must lower the mean square of the mismatch


def align(grid: np.ndarray, runs: np.ndarray, guides: slice) -> int:
    """Shift these `runs` of a `grid` `(column, run, time)` in place, by the columns `guides`. Return the horizon."""
    lengths = run_lengths(~np.isnan(grid).all(axis=0))
    usual = median_high(lengths[lengths > 0])
    whole = np.flatnonzero(lengths == usual)
    for run in runs[(lengths[runs] != usual) & (lengths[runs] > 0)]:
        template = grid[guides, whole[np.abs(whole - run).argmin()]]
        lacking = usual - lengths[run]
        shifts = np.sign(lacking) * np.arange(min(abs(lacking), MAX_SHIFT, usual // 10) + 1)
        signals = pd.DataFrame(grid[:, run].T)
        shifted = np.array([signals.shift(shift).T for shift in shifts])
        misfits = mean((shifted[:, guides] - template) ** 2, axis=2)
        improvements = np.fmax.reduce(misfits[0] / (misfits + 1e-100), axis=1)
        if np.any(improvements > LEAST_IMPROVEMENT):
            best = np.nanargmax(improvements)
            grid[:, run] = shifted[best]
            lengths[run] += shifts[best]
    return lengths.max()
