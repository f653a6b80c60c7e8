"""Refuses a log and a plant from which any next input would be a guess."""

import re
from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np

from cooplab.fleet.progress import logged_errors
from ilc_env import Plant, Trials
from ilc_env.logs.roles import REFERENCE, UnclearColumns, is_plain, stem_of
from ilc_env.statistics import mean
from ilc_env.trials import LEAST_SAMPLES

OUTPUT = r"\b(y|err|errors?|deviation|outputs?|pos|position|angle|actual|measured|measurement|following|tracking)\b"
SECOND = "s(ec(ond)?s?)?"
SECONDS = {  # in each unit of time
    SECOND: 1,
    f"m(illi)?{SECOND}": 1e-3,
    f"(u|μ|micro){SECOND}": 1e-6,
    f"n(ano)?{SECOND}": 1e-9,
    "min(ute)?s?": 60,
    "h|hours?": 3600,
}
MAX_SCALE = 30  # of an output over its reference, or the inverse; degrees over radians are 57


def check_columns(trials: Trials, n_outputs: int, given: Mapping[str, list[str] | None]) -> None:
    """Refuse columns whose roles are in doubt. `given` has the options outputs, reference and inputs."""
    found = {"outputs": trials.output_names, "reference": trials.reference_names, "inputs": trials.input_names}
    columns = [*chain(*found.values(), trials.unused_names)]
    if len(trials.output_names) != n_outputs:
        cause = f"expected {n_outputs} output(s), but the log's are taken to be {trials.output_names}"
        raise UnclearColumns(cause, columns, {role: names or None for role, names in found.items()} | {"outputs": None})
    referred = [stem_of(name, REFERENCE) for name in trials.reference_names]
    for name in trials.output_names:
        if not given["outputs"] and not is_plain(name, OUTPUT, referred):
            raise UnclearColumns(f"{name!r} may be an output, but its name is not plain", columns, found)
    lacking = [role for role in found if not found[role] and given[role] is None]
    if trials.unused_names and lacking:
        cause = f"found no {' and no '.join(lacking)}, while the columns {trials.unused_names} are unused"
        raise UnclearColumns(cause, columns, found | dict.fromkeys(lacking))
    if given["inputs"] is None and _error_fell_unaided(trials):
        raise ValueError(
            "the error has more than halved, but the log shows no change of input. Log the learned input that was "
            "applied, in a column named input. If the log is right, confirm it with --inputs NAME, or with "
            "--inputs none"
        )


def check_usable(trials: Trials) -> None:
    """Refuse a log of which screening has left nothing."""
    if not trials.ran.any():
        raise ValueError(
            f"no run is usable. {' '.join(trials.notes)} If the machine has no feedback and did stand still, "
            "log its error, measured minus desired, in place of the measurement and the reference"
        )


def check_clock(trials: Trials, plant: Plant) -> None:
    """Refuse a plant that is sampled otherwise than the log."""
    if plant.shape[1] != plant.horizon * plant.n_inputs:
        raise ValueError("plant: its matrix must have a column for each sample of each input; check n_inputs")
    if not plant.dt or len(trials.time) < 2:
        return
    period = trials.time[1] - trials.time[0]
    unit = seconds(trials.time_name, trials.time_unit)
    accepted = [*plant.dt * np.logspace(0, 9, 4), plant.dt / (unit or plant.dt)]  # with no unit, it may count samples
    tolerance = np.clip(0.5 / len(trials.time), 0.01, 0.05)  # a short run with jitter tells its period only roughly
    if not np.isclose(period, accepted, rtol=tolerance, atol=0).any():
        raise ValueError(
            f"plant: dt is {plant.dt:g}, but the logs are sampled every {period:g} in {trials.time_name!r}; "
            "make them agree"
        )


def seconds(heading: str, unit: str) -> float | None:
    """Return the seconds in the unit of a column of times, if it states one."""
    return meaning(f"{heading} {unit}", SECONDS)


def meaning(heading: str, words: Mapping[str, Any]) -> Any:
    """Return what the first of the `words` that a heading has stands for, or None."""
    return next((words[word] for word in words if re.search(f"(?i)(?<![a-z])({word})(?![a-z])", heading)), None)


def check_reference(trials: Trials, plant: Plant | None) -> None:
    """Refuse an output that, before any learning, follows its reference in another unit, mirrored, or not at all."""
    if trials.reference is None or len(trials.time) < LEAST_SAMPLES:
        return
    first = trials.first_runs
    signals = np.array([trials.readings[first], trials.reference[first]]) + 0 * trials.outputs[first]
    readings, reference = signals - mean(signals, axis=2)[:, :, None]
    measured, desired = mean(readings**2, axis=1), mean(reference**2, axis=1)
    slopes = mean(readings * reference, axis=1) / np.where(desired > 0, desired, np.nan)
    follows = slopes**2 * desired > 0.9 * measured
    mirrored = np.abs(slopes + 1) < 0.3
    scaled = (np.abs(slopes) > MAX_SCALE) | (np.abs(slopes) < 1 / MAX_SCALE)
    wrong = follows & (mirrored | scaled)
    if plant and plant.feedback:  # an unplugged sensor has noise, and so has a machine at rest without feedback
        wrong |= MAX_SCALE**2 * measured < desired
    wrong[_varies(trials.applied()[first], axis=1).any(axis=(1, 2))] = False  # a moving input can give any output
    if wrong.any():
        agent, output = np.argwhere(wrong)[0]
        raise ValueError(
            f"on {trials.agents[agent]!r}, {trials.output_names[output]} is about "
            f"{float(f'{slopes[agent, output]:.2g}'):g} times its reference; "
            "check the sensor, and log both in the same unit and direction"
        )


def _error_fell_unaided(trials: Trials) -> bool:
    """Tell whether most machines' errors fell as under a learned input, although the log shows no such input."""
    if len(trials.time) < LEAST_SAMPLES or not trials.ran.any():
        return False
    fell: list[bool] = []
    for errors, inputs in zip(logged_errors(trials), trials.applied(), strict=True):
        runs = ~np.isnan(errors).all(axis=1)
        if _varies(inputs[runs], axis=0).any():
            return False
        if runs.sum() > 1:
            first, second, *_ = errors[runs]
            fell.append(any(second < first / 2))
    return 2 * sum(fell) > len(fell)


def _varies(signals: np.ndarray, axis: int) -> np.ndarray:
    return np.abs(np.diff(signals, axis=axis)) > 0
