"""A seed's independent random streams, one for each purpose, so that no use of chance shifts another."""

import numpy as np

TRANSITIONS, ACTIONS, FAILURES, LOSSES = range(4)


def stream(seed: int | None, purpose: int, skip: int = 0) -> np.random.Generator:
    """Return the seed's generator for one purpose, as it stands after `skip` uniforms."""
    bits = np.random.PCG64(np.random.SeedSequence(seed, spawn_key=(purpose,)))
    return np.random.Generator(bits.advance(skip))
