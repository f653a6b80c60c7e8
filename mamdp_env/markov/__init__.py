"""Markov chains as sparse matrices, for the problems and the oracles alike."""

from mamdp_env.markov.paths import (
    AbsorbingChain,
    closed_classes,
    long_run_frequencies,
    reachable,
    restarting,
    stationary,
)

__all__ = ["AbsorbingChain", "closed_classes", "long_run_frequencies", "reachable", "restarting", "stationary"]
