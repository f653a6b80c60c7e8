"""Study files: a problem, some learners and perhaps a sweep, written as TOML."""

import functools
import os
import tomllib
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from os import PathLike
from pathlib import Path
from typing import Any

import xarray as xr

from cooplab.folder import digest_of
from cooplab.messages import PACKAGES, unknown
from cooplab.running.execution import Report
from cooplab.running.results import VERSIONS
from cooplab.running.runner import LearnerFailed, Plan
from cooplab.running.store import Store
from cooplab.studies.building import learner_from, problem_from
from cooplab.studies.datafiles import read_text
from cooplab.studies.plugins import Plugins

DEFAULTS: dict[str, Any] = {
    "steps": 10_000,
    "seeds": 8,
    "sampling": "iid",
    "engine": "auto",
    "record": [],
    "theory": True,
    "sweep": {},
}


class Study:
    """A study file. The files that it names are looked for beside it."""

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path, self.text = Path(path), read_text(Path(path))
        try:
            table = tomllib.loads(self.text)
        except tomllib.TOMLDecodeError as error:
            raise ValueError(f"{path} is not valid TOML: {error}") from None
        for key in table.keys() - {*DEFAULTS, "problem", "learners"}:
            raise unknown(f"{path}: the key", key, [*DEFAULTS, "problem", "learners"])
        self._problem, self._learners = table.pop("problem", None), table.pop("learners", None)
        if not isinstance(self._learners, dict) or not self._learners or "kind" in self._learners:
            raise ValueError(f"{path}: give each learner a table of its own, under a heading such as [learners.v2]")
        if isinstance(self._problem, dict) and isinstance(self._problem.get("network"), str):
            self._problem["network"] = {"file": self._problem["network"]}
        self._settings: dict[str, Any] = DEFAULTS | table
        for key, kind in (("record", list), ("theory", bool), ("sweep", dict)):
            if not isinstance(self._settings[key], kind):
                raise ValueError(f"{path}: {key} cannot be {self._settings[key]!r}; its default is {DEFAULTS[key]!r}")
        self._settings["sweep"] = dict(_flattened(self._settings["sweep"]))

    @property
    def engine(self) -> str:
        """The engine that the file asks for."""
        return self._settings["engine"]

    def run(
        self,
        out: str | PathLike[str] | None = None,
        *,
        engine: str | None = None,
        threads: int | None = None,
        executor: Executor | None = None,
        progress: Report | None = None,
    ) -> xr.Dataset:
        """Return the results, as `cooplab.run` does.

        With a folder `out`, each job is kept there as it ends, and no later run repeats it unless a setting, a file
        that the study reads, or the software has changed. `progress` is called with the steps done and their total.
        """
        plugins, folder = Plugins(self.path.parent), self.path.parent
        digest = functools.cache(digest_of)

        def build(name: str | None, table: Any) -> Any:
            return problem_from(table, folder) if name is None else learner_from(f"learners.{name}", table, plugins)

        def digests(text: str) -> list[str]:
            if ".py:" in text and (path := folder / text.rpartition(":")[0]).is_file():
                return [digest(file) for file in plugins.files_behind(path.resolve())]
            # A plugin that opens a file by itself looks in the working folder.
            return sorted({digest(Path(path)) for path in (folder / text, text) if os.path.isfile(path)})  # noqa: PTH113

        store = None if out is None else Store(Path(out), digests, _software())
        plan = Plan(**{**self._settings, "engine": engine or self.engine}, threads=threads)
        try:
            results = plan.carry_out(self._problem, self._learners, build, executor, store, progress)
        except LearnerFailed as failure:
            if failure.results is not None:
                failure.results.attrs.update(study=self.text, failures=str(failure))
            raise
        return results.assign_attrs(study=self.text)


def _flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML nests a dotted key that is not in quotes."""
    for key, value in table.items():
        yield from _flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]


def _software() -> list[str]:
    return [VERSIONS, *(digest_of(file) for package in PACKAGES for file in sorted(package.rglob("*.py")))]
