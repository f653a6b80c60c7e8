"""Which files a user's code has read, so that no result is reused after one of them changes."""

import functools
import os
import sys
from pathlib import Path
from types import FrameType

from cooplab.messages import is_users

_WRITING = os.O_WRONLY | os.O_APPEND | os.O_TRUNC
_READ: dict[str, set[Path]] = {}  # by the name of the module that opened them


def watch(module: str) -> None:
    """Start afresh to note the files that a module's code reads, by itself or through a library."""
    _listen()
    _READ[module] = set()


def files_read(module: str) -> list[Path]:
    """Return those of the user's files that it has read since."""
    return sorted(path for path in _READ.get(module, set()).copy() if is_users(path) and path.is_file())


@functools.cache
def _listen() -> None:
    sys.addaudithook(_note)


def _note(event: str, arguments: tuple) -> None:
    if event != "open" or isinstance(arguments[0], int) or arguments[2] & _WRITING:
        return
    frame: FrameType | None = sys._getframe()
    # What a library reads while it is imported is its own affair.
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        if (files := _READ.get(frame.f_globals.get("__name__", ""))) is not None:
            files.add(Path(os.fsdecode(arguments[0])).absolute())
            return
        frame = frame.f_back
