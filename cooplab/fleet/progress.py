"""How learning is going on each machine."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np

from cooplab.fleet.history import CLEAR_CHANGE, NEAR_NOISE, STALL_TRIALS, History
from cooplab.fleet.replay import Replay
from cooplab.fleet.safeguard import Hold

LearningState = Literal["getting worse", "stalled", "converging", "at the noise", "no data"]


class LearningProgress(NamedTuple):
    """The RMS errors of one output of one machine under its present reference, noise included."""

    machine: str
    output: str
    first: float
    best: float
    last: float
    predicted: float
    noise: float
    state: LearningState


def assess(learned: Replay, history: History, holds: Mapping[int, Hold]) -> list[LearningProgress]:
    """Return a row for each machine and output."""
    trials = learned.trials
    dead = trials.faults["dead sensor"]
    inputs = trials.applied()
    rows = []
    for (agent, output), expected in np.ndenumerate(history.expected):
        errors = history.logged[agent, :, output]
        noise = history.noise.item(output)
        hold = holds.get(agent)
        predicted = float(errors[hold.trial] if hold else expected)
        runs = np.flatnonzero(~np.isnan(errors))
        sizes = errors[runs].tolist() or [np.nan]

        state: LearningState = "no data"
        if not learned.runaway[agent, runs].all() and not dead[agent, runs[-1] :, :, output].any():
            learning = _learning_runs(runs, inputs[agent], learned.restarts.get(agent, 0))
            state = _state(errors[learning], predicted, noise, max(CLEAR_CHANGE, history.chance[output]))

        names = trials.agents[agent], trials.output_names[output]
        rows.append(LearningProgress(*names, sizes[0], min(sizes), sizes[-1], predicted, noise, state))
    return rows


def _learning_runs(runs: np.ndarray, inputs: np.ndarray, restart: int) -> np.ndarray:
    """Return the runs since a restart, from the last with the opening input. A level error until then is no stall."""
    while len(runs) > 1 and not np.any(np.abs(inputs[runs[1]] - inputs[runs[0]]) > 0):
        runs = runs[1:]
    return runs[runs >= min(restart, runs[-1])]


def _state(errors: np.ndarray, predicted: float, noise: float, chance: float) -> LearningState:
    last = errors[-1]
    if last <= max(NEAR_NOISE, np.sqrt(chance)) * noise:
        return "at the noise"
    if last > max(1.5, chance) * errors.min():
        return "getting worse"
    converging = last > CLEAR_CHANGE * predicted
    if len(errors) >= STALL_TRIALS:
        creeping = errors[-2] > 1.02 * last and last > predicted
        converging = (converging or creeping) and errors[-STALL_TRIALS] > CLEAR_CHANGE * last
    return "converging" if converging else "stalled"
