"""Learners by name: the built-in ones, and classes and functions in users' own files."""

import hashlib
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Self

import cloudpickle

import learners
from cooplab.messages import Failure, located, unknown


class Plugins:
    """A context in which users' files are run, once each, with their folder first on the path as for a script.

    The modules that are newly imported from that folder are the file's helpers. They are taken out of `sys.modules`
    again, so the next run reads them afresh, and cloudpickle sends them to other processes by value. No other module
    is touched.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._loaded: dict[Path, ModuleType] = {}
        self._folders: set[Path] = set()

    def __enter__(self) -> Self:
        self._imported_before = set(sys.modules)
        self._saved = sys.path.copy(), sys.dont_write_bytecode
        return self

    def __exit__(self, *_: object) -> None:
        self._forget_helpers()
        sys.path[:], sys.dont_write_bytecode = self._saved

    def find(self, kind: str) -> Callable[..., object]:
        """Return what "NAME" names among the learners, or what "FILE.py:NAME" names in that file."""
        if kind.endswith(".py"):
            raise ValueError(f"kind: name the class too, as in '{kind}:MyLearner'")
        file, _, name = kind.rpartition(":")
        if not file:
            if name not in learners.__all__:
                raise unknown("kind", name, learners.__all__)
            return getattr(learners, name)
        path = (self.folder / file).resolve()
        defined = vars(self._loaded.get(path) or self._load(path))
        if not callable(defined.get(name)):
            known = [other for other, value in defined.items() if callable(value)]
            raise Failure(f"{path}: {unknown('the class', name, known)}")
        return defined[name]

    def _load(self, path: Path) -> ModuleType:
        if not path.is_file():
            raise Failure(f"{path}: there is no such file")
        module = ModuleType(f"cooplab_plugin_{hashlib.sha256(bytes(path)).hexdigest()[:12]}")
        module.__file__ = str(path)
        sys.modules[module.__name__] = module
        self._folders.add(path.parent)
        sys.path.insert(0, str(path.parent))
        sys.dont_write_bytecode = True  # Python would reuse a helper's bytecode after an edit within the same second
        try:
            exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
        except (Exception, SystemExit) as error:
            raise Failure(located(error)) from error
        finally:
            self._forget_helpers()
        cloudpickle.register_pickle_by_value(module)
        self._loaded[path] = module
        return module

    def _forget_helpers(self) -> None:
        new = sys.modules.keys() - self._imported_before
        helpers = {name for name in new if "." not in name and self._is_helper(name)}
        for name in new:
            if name.partition(".")[0] in helpers:
                del sys.modules[name]

    def _is_helper(self, name: str) -> bool:
        """Return whether a module came from NAME.py, or from the package NAME, beside one of the users' files."""
        spec = getattr(sys.modules[name], "__spec__", None)
        if spec is None:
            return False
        places = spec.submodule_search_locations or [spec.origin]
        return any(str(folder / file) in places for folder in self._folders for file in (name, f"{name}.py"))
