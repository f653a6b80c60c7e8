"""The size of each machine's error, trial by trial and as expected next, and how far noise alone can move it."""

import numpy as np

from cooplab.fleet.replay import Replay
from ilc_env import Fleet, Trials
from ilc_env.statistics import effective_samples, mean

STANDARD_ERRORS = 3
NEAR_NOISE = 1.5  # times the noise; what is left to learn is then about as small as the noise itself
WHOLE = 0.8  # of the samples of a machine's longest run; a shorter one may lack the part with the largest error


def run_errors(trials: Trials) -> np.ndarray:
    """Return each run's RMS error `(agent, trial, output)`, with NaN for a fragment and for an earlier task."""
    counts = np.sum(~np.isnan(trials.outputs), axis=2) * (trials.tasks == 0)[..., None]
    whole = (counts > 0) & (counts >= WHOLE * counts.max(axis=1, keepdims=True))
    return np.where(whole, np.sqrt(mean(trials.outputs**2, axis=2)), np.nan)


def expected_errors(fleet: Fleet, learned: Replay) -> np.ndarray:
    """Return the RMS error `(agent, output)` that the team's next inputs should log, with the noise."""
    team, briefing = learned.team, fleet.briefing
    squares = np.mean(team.predict(team.next_inputs()).reshape(fleet.n_agents, fleet.horizon, -1) ** 2, axis=1)
    # The team's own figure also counts its uncertainty, but for all outputs together.
    uncertainty = np.maximum(team.predicted_error**2 - squares.mean(axis=1), 0)
    scale = np.asarray(briefing.noise_variance) + 1e-100
    return np.sqrt(squares + uncertainty[:, None] * scale / scale.mean() + briefing.noise_variance)


def chance_factor(fleet: Fleet) -> np.ndarray:
    """Return the factor `(output,)` by which the RMS of two runs of pure noise may differ."""
    samples = effective_samples(fleet.horizon, np.asarray(fleet.briefing.noise_correlation))
    return np.exp(STANDARD_ERRORS / np.sqrt(samples))
