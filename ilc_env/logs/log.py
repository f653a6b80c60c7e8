"""All files that match a pattern, as one table with a machine and a trial on each row."""

import glob
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from os.path import isfile

import numpy as np

from ilc_env.logs.columns import has_words
from ilc_env.logs.headings import tidy
from ilc_env.logs.parts import read_parts
from ilc_env.logs.tables import Table

SIGNAL = r"^(?!((comment|remark|note)s?|time[ _]?stamp|date[ _]?(time)?|wall[ _]?clock|index|(unnamed: |level_)\d+)$)"


class Log(Table):
    """A fleet's rows. `keys` names the columns of the agent, the trial and the time, and `others` has the rest.

    `notes` gathers, under a sentence on what reading did, the places where it did so.
    """

    def __init__(self, pattern: str, keys: Mapping[str, str]) -> None:
        self.keys = keys
        self.notes: dict[str, list[str]] = defaultdict(list)
        labels = keys["agent"], keys["trial"]
        optional = "agent", "none"  # one machine needs no name
        needed = {role: name for role, name in keys.items() if f"{{{role}}}" not in pattern and name not in optional}
        left_out = self.notes["Not read"]
        found = [(part, match) for match in _files(pattern) for part in read_parts(match[0], needed, labels, left_out)]
        parts, self._matches = zip(*found, strict=True)
        super().__init__(parts, labels)
        others = self.cells.drop(columns=keys.values(), errors="ignore")
        self.others = others.filter(regex=SIGNAL).rename(columns=self.headings)

    def labels(self, role: str) -> tuple[np.ndarray, list[str]]:
        """Return each row's index among the labels of the agent or the trial, and those labels."""
        name = self.keys[role]
        if role in self._matches[0].groupdict():
            return self.part_of(self.cells.index), [tidy(match[role]) for match in self._matches]
        if name in self.cells:
            codes, labels = self.cells[name].factorize()
            self.refuse(codes < 0, f"the {role} is empty; fill it in on every row")
            return codes, [tidy(str(label)) for label in labels]
        for other, cells in self.others.items():
            if name != "none" and has_words(cells) and cells.nunique() > 1:
                raise ValueError(
                    f"the log has no column 'agent'. If {other!r} names the machines, "
                    "give it with --agent NAME; for a log of one machine, say --agent none"
                )
        return np.zeros(len(self.cells), dtype=int), ["machine"]

    def refuse(self, rows: np.ndarray, cause: str) -> None:
        """Raise an error that names the first of these rows, given by number or as a mask, if there are any."""
        for line in self.cells.index[rows]:
            raise ValueError(f"{self.where(line)}: {cause}")


def _files(pattern: str) -> Iterator[re.Match[str]]:
    """Yield each file's name, with the agent and the trial that it gives as groups."""
    names = glob.glob(re.sub(r"\{(agent|trial)\}", "*", glob.escape(pattern)))  # noqa: PTH207
    if not any(map(isfile, names)):
        raise FileNotFoundError(
            f"no file matches {pattern}; name a folder's files as in 'logs/{{agent}}_{{trial}}.csv'"
        )

    expression = re.escape(pattern)
    for role, label in {"agent": ".+?", "trial": r"\d+"}.items():
        field = rf"\{{{role}\}}"
        expression = expression.replace(field, f"(?P<{role}>{label})", 1).replace(field, f"(?P={role})")
    for name in sorted(names):
        if not (match := re.fullmatch(expression, name)):
            raise ValueError(f"{name} nearly fits {pattern}, where a trial is a number; rename or move it")
        yield match
