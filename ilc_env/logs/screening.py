"""The judge of logged samples: which of them would mislead the fit and the filters.

A sensor's fault is a stretch of readings that does not join on to the rest of its run. A glitch is the shortest such
stretch, and a dead sensor the longest. Whole runs that went astray are a matter for `ilc_env.logs.outliers`.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ilc_env.logs.trials import Trials
from ilc_env.plant import Plant
from ilc_env.statistics import mean, median

LEAST_SAMPLES = 21  # with fewer, a run does not show what an ordinary step is
JUMP = 5  # times the largest ordinary step between samples
LONGEST_GLITCH = 3  # samples; a longer stretch is a fault only if it reads one value
UNSEEN = 4  # the factor by which leaving out an input's spike must improve the model's fit, in mean square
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
        Inputs and a plant add ``"input glitch"`` and, if there were any to fill, ``"input gap"``.

    Examples
    --------
    >>> errors = np.sin(np.arange(100) / 10).reshape(1, 1, 100, 1)
    >>> errors[0, 0, 40] = 99
    >>> trials = screen(Trials(["a"], [1], np.arange(100), errors, None, ["y"], []))
    >>> np.flatnonzero(trials.faults["glitch"])
    array([40])
    """
    if not trials.faults:
        measured = trials.outputs if trials.measured is None else trials.measured
        dead = _dead_sensors(trials, measured)
        glitches = _glitches(trials.outputs, measured)
        if trials.reference is not None:
            bad_cells = _reference_glitches(trials.reference, trials.outputs)
            trials = replace(trials, reference=np.where(bad_cells, np.nan, trials.reference))
            glitches |= bad_cells
        trials = replace(trials.without(dead | glitches), faults={"dead sensor": dead, "glitch": glitches & ~dead})
    if plant is None or trials.inputs is None or not trials.driven:
        return trials

    trials.check_sizes(plant)
    inputs = trials.inputs
    if "input glitch" not in trials.faults:
        bad_cells = _input_glitches(trials, inputs, plant)
        inputs = np.where(bad_cells, np.nan, inputs)
        moments = np.broadcast_to(bad_cells.any(axis=3, keepdims=True), trials.outputs.shape)
        trials = replace(trials.without(moments), faults={**trials.faults, "input glitch": moments})
    if not np.isnan(inputs).any():
        return trials

    inputs, margins = _fill_gaps(inputs)
    effect = np.zeros(trials.outputs.shape)
    for channel in np.eye(plant.n_inputs):
        effect += np.abs(replace(trials, inputs=margins * channel).response(plant))
    size = np.sqrt(mean(trials.outputs**2, axis=2))[:, :, None]
    unknown = np.isnan(replace(trials, inputs=inputs).response(plant))
    lost = ~np.isnan(trials.outputs) & (unknown | (effect > MAX_GAP_EFFECT * size))
    faults = {**trials.faults, "input gap": lost | trials.faults.get("input gap", False)}
    return replace(trials.without(lost), inputs=inputs, faults=faults)


def constant_readings(trials: Trials) -> np.ndarray:
    """Return where a sensor reads one value in a whole run although the reference moves, `(agent, trial, channel)`."""
    if trials.measured is None:
        return np.zeros_like(trials.outputs[:, :, 0], dtype=bool)
    return (_share_moving(trials.measured) == 0) & (_share_moving(trials.outputs) > 0)


def _share_moving(signals: np.ndarray) -> np.ndarray:
    """Return the share of each run's steps that are not 0, and NaN for a run that is too short to tell."""
    steps = np.diff(signals, axis=2)
    count = np.sum(~np.isnan(steps), axis=2)
    return np.sum(np.abs(steps) > 0, axis=2) / np.where(count >= LEAST_SAMPLES - 1, count, np.nan)


def _dead_sensors(trials: Trials, measured: np.ndarray) -> np.ndarray:
    """Return the samples of runs that read one value. They would pass for a perfect run, or for a huge error."""
    moving = _share_moving(measured)
    dead = moving == 0
    if dead.any():
        # A coarse sensor may rest in a sound run, and so does a machine with neither feedback nor input.
        driven = np.zeros_like(trials.ran) if trials.inputs is None else np.any(np.abs(trials.inputs) > 0, axis=(2, 3))
        usual = np.zeros(moving.shape)
        for alike in (driven, ~driven):
            if alike.any():
                usual[alike] = _upper_median(moving[alike])
        dead &= (usual > 0.5) | (constant_readings(trials) & (driven[..., None] | (usual > 0)))
        dead |= (moving == 0) & (dead.any(axis=1) & ~np.any(moving > 0, axis=1))[:, None]  # it was never seen to work
    return dead[:, :, None] & ~np.isnan(trials.outputs)


