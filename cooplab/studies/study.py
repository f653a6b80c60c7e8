"""Study files: a problem, some learners and perhaps a sweep, written as TOML."""

import tomllib
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from os import PathLike
from pathlib import Path
from typing import Any

import xarray as xr

from cooplab.folder import digest_of
from cooplab.messages import unknown
from cooplab.running.execution import ProgressCallback
from cooplab.running.plan import LearnerFailed, Plan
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
        progress: ProgressCallback | None = None,
    ) -> xr.Dataset:
        """Return the results, as `cooplab.run` does.

        With a folder `out`, each job is kept there as it ends, and no later run repeats it unless a setting, a file
        that the study reads, or the software has changed. `progress` is called with the steps done and their total.
        """
        plugins, folder = Plugins(self.path.parent), self.path.parent

        def build(name: str | None, table: Any) -> Any:
            return problem_from(table, folder) if name is None else learner_from(f"learners.{name}", table, plugins)

        sources = [digest_of(file) for file in sorted(folder.glob("*.py"))]
        store = None if out is None else Store(Path(out), repr([self.text, sources]))
        plan = Plan(**{**self._settings, "engine": engine or self.engine}, threads=threads)
        try:
            results = plan.run(
                self._problem, self._learners, build=build, executor=executor, store=store, progress=progress
            )
        except LearnerFailed as failure:
            if failure.results is not None:
                failure.results.attrs.update(study=self.text, failures=str(failure))
            raise
        return results.assign_attrs(study=self.text)


def _flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML nests a dotted key that is not in quotes."""
    for key, value in table.items():
        yield from _flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]
