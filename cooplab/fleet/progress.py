"""How learning is going on each machine."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np
from scipy import fft

from cooplab.fleet.history import CLEAR_CHANGE, NEAR_NOISE, PATIENCE, History
from cooplab.fleet.replay import Replay
from cooplab.fleet.safeguard import Hold
from cooplab.fleet.slack import binding_limits
from ilc_env import Fleet, Plant, Trials
from learners.ilc.limits import Limits

State = Literal["getting worse", "stalled", "converging", "at the noise", "no data"]
WEAK_GAIN = 0.02  # of the plant's largest
MAX_HIDDEN_DELAY = 10  # samples of dead time that a machine may have and its model not


class Progress(NamedTuple):
    """The RMS errors of one output of one machine under its present reference, noise included."""

    machine: str
    output: str
    first: float
    best: float
    last: float
    predicted: float
    noise: float
    state: State
    cause: str
    """What a stalled machine is stalled on."""


def assess(
    trials: Trials,
    fleet: Fleet,
    learned: Replay,
    history: History,
    limits: Limits,
    next_inputs: np.ndarray | None,
    holds: Mapping[int, Hold],
    penalized: bool,
) -> list[Progress]:
    """Return a row for each machine and output. `penalized` tells whether the user set a penalty on the input."""
    noises = np.sqrt(np.asarray(fleet.briefing.noise_variance))
    dead = np.asarray(trials.faults["dead sensor"].any(axis=2))
    rows = []
    for agent, output in np.ndindex(len(trials.agents), len(noises)):
        errors, noise = history.logged[agent, :, output], float(noises[output])
        predicted = float(errors[holds[agent].trial] if agent in holds else history.expected[agent, output])
        runs = np.flatnonzero(~np.isnan(errors))
        first, best, last = (errors[runs[0]], errors[runs].min(), errors[runs[-1]]) if len(runs) else np.full(3, np.nan)

        state: State = "no data"
        if not learned.runaway[agent, runs].all() and not dead[agent, runs[-1] :, output].any():
            start = max(learned.restarted[agent].argmax(), _last_before_learning(trials, agent, runs))
            learning = runs[runs >= min(start, runs[-1])]
            state = _state(errors[learning], predicted, noise, max(CLEAR_CHANGE, history.chance[output]))

        if state != "stalled":
            cause = ""
        elif agent in holds and holds[agent].misfit:
            cause = "a wrong sign or unit"
        elif fleet.plant and next_inputs is not None:
            left = trials.outputs[agent, runs[-1], :, output]
            binding = binding_limits(next_inputs[agent], limits)
            foreseen = agent not in holds and CLEAR_CHANGE * predicted > last
            cause = _obstacle(left, output, fleet.plant, binding, foreseen, penalized)
        else:
            cause = "its repeating error, since no plant was given"
        names = trials.agents[agent], trials.output_names[output]
        rows.append(Progress(*names, float(first), float(best), float(last), predicted, noise, state, cause))
    return rows


def _last_before_learning(trials: Trials, agent: int, runs: np.ndarray) -> int:
    """Return the last of the opening runs that all have one input. That their error is level is no stall."""
    if trials.inputs is None:
        return runs[-1]
    changed = (np.any(np.abs(trials.inputs[agent, run] - trials.inputs[agent, runs[0]]) > 0) for run in runs[1:])
    return next((run for run, differs in zip(runs, changed, strict=False) if differs), runs[-1])


def _state(errors: np.ndarray, predicted: float, noise: float, chance: float) -> State:
    last = errors[-1]
    if last <= max(NEAR_NOISE, np.sqrt(chance)) * noise:
        return "at the noise"
    if last > max(1.5, chance) * errors.min():
        return "getting worse"
    recent = errors[-PATIENCE:]
    fell = recent[0] > CLEAR_CHANGE * last
    will_fall = last > CLEAR_CHANGE * predicted
    if len(errors) < PATIENCE:
        return "converging" if will_fall else "stalled"
    return "converging" if fell and (will_fall or recent[-2] > 1.02 * last > 1.02 * predicted) else "stalled"


def _obstacle(
    errors: np.ndarray, output: int, plant: Plant, binding: Mapping[str, float], foreseen: bool, penalized: bool
) -> str:
    """Return what keeps this error `(time,)` from falling. It is `foreseen` if no fall is predicted either."""
    if binding:
        return " and ".join(f"the limit {name} ({share:.0%} of samples)" for name, share in binding.items())
    if foreseen and plant.n_inputs < plant.n_outputs:
        return "having fewer inputs than outputs; output_weights says which output matters most"
    errors = np.nan_to_num(errors)
    response = np.abs(plant.impulse_response[:, output]).max(axis=1)
    dead_time = int(np.argmax(response > WEAK_GAIN * response.max()))
    energy = np.cumsum(errors**2)
    opening = int(np.argmax(energy > energy[-1] / 2)) + 1
    if opening <= max(dead_time, min(len(errors) // 10, MAX_HIDDEN_DELAY)):
        return f"the first {max(opening, dead_time)} sample(s), which no input reaches in time"

    hertz = fft.rfftfreq(len(errors), plant.dt or 1.0)
    power = np.abs(fft.rfft(errors * np.hanning(len(errors) + 2)[1:-1])) ** 2
    gains = np.abs(fft.rfft(plant.impulse_response[:, output], len(errors), axis=0)).max(axis=1)
    weak = gains < WEAK_GAIN * gains.max()
    peak = f"{hertz[power.argmax()]:.3g} {'Hz' if plant.dt else 'cycles a sample'}"
    if weak[power.argmax()]:
        return f"an error near {peak}, a frequency that the plant does not answer"
    if foreseen and penalized:
        return "the input_penalty; lower it, or leave it out"
    return f"an error near {peak} that the input does not move as predicted; look for saturation, friction or drift"
