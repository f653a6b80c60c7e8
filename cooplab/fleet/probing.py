"""Learning with no model: the input that probes the machines, and the plant that their answer shows."""

from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np

from cooplab.fleet.consistency import seconds
from cooplab.fleet.progress import task_length
from ilc_env import Plant, Trials, probe
from ilc_env.screening.gaps import fill_gaps
from ilc_env.statistics import filled, mean
from ilc_env.validation import PerChannel, per_channel
from learners.ilc import JointKalman
from learners.ilc.planner.limits import Limits

REFINEMENTS = 2  # trials after the probe, whose large steps sharpen the plant. From then on the team learns its error.


def probing_inputs(
    trials: Trials, amplitude: PerChannel, n_inputs: int, learner: JointKalman, dt: float | None
) -> np.ndarray:
    """Return each machine's first input plus a probe of its own, within the limits, `(agent, time, input)`."""
    amplitude = per_channel("probe", amplitude, n_inputs)
    first = trials.applied(n_inputs)[trials.first_runs]
    first = filled(first, filled(mean(first, axis=1), 0)[:, None])
    inputs = first.copy()
    length = task_length(trials)
    for seed, row in enumerate(inputs, start=len(inputs) * (len(trials.numbers) - 1)):
        row[:length] += probe(length, amplitude, seed, learner.bandwidth, dt)
    limits = Limits.of(learner.input_limits, learner.rate_limit, n_inputs)
    inputs = limits.enforce(inputs, limits.rest(first[:, 0]))
    if not np.ptp(inputs - first, axis=1).all():
        raise ValueError("the limits leave no room for a probe; widen input_limits or rate_limit")
    return inputs


def at_first_inputs(trials: Trials) -> Trials:
    """Return the runs that need no model to be compared, since each has its machine's first input."""
    inputs = trials.applied()
    changed = np.any(abs(inputs - inputs[trials.first_runs][:, None]) > 0, axis=(2, 3))
    return replace(trials.without(changed), inputs=None)


def identified(trials: Trials, dt: float | None = None) -> Plant:
    """Return the plant that the earliest trials show, so that no later trial can take it away."""
    inputs = trials.applied().copy()
    for channel in np.moveaxis(inputs, 3, 0):
        fill_gaps(channel)
    trials = replace(trials, inputs=inputs)
    counts = iter(range(1, len(trials.numbers) + 1))
    for count in counts:
        try:
            plant = _from_first(count, trials, dt)
            break
        except ValueError as error:
            if count == len(trials.numbers):
                raise ValueError(" ".join([f"{error}, or supply the plant.", *trials.notes])) from None
    for count in islice(counts, REFINEMENTS):
        with suppress(ValueError):  # a step into saturation, say, blurs what the probe showed
            plant = _from_first(count, trials, dt)
    return plant


def _from_first(count: int, trials: Trials, dt: float | None) -> Plant:
    """Identify the plant from the first `count` trials."""
    early = np.arange(len(trials.numbers)) < count
    groups = [(agent, early & (tasks == task)) for agent, tasks in enumerate(trials.tasks) for task in set(tasks)]
    inputs, outputs = ([signal[runs] for runs in groups] for signal in (trials.applied(), trials.outputs))
    return Plant.identify(inputs, outputs, dt)


def period(trials: Trials, learner: JointKalman) -> float | None:
    """Return the log's sampling period in seconds, if its time has a unit."""
    unit = seconds(trials.time_name, trials.time_unit)
    if not unit and learner.bandwidth:
        raise ValueError(
            f"bandwidth is in Hz, so the log's time needs a unit: head it '{trials.time_name} [s]', or [ms]"
        )
    return unit and np.ptp(trials.time[:2]) * unit
