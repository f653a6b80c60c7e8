"""The parts from which errors are worded."""

import difflib
import sys
import sysconfig
import traceback
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from types import ModuleType

PACKAGES = [Path(__file__).parents[1] / name for name in ("cooplab", "ilc_env", "learners", "mamdp_env")]
MOST_OPTIONS = 30


class Failure(Exception):
    """A fault in a user's own learner, whose message already says where it lies."""


def unknown(what: str, name: object, known: Iterable[str]) -> ValueError:
    """Return the error for a name that is not among the known ones, with the nearest of them.

    >>> unknown("engine", "numba", ["numpy", "env"])
    ValueError("engine 'numba' is unknown; did you mean 'numpy'?")
    """
    options = {option.lower(): option for option in known}
    nearest = difflib.get_close_matches(str(name).lower(), options, n=1, cutoff=0.5)
    if nearest:
        return ValueError(f"{what} {name!r} is unknown; did you mean {options[nearest[0]]!r}?")
    return ValueError(f"{what} {name!r} is unknown; choose from {', '.join(list(options.values())[:MOST_OPTIONS])}")


def raised_by_user(error: BaseException) -> bool:
    """Tell a fault in the user's code from bad input, which cooplab's own checks raise."""
    return isinstance(error, Failure) or _users_line(error) is not None


def located(error: BaseException) -> str:
    """Return an error as one line, with the last place in the user's own code that led to it."""
    if isinstance(error, Failure):
        return str(error)
    text = f"{type(error).__name__}: {error.msg if isinstance(error, SyntaxError) else error}"
    place = _users_line(error)
    return f"{place}: {text}" if place else text


def optional(module: str, extra: str) -> ModuleType:
    """Import a module that comes with one of cooplab's extras, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(f'{module} is not installed; in cooplab\'s folder, run: pip install ".[{extra}]"') from error


def _users_line(error: BaseException) -> str | None:
    places: list[tuple[str, int | None]] = []
    for frame, line in traceback.walk_tb(error.__traceback__):
        file = frame.f_code.co_filename
        if file == "<dynamic-code>":  # code that came from another process knows its file only through its module
            file = frame.f_globals.get("__file__", file)
        places.append((file, line))
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno))
    return next((f"{file}, line {line}" for file, line in reversed(places) if _is_users(file)), None)


def _is_users(file: str) -> bool:
    """Whether a file is neither ours, nor Python's, nor a library's. Any installer leaves metadata beside a library."""
    if file.startswith("<") or file.endswith(".pyx"):  # Cython names its sources without their folder
        return False
    path = Path(file)
    if any(path.is_relative_to(folder) for folder in (*PACKAGES, Path(sysconfig.get_path("stdlib")))):
        return False
    roots = (Path(root) for root in sys.path if path.is_relative_to(Path(root).absolute()))
    return not any(next(root.glob("*.dist-info"), None) for root in roots)
