"""A linear plant over one trial, as one matrix."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from ilc_env.variances import count, per_channel

MAX_LIFTED = 5_000


@dataclass(frozen=True, eq=False)
class Plant:
    """The lifted matrix F `(lifted outputs, lifted inputs)`, which takes a whole trial's input to its output.

    F is time-major: with the impulse response h, block `(k, m)` is `h[k - m]`, and `h[0]` is the feedthrough D.
    `n_inputs` and `n_outputs` count the channels, and `dt` is the sampling period, where it is known.

    >>> Plant.from_system(([[0.5]], [[1.0]], [[1.0]], [[0.0]]), horizon=3).matrix
    array([[0. , 0. , 0. ],
           [1. , 0. , 0. ],
           [0.5, 1. , 0. ]])
    """

    matrix: np.ndarray = field(repr=False)
    n_inputs: int = 1
    n_outputs: int = 1
    dt: float | None = None

    def __post_init__(self) -> None:
        matrix = np.asarray(self.matrix)
        if matrix.ndim != 2 or matrix.dtype.kind not in "iuf":
            raise ValueError(f"matrix must be a 2-D array of real numbers, not {matrix.dtype} of shape {matrix.shape}")
        _check_size(max(matrix.shape))
        if not np.isfinite(matrix).all():
            raise ValueError(f"matrix: row {np.argwhere(~np.isfinite(matrix))[0, 0]} holds NaN or infinity")
        if not matrix.any():
            raise ValueError("matrix is all zero: no input reaches the output within the horizon")
        for name, size in zip(("n_outputs", "n_inputs"), matrix.shape, strict=True):
            if size % count(name, getattr(self, name)):
                raise ValueError(f"{name} is {getattr(self, name)}, which does not divide the matrix {matrix.shape}")
        if self.dt is not None:
            per_channel("dt", self.dt, 1)
        object.__setattr__(self, "matrix", matrix.astype(float))
        self.matrix.flags.writeable = False

    @classmethod
    def from_system(
        cls,
        system: Any,
        horizon: int,
        dt: float | None = None,
        controller: Any = None,
        inject: Literal["input", "reference"] = "input",
        delay: int = 0,
    ) -> "Plant":
        """Lift a linear system over `horizon` samples.

        `system` and `controller` come from python-control or `scipy.signal`, or are tuples `(A, B, C, D)` or
        `(numerator, denominator)`. A tuple is continuous if `dt` is given and discrete if not; `(A, B, C, D, dt)` is
        discrete. A continuous system's input is held for `dt`. `delay` puts that many samples of dead time before it.

        The `controller` acts on reference minus output, and the learned signal adds to the plant's `"input"` or to
        the `"reference"`. A loop is closed in continuous time if all its parts are continuous; if not, a continuous
        controller is sampled by Tustin's rule.
        """
        from ilc_env.systems import sampled_loop  # scipy.signal takes half a second to import

        if inject not in ("input", "reference") or (inject == "reference" and controller is None):
            raise ValueError(f"inject must be 'input', or 'reference' if there is a controller, not {inject!r}")
        _check_size(max(count("horizon", horizon), count("delay", delay, low=0)))
        loop = sampled_loop(system, dt, controller, inject, delay)
        n_outputs, n_inputs = loop.d.shape
        _check_size(horizon * max(n_outputs, n_inputs))
        response = loop.impulse_response(horizon, closed=controller is not None)
        blocks = np.zeros((horizon, n_outputs, horizon, n_inputs))
        for start in range(horizon):
            blocks[start:, :, start] = response[: horizon - start]
        return cls(blocks.reshape(horizon * n_outputs, -1), n_inputs, n_outputs, loop.dt or None)

    @property
    def horizon(self) -> int:
        """The number of samples in a trial."""
        return len(self.matrix) // self.n_outputs

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """Return the outputs `(..., lifted outputs)` for `inputs` `(..., lifted inputs)`, NaN where a NaN reaches."""
        unknown = np.isnan(inputs)
        outputs = np.where(unknown, 0.0, inputs) @ self.matrix.T
        if unknown.any():
            outputs[unknown @ np.abs(self.matrix.T) > 0] = np.nan
        return outputs


def _check_size(lifted: int) -> None:
    if lifted > MAX_LIFTED:
        raise ValueError(f"horizon × channels is {lifted:,}, and the limit is {MAX_LIFTED:,}; sample more slowly")
