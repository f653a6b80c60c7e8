"""Plants, and the settings of their next input, written as TOML."""

import tomllib
from collections.abc import Collection, Mapping
from itertools import chain, compress, cycle
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from cooplab.fleet.consistency import meaning, seconds
from cooplab.messages import unknown
from ilc_env import Plant, plants
from ilc_env.logs.plain_tables import read_numbers
from ilc_env.logs.text import decode
from ilc_env.models.conversion import transfer_function
from ilc_env.statistics import mean
from ilc_env.validation import count, per_channel

KINDS = {"servo": ("load", "horizon", "inject"), "precision_stage": ("sensor_height", "horizon")}
LIFTED = ("matrix", "n_inputs", "n_outputs", "dt")
SYSTEM = ("numerator", "denominator", "A", "B", "C", "D", "discrete")
LOOP = ("horizon", "dt", "delay", "inject", "controller")
STEP = ("step", "step_size", "n_inputs", "dt", "horizon")
NEXT_INPUT = (
    "input_limits",
    "rate_limit",
    "input_penalty",
    "change_penalty",
    "output_weights",
    "sample_weights",
    "bandwidth",
    "at_rest",
)

# The words in a frequency response's headings, for the frequency and then for the two columns of each path
FREQUENCY: dict[str, Any] = {"khz": 2000 * np.pi, "hz|hertz": 2 * np.pi, "rad|radians": 1}
SIZE: dict[str, Any] = {"db": "dB", "mag|magnitude|gain|amplitude": "magnitude", "re|real": "real"}
PHASE: dict[str, Any] = {"im|imag|imaginary": 1j, "deg|degrees?|°": np.pi / 180, "rad|radians": 1}


def read_plant_file(path: Path, horizon: int) -> tuple[Plant | None, dict[str, Any]]:
    """Return a file's plant if any, over `horizon` samples unless it says otherwise, and its `[next_input]` table."""
    try:
        table = tomllib.loads(decode(path.read_bytes()))
        settings = table.pop("next_input", {})
        _check_keys("next_input", settings, NEXT_INPUT)
        if misplaced := {*table} & {*NEXT_INPUT}:
            raise ValueError(f"{misplaced.pop()} belongs under the heading [next_input]")
        if isinstance(name := settings.get("sample_weights"), str):
            settings["sample_weights"] = read_numbers(path.parent / name)[1][:, -1]
        if not table:
            return None, settings
        if "matrix" not in table:
            table.setdefault("horizon", horizon)
        return plant_from_table(table, path.parent), settings
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def plant_from_table(table: Mapping[str, Any], folder: Path) -> Plant:
    """Return the plant that a plant file's table describes. A file that it names is looked for in `folder`."""
    settings = dict(table)
    if "kind" in table:
        kind = str(settings.pop("kind"))
        if kind not in KINDS:
            raise unknown("plant: the kind", kind, KINDS)
        _check_keys("plant", settings, KINDS[kind])
        return getattr(plants, kind)(**settings)
    if "matrix" in table:
        _check_keys("plant", table, LIFTED)
        return Plant(_matrix(settings.pop("matrix"), folder), **settings)
    if {"step", "response"} & {*table} and "dt" not in table:
        raise ValueError("dt is missing; give the sampling period of a trial")
    if "step" in table:
        _check_keys("plant", table, STEP)
        return _step(folder / str(settings.pop("step")), **settings)

    own = ("n_inputs",) if "response" in table else SYSTEM
    _check_keys("plant", table, (*own, *LOOP, "kind", "matrix", "step", "response"))
    if "horizon" not in table:
        raise ValueError("plant: horizon is missing; give the number of samples in a trial")
    loop = {name: table[name] for name in LOOP if name in table}
    if "controller" in table:
        _check_keys("controller", table["controller"], SYSTEM)
        controller = {"discrete": table.get("discrete", False), **table["controller"]}
        loop["controller"] = _system("controller", controller, table.get("dt"))
    if "response" in table:
        response = _response(folder / str(table["response"]), table.get("n_inputs", 1), table.get("dt"))
        return Plant.from_system(response, **loop)
    return Plant.from_system(_system("plant", table, table.get("dt")), **loop)


def _matrix(given: str | list[list[float]], folder: Path) -> np.ndarray:
    try:
        if not isinstance(given, str):
            return np.asarray(given)
        if given.endswith(".npy"):
            return np.lib.format.open_memmap(folder / given, mode="r")  # its size is checked before it is read
        return read_numbers(folder / given)[1]
    except ValueError as error:
        raise ValueError(f"matrix must be rows of numbers, or a .npy file or a table of them: {error}") from None


