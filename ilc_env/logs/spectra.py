"""The spectra of logged runs."""

import numpy as np
from scipy import fft


def hann_transform(runs: np.ndarray) -> np.ndarray:
    """Return the Fourier transforms of `runs` `(run, time)`, whose mean square is the variance for white noise.

    Without the window, the end of a large signal would leak into every band. So would a gap, were it left empty.
    """
    time = np.arange(runs.shape[1])
    window = np.hanning(len(time) + 2)[1:-1]
    known = ~np.isnan(runs)
    filled = [np.interp(time, time[present], run[present]) for run, present in zip(runs, known, strict=True)]
    return fft.rfft(filled * window) / np.sqrt(known @ window**2)[:, None]
