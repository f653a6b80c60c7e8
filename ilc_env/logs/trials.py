"""A fleet's logged trials, as arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ilc_env.plant import Plant
from ilc_env.statistics import mean


@dataclass(frozen=True, eq=False)
class Trials:
    """A fleet's logged trials, as `read_trials` returns them.

    Signals are `(agent, trial, time, channel)`, with NaN where a sample is missing.

    Examples
    --------
    >>> errors = np.zeros((2, 3, 100, 1))
    >>> Trials(["north", "south"], [1, 2, 3], 0.02 * np.arange(100), errors, None, ["y"], [])
    Trials(2 machines, 3 trials, 100 samples, outputs=['y'], inputs=[])
    """

    agents: list[str]
    """The machines' names."""
    numbers: list[int]
    """The number that the log gives to each trial."""
    time: np.ndarray
    """The time of each sample within a trial."""
    outputs: np.ndarray
    """Measured minus desired, with NaN also where `faults` has the sample."""
    inputs: np.ndarray | None
    """The learned inputs that were applied, or None if the log has none."""
    output_names: list[str]
    input_names: list[str]
    reference_names: Sequence[str] = ()
    unused_names: Sequence[str] = ()
    """The columns of numbers that were given no role."""
    time_name: str = "time"
    separator: str = ","
    decimal: str = "."
    measured: np.ndarray | None = None
    """The outputs as they were logged, faults included, before any reference was subtracted."""
    reference: np.ndarray | None = None
    """What was subtracted from them, or None."""
    time_unit: str = ""
    """The unit that the log states for the time, if any."""
    faults: Mapping[str, np.ndarray] = field(default_factory=dict)
    """For each kind of fault that `screen` found, a mask of the outputs that were left out for it."""

    def __repr__(self) -> str:
        sizes = f"{len(self.agents)} machines, {len(self.numbers)} trials, {len(self.time)} samples"
        return f"Trials({sizes}, outputs={self.output_names}, inputs={self.input_names})"

    @cached_property
    def ran(self) -> np.ndarray:
        """Whether each machine has any sample of each trial, `(agent, trial)`."""
        return ~np.isnan(self.outputs).all(axis=(2, 3))

    @cached_property
    def driven(self) -> bool:
        """Whether any input other than zero was applied."""
        return self.inputs is not None and bool(np.any(np.abs(self.inputs) > 0))

    @cached_property
    def tasks(self) -> np.ndarray:
        """The task of each run, `(agent, trial)`: 0 for a machine's present reference, -1 for the one before, ..."""
        changes = np.zeros(self.ran.shape, dtype=int)
        for agent, references in enumerate(() if self.reference is None else self.reference):
            known = np.full(references.shape[1:], np.nan)
            for trial, reference in enumerate(references):
                changes[agent, trial] = self.ran[agent, trial] and _differs(reference, known)
                if changes[agent, trial]:
                    known = reference
                elif self.ran[agent, trial]:
                    known = np.where(np.isnan(known), reference, known)
        so_far = np.cumsum(changes, axis=1)
        return so_far - so_far[:, -1:]

    def by_task(self) -> list["Trials"]:
        """Split the trials where a machine's reference changes.

        Returns
        -------
        list of Trials
            The oldest task first. The last holds each machine's runs under its present reference. Call a team's
            `new_task` between two of them.
        """
        if not self.tasks.any():
            return [self]
        return [self.select((self.tasks == task) & self.ran) for task in range(self.tasks.min(), 1)]

    def select(self, runs: np.ndarray) -> "Trials":
        """Return only the runs that a mask `(agent, trial)` picks, and only the trials that have one of them."""
        kept = np.flatnonzero(runs.any(axis=0))
        signals = {name: getattr(self, name) for name in ("outputs", "inputs", "measured", "reference")}
        signals = {name: signal[:, kept] for name, signal in signals.items() if signal is not None}
        signals["outputs"][~runs[:, kept]] = np.nan
        faults = {name: mask[:, kept] for name, mask in self.faults.items()}
        return replace(self, numbers=[self.numbers[trial] for trial in kept], faults=faults, **signals)

    def without(self, mask: np.ndarray) -> "Trials":
        """Return a copy with no outputs where a mask `(agent,)`, `(agent, trial)` or of their own shape is true."""
        outputs = self.outputs.copy()
        outputs[mask] = np.nan
        return replace(self, outputs=outputs)

    def response(self, plant: Plant | None) -> np.ndarray:
        """Return the model's response Fu to the logged inputs, in the shape of `outputs`."""
        if plant is not None:
            self.check_sizes(plant)
        if self.inputs is None or not self.driven:
            return np.zeros(self.outputs.shape)
        if plant is None:
            raise ValueError("the trials hold inputs, whose effect only a model can tell: supply the plant")
        return plant(self.inputs.reshape(*self.ran.shape, -1)).reshape(self.outputs.shape)

    def check_sizes(self, plant: Plant) -> None:
        """Refuse a plant that does not fit these signals."""
        logged = self.outputs.shape[2:]
        if (plant.horizon, plant.n_outputs) != logged:
            raise ValueError(
                f"plant has (samples, outputs) {plant.horizon, plant.n_outputs}, but the trials have {logged}; "
                "change its horizon, or name the log's outputs"
            )
        if self.inputs is None or not self.driven:
            return
        logged = self.inputs.shape[2:]
        if (plant.shape[1] // plant.n_inputs, plant.n_inputs) != logged:
            raise ValueError(f"plant has {plant.n_inputs} input(s), but the trials have {logged}; name them")


def _differs(reference: np.ndarray, known: np.ndarray) -> bool:
    """Tell another reference `(time, channel)` from the same one, logged with rounding, noise or a few bad cells."""
    change = reference - known
    if not np.any(np.abs(change) > 0):
        return False
    size = np.sqrt(mean((known - mean(known, axis=0)) ** 2, axis=0))
    # Noise, rounding and bad cells change at random from one sample to the next, and a new move does not.
    power = mean(change**2, axis=0)
    smooth = mean(change[1:] * change[:-1], axis=0) > 0.7 * power
    return bool(np.any(smooth & (power > (1e-4 * size) ** 2)))


def run_lengths(known: np.ndarray) -> np.ndarray:
    """Return how many samples each run has up to its last known one, from a mask `(..., time)`."""
    return np.max(known * np.arange(1, known.shape[-1] + 1), axis=-1)