def _glitches(errors: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """Return the samples that jumps cut off from their run, unless they repeat and so belong to the task."""
    cut_off = _by_run(_cut_off, errors, measured)
    if errors.shape[2] < LEAST_SAMPLES:
        return cut_off
    zero = measured == 0  # what a logger writes when it has no reading, however often it does so
    if cut_off.any():
        cut_off &= zero | _placeholders(measured, cut_off) | ~_repeated(cut_off)
    cut_off |= _by_run(_frozen, errors, measured)

    # A zero that ends every run may be too near the truth for a jump. But a sensor's noise would not repeat it.
    ended = ~np.isnan(errors[:, :, -1])
    padded = np.all(zero[:, :, -1] | ~ended, axis=1) & (zero.sum(axis=(1, 2)) < 0.05 * ended.sum(1) * errors.shape[2])
    cut_off[:, :, -1] |= ended & padded[:, None] & (np.sum(ended & padded[:, None], axis=(0, 1)) > 1)
    return cut_off


def _reference_glitches(reference: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Return the reference's bad cells: a few samples that jumps cut off, and that other runs do not have."""
    spikes = _by_run(_spikes, reference)
    spikes &= ~_repeated(spikes)
    if spikes.any():  # a step just after the start cuts off the first samples too, but the error comes after it
        opening, rest = np.split(np.abs(errors), [LONGEST_GLITCH], axis=2)
        spikes[:, :, :LONGEST_GLITCH] &= opening > np.fmax.reduce(rest, axis=2, keepdims=True)
    return spikes


def _input_glitches(trials: Trials, inputs: np.ndarray, plant: Plant) -> np.ndarray:
    """Return the spikes in the logged inputs that the outputs do not show, and so were never applied."""
    spikes = _by_run(_spikes, inputs)
    runs = np.argwhere(trials.ran)
    for agent, trial in np.argwhere(spikes.any(axis=(2, 3))):
        # Against the machine's nearest run of this task, or else another machine's, the disturbance cancels.
        unrelated = (runs[:, 0] != agent) | (trials.tasks[trials.ran] != trials.tasks[agent, trial])
        distance = np.abs(runs[:, 1] - trial) + len(runs) * unrelated
        other = tuple(runs[np.where(distance > 0, distance, np.inf).argmin()])
        logged, marked = inputs[agent, trial], spikes[agent, trial]
        moved = (trials.outputs[agent, trial] - trials.outputs[other]).ravel()
        changes = np.nan_to_num([logged - inputs[other], np.where(marked, 0, logged - inputs[other])])
        with_them, without = mean((moved - plant(changes.reshape(2, -1))) ** 2, axis=1)
        marked &= with_them > UNSEEN * without
    return spikes


def _by_run(test: Callable[..., np.ndarray], signals: np.ndarray, *others: np.ndarray) -> np.ndarray:
    """Apply a test to the known samples of each run and channel that has enough of them."""
    mask = np.zeros(signals.shape, dtype=bool)
    for agent, trial, channel in np.ndindex(*signals.shape[:2], signals.shape[3]):
        run = np.s_[agent, trial, :, channel]
        known = ~np.isnan(signals[run])
        if np.count_nonzero(known) >= LEAST_SAMPLES:
            present = slice(None) if known.all() else known  # a slice copies nothing
            mask[run][present] = test(*(signal[run][present] for signal in (signals, *others)))
    return mask


def _repeated(mask: np.ndarray) -> np.ndarray:
    """Return the moments that are marked in several runs of a machine, or on most machines."""
    on_this_machine = mask.sum(axis=1, keepdims=True) > 1
    on_most_machines = mask.any(axis=1).sum(axis=0) > max(1, len(mask) / 2)
    return on_this_machine | on_most_machines


def _placeholders(measured: np.ndarray, suspects: np.ndarray) -> np.ndarray:
    """Return the suspects that share one exact value, such as -9999, although the sensor's readings seldom repeat."""
    values, counts = np.unique(measured[suspects], return_counts=True)
    changes = np.abs(np.diff(measured.reshape(-1, *measured.shape[2:]), axis=0))
    noisy = np.sum(changes > 0, axis=(0, 1)) > 4 * np.sum(changes == 0, axis=(0, 1))
    return noisy & np.isin(measured, values[counts > 1])


def _frozen(errors: np.ndarray, readings: np.ndarray) -> np.ndarray:
    """Return a run's longest stretch of one reading, if the reference meanwhile moves far beyond any other error."""
    mask = np.zeros(len(errors), dtype=bool)
    moves = readings[1:] != readings[:-1]
    if moves.all():
        return mask
    edges = np.flatnonzero(np.r_[True, moves, True])
    longest = np.diff(edges).argmax()
    mask[edges[longest] + 1 : edges[longest + 1]] = True
    others = np.abs(errors[~mask])
    return mask & (len(others) >= LEAST_SAMPLES and np.ptp(errors[mask]) > JUMP * others.max())


def _spikes(signal: np.ndarray) -> np.ndarray:
    """Return the very short stretches that jumps cut off from a reference or an input."""
    return _cut_off(signal, signal, sensor=False)


def _cut_off(errors: np.ndarray, readings: np.ndarray, sensor: bool = True) -> np.ndarray:
    """Return the stretches of one run that lie between jumps or its ends, and are very short or read one value."""
    steps = np.abs(np.diff(errors))
    rank = int(0.9 * len(steps))
    ordinary = np.partition(steps, rank)[rank]
    mask = np.zeros(len(errors), dtype=bool)
    if (sensor and ordinary == 0) or steps.max() <= JUMP * ordinary:  # a coarse sensor moves in jumps alone
        return mask
    # A step in the reference is a jump in the error alone.
    sizes = np.minimum(steps, np.abs(np.diff(readings)))
    edges = np.r_[0, np.flatnonzero(sizes > JUMP * ordinary) + 1, len(errors)]
    starts, ends = edges[:-1], edges[1:]
    constant = np.minimum.reduceat(readings, starts) == np.maximum.reduceat(readings, starts)

    # A fast move is a row of large steps too. A fault leaves from where the run is quiet, and comes back to it.
    padded = np.r_[0, 0, steps, 0, 0]
    entry, leave = padded[starts + 1], padded[ends + 1]
    beside = JUMP * np.maximum(padded[starts], padded[ends + 2])
    abrupt = ((starts == 0) | (entry > beside)) & ((ends == len(errors)) | (leave > beside))
    rises = np.r_[0, np.diff(errors), 0]
    returns = rises[starts] * rises[ends] <= 0
    held = constant & sensor & (ends - starts > 1)
    faulty = abrupt & (held | (returns & (ends - starts <= LONGEST_GLITCH)))
    return np.repeat(faulty & (ends - starts < len(errors)), ends - starts)


def _fill_gaps(inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Interpolate each run up to its last known input. Return also by how much each filled sample may be off."""
    filled, margins = inputs.copy(), np.zeros(inputs.shape)
    missing = np.isnan(inputs)
    # Once learning slows, the change from the run before is far smoother than the input, so that is interpolated.
    changes = np.diff(inputs, axis=1, prepend=np.nan)
    relative = mean(_bends(changes) ** 2, axis=2) < mean(_bends(inputs) ** 2, axis=2) / 2
    relative[:, 1:] &= ~missing[:, :-1, -LONGEST_GLITCH:].all(axis=2)
    signals = np.where(relative[:, :, None], changes, inputs)

    steps = np.sqrt(mean(np.diff(signals, axis=2) ** 2, axis=2))
    bends = _bends(signals)
    usual_bends = np.nan_to_num(median(bends, axis=2))
    # Where most runs that have an input bend sharply, as at a pulse, a straight line may be far off.
    driven = np.any(np.abs(inputs) > 0, axis=2, keepdims=True)
    bends_by_kind = np.where(driven, _bends(inputs), np.nan), np.where(relative[:, :, None], bends, np.nan)
    shared_bends = [_upper_median(kind.reshape(-1, *inputs.shape[2:]))[0] for kind in bends_by_kind]
    for agent, trial, channel in np.argwhere(missing.any(axis=2) & ~np.isnan(steps)):
        run, before = np.s_[agent, trial, :, channel], np.s_[agent, trial - 1, :, channel]
        is_relative = int(relative[agent, trial, channel])
        known = np.flatnonzero(~np.isnan(signals[run]))
        gaps = np.flatnonzero(missing[run][: np.flatnonzero(~missing[run])[-1]])
        filled[run][gaps] = np.interp(gaps, known, signals[run][known])

        following = np.minimum(np.searchsorted(known, gaps), len(known) - 1)
        distance = np.minimum(np.abs(known[following] - gaps), np.abs(gaps - known[following - 1]))
        bend = np.fmax(usual_bends[agent, trial, channel], shared_bends[is_relative][gaps, channel])
        margin = distance * bend + (distance - 1) * steps[agent, trial, channel]
        if is_relative:
            filled[run][gaps] += filled[before][gaps]
            margin += np.abs(margins[before][gaps])
        signs = (-1) ** np.unique(following, return_inverse=True)[1]  # the errors of two gaps do not add up
        margins[run][gaps] = signs * margin
    return filled, margins


def _bends(signals: np.ndarray) -> np.ndarray:
    """Return how far each sample lies from the line through its neighbours."""
    return np.abs(np.diff(signals, 2, axis=2, prepend=signals[:, :, :1], append=signals[:, :, -1:])) / 2


def _upper_median(values: np.ndarray) -> np.ndarray:
    """Return the median of the numbers in each column, and the upper one of two."""
    rank = np.sum(~np.isnan(values), axis=0, keepdims=True) // 2
    return np.take_along_axis(np.sort(values, axis=0), rank, axis=0)
