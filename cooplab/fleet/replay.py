"""A team that learns from a log, as if it had been there."""

from dataclasses import dataclass

import numpy as np

from ilc_env import Fleet, Trials
from learners.ilc import ILCLearner, KalmanTeam


@dataclass(frozen=True, eq=False)
class Replay:
    """The team after the last trial, and what it made of the runs, as masks `(agent, trial)`."""

    team: KalmanTeam
    runaway: np.ndarray
    """The runs that it left out."""
    restarted: np.ndarray
    """The runs from which a machine that had changed was learned anew."""


def replay(learner: ILCLearner, fleet: Fleet, trials: Trials) -> Replay:
    """Record every trial in order, and start a new task wherever the reference changes."""
    team = learner.start(fleet.briefing)
    runaway, restarted = np.zeros((2, *trials.ran.shape), dtype=bool)
    recorded: list[int] = []  # the team counts its records, and two tasks may share a trial's number
    for task in trials.by_task():
        if recorded:
            team.new_task()
        for trial, number in enumerate(task.numbers):
            inputs = task.inputs[:, trial] if task.inputs is not None and trials.driven else None
            team.record(inputs, task.outputs[:, trial])
            recorded.append(trials.numbers.index(number))
    for mask, runs in ((runaway, team.flagged_trials), (restarted, team.restarts.items())):
        for agent, record in runs:
            mask[agent, recorded[record]] = True
    return Replay(team, runaway, restarted)
