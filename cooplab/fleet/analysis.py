"""All that a fleet's logs tell: the variances, the estimates, how learning is going, and the next inputs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from cooplab.fleet.consistency import check_clock, check_reference
from cooplab.fleet.gain import find_misfits
from cooplab.fleet.history import error_history
from cooplab.fleet.pooling import held_out_errors
from cooplab.fleet.progress import LearningProgress, assess
from cooplab.fleet.replay import Replay, replay
from cooplab.fleet.safeguard import Hold, binding_shares, safe_inputs
from ilc_env import Fleet, Plant, Trials, screen
from ilc_env.validation import PerChannel, per_channel
from learners.ilc import JointKalman
from learners.ilc.planner.limits import Limits


@dataclass(frozen=True, eq=False)
class FleetAnalysis:
    """What `analyse` found.

    Attributes
    ----------
    trials : Trials
        The trials, screened.
    fleet : Fleet
        The fitted variances.
    learned : Replay
        The `team` that learned from the trials, the runs that it left out as `runaway`, and its `restarts`.
    progress : list of named tuples
        For each `machine` and `output`: the `first`, `best`, `last` and `predicted` RMS error, the `noise`, the
        `state`, and the `cause` of a stall.
    next_inputs : (agent, time, input) or None
        The whole input for each machine's next run, given a plant.
    holds : dict of named tuples, by the machine's index
        The machines that get an earlier input again: the index of that `trial`, the `reason`, and whether that is a
        `misfit` of sign or units.
    binding : dict of (agent,)
        Given a plant, the share of each next input that sits on ``"input_limits"`` and on ``"rate_limit"``.
    held_out : dict of (tested machine, output)
        The mean square by which ``"no learning"``, ``"each alone"`` and ``"pooled"`` miss a held-out trial.

    Examples
    --------
    >>> errors = np.sin(np.arange(50) / 5).reshape(1, 1, 50, 1)
    >>> trials = Trials(["a"], [1], np.arange(50), errors, None, ["y"], [])
    >>> analysis = analyse(trials, Plant(np.eye(50)), noise=0.01)
    >>> analysis.next_inputs.shape, analysis.holds
    ((1, 50, 1), {})
    """

    trials: Trials
    fleet: Fleet
    learned: Replay
    progress: list[LearningProgress]
    next_inputs: np.ndarray | None
    holds: dict[int, Hold]
    binding: dict[str, np.ndarray]
    held_out: dict[str, np.ndarray]

    def __repr__(self) -> str:
        return f"FleetAnalysis({self.trials}, {len(self.holds)} held back)"


def analyse(
    trials: Trials,
    plant: Plant | None = None,
    noise: PerChannel | None = None,
    settings: Mapping[str, Any] | None = None,
) -> FleetAnalysis:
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
    FleetAnalysis

    Examples
    --------
    >>> errors = np.sin(np.arange(50) / 5).reshape(1, 1, 50, 1)
    >>> trials = Trials(["a"], [1], np.arange(50), errors, None, ["y"], [])
    >>> analyse(trials, Plant(np.eye(50)), noise=0.01).progress[0].state
    'converging'
    """
    variance = None if noise is None else per_channel("noise", noise, len(trials.output_names)) ** 2
    learner = JointKalman(**settings or {})
    observed = screen(trials)  # an output whose input is in doubt still shows how the machine did
    if plant:
        check_clock(observed, plant)
        check_reference(observed)
    trials = screen(observed, plant)
    fleet = Fleet.fit(trials, plant, variance)

    misfits = find_misfits(trials, fleet)
    # How a machine with the wrong sign or units responds would spoil the model that the others share.
    misleading = np.isin(range(fleet.n_agents), [*misfits])[:, None] & (trials.ran.cumsum(axis=1) > 1)
    learned = replay(learner, fleet, trials.without(misleading) if misfits else trials)
    history = error_history(observed, learned.team)

    next_inputs = None
    holds: dict[int, Hold] = {}
    binding = {}
    if plant:
        limits = Limits.of(learner.input_limits, learner.rate_limit, plant.n_inputs)
        next_inputs, holds = safe_inputs(learned, history, limits, misfits)
        binding = binding_shares(next_inputs, limits)
    progress = assess(learned, history, holds)
    held_out = held_out_errors(learned, variance)
    return FleetAnalysis(trials, fleet, learned, progress, next_inputs, holds, binding, held_out)
