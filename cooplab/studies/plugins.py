"""Learners by name: the built-in ones, and classes in users' own files."""

import ast
import functools
import hashlib
import importlib.machinery
import importlib.util
import sys
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

import learners
from cooplab.messages import Failure, is_users, located, unknown
from cooplab.studies.reads import files_read, watch


class PluginError(Failure):
    """A user's file is missing, or failed while it was loaded."""


class Plugins:
    """Loads each file once. What it defines travels to other processes by value, with the modules beside it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._modules: dict[Path, ModuleType] = {}
        self._helpers = functools.cache(_imported_files)

    def find(self, kind: str) -> Any:
        """Return what "NAME" names among the learners, or what "FILE.py:NAME" names in that file."""
        file, _, name = kind.rpartition(":")
        if kind.endswith(".py"):
            raise ValueError(f"kind: name the class too, as in '{kind}:MyLearner'")
        if not file:
            if name not in learners.__all__:
                raise unknown("kind", name, learners.__all__)
            return getattr(learners, name)
        path = (self.folder / file).resolve()
        if path not in self._modules:
            self._modules[path] = _load(path)
        known = [name for name, value in vars(self._modules[path]).items() if callable(value)]
        if name not in known:
            raise PluginError(f"{path}: {unknown('the class', name, known)}")
        return getattr(self._modules[path], name)

    def files_behind(self, path: Path) -> list[Path]:
        """Return a plugin's file, the user's modules that it imports, and the data that they have read so far."""
        modules = {_module_name(path): path, **self._helpers(path)}
        return [*modules.values(), *(file for name in modules for file in files_read(name))]


def _imported_files(path: Path) -> dict[str, Path]:
    """Return the user's own modules that a file imports, at any depth and inside functions too, by name."""
    found: dict[str, Path] = {}
    pending = [("", path)]
    while pending:
        package, file = pending.pop()
        for name in _imported_names(file, package):
            folders = [str(path.parent), *sys.path]
            for depth in range(1, name.count(".") + 2):
                spec = importlib.machinery.PathFinder.find_spec(name.split(".")[depth - 1], folders)
                prefix = ".".join(name.split(".")[:depth])
                if (
                    spec
                    and spec.origin
                    and spec.origin.endswith(".py")
                    and is_users(spec.origin)
                    and prefix not in found
                ):
                    found[prefix] = Path(spec.origin)
                    pending.append(
                        (prefix if spec.submodule_search_locations else prefix.rpartition(".")[0], found[prefix])
                    )
                folders = list(spec.submodule_search_locations or ()) if spec else []
    return found


def _imported_names(file: Path, package: str) -> list[str]:
    names = []
    for node in ast.walk(ast.parse(file.read_bytes(), str(file))):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            above = package.rsplit(".", node.level - 1)[0] if node.level else ""
            names += [".".join(filter(None, [above, node.module, alias.name])) for alias in node.names]
    return names


def _module_name(path: Path) -> str:
    return f"cooplab_plugin_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"


def _load(path: Path) -> ModuleType:
    if not path.is_file():
        raise PluginError(f"{path}: there is no such file")
    module = ModuleType(_module_name(path))
    module.__file__, sys.modules[module.__name__] = str(path), module
    sys.path.insert(0, str(path.parent))  # as for a script
    try:
        helpers = _imported_files(path)
        for name in (module.__name__, *helpers):
            watch(name)
        for name, file in helpers.items():  # an earlier version may be loaded, or cached within the same second
            with suppress(OSError):
                Path(importlib.util.cache_from_source(str(file))).unlink()
            if is_users(getattr(sys.modules.get(name), "__file__", None) or "<none>"):
                del sys.modules[name]
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        raise PluginError(located(error)) from error
    finally:  # last from now on: imports inside its functions still work, and no library is shadowed
        sys.path[:] = [*(entry for entry in sys.path if entry != str(path.parent)), str(path.parent)]
    for name in (module.__name__, *helpers):
        if name in sys.modules:
            cloudpickle.register_pickle_by_value(sys.modules[name])
    return module
