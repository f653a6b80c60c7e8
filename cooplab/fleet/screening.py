"""Finds the logged samples that would mislead the filters. Signals are `(agent, trial, time, channel)`."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ilc_env import Plant, Trials
from ilc_env.variances import mean, median

LEAST_SAMPLES = 20
GLITCH = 5  # times the largest ordinary step between samples
MOST_DOUBT = 0.25  # of a run's RMS error


class Screened(NamedTuple):
    """The trials that are left, and masks of the outputs that were taken out."""

    trials: Trials
    stuck: np.ndarray  # (agent, trial, channel)
    glitches: np.ndarray
    after_gaps: np.ndarray


def screen(trials: Trials, plant: Plant | None) -> Screened:
    """Blank dead sensors and glitches, and bridge gaps in the inputs."""
    stuck, glitches = _stuck(trials), _glitches(trials.outputs)
    outputs, inputs = np.where(stuck[:, :, None] | glitches, np.nan, trials.outputs), trials.inputs
    if (dead := np.isnan(outputs).all(axis=(0, 1, 2)) & stuck.any(axis=(0, 1))).any():
        name = trials.output_names[dead.argmax()]
        raise ValueError(f"{name!r} never moves, though its reference does; check the sensor")
    after_gaps = np.zeros(outputs.shape, bool)
    if plant and inputs is not None and np.isnan(inputs).any() and np.nan_to_num(inputs).any():
        inputs, doubt = _bridged(inputs)
        bound = Plant(np.abs(plant.matrix))(doubt.reshape(*doubt.shape[:2], -1)).reshape(outputs.shape)
        after_gaps = ~np.isnan(outputs) & ~(bound <= MOST_DOUBT * np.sqrt(mean(outputs**2, axis=2))[:, :, None])
        outputs[after_gaps] = np.nan
    return Screened(replace(trials, outputs=outputs, inputs=inputs), stuck, glitches, after_gaps)


def _stuck(trials: Trials) -> np.ndarray:
    """A dead sensor logs one value throughout, which would pass for a perfect run or for a huge error."""
    measured = trials.outputs if trials.measured is None else trials.measured
    steps = np.abs(np.sign(np.diff(measured, axis=2)))
    moving = mean(steps, axis=2)
    # A coarse sensor may rest in a sound run too, but not while its reference moves.
    lively = median(np.where(moving > 0, moving, np.nan).reshape(-1, measured.shape[3])) > 0.5
    behind = np.any(np.abs(np.diff(trials.outputs, axis=2)) > 0, axis=2)
    return (moving == 0) & (lively | behind) & (np.sum(~np.isnan(steps), axis=2) >= LEAST_SAMPLES)


def _glitches(errors: np.ndarray) -> np.ndarray:
    """Return the lone samples that stick far out from both neighbours, and that do not repeat."""
    if errors.shape[2] <= LEAST_SAMPLES:
        return np.zeros(errors.shape, bool)
    # At an end, the one neighbour stands on both sides.
    padded = errors[:, :, np.r_[1, 1, : errors.shape[2], -2, -2]]
    steps = np.diff(padded, axis=2)
    before, rise, fall, after = (steps[:, :, first : first + errors.shape[2]] for first in range(4))
    sizes = np.sort(np.abs(np.diff(errors, axis=2)), axis=2)
    rank = (0.9 * np.sum(~np.isnan(sizes), axis=2, keepdims=True)).astype(int)
    usual = np.take_along_axis(sizes, rank, axis=2)
    ordinary = np.fmax(usual, np.fmax(np.abs(before), np.abs(after)))
    lone = (rise * fall < 0) & (np.minimum(np.abs(rise), np.abs(fall)) > GLITCH * ordinary) & (usual > 0)
    in_most_machines = lone.sum(axis=0) > max(1, len(lone) / 2)
    return lone & ~in_most_machines & (lone.sum(axis=1, keepdims=True) == 1)


def _bridged(inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Interpolate each run up to its last known input. Return also the doubt: a usual step for each sample bridged."""
    filled, doubt = inputs.copy(), 0 * inputs
    steps, missing = np.sqrt(mean(np.diff(inputs, axis=2) ** 2, axis=2)), np.isnan(inputs)
    for agent, trial, channel in np.argwhere(missing.any(axis=2) & ~np.isnan(steps)):
        run = np.s_[agent, trial, :, channel]
        known = np.flatnonzero(~missing[run])
        filled[run] = np.interp(np.arange(inputs.shape[2]), known, inputs[run][known], right=np.nan)
        doubt[run] = ndimage.distance_transform_edt(missing[run]) * steps[agent, trial, channel] + 0 * filled[run]
    return filled, doubt
