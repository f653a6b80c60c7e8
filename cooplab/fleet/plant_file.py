"""Plants, and the settings of their next input, written as TOML."""

import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cooplab.messages import unknown
from ilc_env import Plant, plants
from ilc_env.models.conversion import transfer_function

KINDS = {"servo": ("load", "horizon", "inject"), "precision_stage": ("sensor_height", "horizon")}
LIFTED = ("matrix", "n_inputs", "n_outputs", "dt")
SYSTEM = ("numerator", "denominator", "A", "B", "C", "D", "discrete")
LOOP = ("horizon", "dt", "delay", "inject", "controller")
NEXT_INPUT = ("input_limits", "rate_limit", "input_penalty", "change_penalty", "output_weights")


def read_plant_file(path: Path, horizon: int) -> tuple[Plant, dict[str, Any]]:
    """Return a file's plant, over `horizon` samples unless it says otherwise, and its `[next_input]` table."""
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
        settings = table.pop("next_input", {})
        _check_keys("next_input", settings, NEXT_INPUT)
        if misplaced := {*table} & {*NEXT_INPUT}:
            raise ValueError(f"{misplaced.pop()} belongs under the heading [next_input]")
        if "matrix" not in table:
            table.setdefault("horizon", horizon)
        return plant_from_table(table, path.parent), settings
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text, as TOML must be; save it as UTF-8") from None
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

    _check_keys("plant", table, (*SYSTEM, *LOOP, "kind", "matrix"))
    if "horizon" not in table:
        raise ValueError("plant: horizon is missing; give the number of samples in a trial")
    loop = {name: table[name] for name in LOOP if name in table}
    if "controller" in table:
        _check_keys("controller", table["controller"], SYSTEM)
        controller = {"discrete": table.get("discrete", False), **table["controller"]}
        loop["controller"] = _system("controller", controller, table.get("dt"))
    return Plant.from_system(_system("plant", table, table.get("dt")), **loop)


def _matrix(given: str | list[list[float]], folder: Path) -> np.ndarray:
    try:
        if not isinstance(given, str):
            return np.asarray(given)
        if given.endswith(".npy"):
            return np.lib.format.open_memmap(folder / given, mode="r")  # its size is checked before it is read
        return np.loadtxt(folder / given, delimiter=",", ndmin=2, encoding="utf-8-sig")
    except ValueError as error:
        raise ValueError(f"matrix must be rows of numbers, or a .npy or .csv file of them: {error}") from None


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
