"""How learning is going on each machine."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np
from scipy import fft

from cooplab.fleet.history import NEAR_NOISE, chance_factor, expected_errors, run_errors
from cooplab.fleet.replay import Replay
from cooplab.fleet.safeguard import Hold
from cooplab.fleet.slack import binding_limits
from ilc_env import Fleet, Plant, Trials
from learners.ilc.limits import Limits

State = Literal["getting worse", "stalled", "converging", "at the noise", "no data"]
CLEAR_CHANGE = 1.1  # the least factor between two errors that counts as a rise or a fall
PATIENCE = 4  # trials without a fall, after which a predicted one is no longer believed
WEAK_GAIN = 0.02  # of the plant's largest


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
    limits: Limits,
    next_inputs: np.ndarray | None,
    holds: Mapping[int, Hold],
) -> list[Progress]:
    """Return a row for each machine and output."""
    errors = run_errors(trials)
    noises = np.sqrt(np.asarray(fleet.briefing.noise_variance))
    chance = np.maximum(CLEAR_CHANGE, chance_factor(fleet))
    predictions = np.full(errors[:, 0].shape, np.nan)
    if next_inputs is not None:
        predictions = expected_errors(fleet, learned)
        for agent, hold in holds.items():
            predictions[agent] = errors[agent, hold.trial]

    rows = []
    for agent, output in np.ndindex(len(trials.agents), len(noises)):
        predicted, noise = float(predictions[agent, output]), float(noises[output])
        names = trials.agents[agent], trials.output_names[output]
        runs = np.flatnonzero(~np.isnan(errors[agent, :, output]))
        if not len(runs):
            rows.append(Progress(*names, np.nan, np.nan, np.nan, predicted, noise, "no data", ""))
            continue
        history = errors[agent, runs, output]
        since_change = history[runs >= min(learned.restarted[agent].argmax(), runs[-1])]
        state = _state(since_change, predicted, noise, chance[output])
        cause = ""
        if state == "stalled" and agent in holds:
            cause = "its best input, which it gets again"
        elif state == "stalled" and fleet.plant and next_inputs is not None:
            left = trials.outputs[agent, runs[-1], :, output]
            cause = _obstacle(left, output, fleet.plant, binding_limits(next_inputs[agent], limits))
        elif state == "stalled":
            cause = "the lack of a plant"
        sizes = float(history[0]), float(history.min()), float(history[-1]), predicted, noise
        rows.append(Progress(*names, *sizes, state, cause))
    return rows


def _state(history: np.ndarray, predicted: float, noise: float, chance: float) -> State:
    last = history[-1]
    if last <= max(NEAR_NOISE, np.sqrt(chance)) * noise:
        return "at the noise"
    if last > max(1.5, chance) * history.min():
        return "getting worse"
    recent = history[-PATIENCE:]
    fell = recent[0] > CLEAR_CHANGE * last
    will_fall = last > CLEAR_CHANGE * predicted
    if len(history) < PATIENCE:
        return "converging" if will_fall else "stalled"
    return "converging" if fell and (will_fall or recent[-2] > 1.02 * last > 1.02 * predicted) else "stalled"


def _obstacle(errors: np.ndarray, output: int, plant: Plant, binding: Mapping[str, float]) -> str:
    """Return what keeps this error `(time,)` from falling."""
    if binding:
        return " and ".join(f"the limit {name} ({share:.0%} of samples)" for name, share in binding.items())
    errors = np.nan_to_num(errors)
    response = np.abs(plant.impulse_response[:, output]).max(axis=1)
    dead_time = np.argmax(response > WEAK_GAIN * response.max())
    if np.sum(errors[:dead_time] ** 2) > np.sum(errors**2) / 2:
        return f"the first {dead_time} sample(s), which no input reaches in time"

    hertz = fft.rfftfreq(len(errors), plant.dt or 1.0)
    power = np.abs(fft.rfft(errors * np.hanning(len(errors) + 2)[1:-1])) ** 2
    gains = np.abs(fft.rfft(plant.impulse_response[:, output], len(errors), axis=0)).max(axis=1)
    weak = gains < WEAK_GAIN * gains.max()
    peak = f"{hertz[power.argmax()]:.3g} {'Hz' if plant.dt else 'cycles a sample'}"
    if weak[power.argmax()]:
        return f"an error near {peak}, a frequency that the plant does not answer"
    return f"an error near {peak} that the input does not move as predicted; look for saturation or friction"
