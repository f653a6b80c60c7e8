"""The size of each machine's error, trial by trial and as expected next, and how far noise alone can move it."""

from typing import NamedTuple

import numpy as np

from cooplab.fleet.replay import Replay
from ilc_env import Fleet, Trials
from ilc_env.logs.trials import LEAST_SAMPLES
from ilc_env.statistics import effective_samples, mean

STANDARD_ERRORS = 3
NEAR_NOISE = 1.5  # times the noise; what is left to learn is then about as small as the noise itself
CLEAR_CHANGE = 1.1  # the least factor between two errors that counts as a rise or a fall
PATIENCE = 4  # trials without a fall, after which a predicted one is no longer believed
WHOLE = 0.8  # of the samples of a machine's longest run; a shorter one may lack the part with the largest error


class History(NamedTuple):
    """RMS errors, with the noise."""

    logged: np.ndarray
    """`(agent, trial, output)`, with NaN for a fragment and for a run of an earlier task."""
    expected: np.ndarray
    """`(agent, output)`, under the team's next inputs. It is NaN without a plant."""
    chance: np.ndarray
    """`(output,)`: the factor by which two runs of pure noise may differ."""


def error_history(trials: Trials, fleet: Fleet, learned: Replay) -> History:
    """Return the sizes of a fleet's errors."""
    logged = _logged(trials)
    expected = _expected(fleet, learned, _shared_length(trials)) if fleet.plant else np.full(logged[:, 0].shape, np.nan)
    samples = effective_samples(fleet.horizon, np.asarray(fleet.briefing.noise_correlation))
    return History(logged, expected, np.exp(STANDARD_ERRORS / np.sqrt(samples)))


def error_fell_unaided(trials: Trials) -> bool:
    """Tell whether most machines' errors fell as under a learned input, although the log shows no such input."""
    if len(trials.time) < LEAST_SAMPLES or not trials.ran.any():
        return False
    fell = []
    for agent, errors in enumerate(_logged(trials)):
        runs = np.flatnonzero(~np.isnan(errors).all(axis=1))
        if trials.inputs is not None and np.any(np.abs(np.diff(trials.inputs[agent, runs], axis=0)) > 0):
            return False
        if len(runs) > 1:
            fell.append(np.any(errors[runs[1]] < errors[runs[0]] / 2))
    return bool(2 * sum(fell) > len(fell))


def task_length(trials: Trials) -> int:
    """Return the samples of the present task, which may be fewer than an earlier task had."""
    return int(_run_lengths(trials).max()) if trials.tasks.any() else len(trials.time)


def _shared_length(trials: Trials) -> int:
    """Return the samples over which runs are compared. One run that went on after the others does not count."""
    lengths = np.sort(_run_lengths(trials))
    return int(lengths[-2] if len(lengths) > 2 and lengths[-2] == lengths[-3] else lengths[-1])


def _run_lengths(trials: Trials) -> np.ndarray:
    logged = trials.outputs if trials.measured is None else trials.measured
    known = ~np.isnan(logged).all(axis=3)[trials.ran & (trials.tasks == 0)]
    return known.shape[1] - known[:, ::-1].argmax(axis=1)


def _logged(trials: Trials) -> np.ndarray:
    outputs = trials.outputs[:, :, : _shared_length(trials)]
    counts = np.sum(~np.isnan(outputs), axis=2) * (trials.tasks == 0)[..., None]
    whole = (counts > 0) & (counts >= WHOLE * counts.max(axis=1, keepdims=True))
    return np.where(whole, np.sqrt(mean(outputs**2, axis=2)), np.nan)


def _expected(fleet: Fleet, learned: Replay, length: int) -> np.ndarray:
    team, briefing = learned.team, fleet.briefing
    squares = team.predict(team.next_inputs()).reshape(fleet.n_agents, fleet.horizon, -1) ** 2
    # The team's own figure also counts its uncertainty, but for all outputs together.
    uncertainty = team.predicted_error**2 - squares.mean(axis=(1, 2))
    if length < fleet.horizon:  # less what is unknown of the samples that are not run
        variance = team.uncertainty.reshape(squares.shape) ** 2
        uncertainty += variance[:, :length].mean(axis=(1, 2)) - variance.mean(axis=(1, 2))
    scale = np.asarray(briefing.noise_variance) + 1e-100
    shares = np.maximum(uncertainty, 0)[:, None] * scale / scale.mean()
    return np.sqrt(squares[:, :length].mean(axis=1) + shares + briefing.noise_variance)
