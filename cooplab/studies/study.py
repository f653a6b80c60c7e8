"""Study files: a problem, some learners and perhaps a sweep, written as TOML."""

import os
import tomllib
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import xarray as xr

from cooplab.folder import digest_of
from cooplab.messages import unknown
from cooplab.reporting.metrics import MEANINGS
from cooplab.running.execution import ProgressCallback
from cooplab.running.plan import LearnerFailed, Plan
from cooplab.running.store import Store
from cooplab.studies.building import learner_from, problem_from
from cooplab.studies.networks import as_table
from cooplab.studies.plugins import Plugins
from cooplab.studies.toml_tables import TomlTable, call
from ilc_env.logs.text import decode


@dataclass(kw_only=True)
class Contents(Plan):
    """The keys at the top of a study file: a plan, and what to run it on."""

    problem: TomlTable
    learners: dict[str, TomlTable]
    theory: bool | Literal["auto"] = "auto"
    metric: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.learners, dict) or not self.learners or "kind" in self.learners:
            raise ValueError("give each learner a table of its own, under a heading such as [learners.v2]")
        if not isinstance(self.problem, dict) or not isinstance(self.sweep, dict):
            raise ValueError("problem and sweep are tables, under the headings [problem] and [sweep]")
        if self.metric not in (None, *MEANINGS):
            raise unknown("metric", self.metric, MEANINGS)
        self.sweep = dict(_flattened(self.sweep))
        for key in self.problem.keys() & {"graph", "network"}:  # so that a sweep can add faults to it
            self.problem[key] = as_table(self.problem[key])


class Study:
    """A study file. The files that it names are looked for beside it.

    Parameters
    ----------
    path
        A TOML file with a table ``[problem]``, and a table ``[learners.NAME]`` for each learner.

    Examples
    --------
    >>> import tempfile
    >>> text = '''
    ... steps = 100
    ... problem = {kind = "boyan_chain", network = [[0, 1], [1, 0]]}
    ... learners.lstd = {kind = "ConsensusLSTD"}
    ... '''
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = Path(folder, "study.toml")
    ...     _ = path.write_text(text)
    ...     results = Study(path).run()
    >>> results["learner"].item()
    'lstd'
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.text = decode(self.path.read_bytes())
        try:
            table = tomllib.loads(self.text)
        except tomllib.TOMLDecodeError as error:
            raise ValueError(f"{path} is not valid TOML: {error}") from None
        self._contents = call(str(path), Contents, table)

    def __repr__(self) -> str:
        return f"Study({str(self.path)!r})"

    @property
    def engine(self) -> str:
        """The engine that the file asks for."""
        return self._contents.engine

    def run(
        self,
        out: str | os.PathLike[str] | None = None,
        *,
        engine: str | None = None,
        threads: int | None = None,
        executor: Executor | None = None,
        progress: ProgressCallback | None = None,
    ) -> xr.Dataset:
        """Run the study.

        Parameters
        ----------
        out
            A folder in which each job is kept as it ends, so that a later run need not repeat it.
        engine, threads, executor
            As in `cooplab.run`. The engine takes the place of the file's.
        progress
            Is called with the steps done and their total.

        Returns
        -------
        xarray.Dataset
            The results of `cooplab.run`, with the file's text as the attribute ``study``.
        """
        study = replace(self._contents, engine=engine or self.engine)
        plugins = Plugins(self.path.parent)
        store = None if out is None else Store(Path(out), self._fingerprint())
        attributes = {"study": self.text} | ({"metric": study.metric} if study.metric else {})

        def build(name: str | None, table: object) -> object:
            return problem_from(table, plugins) if name is None else learner_from(f"learners.{name}", table, plugins)

        try:
            with plugins:
                results = study.run(
                    study.problem,
                    study.learners,
                    build=build,
                    threads=threads,
                    executor=executor,
                    store=store,
                    progress=progress,
                )
        except LearnerFailed as failure:
            if failure.results is not None:
                failure.results.attrs.update(attributes, failures=str(failure))
            raise
        return results.assign_attrs(attributes)

    def _fingerprint(self) -> str:
        """Return the study's text, with digests of the files that it names and of the Python code beside those."""
        files = set()
        for text in _texts(vars(self._contents)):
            path = self.path.parent / (text.rpartition(":")[0] if ".py:" in text else text)
            files.add(path)
            if path.suffix == ".py":
                packages = [marker.parent for marker in path.parent.glob("*/__init__.py")]
                files.update(path.parent.glob("*.py"), *(package.rglob("*.py") for package in packages))
        # Unlike Path.is_file, this takes a text that is too long to be a name.
        return repr([self.text, *(digest_of(file) for file in sorted(files) if os.path.isfile(file))])  # noqa: PTH113


def _flattened(table: TomlTable, prefix: str = "") -> Iterator[tuple[str, list]]:
    """Yield the values under their dotted keys, which TOML nests unless they are in quotes."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _texts(entry: object) -> Iterator[str]:
    """Yield every text in a table, at any depth."""
    if isinstance(entry, str):
        yield entry
    elif isinstance(entry, dict | list):
        for value in entry.values() if isinstance(entry, dict) else entry:
            yield from _texts(value)
