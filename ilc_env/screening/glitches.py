"""Glitches: stretches of a logged signal that do not join on to the rest of their run.

Signals and masks are `(agent, trial, time, channel)`.
"""

from collections.abc import Callable

import numpy as np

from ilc_env.models.plant import Plant
from ilc_env.statistics import mean, median
from ilc_env.trials import LEAST_SAMPLES, Trials

JUMP = 5  # times the largest ordinary step between samples
LONGEST_GLITCH = 3  # samples; a longer stretch is a fault only if it reads one value
CHANCE = 1e-6  # a sensor that repeats itself for longer than is this likely is stuck


def sensor_glitches(errors: np.ndarray, readings: np.ndarray) -> np.ndarray:
    """Return the samples that jumps cut off from their run, unless they repeat and so belong to the task."""
    glitches = _by_run(_cut_off, errors, readings)
    # A zero that ends a run may be too near the truth for a jump. But a sensor that is seldom 0 would not end there.
    zero = readings == 0
    padded = zero[:, :, -1] & (zero.sum(axis=2) == 1)
    glitches[:, :, -1] |= padded & (padded.sum(axis=(0, 1)) > 1)
    if not glitches.any():
        return glitches
    # A placeholder, such as 0 or -9999, repeats in every digit, which noise would not allow.
    values, counts = np.unique(readings[glitches], return_counts=True)
    return glitches & (np.isin(readings, values[counts > 1]) | ~_repeated(glitches))


def stuck_samples(errors: np.ndarray, readings: np.ndarray) -> np.ndarray:
    """Return the samples at which a sensor is frozen, or at the end of its range."""
    return _by_run(_stuck, errors, readings)


def reference_glitches(reference: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Return the reference's bad cells, which other runs do not have: spikes, and steps that came a sample off."""
    spikes = _by_run(_cut_off, reference)
    # A step just after the start cuts off the first samples too, but the error comes after it.
    opening, rest = np.split(np.abs(errors), [LONGEST_GLITCH], axis=2)
    spikes[:, :, :LONGEST_GLITCH] &= opening > np.fmax.reduce(rest, axis=2, keepdims=True, initial=0)
    spikes &= ~_repeated(spikes)
    return spikes | _displaced_edges(np.where(spikes, np.nan, reference))


def input_glitches(trials: Trials, plant: Plant) -> np.ndarray:
    """Return the spikes in the logged inputs that the outputs do not show, and so were never applied."""
    spikes = _by_run(_cut_off, trials.applied())
    if spikes.any():
        # Against the run before, the disturbance cancels. The first is held against rest.
        runs = trials.outputs[trials.ran], trials.applied()[trials.ran]
        moved, change = (np.diff(signal, axis=0, prepend=0) for signal in runs)
        with_spikes, without = (
            mean((moved - plant(np.nan_to_num(each).reshape(len(each), -1)).reshape(moved.shape)) ** 2, axis=(1, 2))
            for each in (change, change * ~spikes[trials.ran])
        )
        spikes[trials.ran] &= (with_spikes > 2 * without)[:, None, None]
    return spikes & trials.ran[..., None, None]


def _by_run(test: Callable[..., np.ndarray | bool], *signals: np.ndarray) -> np.ndarray:
    """Apply a test to each run and channel, on the samples that the first signal has, if those are enough."""
    known = ~np.isnan(signals[0])
    mask = np.zeros_like(known)
    for (agent, trial, channel), count in np.ndenumerate(known.sum(axis=2)):
        if count >= LEAST_SAMPLES:
            # A slice copies nothing.
            samples = slice(None) if count == known.shape[2] else known[agent, trial, :, channel]
            run = agent, trial, samples, channel
            mask[run] = test(*(signal[run] for signal in signals))
    return mask


def _displaced_edges(reference: np.ndarray) -> np.ndarray | bool:
    """Return the lone samples that are a large step away from the machine's usual reference."""
    steps = np.abs(np.diff(reference, axis=2))
    large = JUMP * mean(steps, axis=2)[:, :, None]
    if not np.any(steps > large):
        return False
    away = np.abs(reference - median(reference, axis=1)[:, None])
    return (away > large) & (away > JUMP * (np.roll(away, 1, axis=2) + np.roll(away, -1, axis=2)))


def _repeated(mask: np.ndarray) -> np.ndarray:
    """Return the moments that are marked in several runs of a machine, or on most machines."""
    on_this_machine = mask.sum(axis=1, keepdims=True) > 1
    on_most_machines = mask.any(axis=1).sum(axis=0) > max(1, len(mask) / 2)
    return on_this_machine | on_most_machines


def _stuck(errors: np.ndarray, readings: np.ndarray) -> np.ndarray | bool:
    """Return the stretches of one reading that are too long for chance, and no rest.

    A machine slows down before it rests, so its last step is among its smallest, and its error stays ordinary.
    """
    moves = readings[1:] != readings[:-1]
    if moves.all():
        return False
    starts = np.flatnonzero(np.r_[True, moves])
    lengths = np.diff(starts, append=len(readings))
    unlikely = np.mean(lengths > 1) ** (lengths - 1) < CHANCE
    if not unlikely.any():
        return False
    steps = np.abs(np.diff(readings[starts]))
    peaks = np.maximum.reduceat(np.abs(errors), starts)
    stuck = unlikely & np.r_[False, (steps > JUMP * steps.min()) | (peaks[1:] > JUMP * peaks[~unlikely].max())]
    ends = np.intersect1d(readings[starts[stuck]], [readings.min(), readings.max()])
    return np.repeat(stuck, lengths) | np.isin(readings, ends)


def _cut_off(signal: np.ndarray, readings: np.ndarray | None = None) -> np.ndarray | bool:
    """Return the very short stretches of one run that lie between jumps or its ends.

    If the signal is a sensor's error, its `readings` must jump too, and a stretch of one reading may have any length.
    """
    rises = np.diff(signal)
    steps = np.abs(rises)
    rank = int(0.9 * len(steps))
    jump = JUMP * np.partition(steps, rank)[rank]
    jumps = steps > jump
    if readings is not None:  # a step in the reference is a jump in the error alone, and a coarse sensor only jumps
        jumps &= (np.abs(np.diff(readings)) > jump) & (jump > 0)
    if not jumps.any():
        return False
    edges = np.flatnonzero(np.r_[True, jumps, True])
    starts = edges[:-1]
    ends = edges[1:]
    lengths = ends - starts

    # A fast move is a row of large steps too. A fault leaves from where the run is quiet, and comes back to it.
    rises = np.pad(rises, 2)
    before, entry, leave, after = np.abs(rises)[[starts, starts + 1, ends + 1, ends + 2]]
    beside = JUMP * np.maximum(before, after)
    abrupt = ((starts == 0) | (entry > beside)) & ((ends == len(signal)) | (leave > beside))
    returns = rises[starts + 1] * rises[ends + 1] <= 0
    faulty = returns & (lengths <= LONGEST_GLITCH)
    if readings is not None:
        faulty |= (lengths > 1) & (np.minimum.reduceat(readings, starts) == np.maximum.reduceat(readings, starts))
    return np.repeat(abrupt & faulty, lengths)
