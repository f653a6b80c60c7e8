"""Causal, time-invariant filters over one trial."""

import numpy as np
from scipy import fft, linalg


class Convolution:
    """Takes signals `(..., time, inputs)` to `(..., time, outputs)`, from rest, by the fast Fourier transform.

    Parameters
    ----------
    taps : (..., lags, outputs, inputs)
        The impulse response, which is zero after its last lag. Leading axes pair off with those of the signals.
    horizon : int
        The number of samples in a signal.
    """

    def __init__(self, taps: np.ndarray, horizon: int) -> None:
        self.taps = taps
        self.horizon = horizon
        self._size = fft.next_fast_len(horizon + taps.shape[-3] - 1, real=True)
        self._static = taps.shape[-3] == 1
        self._spectrum = taps if self._static else fft.rfft(taps, self._size, axis=-3)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return self._apply(self._spectrum, inputs)

    def adjoint(self, outputs: np.ndarray) -> np.ndarray:
        """Apply the transpose, which runs the filter backwards in time."""
        return self._apply(self._spectrum.conj().swapaxes(-1, -2), outputs)

    def _apply(self, spectrum: np.ndarray, signals: np.ndarray) -> np.ndarray:
        if self._static:
            return signals @ spectrum[..., 0, :, :].swapaxes(-1, -2)
        product = small_matvec(spectrum, fft.rfft(signals, self._size, axis=-2))
        return fft.irfft(product, self._size, axis=-2)[..., : self.horizon, :]


def recursive_filter(denominator: np.ndarray, signals: np.ndarray) -> np.ndarray:
    """Return `signals` `(..., time)` through 1 / `denominator`, a polynomial in the delay that starts with 1.

    This is a banded triangular solve. `scipy.signal.lfilter` is no faster, and takes half a second to import.
    """
    horizon = signals.shape[-1]
    bands = np.frombuffer(denominator[::-1].astype(float).tobytes() * horizon).reshape(horizon, -1)  # np.tile is slow
    responses, _ = linalg.lapack.dtbtrs(bands.T, signals.reshape(-1, horizon).T, trans="T", diag="U")
    return responses.T.reshape(signals.shape)


def small_matvec(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Multiply a long stack of small matrices and vectors. A loop over the columns is faster there than `@`."""
    product = matrices[..., 0] * vectors[..., :1]
    for column in range(1, vectors.shape[-1]):
        product += matrices[..., column] * vectors[..., column, None]
    return product


def toeplitz_matrix(taps: np.ndarray, horizon: int) -> np.ndarray:
    """Return the time-major matrix of the convolution with `taps` `(lags, outputs, inputs)`."""
    _, n_outputs, n_inputs = taps.shape
    blocks = np.zeros((horizon, n_outputs, horizon, n_inputs))
    for start in range(horizon):
        blocks[start : start + len(taps), :, start] = taps[: horizon - start]
    return blocks.reshape(horizon * n_outputs, horizon * n_inputs)
