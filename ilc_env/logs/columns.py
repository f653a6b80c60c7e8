"""A column of a log file, as numbers, times or labels. An error names the file, the row and the column."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ilc_env.logs.headings import key, tidy

MISSING = ["", "NaN", "nan", "NAN", "NA", "na", "N/A", "n/a", "#N/A", "#n/a", "NULL", "null", "None"]
LARGEST = 1e100  # the squares of anything larger overflow
PLAIN_NUMBER = r"[-+−\d.,eE]*\d"
NUMBER_START = r"[^\w#]*\d"
THOUSANDS = r"-?[1-9]\d{0,2}([.,]\d{3})+"
DATE_OR_CLOCK = r"\s*(\d+[-/.]\d+[-/.]\d{1,2}(T|\b)|\d+[-/.]\d+[-/.]\d{4}\b|\d+:\d\d)"
NO_SIGNAL = r"(comment|remark|note)s?|time[ _]?stamp|date[ _]?(time)?|wall[ _]?clock|index|unnamed: \d+"
DAY = 86_400  # seconds


@dataclass(frozen=True)
class Column:
    """The cells below one heading. `where` gives the file and the row for an entry of their index."""

    heading: str
    cells: pd.Series
    unit: str
    decimal: str
    where: Callable[[int], str]

    def is_signal(self) -> bool:
        """Tell a column of numbers, perhaps with some mistyped, from an empty one and from remarks and dates."""
        filled = self.cells.dropna()
        if filled.empty or filled.dtype == "category" or re.fullmatch(NO_SIGNAL, key(self.heading)):
            return False
        if filled.dtype.kind in "iuf":
            return True
        text = _text(filled.iloc[:: 1 + len(filled) // 1000])
        text = text[~text.isin(MISSING)]
        if 2 * len(filled) < len(self.cells):  # a few remarks, such as "2nd try", may well start with a digit
            return text.str.fullmatch(PLAIN_NUMBER).mean() > 0.5
        return (text.str.match(NUMBER_START) & ~text.str.match(DATE_OR_CLOCK)).mean() > 0.5

    def has_names(self) -> bool:
        """Tell whether every row has a word here, and not all the same one, as in a column of machines."""
        if self.cells.dtype.kind != "O" or self.cells.hasnans or re.fullmatch(NO_SIGNAL, key(self.heading)):
            return False
        return self.cells.nunique() > 1 and not re.match(NUMBER_START, str(self.cells.iloc[0]))

    def numbers(self) -> np.ndarray:
        """Return floats, with NaN for an empty cell."""
        values = self.cells
        if values.dtype.kind not in "iuf":
            text = _without_grouping(_text(values).str.replace("−", "-"))
            commas = text.str.contains(",")
            points = text.str.contains(r"\.")
            other_mark = points if self.decimal == "," else commas
            if text[other_mark].str.fullmatch(THOUSANDS).all():
                self._refuse(other_mark, "may hold a decimal comma or a thousands separator; use decimal points")
            self._refuse(points & commas.any(), "has a point, in a column with decimal commas; use one of the two")
            values = pd.to_numeric(text.str.replace(",", "."), errors="coerce")
            self._refuse(values.isna() & ~text.isin(MISSING), "is not a number; correct or empty it")
        numbers = values.to_numpy(dtype=float, na_value=np.nan)
        self._refuse(np.abs(numbers) > LARGEST, "is not a finite number; correct or empty it")
        return numbers

    def times(self) -> np.ndarray:
        """Return numbers as they are, and durations, dates and times of day in seconds."""
        if self.cells.dtype.kind == "m":
            return self.cells.dt.total_seconds().to_numpy()
        if self.cells.dtype.kind == "M":
            return _epoch_seconds(self.cells)
        first = _text(self.cells.dropna().head(1))
        if not first.str.match(DATE_OR_CLOCK).any():
            return self.numbers()

        day = "2000-01-01 " if first.str.match(r"\d+:").any() else ""
        seconds = _epoch_seconds(day + _text(self.cells).str.replace(",", "."))
        self._refuse(np.isnan(seconds), "is no ISO date; write it as 2026-03-02 09:15:00.25, or in seconds")
        if day:  # a run may pass midnight, so the day begins after the log's longest pause
            moments = np.sort(seconds)
            pauses = np.diff(moments, prepend=moments[-1] - DAY)
            return seconds + DAY * (seconds < moments[pauses.argmax()])
        return seconds

    def labels(self) -> pd.Categorical:
        """Return names, tidied, with an empty string for an empty cell."""
        codes, spellings = pd.factorize(self.cells)
        names = pd.Categorical([*(tidy(str(name)) for name in spellings), ""])
        return names[codes]  # an empty cell has the code -1

    def _refuse(self, wrong: pd.Series | np.ndarray, cause: str) -> None:
        if wrong.any():
            row = self.cells.index[wrong.argmax()]
            raise ValueError(f"{self.where(row)}, column {self.heading!r}: {str(self.cells[row])!r} {cause}")


def _epoch_seconds(dates: pd.Series) -> np.ndarray:
    dates = pd.to_datetime(dates, format="ISO8601", utc=True, errors="coerce")
    return (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()


def _without_grouping(text: pd.Series) -> pd.Series:
    """Take out the marks between thousands, where a number such as 1,234.5 shows which those are."""
    for mark, decimal in (",.", ".,"):
        grouped = text.str.fullmatch(rf"-?\d{{1,3}}([{mark}]\d{{3}})+([{decimal}]\d+)?")
        if text[grouped].str.contains(decimal, regex=False).any():
            return text.mask(grouped, text.str.replace(mark, ""))
    return text.str.replace("[\xa0\u202f]", "", regex=True)


def _text(cells: pd.Series) -> pd.Series:
    return cells.astype(object).where(cells.notna(), "").astype(str).str.strip()
