"""The judge of logged samples: which of them would mislead the fit and the filters."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from ilc_env.models.plant import Plant
from ilc_env.screening.dead_sensors import dead_sensors
from ilc_env.screening.gaps import fill_gaps
from ilc_env.screening.glitches import input_glitches, reference_glitches, sensor_glitches, stuck_samples
from ilc_env.statistics import mean
from ilc_env.trials import LEAST_SAMPLES, Trials, sentences

MAX_GAP_EFFECT = 0.5  # of a run's RMS error
REASONS = {
    "duplicate": "Left out, as exact copies of an earlier run",
    "dead sensor": "Check these sensors, which are left out since they never move",
    "glitch": "Left out as glitches",
    "stuck": "Left out, since the sensor is frozen or at the end of its range",
    "empty reference": "Left out, since their reference is empty",
    "input glitch": "Left out, since a spike in the input did not show",
    "input gap": "Left out, since they follow an absent row or an empty input cell (write 0 for no input)",
}


def screen(trials: Trials, plant: Plant | None = None) -> Trials:
    """Leave out the samples of faulty sensors and, given a model, fill the gaps in the inputs.

    `read_trials`, `Fleet.fit` and `cooplab fleet` all call it. Screening twice changes nothing.

    Parameters
    ----------
    trials
        The logged trials.
    plant
        The model. It tells which outputs a missing input could have moved, so that the others can be kept.

    Returns
    -------
    Trials
        A copy with NaN for each faulty output, and in `faults` a mask for each of ``"duplicate"``, ``"dead sensor"``,
        ``"glitch"``, ``"stuck"`` and ``"empty reference"``. Inputs and a plant add ``"input glitch"`` and
        ``"input gap"``. Its `notes` name them.

    Examples
    --------
    >>> errors = np.sin(np.arange(100) / 10).reshape(1, 1, 100, 1)
    >>> errors[0, 0, 40] = 99
    >>> trials = screen(Trials(["a"], [1], np.arange(100), errors, None, ["y"], []))
    >>> np.flatnonzero(trials.faults["glitch"])
    array([40])
    """
    if not trials.faults:
        trials = _screen_outputs(trials)
    if plant and trials.driven and "input gap" not in trials.faults:
        trials = _screen_inputs(trials, plant)
    return trials


def _screen_outputs(trials: Trials) -> Trials:
    known = ~np.isnan(trials.outputs)
    faults = {
        "duplicate": known & _copies(trials)[..., None, None],
        "dead sensor": known & dead_sensors(trials)[:, :, None],
        "glitch": sensor_glitches(trials.outputs, trials.readings),
        "stuck": stuck_samples(trials.outputs, trials.readings),
        "empty reference": ~known & ~np.isnan(trials.readings),
    }
    if trials.reference is not None:
        faults["glitch"] |= reference_glitches(trials.reference, trials.outputs)
    return _leave_out(trials, faults)


def _copies(trials: Trials) -> np.ndarray:
    """Return the runs that repeat an earlier one of their machine in every digit, which noise would not allow."""
    copies = np.zeros_like(trials.ran)
    inputs = trials.applied()
    seen = set()
    for run in zip(*trials.ran.nonzero(), strict=True):
        readings = trials.readings[run]
        content = run[0], readings.tobytes(), trials.outputs[run].tobytes(), inputs[run].tobytes()
        copies[run] = content in seen and np.sum(np.abs(np.diff(readings, axis=0)) > 0) >= LEAST_SAMPLES
        seen.add(content)
    return copies


def _leave_out(trials: Trials, faults: dict[str, np.ndarray]) -> Trials:
    """Return the trials without these samples, each under the first of its faults, and with a note on each kind."""
    notes = defaultdict(list)
    gone = np.zeros(trials.outputs.shape, dtype=bool)
    for kind, mask in faults.items():
        faults[kind] = mask = mask & ~gone
        gone |= mask
        for agent, trial, output in np.argwhere(mask.any(axis=2)):
            times = trials.time[mask[agent, trial, :, output]]
            place = f"{_sensor(trials, agent, trial, output)}, {len(times)} sample(s) from time {times[0]:g}"
            notes[REASONS[kind]].append(place)
    return replace(trials.without(gone), faults={**trials.faults, **faults}, notes=[*trials.notes, *sentences(notes)])


def _sensor(trials: Trials, agent: int, trial: int, output: int) -> str:
    return f"{trials.output_names[output]} of {trials.agents[agent]} (trial {trials.numbers[trial]})"


def _screen_inputs(trials: Trials, plant: Plant) -> Trials:
    trials.check_sizes(plant)
    bad_cells = input_glitches(trials, plant)
    inputs = np.where(bad_cells, np.nan, trials.applied())
    glitches = np.broadcast_to(bad_cells.any(axis=3, keepdims=True), trials.outputs.shape)
    outputs = np.where(glitches, np.nan, trials.outputs)

    lost = np.zeros_like(glitches)
    if np.isnan(inputs).any():
        effect = np.zeros(outputs.shape)
        for channel in range(plant.n_inputs):
            margins = np.zeros(inputs.shape)
            margins[..., channel] = fill_gaps(inputs[..., channel])
            effect += np.abs(plant(margins.reshape(*trials.ran.shape, -1))).reshape(outputs.shape)
        size = np.sqrt(mean(outputs**2, axis=2))[:, :, None]
        lost = ~np.isnan(outputs) & (np.isnan(effect) | (effect > MAX_GAP_EFFECT * size))
    return _leave_out(replace(trials, inputs=inputs), {"input glitch": glitches, "input gap": lost})
