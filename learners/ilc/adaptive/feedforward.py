"""Feedforward that carries over from move to move: a weighted sum of signals that the reference gives.

These are the basis functions of van de Wijdeven and Bosgra (2010). Their weights are fitted through each machine's
learned response, so what counts is the error that they would have left, and not their distance from the learned input.
"""

import numpy as np

from ilc_env.models.regression import regress
from ilc_env.statistics import filled
from learners.ilc.adaptive.model import Model
from learners.ilc.adaptive.spectra import TINY
from learners.ilc.adaptive.step import State

KEPT = 16  # moves, and runs in one fit
DERIVATIVES = 4  # up to the snap, which stands for a resonance
FRICTION_SPEEDS = np.array([0.003, 0.03, 0.3])  # of the top speed, over which friction may build up
LONGEST_WAVE = 1.5  # times the range of positions
WAVES_A_MOVE = 8  # but none for the first: within one move, a force that depends on the place could pass for any other
MAX_WAVES = 48  # which the paths share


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
    ran = ~np.isnan(left).all(axis=(2, 3))
    known = followed[ran]
    span = np.ptp(known, axis=(0, 1)) + TINY
    speed = np.abs(np.diff(known, axis=1)).max(axis=(0, 1)) + TINY
    n_waves = min(WAVES_A_MOVE * (len(moves) - 1), MAX_WAVES // n_outputs // model.plant.n_inputs)

    def basis(reference: np.ndarray) -> np.ndarray:
        """Return the lifted inputs that put one signal on one channel."""
        signals = _signals(reference, span, speed, n_waves)
        return np.kron(signals, np.eye(model.plant.n_inputs))

    def equations(move: int, agent: int) -> np.ndarray:
        """Return each basis function's effect and then the effect that was needed, reduced to a triangle."""
        inputs = np.vstack([basis(followed[move, agent]), learned[move, agent].ravel() - rest[agent]])
        nominal, paths = model.responses(inputs)
        effects = nominal + model.error(state.filters.weights[agent])(paths)
        errors = left[move, agent].T
        effects[-1] -= errors
        effects = filled(effects + 0 * errors, 0) * np.sqrt(model.output_weights)[:, None]
        # What no basis function explains is smooth, so a run is worth far fewer equations than it has samples.
        return np.transpose(np.linalg.qr(effects.reshape(len(effects), -1).T, mode="r"))

    def fitted(runs: np.ndarray, guess: np.ndarray) -> np.ndarray:
        if not len(runs):
            return guess
        rows = np.stack([equations(*run) for run in runs], axis=1)
        regressors = rows[:-1]
        targets = rows[-1] - np.tensordot(guess, regressors, 1)
        used = regressors.any(axis=(1, 2))
        result = guess.copy()
        result[used] += regress(regressors[used, None], targets, np.ones(1), band=2 * len(rows))[0]
        return result

    runs = np.argwhere(ran)
    sample = np.random.default_rng(0).permutation(runs)[: KEPT * model.pools]
    common = fitted(sample, np.zeros(len(basis(known[0]))))
    own = [fitted(runs[runs[:, 1] == agent], common) @ basis(reference) for agent, reference in enumerate(references)]
    return rest + own


def _signals(reference: np.ndarray, span: np.ndarray, speed: np.ndarray, n_waves: int) -> np.ndarray:
    """Return a constant, and what mass, damping, friction and cogging make of a `reference`, as `(signals, time)`."""
    derivatives = [reference - reference[0]]
    for _ in range(DERIVATIVES):
        derivatives.append(np.gradient(derivatives[-1], axis=0))
    friction = np.tanh(np.divide.outer(derivatives[1] / speed, FRICTION_SPEEDS))
    phases = np.multiply.outer(reference / span, 2 * np.pi / LONGEST_WAVE * np.arange(1, n_waves + 1))
    waves = np.dstack([np.sin(phases), np.cos(phases)])
    # At the start the feedback already holds the machine against the force of that place.
    signals = np.dstack([*derivatives, friction, waves - waves[0]])
    return np.vstack([np.ones(len(reference)), *signals.transpose(1, 2, 0)])
