"""The judge of logged samples: which of them would mislead the fit and the filters.

Whole runs that went astray are a matter for `ilc_env.outliers`.
"""

from dataclasses import replace

import numpy as np

from ilc_env.models.plant import Plant
from ilc_env.screening.dead_sensors import dead_sensors
from ilc_env.screening.gaps import fill_gaps
from ilc_env.screening.glitches import input_glitches, reference_glitches, sensor_glitches
from ilc_env.statistics import mean
from ilc_env.trials import Trials

MAX_GAP_EFFECT = 0.5  # of a run's RMS error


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
        A copy with NaN for each faulty output, and in `faults` a mask for each of ``"dead sensor"`` and ``"glitch"``.
        Inputs and a plant add ``"input glitch"`` and ``"input gap"``.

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
    dead = dead_sensors(trials)
    glitches = sensor_glitches(trials.outputs, trials.readings)
    if trials.reference is not None:
        bad_cells = reference_glitches(trials.reference, trials.outputs)
        trials = replace(trials, reference=np.where(bad_cells, np.nan, trials.reference))
        glitches |= bad_cells
    return replace(trials.without(dead | glitches), faults={"dead sensor": dead, "glitch": glitches & ~dead})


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
        outputs[lost] = np.nan
    faults = {**trials.faults, "input glitch": glitches, "input gap": lost}
    return replace(trials, outputs=outputs, inputs=inputs, faults=faults)
