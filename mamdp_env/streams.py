"""A seed's independent random streams, one for each purpose, so that no use of chance shifts another."""

import functools

import numpy as np

from mamdp_env.compiling import compiled

TRANSITIONS, ACTIONS, FAILURES, LOSSES, NOISE, UNIFORMS = range(6)


class HashedUniforms:
    """A stream of uniforms with the `random(out=)` of a NumPy generator, and several times its speed."""

    def __init__(self, key: np.uint64) -> None:
        self._key = key
        self._drawn = 0

    def random(self, *, out: np.ndarray) -> None:
        """Fill a contiguous array with the next uniforms."""
        compiled(_fill, splitmix, uniform)(self._key, self._drawn, out.reshape(-1))
        self._drawn += out.size


def splitmix(key: np.ndarray, counter: np.ndarray | np.uint64) -> np.ndarray:
    """Return the 64 bits at place `counter` of the SplitMix64 sequence that starts from `key`.

    Any such draw can be made alone, and many at once in SIMD lanes.
    """
    bits = key + counter * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def uniform(key: np.ndarray, counter: np.uint64) -> np.float64:
    """Return the uniform at place `counter` of the sequence that starts from `key`."""
    return np.int64(splitmix(key, counter) >> np.uint64(11)) * 2.0**-53  # the 53 bits that a double holds


def stream(seed: int, purpose: int, skip: int = 0) -> np.random.Generator:
    """Return the seed's generator for one purpose, as it stands after `skip` uniforms."""
    bits = np.random.PCG64(np.random.SeedSequence(seed, spawn_key=(purpose,)))
    return np.random.Generator(bits.advance(int(skip)))


def transition_stream(seed: int, shared_state: bool) -> np.random.Generator | HashedUniforms:
    """Return the seed's uniforms for starts and outcomes. Own trajectories take many, so theirs are hashed."""
    return stream(seed, TRANSITIONS) if shared_state else HashedUniforms(key_of(seed, TRANSITIONS))


@functools.lru_cache(maxsize=1024)
def network_keys(seed: int) -> np.ndarray:
    """Return the seed's keys for failing links, lost messages and attackers' noise, which are drawn by counter."""
    return np.array([key_of(seed, purpose) for purpose in (FAILURES, LOSSES, NOISE)])


def key_of(seed: int, purpose: int) -> np.uint64:
    """Return the seed's key for a purpose whose numbers are drawn by counter."""
    return np.random.SeedSequence(seed, spawn_key=(purpose,)).generate_state(1, np.uint64)[0]


def _fill(key: np.ndarray, first: int, uniforms: np.ndarray) -> None:
    for place in range(len(uniforms)):
        uniforms[place] = uniform(key, np.uint64(first + place))
