"""A policy, as a function from the environment's observations to every agent's action."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from mamdp_env.adapters import Observations
from mamdp_env.environments.transitions import running_totals
from mamdp_env.problems.observations import ObservationLayout


class Actor:
    """Draws every agent's action: as a dict for a dict of observations, and else as an array `(..., agents)`.

    `cumulative` maps the observations to running totals of the probabilities, `(..., agents or 1, actions)`.
    """

    def __init__(self, layout: ObservationLayout, cumulative: Callable[[Observations], np.ndarray]) -> None:
        self._layout = layout
        self._cumulative = cumulative

    @classmethod
    def of_tables(cls, layout: ObservationLayout, tables: Sequence[np.ndarray] | np.ndarray) -> "Actor":
        """Take a table of probabilities for each agent, or one for all."""
        totals, first_rows, distinct = end_to_end(list(tables))
        return cls(layout, partial(_look_up, layout, totals, first_rows, len(totals) > len(distinct)))

    def __call__(self, observations: Observations, rng: np.random.Generator) -> dict[str, int] | np.ndarray:
        agents = self._layout.agents
        as_dict = not isinstance(observations, np.ndarray)
        shape = (len(agents),) if as_dict else self._layout.checked(observations).shape[:-1]
        actions: np.ndarray = np.zeros(shape, np.int64)
        cumulative = self._cumulative(observations)
        if cumulative.shape[-1] > 1:
            uniforms = rng.random(shape)
            for action in range(cumulative.shape[-1] - 1):
                actions += cumulative[..., action] <= uniforms
        return dict(zip(agents, actions.tolist(), strict=True)) if as_dict else actions


def end_to_end(tables: Sequence[np.ndarray], *others: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray, list[int]]:
    """Lay the agents' tables of distributions end to end. Agents that share theirs, and `others`, share the rows.

    Return the running totals `(rows, most entries)`, each agent's first row, and the agents whose tables those are.
    """
    owners: dict[tuple[int, ...], int] = {}
    owner = [owners.setdefault(tuple(map(id, own)), i) for i, own in enumerate(zip(tables, *others, strict=True))]
    distinct = list(owners.values())
    parts = [tables[agent].reshape(-1, tables[agent].shape[-1]) for agent in distinct]
    first_rows = np.cumsum([0, *map(len, parts)])
    padded = np.zeros((first_rows[-1], max(part.shape[1] for part in parts)))
    for part, first in zip(parts, first_rows, strict=False):
        padded[first : first + len(part), : part.shape[1]] = part
    return running_totals(padded), first_rows[np.searchsorted(distinct, owner)], distinct


def _look_up(
    layout: ObservationLayout, totals: np.ndarray, first_rows: np.ndarray, by_state: bool, observations: Observations
) -> np.ndarray:
    return totals.take(first_rows + layout.entries(observations) if by_state else first_rows, axis=0)
