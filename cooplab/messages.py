"""The parts from which errors are worded."""

import difflib
import site
import sysconfig
import traceback
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from types import ModuleType

PACKAGES = [Path(__file__).parents[1] / name for name in ("cooplab", "ilc_env", "learners", "mamdp_env")]
_INSTALLED = [
    *PACKAGES,
    *map(Path, [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]),
]


class Failure(Exception):
    """A fault in a user's own learner, whose message already says where it lies."""


def unknown(what: str, name: object, known: Iterable[str]) -> ValueError:
    """Return the error for a name that is not among the known ones, with the nearest of them."""
    names = {option.lower(): option for option in known}
    close = difflib.get_close_matches(str(name).lower(), names, n=1, cutoff=0.5)
    hint = f"did you mean {names[close[0]]!r}?" if close else f"choose from {', '.join(list(names.values())[:30])}"
    return ValueError(f"{what} {name!r} is unknown; {hint}")


def is_users(file: str | Path) -> bool:
    """Tell a user's source file from an installed one."""
    nowhere = str(file).startswith("<") or str(file).endswith(".pyx")  # Cython names its sources without their folder
    return not nowhere and not any(Path(file).is_relative_to(folder) for folder in _INSTALLED)


def raised_by_user(error: BaseException) -> bool:
    """Tell a fault in the user's code from bad input, which cooplab's own checks raise."""
    return bool(_users_places(error))


def located(error: BaseException) -> str:
    """Return an error as one line, with the last place in the user's own code that led to it."""
    place = "".join(f"{file}, line {line}: " for file, line in _users_places(error)[-1:])
    return f"{place}{type(error).__name__}: {error.msg if isinstance(error, SyntaxError) else error}"


def _users_places(error: BaseException) -> list[tuple[str, int | None]]:
    places: list[tuple[str, int | None]] = []
    for frame, line in traceback.walk_tb(error.__traceback__):
        file = frame.f_code.co_filename
        # Code that came from another process knows its file only through its module.
        places.append((frame.f_globals.get("__file__", file) if file == "<dynamic-code>" else file, line))
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno))
    return [place for place in places if is_users(place[0])]


def optional(module: str, extra: str) -> ModuleType:
    """Import a module that comes with one of cooplab's extras."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(f'{module} is not installed; in cooplab\'s folder, run: pip install ".[{extra}]"') from error