def _response(path: Path, n_inputs: int, dt: float | None) -> SimpleNamespace:
    """Return a table of frequencies and two columns for each path, as python-control would hold it."""
    units, numbers = read_numbers(path)
    used = ["coh" not in heading.casefold() for heading in units]  # analysers add the coherence
    headings, numbers = [*map(" ".join, compress(units.items(), used))], numbers[:, used]
    kinds = [*map(meaning, headings, chain([FREQUENCY], cycle([SIZE, PHASE])))]
    pairs = zip(kinds[1::2], kinds[2::2], strict=False)
    if None in kinds or len(kinds) % 2 == 0 or any((size == "real") != (phase == 1j) for size, phase in pairs):
        raise ValueError(
            f"{path} has the headings {[*units]}. Give 'frequency [Hz]' or 'frequency [rad/s]', and then for each path "
            "'real' and 'imaginary', or 'magnitude' or 'magnitude [dB]' and 'phase [deg]' or 'phase [rad]'"
        )
    paths = []
    for column in range(1, len(kinds), 2):
        first, second = numbers[:, column : column + 2].T
        if kinds[column] == "real":
            paths.append(first + 1j * second)
            continue
        if kinds[column] != "dB" and np.any(first < 0):
            raise ValueError(f"{path}: {headings[column]!r} is negative; if it is in decibels, add [dB] to its heading")
        magnitude = 10 ** (first / 20) if kinds[column] == "dB" else first
        paths.append(magnitude * np.exp(1j * second * kinds[column + 1]))
    response = _by_path(np.transpose(paths), n_inputs).transpose(1, 2, 0)
    return SimpleNamespace(omega=numbers[:, 0] * kinds[0], frdata=response, dt=dt)


def _step(path: Path, dt: Any, horizon: Any = None, n_inputs: int = 1, step_size: object = None) -> Plant:
    """Return the plant of a table of times and a column for each path, in which the input steps at time 0."""
    if step_size is None:
        raise ValueError("step_size is missing; give the change of the input, in the log's unit")
    dt = per_channel("dt", dt, 1).item()
    units, numbers = read_numbers(path)
    time = numbers[:, 0] * (seconds(*next(iter(units.items()))) or 1)
    gaps = np.diff(time)
    if numbers.shape[1] < 2 or not np.all(gaps > 0) or np.median(gaps) > 2 * dt or time[0] > dt / 2:
        raise ValueError(
            f"{path} must start with the time since the step, from 0 or before, in [s] or [ms], as fine as dt"
        )
    outputs = numbers[:, 1:]
    if 1 in np.count_nonzero(np.diff(outputs, axis=0), axis=0):
        raise ValueError(f"{path} has a column with the step itself; keep only the time and the outputs")
    if time[0] < 0:
        outputs = outputs - mean(outputs[time < 0], axis=0)
    elif abs(outputs[0]).max() > np.nanstd(outputs):
        raise ValueError(f"{path} does not start at 0; subtract the value at rest, or keep some rows before time 0")
    grid = dt * np.arange(min(count("horizon", horizon), round(time[-1] / dt) + 1))
    response = _by_path(np.transpose([np.interp(grid, time, column) for column in outputs.T]), n_inputs)
    return Plant.from_step(response / per_channel("step_size", step_size, n_inputs, low=-np.inf), dt, horizon)


def _by_path(columns: np.ndarray, n_inputs: int) -> np.ndarray:
    if columns.shape[1] % count("n_inputs", n_inputs):
        raise ValueError(f"n_inputs is {n_inputs}, which does not divide the table's {columns.shape[1]} paths")
    return columns.reshape(len(columns), -1, n_inputs)


def _system(name: str, table: Mapping[str, Any], dt: float | None) -> tuple:
    """Return `(A, B, C, D, period)`, with a period of 0 in continuous time."""
    given = {*table} & {*SYSTEM} - {"discrete"}
    discrete = table.get("discrete", False)
    if not isinstance(discrete, bool):
        raise ValueError(f"{name}: discrete must be true or false, without quotes")
    if given == {"numerator", "denominator"}:
        try:
            matrices = transfer_function(table["numerator"], table["denominator"])[:4]
        except (ValueError, TypeError) as error:
            raise ValueError(f"{name}: numerator and denominator: {error}") from None
    elif given - {"D"} == {"A", "B", "C"}:
        matrices = table["A"], table["B"], table["C"], table.get("D", 0)
    else:
        raise ValueError(f"{name}: give numerator and denominator, or A, B, C and D; found {sorted(given)}")
    return *matrices, dt if discrete else 0.0


def _check_keys(where: str, table: object, known: Collection[str]) -> None:
    if not isinstance(table, Mapping):
        raise ValueError(f"{where} must be a table, under the heading [{where}]")
    if unexpected := sorted(table.keys() - known):
        raise unknown(f"{where}: the key", unexpected[0], known)
