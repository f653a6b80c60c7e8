"""What a learner needs to keep a table over the things that each agent can see."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

import numpy as np

from mamdp_env.briefing import Briefing


class Lookup(Protocol):
    """Numbers each agent's distinct feature vectors from 0. Such a number is a *row*."""

    @property
    def table_rows(self) -> list[np.ndarray]:
        """For each agent, the row of each entry of its policy's table, in that table's shape less the actions."""

    def rows(self, features: np.ndarray) -> np.ndarray:
        """Return the rows `(..., agents)`, or `(..., 1)` on a shared state, of what `briefing.features` gives."""


@dataclass(frozen=True, eq=False, kw_only=True)
class TableBriefing(Briefing):
    """The briefing of our own environments, whose observations are few enough to be numbered."""

    lookup: Lookup = field(repr=False)

    @classmethod
    def of(cls, briefing: Briefing, **changes: Any) -> Self:
        """Return a problem's briefing with what its environment adds."""
        settings = {setting.name: getattr(briefing, setting.name) for setting in dataclasses.fields(briefing)}
        return cls(**settings | changes)
