"""A seed's independent random streams, one for each purpose, so that no use of chance shifts another."""

import functools

import numpy as np

TRANSITIONS, ACTIONS, FAILURES, LOSSES, NOISE, UNIFORMS = range(6)


def stream(seed: int, purpose: int, skip: int = 0) -> np.random.Generator:
    """Return the seed's generator for one purpose, as it stands after `skip` uniforms."""
    bits = np.random.PCG64(np.random.SeedSequence(seed, spawn_key=(purpose,)))
    return np.random.Generator(bits.advance(int(skip)))


@functools.lru_cache(maxsize=1024)
def network_keys(seed: int) -> np.ndarray:
    """Return the seed's keys for failing links, lost messages and attackers' noise, which are drawn by counter."""
    sequences = [np.random.SeedSequence(seed, spawn_key=(purpose,)) for purpose in (FAILURES, LOSSES, NOISE)]
    return np.concatenate([sequence.generate_state(1, np.uint64) for sequence in sequences])
