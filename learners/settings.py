"""What all learners share: a name, and a check of their settings."""

import dataclasses
import inspect
from typing import Any

import numpy as np


def name_of(learner: object) -> str:
    """Return what results, messages and saved teams call a learner: its class, and for a wrapper the inner one too."""
    return getattr(learner, "_full_name", type(learner).__name__)


def refuse_shadowed(learner: Any) -> None:
    """Refuse a subclass that sets an inherited setting as a plain attribute, which `__init__` would overwrite."""
    kind = type(learner)
    for field in dataclasses.fields(learner):
        default = field.default
        given = getattr(kind, field.name, default)
        if default is dataclasses.MISSING or given is default or inspect.ismemberdescriptor(given):
            continue
        if np.asarray(given, object).tolist() != np.asarray(default, object).tolist():
            raise ValueError(
                f"{kind.__name__}.{field.name}: this default would be ignored; annotate it, as in "
                f"`{field.name}: float = ...`, and put @dataclass(frozen=True, kw_only=True) above the class"
            )
