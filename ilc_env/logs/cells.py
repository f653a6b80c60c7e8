"""The cells of a column as numbers, times or names. An error names the file, the row and the column."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from ilc_env.logs.headings import key, tidy

MISSING = ["", "NaN", "nan", "NAN", "NA", "na", "N/A", "n/a", "#N/A", "#n/a", "NULL", "null", "None"]
LARGEST = 1e100  # the squares of anything larger overflow
NUMBER_START = r"[^\w#]*\d"
DATE_OR_CLOCK = r"\s*(\d+[-/.]\d+[-/.]\d{1,2}(T|\b)|\d+[-/.]\d+[-/.]\d{4}\b|\d+:\d\d)"
NO_SIGNAL = re.compile(r"(comment|remark|note)s?|time[ _]?stamp|date[ _]?(time)?|wall[ _]?clock|index|unnamed: \d+")
DAY = pd.Timedelta(days=1)
THOUSANDS = r"-?[1-9]\d{0,2}([.,]\d{3})+"


def is_signal(column: pd.Series) -> bool:
    """Tell a column of numbers, perhaps with some mistyped, from an empty one and from remarks and dates."""
    cells = column.dropna()
    if cells.empty or NO_SIGNAL.fullmatch(key(str(column.name))) or isinstance(column.dtype, pd.CategoricalDtype):
        return False
    if column.dtype.kind in "iuf":
        return True
    text = cells.iloc[:: 1 + len(cells) // 1000].astype(str).str.strip()
    text = text[~text.isin(MISSING)]
    if 2 * len(cells) < len(column):  # a few remarks, such as "2nd try", may well start with a digit
        return text.str.fullmatch(r"[-+−\d.,eE]*\d").mean() > 0.5
    return (text.str.match(NUMBER_START) & ~text.str.match(DATE_OR_CLOCK)).mean() > 0.5


def numbers(path: Path, column: pd.Series, decimal: str) -> np.ndarray:
    """Return a column as floats, with NaN for an empty cell. `decimal` is the mark that the file is seen to use."""
    values = column
    if column.dtype.kind not in "iuf":
        text = _without_grouping(_text(column).str.replace("−", "-"))
        commas = text.str.contains(",", regex=False)
        points = text.str.contains(".", regex=False)
        marked = points if decimal == "," else commas
        if marked.any() and text[marked].str.fullmatch(THOUSANDS).all():
            _refuse(path, column, marked, "may hold a decimal comma or a thousands separator; use decimal points")
        if commas.any():
            _refuse(path, column, points, "has a point, in a column with decimal commas; use one of the two")
        values = pd.to_numeric(text.str.replace(",", "."), errors="coerce")
        _refuse(path, column, values.isna() & ~text.isin(MISSING), "is not a number; correct or empty it")
    _refuse(path, column, values.abs() > LARGEST, "is not a finite number; correct or empty it")
    return values.to_numpy(dtype=float, na_value=np.nan)


def times(path: Path, column: pd.Series, decimal: str) -> np.ndarray:
    """Return a column of numbers as it is, and one of dates or of times of day in seconds."""
    if column.dtype.kind == "m":
        return column.dt.total_seconds().to_numpy()
    if column.dtype.kind != "M":
        first = _text(column.dropna().head(1))
        if not first.str.match(DATE_OR_CLOCK).any():
            return numbers(path, column, decimal)
        text = _text(column).str.replace(",", ".")
        times_of_day = first.str.match(r"\d+:").any()
        if times_of_day:
            text = "2000-01-01 " + text
        dates = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
        _refuse(path, column, dates.isna(), "is no ISO date; write it as 2026-03-02 09:15:00.25, or in seconds")
        if times_of_day:  # a run may pass midnight, so the day begins after the log's longest pause
            moments = dates.sort_values()
            pauses = moments.diff().fillna(moments.iloc[0] + DAY - moments.iloc[-1])
            dates = dates.mask(dates < moments[pauses.idxmax()], dates + DAY)
        column = dates
    return (pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()


def labels(column: pd.Series) -> pd.Categorical:
    """Return a column of names, tidied, with an empty string for an empty cell."""
    codes, spellings = pd.factorize(column)
    names = pd.Categorical([*(tidy(str(name)) for name in spellings), ""])
    return names[codes]  # an empty cell has the code -1


def _without_grouping(text: pd.Series) -> pd.Series:
    """Take out the marks between thousands, where a number such as 1,234.5 shows which those are."""
    for mark, decimal in (",.", ".,"):
        grouped = text.str.fullmatch(rf"-?\d{{1,3}}([{mark}]\d{{3}})+([{decimal}]\d+)?")
        if text[grouped].str.contains(decimal, regex=False).any():
            return text.mask(grouped, text.str.replace(mark, ""))
    return text.str.replace("[\xa0\u202f]", "", regex=True)


def _text(column: pd.Series) -> pd.Series:
    return column.astype(object).where(column.notna(), "").astype(str).str.strip()


def _refuse(path: Path, column: pd.Series, wrong: pd.Series, cause: str) -> None:
    if wrong.any():
        row = wrong.idxmax()
        raise ValueError(f"{path}, row {row}, column {column.name!r}: {str(column[row])!r} {cause}")
