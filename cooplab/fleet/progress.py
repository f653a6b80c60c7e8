"""How learning is going on each machine."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np
from scipy import fft

from cooplab.fleet.history import CLEAR_CHANGE, NEAR_NOISE, STALL_TRIALS, History
from cooplab.fleet.replay import Replay
from cooplab.fleet.safeguard import Hold
from ilc_env import Plant

LearningState = Literal["getting worse", "stalled", "converging", "at the noise", "no data"]
WEAK_GAIN = 0.02  # of the plant's largest
MAX_HIDDEN_DELAY = 10  # samples of dead time that a machine may have and its model not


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
    cause: str
    """What a stalled machine is stalled on."""


def assess(
    learned: Replay, history: History, holds: Mapping[int, Hold], binding: Mapping[str, np.ndarray], penalized: bool
) -> list[LearningProgress]:
    """Return a row for each machine and output. `penalized` tells whether the user set a penalty on the input."""
    trials = learned.trials
    plant = learned.team.briefing.plant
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

        bound = {name: shares[agent] for name, shares in binding.items() if shares[agent]}
        if state != "stalled":
            cause = ""
        elif not plant:
            cause = "its repeating error, since no plant was given"
        elif hold and hold.misfit:
            cause = "a wrong sign or unit"
        elif bound:
            cause = " and ".join(f"the limit {name} ({share:.0%} of samples)" for name, share in bound.items())
        else:
            foreseen = not hold and CLEAR_CHANGE * predicted > sizes[-1]
            cause = _obstacle(trials.outputs[agent, runs[-1], :, output], output, plant, foreseen, penalized)
        names = trials.agents[agent], trials.output_names[output]
        rows.append(LearningProgress(*names, sizes[0], min(sizes), sizes[-1], predicted, noise, state, cause))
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


def _obstacle(errors: np.ndarray, output: int, plant: Plant, foreseen: bool, penalized: bool) -> str:
    """Return what keeps this error `(time,)` from falling. It is `foreseen` if no fall is predicted either."""
    if foreseen and plant.n_inputs < plant.n_outputs:
        return "having fewer inputs than outputs; output_weights says which output matters most"
    errors = np.nan_to_num(errors)
    horizon = len(errors)
    impulse_response = plant.impulse_response[:, output]
    dead_time = int(_answers(impulse_response).argmax())
    energy = np.cumsum(errors**2)
    opening = int(np.argmax(energy > energy[-1] / 2)) + 1
    if opening <= max(dead_time, min(horizon // 10, MAX_HIDDEN_DELAY)):
        return f"the first {max(opening, dead_time)} sample(s), which no input reaches in time"

    peak = np.abs(fft.rfft(errors * np.hanning(horizon + 2)[1:-1])).argmax()
    where = f"{peak / horizon / (plant.dt or 1):.3g} {'Hz' if plant.dt else 'cycles a sample'}"
    if not _answers(fft.rfft(impulse_response, horizon, axis=0))[peak]:
        return f"an error near {where}, a frequency that the plant does not answer"
    if foreseen and penalized:
        return "the input_penalty; lower it, or leave it out"
    return f"an error near {where} that the input does not move as predicted; look for saturation, friction or drift"


def _answers(response: np.ndarray) -> np.ndarray:
    """Return the lags or frequencies at which a response `(lag or frequency, input)` is not weak."""
    gains = np.abs(response).max(axis=1)
    return gains > WEAK_GAIN * gains.max()
