"""Where a run starts, on a clock that runs on through the trials and so cannot tell.

A run with fewer samples than most has lost its first rows or its last, and one with more began early or ended late.
Its signals tell which: at the right shift they match those of a run of the usual length.
"""

import numpy as np

from ilc_env.statistics import mean

MAX_SHIFT = 20  # samples, and a tenth of a run; a move that starts much sooner is another task
CLEAR = 4  # the factor by which a shift must lower the mean square of the mismatch


def align(grid: np.ndarray, runs: np.ndarray, guides: slice) -> np.ndarray:
    """Shift these `runs` of a `grid` `(column, run, time)` in place, by the columns `guides`. Return the used part."""
    known = ~np.isnan(grid).all(axis=0)
    lengths = known.any(axis=1) * (known.shape[1] - known[:, ::-1].argmax(axis=1))
    usual = int(np.quantile(lengths[lengths > 0], 0.5, method="higher"))
    whole = np.flatnonzero(lengths == usual)
    for run in runs[(lengths[runs] != usual) & (lengths[runs] > 0)]:
        nearest = whole[np.abs(whole - run).argmin()]
        lacking = usual - lengths[run]
        shifts = np.sign(lacking) * np.arange(min(abs(lacking), MAX_SHIFT, usual // 10) + 1)
        template = grid[guides, nearest]
        misfits = np.array([mean((_shifted(grid[guides, run], shift) - template) ** 2, axis=1) for shift in shifts])
        gains = np.fmax.reduce(misfits[0] / (misfits + 1e-100), axis=1)
        if np.any(gains > CLEAR):
            shift = shifts[np.nanargmax(gains)]
            grid[:, run] = _shifted(grid[:, run], shift)
            lengths[run] += shift
    return grid[..., : lengths.max()]


def _shifted(signals: np.ndarray, shift: int) -> np.ndarray:
    """Return signals `(column, time)` that come `shift` samples later, with NaN where they no longer reach."""
    padded = np.pad(signals, [(0, 0), (max(shift, 0), max(-shift, 0))], constant_values=np.nan)
    return padded[:, max(-shift, 0) :][:, : signals.shape[1]]
