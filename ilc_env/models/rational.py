"""The transfer function with the fewest poles that explain a measurement, by vector fitting.

The method is Gustavsen and Semlyen's (1999), and the Bayesian information criterion chooses the number of poles.
A `Domain` puts a signal through 1 / (z − pole) for each pole, so one fit serves a step and a frequency response.
Its input is all ones in both, and the model is a feedthrough plus a sum of residue / (z − pole).
"""

from collections.abc import Callable, Iterator

import numpy as np

ORDERS = (*range(1, 17), 18, 20, 26, 34, 44, 58, 76)  # a long dead time takes many poles
PATIENCE = 5  # orders in a row that bring nothing
MAX_NUMBERS = 1_000_000  # poles times points
FREQUENCIES = 400
ROUNDS = 10
INSIDE = 1 - 1e-9  # keeps a pole off the unit circle
PRECISION = 1e-10  # in power; a closer fit is no better

Domain = Callable[[np.ndarray, np.ndarray], np.ndarray]


def log_grid(horizon: int) -> np.ndarray:
    """Return the frequencies at which a response is kept."""
    return np.geomspace(np.pi / horizon, np.pi, FREQUENCIES)


def in_time(poles: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """The `Domain` of signals that start from rest."""
    from scipy.signal import lfilter  # which takes half a second

    return np.array([lfilter([0, 1], [1, -pole], samples) for pole in poles])


def at(frequencies: np.ndarray) -> Domain:
    """Return the `Domain` of spectra at these `frequencies`, in radians a sample."""
    return lambda poles, spectrum: spectrum / (np.exp(1j * frequencies) - poles[:, None])


def fit(
    domain: Domain, outputs: np.ndarray, weights: np.ndarray, horizon: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the fitted outputs, the frequency response and its deviation on the `log_grid`, and the impulse response.

    The `weights` make the noise of the `outputs` level.
    """
    count = np.count_nonzero(weights)
    power = np.linalg.norm(weights * outputs) ** 2 / count
    least, best, idle = power, (np.zeros(1), np.zeros(2), 0 * outputs), 0
    for order in ORDERS:
        if idle == PATIENCE or order > min(count / 3, MAX_NUMBERS / count):
            break
        idle += 2 * least <= power  # until then, a long dead time may be all that is lacking
        for size, *model in _models(domain, outputs, weights, order):
            misfit = np.linalg.norm(weights * (model[-1] - outputs)) ** 2 / (count - size)
            score = (misfit + PRECISION * power) * count ** (size / count)
            if score < least:
                least, best, idle = score, tuple(model), 0

    poles, residues, fitted = best
    grid = log_grid(horizon)
    response = residues @ _parts(at(grid), poles, grid)
    root = np.linalg.qr(_inverse(weights * _slopes(domain, poles, fitted)), "r")
    deviation = np.sqrt(least) * np.linalg.norm(root @ _slopes(at(grid), poles, response), axis=0)
    taps = sum(residue * pole ** np.arange(horizon - 1) for pole, residue in zip(poles, residues, strict=False))
    return fitted, response, deviation, np.r_[residues[-1], taps].real


def _models(domain: Domain, outputs: np.ndarray, weights: np.ndarray, order: int) -> Iterator[tuple]:
    """Yield ever better stable models: the number of their parameters, their poles, residues and outputs."""
    pairs = np.exp((1j - 0.1) * np.pi * np.linspace(0, 1, order // 2 + 2)[1:-1] ** 2)
    poles = np.r_[pairs, pairs.conj(), 0.9][:order]
    fitted = outputs
    for number in range(ROUNDS):
        # The measured outputs find the poles from afar, but their noise biases them. The fitted ones do not.
        shares = weights * outputs @ _inverse(weights * _slopes(domain, poles, fitted))
        poles = np.linalg.eigvals(np.diag(poles) + shares[-order:])
        poles *= INSIDE / abs(poles).clip(1) ** 2
        if 3 * number < ROUNDS - 1:
            continue
        parts = _parts(domain, poles, outputs)
        for size in order, order + 1:  # few machines have a feedthrough, and a false one would hide their roll-off
            residues = np.r_[weights * outputs @ _inverse(weights * parts[:size]), 0][: order + 1]
            fitted = residues @ parts
            yield order + size, poles, residues, fitted


def _parts(domain: Domain, poles: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the outputs for a unit of each residue, and then of the feedthrough."""
    ones = np.ones(len(points))
    return np.vstack([domain(poles, ones), ones])


def _slopes(domain: Domain, poles: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Return the ways in which the `outputs` can change, with the residues and then with the poles."""
    return np.vstack([_parts(domain, poles, outputs), domain(poles, outputs)])


def _inverse(regressors: np.ndarray) -> np.ndarray:
    sizes = np.linalg.norm(regressors, axis=1).clip(1e-300)
    return np.linalg.pinv(regressors / sizes[:, None], PRECISION) / sizes
