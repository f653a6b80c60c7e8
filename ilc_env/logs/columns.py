"""A column of a log file, as numbers or times. An error names the file, the row and the column."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

MISSING = ["", "NaN", "nan", "NAN", "NA", "na", "N/A", "n/a", "#N/A", "#n/a", "NULL", "null", "None"]
LARGEST = 1e100  # the squares of anything larger overflow
NUMBER_START = r"=|[^\w#]*\d"  # or that of a formula
THOUSANDS = r"-?[1-9]\d{0,2}([.,]\d{3})+"
GROUPING = "[\xa0\u202f]" r"|,(?=(\d{3},)*\d{3}\.)|\.(?=(\d{3}\.)*\d{3},)"  # as in 1,234.5, which shows both marks
DATE_OR_CLOCK = r"\s*(\d+[-/.]\d+[-/.]\d{1,2}(T|\b)|\d+[-/.]\d+[-/.]\d{4}\b|\d+:\d\d)"
DAY = 86_400  # seconds


class Column(NamedTuple):
    """The cells below one heading. `where` gives the file and the row for an entry of their index."""

    heading: str
    cells: pd.Series
    unit: str
    decimal: str
    where: Callable[[int], str]

    def numbers(self) -> np.ndarray:
        """Return floats, with NaN for an empty cell."""
        values = self.cells
        if values.dtype.kind not in "iuf":
            text = _text(values).str.replace("−", "-").str.replace(GROUPING, "", regex=True)
            other_mark = text.str.contains("[.]" if self.decimal == "," else ",")
            if text[other_mark].str.fullmatch(THOUSANDS).all():
                self.refuse(other_mark, "may hold a decimal comma or a thousands separator; use decimal points")
            values = pd.to_numeric(text.str.replace(",", "."), errors="coerce")
            self.refuse(
                values.isna() & ~text.isin(MISSING),
                "is not a number; correct or empty it. A formula gets its value when Excel opens and saves the file",
            )
        numbers = values.to_numpy(float)
        self.refuse(abs(numbers) > LARGEST, "is not a finite number; correct or empty it")
        return numbers

    def times(self) -> np.ndarray:
        """Return numbers as they are, and durations, dates and times of day in seconds. NaN is no time."""
        if self.cells.dtype.kind == "m":
            return self.cells.dt.total_seconds().to_numpy()
        first = str(self.cells.iloc[0])
        if not re.match(DATE_OR_CLOCK, first):
            return self.numbers()

        day = "2000-01-01 " if re.match(r"\d+:", first) else ""
        dates = self.cells if self.cells.dtype.kind == "M" else day + _text(self.cells).str.replace(",", ".")
        dates = pd.to_datetime(dates, format="ISO8601", utc=True, errors="coerce")
        seconds = (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
        return np.unwrap(seconds, period=DAY) if day else seconds  # a run may pass midnight

    def refuse(self, wrong: pd.Series | np.ndarray, cause: str) -> None:
        """Raise an error that names the first of the cells in a mask, if it has any."""
        for row in self.cells.index[wrong]:
            raise ValueError(f"{self.where(row)}, column {self.heading!r}: {str(self.cells[row])!r} {cause}")


def has_numbers(cells: pd.Series) -> bool:
    """Tell a column of numbers, perhaps with some mistyped, from an empty one and from remarks and dates."""
    if cells.dtype.kind in "iuf":
        return cells.notna().any()
    text = _text(cells.iloc[:: 1 + len(cells) // 1000])
    return text.str.match(f"(?!{DATE_OR_CLOCK})({NUMBER_START})").mean() > 0.5


def has_words(cells: pd.Series) -> bool:
    """Tell whether every row has a word here, as in a column of machines."""
    return cells.dtype.kind == "O" and _text(cells).str.match(r"[^\W\d]").all()


def _text(cells: pd.Series) -> pd.Series:
    return cells.astype(str).where(cells.notna(), "").str.strip()
