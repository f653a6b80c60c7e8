"""Feedforward that carries over from move to move: a weighted sum of signals that the reference gives.

These are the basis functions of van de Wijdeven and Bosgra (2010). Their weights are fitted through each machine's
learned response, so what counts is the error that they would have left, and not their distance from the learned input.
"""

import numpy as np

from ilc_env.models.regression import regress
from ilc_env.statistics import filled
from learners.ilc.adaptive.model import Model
from learners.ilc.adaptive.spectra import REFUTED, TINY
from learners.ilc.adaptive.step import State

KEPT = 16  # moves, and runs in one fit
DERIVATIVES = 6  # for delays and resonances
FRICTION_SPEEDS = np.array([0.003, 0.03, 0.3])  # of the top speed, over which friction may build up
LONGEST_WAVE = 1.5  # times the range of positions
REACH = 3  # times its largest value so far, up to which a signal's weight is believed
# Within one move, one signal can pass for another. So the number in use, for each output, grows with the moves.
FIRST_SIGNALS = 7
SIGNALS_A_MOVE = 24
MAX_WEIGHTS = 120  # which the paths share


def feedforward(
    model: Model, state: State, moves: list[np.ndarray], references: np.ndarray, rest: np.ndarray
) -> np.ndarray:
    """Return each machine's lifted input for its new reference, given the lifted input that holds it at `rest`.

    Each of the earlier `moves` is `(agents, time, channels)`: the reference, the error that was left, with NaN where
    none was measured, and the input that left it. Runs from the whole fleet give a common feedforward, and a machine's
    own runs tell how it differs from that.
    """
    n_outputs = model.plant.n_outputs
    followed, left, learned = np.split(np.array(moves), [n_outputs, 2 * n_outputs], axis=3)
    scale = np.sqrt(model.output_weights)[:, None]
    ran = ~np.isnan(left).all(axis=(2, 3))
    known = followed[ran]
    centre = np.median(known, axis=(0, 1))
    span = np.ptp(known, axis=(0, 1))
    span[span == 0] = 1
    speed = np.abs(np.diff(known, axis=1)).max(axis=(0, 1)) / span + TINY
    most = max(MAX_WEIGHTS // n_outputs // model.plant.n_inputs, SIGNALS_A_MOVE)
    count = min(FIRST_SIGNALS + SIGNALS_A_MOVE * (len(moves) - 1), most)

    def basis(reference: np.ndarray) -> np.ndarray:
        """Return the lifted inputs that put one signal on one channel."""
        signals = _signals((reference - centre) / span, speed, count)
        return np.kron(signals, np.eye(model.plant.n_inputs))

    def equations(move: int, agent: int) -> np.ndarray:
        """Return each basis function's effect and then the effect that was needed, reduced to a triangle."""
        inputs = np.vstack([basis(followed[move, agent]), learned[move, agent].ravel() - rest[agent]])
        _, effects = model.answers(state.filters.weights[agent], inputs)
        errors = left[move, agent].T
        effects[-1] -= errors
        effects = filled(effects + 0 * errors, 0) * scale
        # What no basis function explains is smooth, so a run is worth far fewer equations than it has samples.
        return np.transpose(np.linalg.qr(effects.reshape(len(effects), -1).T, mode="r"))

    def fitted(runs: np.ndarray, weights: np.ndarray, covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the weights and their covariance, after a correction from these runs."""
        if not len(runs):
            return weights, covariance
        rows = np.stack([equations(*run) for run in runs], axis=1)
        regressors = rows[:-1]
        targets = rows[-1] - np.tensordot(weights, regressors, 1)
        used = regressors.any(axis=(1, 2))
        change, doubt = regress(regressors[used, None], targets, np.ones(1), band=2 * len(rows))
        spread = np.eye(len(weights))[used]
        return weights + change @ spread, covariance + spread.T @ doubt @ spread

    runs = np.argwhere(ran)
    typical = _typical(model, state, learned[-1].reshape(rest.shape) - rest, ran.any(axis=0))
    sample = np.random.default_rng(0).permutation(runs[typical[runs[:, 1]]])[: KEPT * model.pools]
    peaks = np.max([np.abs(basis(reference)).max(axis=1) for reference in known], axis=0) + TINY
    common = fitted(sample, 0 * peaks, np.diag(0 * peaks))
    inputs = rest.copy()
    for agent, reference in enumerate(references):
        weights, covariance = fitted(runs[runs[:, 1] == agent], *common)
        signals = basis(reference)
        _, effects = model.answers(state.filters.weights[agent], signals)
        effects = (effects * scale).reshape(len(signals), -1)
        # The further a signal goes beyond its reach, the more the doubt about its weight holds the input back.
        beyond = REFUTED * np.maximum(np.abs(signals).max(axis=1) / peaks - REACH, 0)[:, None] * effects
        promise = np.sum((weights @ effects) ** 2) + TINY
        doubt = np.sum(covariance @ beyond * beyond)
        inputs[agent] += promise / (promise + doubt) * weights @ signals
    return inputs


def _typical(model: Model, state: State, inputs: np.ndarray, ran: np.ndarray) -> np.ndarray:
    """Return the machines that are pooled, and whose gain on these `inputs` is within a factor of 2 of the usual."""
    nominal, learned = model.answers(state.filters.weights, inputs)
    gains = model.cost(learned * nominal) / (model.cost(nominal**2) + TINY)
    ratios = gains / (np.median(gains[ran]) + TINY)
    return (ratios > 1 / 2) & (ratios < 2) & ~state.pooled.unlike


def _signals(place: np.ndarray, speed: np.ndarray, count: int) -> np.ndarray:
    """Return a constant, and `count` signals for each output, the plainest first, as `(signals, time)`.

    `place` is the reference from the middle of the known range, in units of that range.
    """
    derivatives = [place]
    for _ in range(DERIVATIVES):
        derivatives.append(np.gradient(derivatives[-1], axis=0))
    _, velocity, acceleration, *higher = derivatives
    friction = np.tanh(np.divide.outer(velocity / speed, FRICTION_SPEEDS))
    inertia = acceleration[..., None] * place[:, None]  # an arm's changes as it reaches out
    coriolis = velocity[..., None] * velocity[:, None]
    waves = [wave(2 * np.pi / LONGEST_WAVE * k * place) for k in range(1, count // 2) for wave in (np.sin, np.cos)]
    static = np.dstack([place, place**2, *waves])  # springs, gravity and cogging
    static -= static[0]  # at the start, the feedback already holds the machine against those
    signals = np.dstack([velocity, acceleration, friction, static[..., 0], *higher, inertia, coriolis, static[..., 1:]])
    return np.vstack([np.ones(len(place)), *signals.T[:count]])
