"""A linear plant over one trial, as an operator from the whole input to the whole output."""

from collections.abc import Callable
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from ilc_env.models import identification, measured
from ilc_env.models.conversion import measured_loop, sampled_loop
from ilc_env.models.convolution import Convolution, toeplitz_matrix
from ilc_env.models.measured import Measurement
from ilc_env.models.systems import System
from ilc_env.validation import count, per_channel

MAX_LIFTED = 1_000_000
MAX_MATRIX = 5_000  # rows or columns
MAX_STATE_SAMPLES = 100_000_000


class Plant:
    """The lifted plant F, which takes a whole trial's input to its output.

    `Plant.from_system` holds a time-invariant plant as state space, at a cost that is linear in the samples.
    `Plant(matrix)` holds any linear plant, such as a time-varying one, with up to 5,000 rows and columns.

    Parameters
    ----------
    matrix : (lifted outputs, lifted inputs)
        Time-major: with the impulse response h, block `(k, m)` is `h[k - m]`, and `h[0]` is the feedthrough D.
    n_inputs, n_outputs : int
        The numbers of channels.
    dt : float, optional
        The sampling period, where it is known.

    Examples
    --------
    >>> Plant([[1, 0], [2, 3]])([1, 1])
    array([1., 5.])
    """

    shape: tuple[int, int]
    """`(lifted outputs, lifted inputs)`."""
    impulse_response: np.ndarray
    """`(lags, outputs, inputs)`, up to where it has died away. For a matrix, the mean along each block diagonal."""
    system: System | None = None
    """The discrete state space, for a plant that was given as a system."""
    time_invariant: bool
    """Whether `impulse_response` is the whole plant. It is False for a matrix."""
    feedback: bool = False
    """Whether a controller was given, so that the output follows its reference even with no input."""
    measurement: Measurement | None = None
    """For a measured or identified plant: its `response` and that response's `deviation` at each of its `hertz`."""

    def __init__(self, matrix: ArrayLike, n_inputs: int = 1, n_outputs: int = 1, dt: float | None = None) -> None:
        matrix = np.asarray(matrix)
        if matrix.ndim != 2 or matrix.dtype.kind not in "iuf":
            raise ValueError(f"matrix must be a 2-D array of real numbers, not {matrix.dtype} of shape {matrix.shape}")
        _check_matrix_size(matrix.shape)
        if not np.isfinite(matrix).all():
            raise ValueError(f"matrix: row {np.argwhere(~np.isfinite(matrix))[0, 0]} holds NaN or infinity")
        if not matrix.any():
            raise ValueError("matrix is all zero: no input reaches the output within the horizon")
        for name, channels, size in zip(("n_outputs", "n_inputs"), (n_outputs, n_inputs), matrix.shape, strict=True):
            if size % count(name, channels):
                raise ValueError(f"{name} is {channels}, which does not divide the matrix {matrix.shape}")
        matrix = matrix.astype(float)
        matrix.flags.writeable = False
        self._operator = Convolution(matrix[None], 1)  # a gain on the whole lifted signal
        blocks = matrix.reshape(len(matrix) // n_outputs, n_outputs, -1, n_inputs)
        diagonals = [blocks.diagonal(-lag, 0, 2) for lag in range(len(blocks))]
        self.impulse_response = np.array([diagonal.mean(axis=-1) for diagonal in diagonals])
        self.shape = matrix.shape
        self.time_invariant = False
        self.dt = _period(dt)

    @classmethod
    def from_system(
        cls,
        system: object,
        horizon: int,
        dt: float | None = None,
        controller: object = None,
        inject: Literal["input", "reference"] = "input",
        delay: int = 0,
    ) -> Self:
        """Lift a linear system over one trial.

        Parameters
        ----------
        system
            From python-control or `scipy.signal`, or a tuple `(A, B, C, D)` or `(numerator, denominator)`, with a row
            of the numerator for each output, or `(zeros, poles, gain, period)`. A tuple is continuous if `dt` is given
            and discrete if not; `(A, B, C, D, period)` is discrete. A `control.FRD` is fitted as by `from_response`.
        horizon : int
            The number of samples in a trial.
        dt : float, optional
            The sampling period, for which a continuous system's input is held.
        controller : optional
            Feedback on reference minus output, in any of the same forms. The loop is closed in continuous time if all
            its parts are continuous; if not, a continuous controller is sampled by Tustin's rule.
        inject : "input" or "reference"
            What the learned signal adds to.
        delay : int
            Samples of dead time before the system.

        Examples
        --------
        >>> Plant.from_system(([[0.5]], [[1.0]], [[1.0]], [[0.0]]), horizon=3).matrix
        array([[0. , 0. , 0. ],
               [1. , 0. , 0. ],
               [0.5, 1. , 0. ]])
        """
        if inject not in ("input", "reference") or (inject == "reference" and controller is None):
            raise ValueError(f"inject must be 'input', or 'reference' if there is a controller, not {inject!r}")
        check_lifted_size(count("horizon", horizon))
        if count("delay", delay, least=0) > MAX_MATRIX:
            raise ValueError(f"delay is {delay:,} samples, and the limit is {MAX_MATRIX:,}; sample more slowly")
        if hasattr(system, "omega"):
            plant = cls.from_response(**measured_loop(system, dt, controller, inject, delay), horizon=horizon)
        else:
            loop = sampled_loop(system, dt, controller, inject, delay)
            check_lifted_size(horizon * max(loop.d.shape))
            if horizon * loop.b.size > MAX_STATE_SAMPLES:
                raise ValueError(
                    f"horizon × inputs × states, dead time included, is {horizon * loop.b.size:,}, "
                    f"and the limit is {MAX_STATE_SAMPLES:,}; sample more slowly, or reduce the model"
                )
            loop.check_growth(horizon, closed=controller is not None)
            plant = cls._from_discrete(loop, horizon)
        plant.feedback = controller is not None
        return plant

    @classmethod
    def from_response(cls, hertz: ArrayLike, response: ArrayLike, horizon: int, dt: float) -> Self:
        """Fit a plant to a measured frequency response, whose noise is smoothed away.

        Parameters
        ----------
        hertz : (frequencies,)
            On any grid. Those above half the sampling rate are not used.
        response : complex (frequencies,) or (frequencies, outputs, inputs)
            From the learned input to the output, with any feedback loop closed. NaN marks a missing value.
        horizon : int
            The number of samples in a trial.
        dt : float
            The sampling period.

        Examples
        --------
        >>> hertz = np.linspace(0, 50, 200)
        >>> plant = Plant.from_response(hertz, 1 / (np.exp(2j * np.pi * hertz * 0.01) - 0.5), horizon=100, dt=0.01)
        >>> plant.impulse_response[1:4].ravel().round(3)
        array([1.  , 0.5 , 0.25])
        """
        check_lifted_size(count("horizon", horizon))
        return cls._from_measurement(measured.from_spectrum(hertz, response, horizon, _period(dt) or 1), horizon, dt)

    @classmethod
    def from_step(cls, response: ArrayLike, dt: float | None = None, horizon: int | None = None) -> Self:
        """Fit a plant to a measured response to a unit step, whose noise is smoothed away.

        Parameters
        ----------
        response : (time,), (time, outputs) or (time, outputs, inputs)
            The change of the output from rest, from the sample in which the input steps. NaN marks a missing value.
        dt : float, optional
            The sampling period.
        horizon : int, optional
            The number of samples in a trial, by default as many as were measured. After those, the output stays put.

        Examples
        --------
        >>> Plant.from_step(1 - 0.5 ** np.arange(100), dt=0.01).impulse_response[1:3].ravel().round(3)
        array([0.5 , 0.25])
        """
        measurement = measured.from_step(response, _period(dt) or 1)
        return cls._from_measurement(measurement, len(measurement.taps) if horizon is None else horizon, dt)

    @classmethod
    def identify(cls, inputs: ArrayLike, outputs: ArrayLike, dt: float | None = None) -> Self:
        """Fit a plant to two or more trials of one task, whose inputs differ, as by an `ilc_env.probe`.

        Parameters
        ----------
        inputs, outputs : (trials, time[, channels])
            In the order in which they ran, with NaN where missing. For several machines or tasks, give a list of
            `(trials, time, channels)` for each. They share one plant.
        dt : float, optional
            The sampling period.

        Examples
        --------
        >>> from ilc_env import probe
        >>> inputs = np.array([np.zeros((200, 1)), probe(200, 1.0)])
        >>> outputs = 3 * inputs + np.random.default_rng(0).normal(5, 0.01, inputs.shape)
        >>> Plant.identify(inputs, outputs).impulse_response[0].round(1)
        array([[3.]])
        """
        measurement = identification.identify(inputs, outputs, _period(dt) or 1)
        return cls._from_measurement(measurement, len(measurement.taps), dt)

    @classmethod
    def identity(cls, horizon: int, channels: int = 1) -> Self:
        """Return the plant whose output is its input, which a fleet without a plant has.

        Parameters
        ----------
        horizon, channels : int
            The numbers of samples in a trial, and of signals.

        Examples
        --------
        >>> Plant.identity(horizon=3, channels=2).shape
        (6, 6)
        """
        return cls._from_discrete(System.gain(np.eye(channels)), horizon)

    @classmethod
    def from_taps(cls, taps: np.ndarray, horizon: int, dt: float | None = None) -> Self:
        """Return the time-invariant plant with this impulse response, taken as exact.

        Parameters
        ----------
        taps : (lags, outputs, inputs)
            The response to a unit pulse in the first sample. It is zero after its last lag.
        horizon : int
        dt : float, optional

        Examples
        --------
        >>> Plant.from_taps(np.reshape([0, 2], (2, 1, 1)), horizon=3)([1, 0, 0]).round()
        array([0., 2., 0.])
        """
        check_lifted_size(count("horizon", horizon) * max(taps.shape[1:]))
        plant = cls.__new__(cls)
        plant.impulse_response = np.asarray_chkfinite(taps[:horizon], dtype=float)
        if not plant.impulse_response.any():
            raise ValueError("system: no input reaches the output within the horizon")
        plant._operator = Convolution(plant.impulse_response, horizon)
        plant.shape = (horizon * plant.n_outputs, horizon * plant.n_inputs)
        plant.time_invariant = True
        plant.dt = _period(dt)
        return plant

    @classmethod
    def _from_discrete(cls, system: System, horizon: int) -> Self:
        plant = cls.from_taps(system.impulse_response(horizon), horizon, system.dt or None)
        plant.system = system
        return plant

    @classmethod
    def _from_measurement(cls, measurement: Measurement, horizon: int, dt: float | None) -> Self:
        plant = cls.from_taps(measurement.taps, horizon, dt)
        plant.measurement = measurement
        return plant

    def check_task(self, outputs: np.ndarray) -> None:
        """Refuse a task that lies at frequencies where this plant was not measured. Other plants pass.

        Parameters
        ----------
        outputs : (time, outputs)
            The error before any learning, with NaN where missing.
        """
        if self.measurement:
            self.measurement.check_task(outputs, "measure its response there")

    @property
    def n_outputs(self) -> int:
        """The number of output channels."""
        return self.impulse_response.shape[1]

    @property
    def n_inputs(self) -> int:
        """The number of input channels."""
        return self.impulse_response.shape[2]

    @property
    def horizon(self) -> int:
        """The number of samples in a trial."""
        return self.shape[0] // self.n_outputs

    @property
    def matrix(self) -> np.ndarray:
        """F as an array of this `shape`. It is formed at each call, for up to 5,000 rows and columns."""
        if not self.time_invariant:
            return self._operator.taps[0]
        _check_matrix_size(self.shape)
        return toeplitz_matrix(self.impulse_response, self.horizon)

    def __call__(self, inputs: ArrayLike) -> np.ndarray:
        """Return the outputs `(..., lifted outputs)` for `inputs` `(..., lifted inputs)`, NaN where a NaN reaches."""
        inputs = _signal("inputs", inputs, self.shape[1])
        unknown = np.isnan(inputs)
        if not unknown.any():
            return self._apply(self._operator, inputs)
        pattern = Convolution(1.0 * (self._operator.taps != 0), self.horizon)
        outputs = self._apply(self._operator, np.where(unknown, 0.0, inputs))
        outputs[self._apply(pattern, 1.0 * unknown) > 0.5] = np.nan
        return outputs

    def adjoint(self, outputs: ArrayLike) -> np.ndarray:
        """Return Fᵀ times `outputs` `(..., lifted outputs)`, as `(..., lifted inputs)`.

        Examples
        --------
        >>> Plant([[1, 0], [2, 3]]).adjoint([1, 1])
        array([3., 3.])
        """
        return self._apply(self._operator.adjoint, _signal("outputs", outputs, self.shape[0]))

    def __repr__(self) -> str:
        return f"Plant(horizon={self.horizon}, n_inputs={self.n_inputs}, n_outputs={self.n_outputs}, dt={self.dt})"

    def _apply(self, operator: Callable[[np.ndarray], np.ndarray], signals: np.ndarray) -> np.ndarray:
        if not self.time_invariant:
            return operator(signals)
        *leading, lifted = signals.shape
        samples = operator(signals.reshape(*leading, self.horizon, lifted // self.horizon))
        return samples.reshape(*leading, self.horizon * samples.shape[-1])


def check_lifted_size(lifted: int) -> None:
    """Refuse a trial that is too long."""
    if lifted > MAX_LIFTED:
        raise ValueError(f"horizon × channels is {lifted:,}, and the limit is {MAX_LIFTED:,}; sample more slowly")


def _period(dt: float | None) -> float | None:
    return None if dt is None else per_channel("dt", dt, 1).item()


def _check_matrix_size(shape: tuple[int, ...]) -> None:
    if max(shape) > MAX_MATRIX:
        raise ValueError(
            f"a plant's matrix would have the shape {shape}, and the limit is {MAX_MATRIX:,} rows and columns; "
            "Plant.from_system needs none, and is applied as plant(inputs)"
        )


def _signal(name: str, value: ArrayLike, lifted: int) -> np.ndarray:
    signal = np.asarray(value, dtype=float)
    if signal.shape[-1:] != (lifted,):
        raise ValueError(f"{name} has the shape {signal.shape}, and the plant needs (..., {lifted})")
    return signal
