"""Work in blocks, so that the working memory does not grow with the fleet."""

MAX_FLOATS = 2**21


def block_slices(count: int, floats_each: int) -> list[slice]:
    """Return slices of `count` items that each need about `MAX_FLOATS` numbers."""
    size = max(1, MAX_FLOATS // max(1, floats_each))
    return [slice(start, start + size) for start in range(0, count, size)]
