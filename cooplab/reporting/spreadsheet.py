"""Text that a spreadsheet leaves as it is."""

import re

# A spreadsheet keeps a short whole number as it is, and text that starts with a letter...
_KEPT = re.compile(r"[^\W\d].*|0|[1-9]\d{0,10}|", re.DOTALL)
# ...unless it, or pandas, reads that text as a truth value, a missing or infinite number, or a date.
_CONVERTED = re.compile(
    r"true|false|na|n/a|nan|null|none|inf|infinity"
    r"|(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|nov(ember)?"
    r"|dec(ember)?)[-/.,\s]*\d[-/.,:\s\d]*",
    re.IGNORECASE,
)


def spreadsheet_text(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would turn into a formula, a date, a truth value or a number.

    >>> [spreadsheet_text(cell) for cell in ("north", "MAR1", "TRUE", "=A1", "007", "7", -1.5)]
    ['north', "'MAR1", "'TRUE", "'=A1", "'007", '7', -1.5]
    """
    if isinstance(cell, str) and (not _KEPT.fullmatch(cell) or _CONVERTED.fullmatch(cell.strip())):
        return f"'{cell}"
    return cell
