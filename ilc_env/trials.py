"""A fleet's logged trials, as arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ilc_env.models.plant import Plant
from ilc_env.statistics import filled, mean

LEAST_SAMPLES = 21  # a shorter run does not show what is ordinary for it, and is not judged
MAX_NAMES = 10  # in a sentence
MAX_PLACES = 4  # that a note names
LEAST_CHANGE = 1e-4  # of a reference's standard deviation, for a new task


@dataclass(frozen=True, eq=False)
class Trials:
    """A fleet's logged trials, as `read_trials` returns them. NaN marks a missing sample.

    Parameters
    ----------
    agents
        The machines' names.
    numbers
        The number that the log gives to each trial.
    time : (time,)
        The time of each sample within a trial.
    outputs : (agent, trial, time, output)
        Measured minus desired, with NaN also where `faults` has the sample.
    inputs : (agent, trial, time, input) or None
        The learned inputs that were applied, or None if the log has none.
    output_names, input_names, reference_names
        The headings of these columns.
    unused_names
        The columns of numbers that were given no role.
    time_name, time_unit
        The heading of the time, and the unit that the log states for it, if any.
    separator, decimal
        What the log has between its cells, and as its decimal mark.
    measured : (agent, trial, time, output), optional
        The outputs as they were logged, faults included, before any reference was subtracted.
    reference : (agent, trial, time, output), optional
        What was subtracted from them.
    faults
        For each kind of fault that `screen` found, a mask of the outputs that were left out for it.
    notes
        Plain sentences on all that reading and screening changed or left out.

    Examples
    --------
    >>> errors = np.zeros((2, 3, 100, 1))
    >>> Trials(["north", "south"], [1, 2, 3], 0.02 * np.arange(100), errors, None, ["y"], [])
    Trials(2 machines, 3 trials, 100 samples, outputs=['y'], inputs=[])
    """

    agents: list[str]
    numbers: list[int]
    time: np.ndarray
    outputs: np.ndarray
    inputs: np.ndarray | None
    output_names: list[str]
    input_names: list[str]
    reference_names: Sequence[str] = ()
    unused_names: Sequence[str] = ()
    time_name: str = "time"
    separator: str = ","
    decimal: str = "."
    measured: np.ndarray | None = None
    reference: np.ndarray | None = None
    time_unit: str = ""
    faults: Mapping[str, np.ndarray] = field(default_factory=dict)
    notes: Sequence[str] = ()

    def __repr__(self) -> str:
        sizes = f"{len(self.agents)} machines, {len(self.numbers)} trials, {len(self.time)} samples"
        return f"Trials({sizes}, outputs={self.output_names}, inputs={self.input_names})"

    @property
    def readings(self) -> np.ndarray:
        """What the sensors read, `(agent, trial, time, output)`: `measured` or, without it, `outputs`."""
        return self.outputs if self.measured is None else self.measured

    @cached_property
    def ran(self) -> np.ndarray:
        """Whether each machine has any sample of each trial, `(agent, trial)`."""
        return ~np.isnan(self.outputs).all(axis=(2, 3))

    @property
    def first_runs(self) -> tuple[np.ndarray, np.ndarray]:
        """The index that picks each machine's first run from a signal."""
        return np.arange(len(self.ran)), self.ran.argmax(axis=1)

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
            for trial in np.flatnonzero(self.ran[agent]):
                reference = references[trial]
                changes[agent, trial] = differs(reference, known)
                known = reference if changes[agent, trial] else filled(known, reference)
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
        """Return some of the runs, and only the trials that have one of them.

        Parameters
        ----------
        runs : bool (agent, trial)
            The runs to keep. The outputs of the others become NaN.
        """
        kept = np.flatnonzero(runs.any(axis=0))
        signals = {name: getattr(self, name) for name in ("outputs", "inputs", "measured", "reference")}
        signals = {name: signal[:, kept] for name, signal in signals.items() if signal is not None}
        signals["outputs"][~runs[:, kept]] = np.nan
        faults = {name: mask[:, kept] for name, mask in self.faults.items()}
        return replace(self, numbers=[self.numbers[trial] for trial in kept], faults=faults, **signals)

    def without(self, mask: np.ndarray) -> "Trials":
        """Return a copy that lacks some outputs.

        Parameters
        ----------
        mask : bool (agent,), (agent, trial) or (agent, trial, time, output)
            The outputs that become NaN.
        """
        outputs = self.outputs.copy()
        outputs[mask] = np.nan
        return replace(self, outputs=outputs)

    def applied(self, n_inputs: int = 1) -> np.ndarray:
        """Return the inputs `(agent, trial, time, input)`, as zeros if none were applied.

        Parameters
        ----------
        n_inputs
            The number of channels that those zeros have.
        """
        if self.inputs is not None and self.driven:
            return self.inputs
        return np.zeros((*self.outputs.shape[:3], n_inputs))

    def response(self, plant: Plant | None) -> np.ndarray:
        """Return the model's response Fu to the logged inputs, in the shape of `outputs`.

        Parameters
        ----------
        plant
            The model F. It is needed if any input was applied.
        """
        if plant:
            self.check_sizes(plant)
        if not self.driven:
            return np.zeros(self.outputs.shape)
        if not plant:
            raise ValueError("the trials hold inputs, whose effect only a model can tell: supply the plant")
        return plant(self.applied().reshape(*self.ran.shape, -1)).reshape(self.outputs.shape)

    def check_sizes(self, plant: Plant) -> None:
        """Refuse a plant that does not fit these signals.

        Parameters
        ----------
        plant
            It must have the log's numbers of samples, of outputs and, if any were applied, of inputs.
        """
        logged = self.outputs.shape[2:]
        if (plant.horizon, plant.n_outputs) != logged:
            raise ValueError(
                f"plant has (samples, outputs) {plant.horizon, plant.n_outputs}, but the trials have {logged}; "
                "change its horizon, or name the log's outputs"
            )
        logged = self.applied().shape[2:]
        if self.driven and (plant.shape[1] // plant.n_inputs, plant.n_inputs) != logged:
            raise ValueError(f"plant has {plant.n_inputs} input(s), but the trials have {logged}; name them")


def differs(reference: np.ndarray, known: np.ndarray) -> bool:
    """Tell another reference `(time, channel)` from the same one, logged with noise or up to a sample early or late."""
    if not np.any(np.abs(reference - known) > 0):
        return False
    beyond = 2 * known[[0, -1]] - known[[1, -2]] if len(known) > 1 else known
    padded = np.concatenate([beyond[:1], known, beyond[-1:]])
    nearby = [padded[:-2], known, padded[2:]]
    change = reference - np.clip(reference, np.min(nearby, axis=0), np.max(nearby, axis=0))
    variance = mean((known - mean(known, axis=0)) ** 2, axis=0)
    # Noise, rounding and bad cells change at random from one sample to the next, and a new move does not.
    power = mean(change**2, axis=0)
    smooth = mean(change[1:] * change[:-1], axis=0) > 0.7 * power
    return bool(np.any(smooth & (power > LEAST_CHANGE**2 * variance)))


def sentences(notes: Mapping[str, Sequence[str]]) -> list[str]:
    """Return a sentence for each thing that was done in any place, which names the first few of those places."""
    return [f"{what}: {listed(places, MAX_PLACES, '; ')}." for what, places in notes.items() if places]


def listed(names: Sequence[str], most: int = MAX_NAMES, between: str = ", ") -> str:
    """Return the first few names, and how many more there are."""
    shown = between.join(map(printable, names[:most]))
    return f"{shown}{between}and {len(names) - most} more" if len(names) > most else shown


def printable(name: str) -> str:
    """Return a user's name in a form that cannot control a terminal."""
    return name if name.isprintable() else repr(name)


def run_lengths(known: np.ndarray) -> np.ndarray:
    """Return how many samples each run has up to its last known one, from a mask `(..., time)`."""
    return np.max(known * np.arange(1, known.shape[-1] + 1), axis=-1)
