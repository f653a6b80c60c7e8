"""The inputs that keep below a bandwidth, or that begin and end at rest."""

import numpy as np
from scipy import fft

from ilc_env.models.plant import Plant
from ilc_env.validation import per_channel

RAMP = 0.02  # of a trial
FADING = 0.015  # of a trial, over which the damping falls to a tenth


class Shape:
    """The orthogonal projection on the allowed changes from rest.

    With a `bandwidth` those are the cosines below it or, if `at_rest`, the sines. With none they are the inputs that
    rise from 0 along a ramp, and fall back along another.

    A kick in the first sample would only move to the end of the ramp. So early steps also have a cost, `damping` times
    the plant's largest squared gain, which fades out. It slows the learning there, and does not change where that ends.
    """

    def __init__(self, plant: Plant, bandwidth: float | None, at_rest: bool) -> None:
        self._signals = -1, plant.horizon, plant.n_inputs
        self._at_rest = at_rest
        self.damping = at_rest * 0.1 ** np.linspace(0, 1 / FADING, plant.shape[1])
        self.half_waves = 0
        if bandwidth is not None:
            duration = (plant.dt or 1) * (plant.horizon - 1)
            hertz = per_channel("bandwidth", bandwidth, 1, low=1 / duration, high=0.5 / (plant.dt or 1))
            self.half_waves = int(2 * duration * hertz.item())

    def __call__(self, changes: np.ndarray) -> np.ndarray:
        """Return the allowed changes that are nearest to these, both `(agents, lifted inputs)`."""
        samples = changes.reshape(self._signals).mT.copy()
        horizon = samples.shape[-1]
        if not self.half_waves:
            ramp = np.arange(2 + RAMP * horizon)
            for end in (samples[..., : len(ramp)], samples[..., : -len(ramp) - 1 : -1]):
                end[:] = end @ ramp[:, None] * ramp / (ramp @ ramp)
        elif self._at_rest:
            samples[..., 1:-1] = fft.idst(fft.dst(samples[..., 1:-1], 1)[..., : self.half_waves], 1, horizon - 2)
            samples[..., [0, -1]] = 0
        else:
            samples = fft.idct(fft.dct(samples)[..., : self.half_waves + 1], n=horizon)
        return samples.mT.reshape(changes.shape)
