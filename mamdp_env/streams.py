"""A seed's independent random streams, one for each purpose, so that no use of chance shifts another."""

import functools

import numpy as np

from mamdp_env.hashing import HashedUniforms

TRANSITIONS, ACTIONS, FAILURES, LOSSES, NOISE, UNIFORMS = range(6)


def stream(seed: int, purpose: int, skip: int = 0) -> np.random.Generator:
    """Return the seed's generator for one purpose, as it stands after `skip` uniforms."""
    bits = np.random.PCG64(np.random.SeedSequence(seed, spawn_key=(purpose,)))
    return np.random.Generator(bits.advance(int(skip)))


def transition_stream(seed: int, shared_state: bool) -> np.random.Generator | HashedUniforms:
    """Return the seed's uniforms for starts and outcomes. Own trajectories take many, so theirs are hashed."""
    return stream(seed, TRANSITIONS) if shared_state else HashedUniforms(_key(seed, TRANSITIONS))


@functools.lru_cache(maxsize=1024)
def network_keys(seed: int) -> np.ndarray:
    """Return the seed's keys for failing links, lost messages and attackers' noise, which are drawn by counter."""
    return np.array([_key(seed, purpose) for purpose in (FAILURES, LOSSES, NOISE)])


def _key(seed: int, purpose: int) -> np.uint64:
    return np.random.SeedSequence(seed, spawn_key=(purpose,)).generate_state(1, np.uint64)[0]
