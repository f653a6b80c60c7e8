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
UNSEEN = 4  # the factor by which leaving out an input's spike must improve the model's fit, in mean square


def sensor_glitches(errors: np.ndarray, readings: np.ndarray) -> np.ndarray:
    """Return the samples that jumps cut off from their run, unless they repeat and so belong to the task."""
    glitches = _by_run(_cut_off, errors, readings)
    horizon = errors.shape[2]
    zero = readings == 0  # what a logger writes when it has no reading, however often it does so
    if glitches.any():
        glitches &= zero | _placeholders(readings, glitches) | ~_repeated(glitches)

    # A zero that ends every run may be too near the truth for a jump. But a sensor's noise would not repeat it.
    ended = ~np.isnan(errors[:, :, -1])
    always_zero = np.all(zero[:, :, -1] | ~ended, axis=1)
    rare = zero.sum(axis=(1, 2)) < ended.sum(axis=1) * horizon / (LEAST_SAMPLES - 1)
    padded = ended & (always_zero & rare)[:, None]
    glitches[:, :, -1] |= padded & (padded.sum(axis=(0, 1)) > 1)
    return glitches | _by_run(_frozen, errors, readings)


def clipped_samples(readings: np.ndarray) -> np.ndarray:
    """Return the samples at which a sensor is at the end of its range."""
    return _by_run(_clipped, readings)


def reference_glitches(reference: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Return the reference's bad cells, which other runs do not have: spikes, and steps that came a sample off."""
    spikes = _by_run(_cut_off, reference)
    spikes &= ~_repeated(spikes)
    if spikes.any():  # a step just after the start cuts off the first samples too, but the error comes after it
        opening, rest = np.split(np.abs(errors), [LONGEST_GLITCH], axis=2)
        spikes[:, :, :LONGEST_GLITCH] &= opening > np.fmax.reduce(rest, axis=2, keepdims=True)
    return spikes | _displaced_edges(np.where(spikes, np.nan, reference))


def input_glitches(trials: Trials, plant: Plant) -> np.ndarray:
    """Return the spikes in the logged inputs that the outputs do not show, and so were never applied."""
    inputs = trials.applied()
    spikes = _by_run(_cut_off, inputs)
    agents, numbers = np.nonzero(trials.ran)
    for run in zip(*np.nonzero(spikes.any(axis=(2, 3))), strict=True):
        # Against the machine's nearest run of this task, or else another machine's, the disturbance cancels.
        unrelated = (agents != run[0]) | (trials.tasks[trials.ran] != trials.tasks[run])
        distance = np.abs(numbers - run[1]) + len(agents) * unrelated
        nearest = np.where(distance > 0, distance, np.inf).argmin()
        other = agents[nearest], numbers[nearest]

        moved = (trials.outputs[run] - trials.outputs[other]).ravel()
        change = np.nan_to_num(inputs[run] - inputs[other])
        predicted = plant(np.reshape([change, change * ~spikes[run]], (2, -1)))
        with_spikes, without = mean((moved - predicted) ** 2, axis=1)
        spikes[run] &= with_spikes > UNSEEN * without
    return spikes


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
    return away > np.maximum(large, JUMP * np.maximum(np.roll(away, 1, axis=2), np.roll(away, -1, axis=2)))


def _repeated(mask: np.ndarray) -> np.ndarray:
    """Return the moments that are marked in several runs of a machine, or on most machines."""
    on_this_machine = mask.sum(axis=1, keepdims=True) > 1
    on_most_machines = mask.any(axis=1).sum(axis=0) > max(1, len(mask) / 2)
    return on_this_machine | on_most_machines


def _placeholders(readings: np.ndarray, suspects: np.ndarray) -> np.ndarray:
    """Return the suspects that share one exact value, such as -9999, although the sensor's readings seldom repeat."""
    values, counts = np.unique(readings[suspects], return_counts=True)
    changes = np.abs(np.diff(np.concatenate(readings), axis=0))
    noisy = np.sum(changes > 0, axis=(0, 1)) > 4 * np.sum(changes == 0, axis=(0, 1))
    return noisy & np.isin(readings, values[counts > 1])


def _frozen(errors: np.ndarray, readings: np.ndarray) -> np.ndarray | bool:
    """Return a run's longest stretch of one reading, if the reference meanwhile moves far beyond any other error."""
    moves = readings[1:] != readings[:-1]
    if moves.all():
        return False
    edges = np.flatnonzero(np.r_[True, moves, True])
    longest = np.diff(edges).argmax()
    held = np.zeros(len(errors), dtype=bool)
    held[edges[longest] + 1 : edges[longest + 1]] = True
    others = np.abs(errors[~held])
    return held & (len(others) >= LEAST_SAMPLES and np.ptp(errors[held]) > JUMP * others.max())


def _clipped(readings: np.ndarray) -> np.ndarray | bool:
    """Return where a run stays at its highest or lowest reading, if it runs into it. A machine slows down to rest."""
    steps = np.abs(np.diff(readings))
    if steps.all():
        return False
    clipped = np.zeros(len(readings), dtype=bool)
    for end in {readings.min(), readings.max()} - {0}:
        held = readings == end
        entries = steps[held[1:] & ~held[:-1]]
        if held.sum() > LONGEST_GLITCH * len(entries) > 0 and entries.max() > JUMP * steps[steps > 0].min():
            clipped |= held
    return clipped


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
