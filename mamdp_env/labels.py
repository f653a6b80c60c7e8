"""Tables from pandas and xarray are read by their labels, not by the order in which they happen to be sorted."""

from collections.abc import Iterable

import numpy as np

from mamdp_env.validation import Table


class Labels:
    """The names of the states, the actions or the agents, in the order of their numbers.

    Without `names` they are named by their numbers. A table whose labels have nothing in common with the names is
    read by position, and all tables with those labels must then agree on their order.
    """

    def __init__(self, meaning: str, names: Iterable[object] | None = None) -> None:
        self._meaning = meaning
        self.names = None if names is None else [str(name) for name in names]
        self._other_orders: dict[frozenset[str], list[str]] = {}

    @classmethod
    def of_rows(cls, name: str, table: object, meaning: str, axis: int = 0) -> "Labels":
        """Return the labels along one axis of the table that sets the order for all others."""
        axes = _axes(table)
        names = axes[axis] if axis < len(axes) else None
        if names is not None and names != _numbers(len(names)) and set(names) == set(_numbers(len(names))):
            raise ValueError(f"{name}: its {meaning} are numbered, but out of order; sort it with .sort_index()")
        return cls(meaning, names)

    def positions(self, name: str, labels: list[str]) -> list[int]:
        """Return where each of the names stands among a table's labels."""
        numbers = _numbers(len(labels))
        names = self.names or numbers
        position_of = {label: position for position, label in enumerate(labels)}
        if labels in (names, numbers) or len(labels) != len(names):  # a wrong length is reported later
            return list(range(len(labels)))
        for order in (names, numbers):
            if position_of.keys() == set(order) and len(position_of) == len(order):
                return [position_of[label] for label in order]
        if names != numbers and not position_of.keys().isdisjoint(names):
            raise ValueError(f"{name}: its labels {labels[:8]} are not those of the {self._meaning}, {names[:8]}")
        other = self._other_orders.setdefault(frozenset(labels), labels)
        if other != labels:
            raise ValueError(
                f"{name}: it lists the {self._meaning} as {labels[:8]}, and another table as {other[:8]}; "
                "give them one order"
            )
        return list(range(len(labels)))


def arranged(name: str, table: Table, *labels: Labels | None) -> Table:
    """Return a labelled table as an array whose last axes follow `labels`, and any other table as it is."""
    axes = _axes(table)
    if not axes:
        return table
    array = np.asarray(table)
    for axis in range(-min(len(axes), len(labels)), 0):
        order = labels[axis]
        given = axes[axis]
        if order is not None and given is not None:
            array = array.take(order.positions(name, given), axis)
    return array


def _axes(table: object) -> list[list[str] | None]:
    """Return the labels along each axis, as text, since a CSV file's header is text where its first column is not."""
    if hasattr(table, "dims") and hasattr(table, "indexes"):
        indexes = [table.indexes.get(dimension) for dimension in table.dims]
    else:
        indexes = getattr(table, "axes", [])
    return [None if index is None else [str(label) for label in index] for index in indexes]


def _numbers(size: int) -> list[str]:
    return [str(number) for number in range(size)]
