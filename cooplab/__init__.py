"""A test bench for agents that learn together, on which every learner is scored against an exact answer."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cooplab.checks import CheckFailed, check
    from cooplab.reporting.compare import best, table
    from cooplab.reporting.figures import plot
    from cooplab.reporting.formats import save_table
    from cooplab.reporting.paired import differences
    from cooplab.reporting.reports import report
    from cooplab.running.plan import LearnerFailed
    from cooplab.running.runner import run
    from cooplab.studies.study import Study
    from cooplab.tasks import Scorer, Task
    from cooplab.theory import NotExact, analyze, predict

# Imported on first use, so that the command line starts at once.
_NAMES = {
    "checks": ("CheckFailed", "check"),
    "reporting.compare": ("best", "table"),
    "reporting.paired": ("differences",),
    "reporting.formats": ("save_table",),
    "reporting.figures": ("plot",),
    "reporting.reports": ("report",),
    "running.plan": ("LearnerFailed",),
    "running.runner": ("run",),
    "studies.study": ("Study",),
    "tasks": ("Scorer", "Task"),
    "theory": ("NotExact", "analyze", "predict"),
}
__all__ = [
    "CheckFailed",
    "LearnerFailed",
    "NotExact",
    "Scorer",
    "Study",
    "Task",
    "analyze",
    "best",
    "check",
    "differences",
    "plot",
    "predict",
    "report",
    "run",
    "save_table",
    "table",
]


def __getattr__(name: str) -> object:
    for module, names in _NAMES.items():
        if name in names:
            return getattr(import_module(f"cooplab.{module}"), name)
    raise AttributeError(f"module 'cooplab' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
