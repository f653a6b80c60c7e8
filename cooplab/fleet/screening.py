"""Finds the logged samples that would mislead the filters. Signals are `(agent, trial, time, channel)`."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ilc_env import Plant, Trials
from ilc_env.variances import mean

LEAST_SAMPLES = 20
GLITCH = 5  # times the largest ordinary step between samples
MOST_DOUBT = 0.25  # of a run's RMS error


class Screened(NamedTuple):
    """The trials that are left, and masks of the outputs that were taken out or are in doubt."""

    trials: Trials
    stuck: np.ndarray  # (agent, trial, channel)
    resting: np.ndarray  # likewise, but kept: still while their reference moves, as is right without feedback
    glitches: np.ndarray
    after_gaps: np.ndarray


def screen(trials: Trials, plant: Plant | None) -> Screened:
    """Blank dead sensors and glitches, and bridge gaps in the inputs."""
    (stuck, resting), glitches = _flat(trials), _glitches(trials.outputs)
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
    return Screened(replace(trials, outputs=outputs, inputs=inputs), stuck, resting, glitches, after_gaps)


def _flat(trials: Trials) -> tuple[np.ndarray, np.ndarray]:
    """Return `stuck` and `resting`. A dead sensor would pass for a perfect run, or for a huge error."""
    steps = np.abs(np.sign(np.diff(trials.outputs if trials.measured is None else trials.measured, axis=2)))
    moving = mean(steps, axis=2)
    flat = (moving == 0) & (np.sum(~np.isnan(steps), axis=2) >= LEAST_SAMPLES)
    behind = np.any(np.abs(np.diff(trials.outputs, axis=2)) > 0, axis=2)  # so its reference moves
    inputs = np.zeros((*moving.shape[:2], 1, 1)) if trials.inputs is None else trials.inputs
    driven = np.any(np.abs(inputs) > 0, axis=(2, 3))[..., None]
    # A coarse sensor may rest in a sound run, and so does a machine with neither feedback nor input.
    alike = (np.where(driven == kind, moving, np.nan).reshape(-1, moving.shape[2]) for kind in (True, False))
    usual = np.where(driven, *(_quantile(runs, 0.5, axis=0) for runs in alike))
    stuck = flat & ((usual > 0.5) | (behind & (driven | (usual > 0))))
    return stuck, flat & behind & ~stuck


def _glitches(errors: np.ndarray) -> np.ndarray:
    """Return the lone samples that stick far out from both neighbours, and that do not repeat."""
    if errors.shape[2] <= LEAST_SAMPLES:
        return np.zeros(errors.shape, bool)
    # At an end, the one neighbour stands on both sides.
    padded = errors[:, :, np.r_[1, 1, : errors.shape[2], -2, -2]]
    steps = np.diff(padded, axis=2)
    before, rise, fall, after = (steps[:, :, first : first + errors.shape[2]] for first in range(4))
    usual = _quantile(np.abs(np.diff(errors, axis=2)), 0.9, axis=2)
    ordinary = np.fmax(usual, np.fmax(np.abs(before), np.abs(after)))
    lone = (rise * fall < 0) & (np.minimum(np.abs(rise), np.abs(fall)) > GLITCH * ordinary) & (usual > 0)
    in_most_machines = lone.any(axis=1).sum(axis=0) > max(1, len(lone) / 2)
    return lone & ~in_most_machines & (lone.sum(axis=1, keepdims=True) == 1)


def _bridged(inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Interpolate each run up to its last known input. Return also the doubt: a usual step for each sample bridged."""
    filled, doubt = inputs.copy(), 0 * inputs
    steps, missing = np.sqrt(mean(np.diff(inputs, axis=2) ** 2, axis=2)), np.isnan(inputs)
    # Any run that bends sharply at some moment, as at a pulse, shows that a straight line may be far off there.
    bends = np.abs(np.diff(inputs, 2, axis=2, prepend=inputs[:, :, :1], append=inputs[:, :, -1:]))
    bends = np.fmax.reduce(bends, axis=(0, 1)) / 2
    for agent, trial, channel in np.argwhere(missing.any(axis=2) & ~np.isnan(steps)):
        run = np.s_[agent, trial, :, channel]
        known = np.flatnonzero(~missing[run])
        filled[run] = np.interp(np.arange(inputs.shape[2]), known, inputs[run][known], right=np.nan)
        step = np.fmax(steps[agent, trial, channel], bends[:, channel])
        doubt[run] = ndimage.distance_transform_edt(missing[run]) * step + 0 * filled[run]
    return filled, doubt


def _quantile(values: np.ndarray, share: float, axis: int) -> np.ndarray:
    """Return an upper quantile of the numbers that are there, and keep the axis."""
    rank = (share * np.sum(~np.isnan(values), axis, keepdims=True)).astype(int)
    return np.take_along_axis(np.sort(values, axis), rank, axis)
