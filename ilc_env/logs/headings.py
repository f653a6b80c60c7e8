"""A column's heading: a name in any letter case, and perhaps a unit in brackets."""

import re
from functools import lru_cache
from unicodedata import normalize

UNIT = re.compile(r"\s*[(\[]([^()\[\]]*[^()\[\]\d])[)\]]$")


@lru_cache
def key(heading: str) -> str:
    """Return a heading without its letter case, its padding and its unit."""
    return UNIT.sub("", tidy(heading).lstrip("#% ")).casefold()


@lru_cache
def unit(heading: str) -> str:
    """Return the unit in brackets that ends a heading, or an empty string."""
    match = UNIT.search(heading)
    return normalize("NFKC", match[1]) if match else ""


@lru_cache
def tidy(name: str) -> str:
    """Even out spaces, invisible padding and the spelling of accents, so that what looks like one name is one."""
    visible = re.sub("[\0\u200b]", "", normalize("NFC", name))
    return " ".join(visible.split())
