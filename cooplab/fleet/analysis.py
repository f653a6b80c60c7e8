"""All that a fleet's logs tell: the variances, the estimates, how learning is going, and the next inputs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from cooplab.fleet.gain import check_reference, wrong_gains
from cooplab.fleet.history import error_history
from cooplab.fleet.pooling import held_out_errors
from cooplab.fleet.progress import Progress, assess
from cooplab.fleet.replay import Replay, replay
from cooplab.fleet.safeguard import Hold, find_holds
from ilc_env import Fleet, Plant, Trials, screen
from ilc_env.logs.clock import TIME_UNIT
from ilc_env.validation import PerChannel, per_channel
from learners.ilc import JointKalman
from learners.ilc.limits import Limits


@dataclass(frozen=True, eq=False)
class Analysis:
    """What `analyse` found."""

    trials: Trials
    """The trials, screened."""
    fleet: Fleet
    """The fitted variances."""
    learned: Replay
    """The team that learned from the trials, and the runs that it left out."""
    progress: list[Progress]
    """How learning is going, for each machine and output."""
    next_inputs: np.ndarray | None
    """`(agent, time, input)`, given a plant."""
    holds: dict[int, Hold]
    """The machines that get their best trial's input again, and why."""
    held_out: dict[str, np.ndarray]
    """For each way to predict a machine's last trial from the earlier ones, the mean square `(tested, output)`."""

    def __repr__(self) -> str:
        return f"Analysis({self.trials}, {len(self.holds)} held back)"


def analyse(
    trials: Trials,
    plant: Plant | None = None,
    noise: PerChannel | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Analysis:
    """Do all that `cooplab fleet` does, short of writing files.

    Parameters
    ----------
    trials
        What `ilc_env.read_trials` returned.
    plant
        The model. Without one there are estimates, but no next inputs.
    noise
        The noise's standard deviation, for all outputs or for each. It is needed until a machine has run twice.
    settings
        Settings of `JointKalman`, such as ``input_limits``.

    Returns
    -------
    Analysis

    Examples
    --------
    >>> errors = np.sin(np.arange(50) / 5).reshape(1, 1, 50, 1)
    >>> trials = Trials(["a"], [1], np.arange(50), errors, None, ["y"], [])
    >>> analyse(trials, Plant(np.eye(50)), noise=0.01).progress[0].state
    'converging'
    """
    variance = None if noise is None else per_channel("noise", noise, len(trials.output_names)) ** 2
    learner = JointKalman(**settings or {})
    if plant:
        _check_clock(trials, plant)
    observed = screen(trials)  # an output whose input is in doubt still shows how the machine did
    if plant:
        check_reference(observed)
    trials = screen(observed, plant)
    fleet = Fleet.fit(trials, plant, variance)
    gains = wrong_gains(trials, fleet)
    # How a machine with the wrong sign or units responds would spoil the model that the others share.
    misleading = ~np.isnan(gains).all(axis=1)[:, None] & (np.cumsum(trials.ran, axis=1) > 1)
    sound = trials.without(misleading) if misleading.any() else trials
    learned = replay(learner, fleet, sound)

    history = error_history(observed, fleet, learned)

    next_inputs, holds = None, {}
    limits = Limits.of(learner.input_limits, learner.rate_limit, fleet.briefing.n_inputs)
    if plant:
        next_inputs = learned.team.next_inputs().reshape(len(trials.agents), plant.horizon, -1).copy()
        holds = find_holds(trials, fleet, learned, history, limits, next_inputs, gains)
        for agent, hold in holds.items():
            next_inputs[agent] = hold.inputs
    progress = assess(trials, fleet, learned, history, limits, next_inputs, holds, bool(np.any(learner.input_penalty)))
    held_out = held_out_errors(sound, fleet, learned, variance)
    return Analysis(trials, fleet, learned, progress, next_inputs, holds, held_out)


def _check_clock(trials: Trials, plant: Plant) -> None:
    if plant.shape[1] != plant.horizon * plant.n_inputs:
        raise ValueError("plant: its matrix must have a column for each sample of each input; check n_inputs")
    if not plant.dt or len(trials.time) < 2:
        return
    period = trials.time[1] - trials.time[0]
    accepted = [plant.dt * per_second for per_second in (1, 1e3, 1e6, 1e9)]
    if not TIME_UNIT.search(f"{trials.time_name} {trials.time_unit}".casefold()):
        accepted.append(1)  # the log may count samples
    tolerance = np.clip(0.5 / len(trials.time), 0.01, 0.05)  # a short run with jitter tells its period only roughly
    if not np.isclose(period, accepted, rtol=tolerance, atol=0).any():
        raise ValueError(
            f"plant: dt is {plant.dt:g}, but the logs are sampled every {period:g} in {trials.time_name!r}; "
            "make them agree"
        )
