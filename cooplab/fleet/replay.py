"""A team that learns from a log, as if it had been there."""

from copy import deepcopy
from dataclasses import dataclass
from itertools import compress

import numpy as np

from cooplab.fleet.moves import references
from ilc_env import Briefing, Trials
from ilc_env.trials import differs
from learners.ilc import AdaptiveTeam, JointKalman


@dataclass(frozen=True, eq=False)
class Replay:
    """The trials that a team was given, that team after the last of them, and what it made of each run."""

    trials: Trials
    team: AdaptiveTeam
    runaway: np.ndarray
    """`(agent, trial)`: whether it left the run out."""
    restarts: dict[int, int]
    """For each machine that changed for good, the trial from which it was learned anew."""


def replay(learner: JointKalman, briefing: Briefing, trials: Trials) -> Replay:
    """Record every trial in order, and start a new task wherever the reference changes."""
    team = learner.start(briefing)
    if not isinstance(team, AdaptiveTeam):
        raise ValueError("settings: a log is learned from with robust=True")
    recorded = []  # the team counts its records, and two tasks may share a trial's number
    for task in trials.by_task():
        team.new_task(references(task) if briefing.plant else None)
        inputs = task.applied(briefing.n_inputs)
        for trial, number in enumerate(task.numbers):
            team.record(inputs[:, trial], task.outputs[:, trial])
            recorded.append(trials.numbers.index(number))

    runaway = np.zeros_like(trials.ran)
    for agent, record in team.flagged_trials:
        runaway[agent, recorded[record]] = True
    restarts = {agent: recorded[record] for agent, record in team.restarts.items()}
    return Replay(trials, team, runaway, restarts)


def started(learned: Replay, move: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Return the next inputs for a `move`, and the machines to which it is new. The others go on."""
    trials = learned.trials
    followed = references(trials.by_task()[-1])
    if followed is None:
        raise ValueError("a new move is learned from the references of earlier ones; log them, in a column named ref")
    team = deepcopy(learned.team)
    team.new_task(move)
    new = np.array([differs(move, reference) for reference in followed])
    inputs = np.where(new[:, None], team.next_inputs(), learned.team.next_inputs())
    return inputs.reshape(*followed.shape[:2], -1), list(compress(trials.agents, new))
