"""Checks that all learners' settings share."""

import dataclasses
import inspect
import numbers
from typing import Any

import numpy as np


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


def require_count(name: str, value: object, least: int = 1) -> int:
    """Return a whole number of at least `least`, and refuse anything else."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name}: expected a whole number of at least {least}, got {value!r}")
    return int(value)
