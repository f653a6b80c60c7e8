"""The size of each machine's error, trial by trial and as expected next, and how far noise alone can move it."""

from typing import NamedTuple

import numpy as np

from ilc_env import Trials
from ilc_env.fitting.autocorrelation import STANDARD_ERRORS
from ilc_env.statistics import effective_samples, mean
from ilc_env.trials import run_lengths
from learners.ilc import KalmanTeam

NEAR_NOISE = 1.5  # times the noise; what is left to learn is then about as small as the noise itself
CLEAR_CHANGE = 1.1  # the least factor between two errors that counts as a rise or a fall
STALL_TRIALS = 4  # trials without a fall, after which a predicted one is no longer believed
WHOLE = 0.8  # of the samples of a machine's longest run; a shorter one may lack the part with the largest error


class History(NamedTuple):
    """RMS errors, with the noise."""

    logged: np.ndarray
    """`(agent, trial, output)`, with NaN for a fragment and for a run of an earlier task."""
    expected: np.ndarray
    """`(agent, output)`, under the team's next inputs. It is NaN without a plant."""
    noise: np.ndarray
    """`(output,)`: the noise alone."""
    chance: np.ndarray
    """`(output,)`: the factor by which two runs of pure noise may differ."""


def error_history(trials: Trials, team: KalmanTeam) -> History:
    """Return the sizes of a fleet's errors."""
    briefing = team.briefing
    logged = logged_errors(trials)
    expected = _expected_errors(team, _shared_length(trials)) if briefing.plant else np.nan * logged[:, 0]
    samples = effective_samples(briefing.horizon, np.asarray(briefing.noise_correlation))
    return History(logged, expected, np.sqrt(briefing.noise_variance), np.exp(STANDARD_ERRORS / np.sqrt(samples)))


def logged_errors(trials: Trials) -> np.ndarray:
    """Return the RMS error of each whole run of the present task, `(agent, trial, output)`, and NaN for the others."""
    outputs = trials.outputs[:, :, : _shared_length(trials)]
    counts = np.sum(~np.isnan(outputs), axis=2) * (trials.tasks == 0)[..., None]
    whole = counts >= np.maximum(1, WHOLE * counts.max(axis=1, keepdims=True))
    return np.where(whole, np.sqrt(mean(outputs**2, axis=2)), np.nan)


def task_length(trials: Trials) -> int:
    """Return the samples of the present task, which may be fewer than an earlier task had."""
    return _present_lengths(trials).max() if trials.tasks.any() else len(trials.time)


def _shared_length(trials: Trials) -> int:
    """Return the samples over which runs are compared. One run that went on after the others does not count."""
    lengths = np.sort(_present_lengths(trials))
    return lengths[-2] if len(lengths) > 2 and lengths[-2] == lengths[-3] else lengths[-1]


def _present_lengths(trials: Trials) -> np.ndarray:
    known = ~np.isnan(trials.readings).all(axis=3)
    return run_lengths(known[trials.ran & (trials.tasks == 0)])


def _expected_errors(team: KalmanTeam, length: int) -> np.ndarray:
    briefing = team.briefing
    squares = team.predict(team.next_inputs()).reshape(briefing.n_agents, briefing.horizon, -1) ** 2
    # The team's own figure also counts its uncertainty, but for all outputs together.
    uncertainty = team.predicted_error**2 - squares.mean(axis=(1, 2))
    if length < briefing.horizon:  # less what is unknown of the samples that are not run
        variance = team.uncertainty.reshape(squares.shape) ** 2
        uncertainty += variance[:, :length].mean(axis=(1, 2)) - variance.mean(axis=(1, 2))
    noise = np.add(briefing.noise_variance, 1e-100)
    shares = np.outer(uncertainty.clip(0), noise / noise.mean())
    return np.sqrt(squares[:, :length].mean(axis=1) + shares + briefing.noise_variance)
