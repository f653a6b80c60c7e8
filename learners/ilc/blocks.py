"""A fleet's agents, a few at a time, so that working memory does not grow with their number."""

from collections.abc import Iterator

BLOCK_FLOATS = 2**21


def agent_blocks(n_agents: int, floats_an_agent: int) -> Iterator[slice]:
    """Yield slices of the agents that each need about `BLOCK_FLOATS` numbers."""
    size = max(1, BLOCK_FLOATS // floats_an_agent)
    return (slice(start, start + size) for start in range(0, n_agents, size))
