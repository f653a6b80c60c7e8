"""Finished jobs, kept in an output folder for the next run."""

import functools
import hashlib
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cooplab.folder import HIDDEN, digest_of, naming_errors
from cooplab.messages import PACKAGES
from cooplab.running.cases import Case
from cooplab.running.jobs import Job
from cooplab.running.results import VERSIONS
from cooplab.tasks import Result
from cooplab.tasks.evaluation import declared_target
from learners.storage import load_arrays, save_arrays


class Store:
    """Keeps each job's result under a key for what it computes.

    A traced rule computes nothing but its tape, on the task's arrays, so its results stand for as long as those do,
    whatever files they came from. What any other learner depends on cannot be known. Its results serve only to finish
    an interrupted run, and are dropped when a run ends.

    Parameters
    ----------
    folder : Path
        The output folder.
    fingerprint : str
        A digest of the files that describe the run. An interrupted run is taken up only while it stays the same.
    """

    def __init__(self, folder: Path, fingerprint: str) -> None:
        self._lasting = folder / HIDDEN / "work"
        self._unfinished = folder / HIDDEN / "unfinished" / _hash(fingerprint)

    def shelf(self, case: Case, job: Job) -> "Shelf":
        """Return the place of this case's results, in any seeds."""
        key = _software(), case.task.digest, job.engine, job.checkpoints, job.record
        folder = self._unfinished / _hash(key, case.name, case.point)
        with suppress(Exception):  # a user's schedule that raises is reported by its job
            if case.rule and case.task.digest and (rule := case.rule.digest(job.checkpoints[-1])):
                target = declared_target(case.learner)._replace(solve=None), np.asarray(case.target).tolist()
                folder = self._lasting / _hash(key, rule, target)
        return Shelf(folder, job.checkpoints)

    def finish(self) -> None:
        """Drop what was kept only to finish this run."""
        shutil.rmtree(self._unfinished, ignore_errors=True)


@dataclass
class Shelf:
    """One case's results. A file is named by its content, so any damage shows."""

    folder: Path
    checkpoints: tuple[int, ...]

    def load(self) -> Iterator[Result]:
        for path in sorted(self.folder.glob("*.npz")):
            try:
                arrays = load_arrays(path, "job")
            except Exception:  # damage takes many forms, and the answer to each is to do the job again
                continue
            if path.stem == _hash_of_arrays(arrays):
                yield Result.from_arrays(self.checkpoints, arrays)

    def save(self, result: Result) -> None:
        arrays = result.to_arrays()
        path = self.folder / f"{_hash_of_arrays(arrays)}.npz"
        with naming_errors(path):
            self.folder.mkdir(parents=True, exist_ok=True)
            save_arrays(path, "job", arrays)


def _hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _hash_of_arrays(arrays: Mapping[str, np.ndarray]) -> str:
    return _hash(*((name, x.shape, hashlib.sha256(x.tobytes()).digest()) for name, x in arrays.items()))


@functools.cache
def _software() -> str:
    """Return a digest of the libraries' versions, and of cooplab's own source, which may change within a version."""
    files = [file for package in PACKAGES for file in sorted(package.rglob("*.py"))]
    return _hash(VERSIONS, *map(digest_of, files))
