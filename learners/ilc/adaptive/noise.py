"""The spectrum of what does not repeat. Two trials differ by at least twice that, and quiet pairs tell it best."""

from typing import NamedTuple

import numpy as np

from learners.ilc.adaptive.spectra import TINY, chance, revised

GROWTH = 5  # the most in one trial, while a step could have made the difference


class Noise(NamedTuple):
    """Spectra `(..., modes)`."""

    level: np.ndarray
    """The one in use: the stated one, until that is refuted."""
    measured: np.ndarray
    pairs: np.ndarray
    """How many pairs of trials `measured` is worth."""


def updated_noise(
    noise: Noise, change: np.ndarray, effect: np.ndarray, worth: np.ndarray, stated: np.ndarray, least: np.ndarray
) -> Noise:
    """Add a pair of trials that is `worth` up to 1.

    `change` is half the spectrum of their unexplained difference, and `effect` is the spectrum of the step's effect.
    """
    change = np.maximum(change, least)
    limit = chance(change) * noise.measured
    pairs = noise.pairs * np.minimum(chance(change) * change / noise.measured, 1) ** 2  # less, if they were too loud
    weight = worth * np.where(pairs > 0, np.minimum(limit / change, 1) ** 2, 1)
    measured = noise.measured + weight / (pairs + weight + TINY) * (change - noise.measured)
    measured = np.where(pairs > 0, measured, change)
    pairs = pairs + weight

    level = np.where(stated > 0, revised(stated, measured, np.maximum(pairs, 1)), measured)
    level = np.minimum(level, np.maximum(GROWTH * noise.level, change - effect))
    return Noise(np.maximum(level, least), np.maximum(measured, least), pairs)
