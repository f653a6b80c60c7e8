"""Calls a function with a table of a study file, whose keys are the function's own names."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

import networkx as nx

from cooplab.messages import raised_by_user, unknown

TomlTable = dict[str, Any]
Built = TypeVar("Built")


def split_kind(where: str, table: object) -> tuple[str, TomlTable]:
    """Return a table's `kind`, and its other entries."""
    if not isinstance(table, Mapping):
        raise ValueError(f"{where}: expected a table with a kind, under a heading such as [{where}]")
    if "kind" not in table:
        raise ValueError(f"{where}: the key 'kind' is missing; this table has {', '.join(table) or 'no keys'}")
    settings = dict(table)
    return str(settings.pop("kind")), settings


def check_keys(where: str, table: TomlTable, keys: Collection[str]) -> None:
    """Refuse a key that is not among these."""
    for key in table:
        if key not in keys:
            raise unknown(f"{where}: the key", key, keys)


def refuse_text(where: str, key: str, value: object) -> None:
    """Refuse a value in quotes, where it should be a number or a truth value."""
    if isinstance(value, str):
        raise ValueError(f"{where}: {key} is the text {value!r}; write numbers, true and false without quotes")


def call(where: str, function: Callable[..., Built], table: TomlTable, keys: Collection[str] | None = None) -> Built:
    """Return `function(**table)`, and word any mistake for someone who is looking at the file.

    Parameters
    ----------
    where
        The table's place in the study, such as "learners.mine".
    keys
        The keys that are allowed. By default the function's parameters, or any key if it takes ``**keywords``.
    """
    parameters = inspect.signature(function).parameters.values()
    defaults = {p.name: p.default for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    if keys is None:
        keys = defaults if len(defaults) == len(parameters) else table
    check_keys(where, table, keys)
    for key, default in defaults.items():
        if isinstance(default, int | float):
            refuse_text(where, key, table.get(key))
        if default is inspect.Parameter.empty and key not in table:
            raise ValueError(f"{where}: the key {key!r} is missing")
    try:
        return function(**table)
    except (ValueError, TypeError, nx.NetworkXException) as error:
        if raised_by_user(error):
            raise
        raise ValueError(f"{where}: {error}") from error
