"""The size of each machine's error, trial by trial and as expected next."""

from typing import NamedTuple

import numpy as np

from ilc_env import Trials
from ilc_env.statistics import mean
from ilc_env.trials import run_lengths
from learners.ilc import AdaptiveTeam, Verdict

WHOLE = 0.8  # of the samples of a machine's longest run; a shorter one may lack the part with the largest error


class LearningProgress(NamedTuple):
    """The RMS errors of one output of one machine under its present reference, noise included."""

    machine: str
    output: str
    first: float
    best: float
    last: float
    predicted: float
    noise: float
    state: str


def assess(trials: Trials, team: AdaptiveTeam, verdicts: list[Verdict]) -> list[LearningProgress]:
    """Return a row for each machine and output."""
    logged = logged_errors(trials)
    expected = team.predict(team.next_inputs()).reshape(len(logged), len(trials.time), -1)[:, : _shared_length(trials)]
    noise = team.noise
    predicted = np.sqrt(np.mean(expected**2, axis=1) + noise**2) * (1 if team.briefing.plant else np.nan)
    rows = []
    for agent, output in np.ndindex(noise.shape):
        errors = logged[agent, :, output]
        sizes = errors[~np.isnan(errors)].tolist() or [np.nan]
        names = trials.agents[agent], trials.output_names[output]
        figures = sizes[0], min(sizes), sizes[-1], predicted.item(agent, output), noise.item(agent, output)
        rows.append(LearningProgress(*names, *figures, verdicts[agent].state))
    return rows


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
