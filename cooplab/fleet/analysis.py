"""All that a fleet's logs tell: the estimates, how learning is going, and the next inputs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from cooplab.fleet.consistency import check_clock, check_reference, check_usable
from cooplab.fleet.probing import at_first_inputs, identified, period, probing_inputs
from cooplab.fleet.progress import LearningProgress, assess
from cooplab.fleet.replay import Replay, replay, started
from ilc_env import Briefing, Plant, Trials, screen
from ilc_env.validation import PerChannel, per_channel
from learners.ilc import JointKalman, Verdict

NOT_STARTED = Verdict("not learning", "Learning starts with a model, or once a probe has run.")


@dataclass(frozen=True, eq=False)
class FleetAnalysis:
    """What `analyse` found.

    Attributes
    ----------
    trials : Trials
        The trials, screened.
    learned : Replay
        The `team` that learned from the trials, the runs that it left out as `runaway`, and its `restarts`.
    progress : list of named tuples
        For each `machine` and `output`: the `first`, `best`, `last` and `predicted` RMS error, the `noise`, and the
        machine's `state`.
    next_inputs : (agent, time, input) or None
        The whole input for each machine's next run, given a plant or a probe.
    verdicts : list of named tuples
        What the team says of each machine: its `state`, and the `reason`.
    starting : list of str
        The machines whose next input is the feedforward for a new move.

    Examples
    --------
    >>> errors = np.sin(np.arange(50) / 5).reshape(1, 1, 50, 1)
    >>> trials = Trials(["a"], [1], np.arange(50), errors, None, ["y"], [])
    >>> analysis = analyse(trials, Plant(np.eye(50)))
    >>> analysis.next_inputs.shape, analysis.verdicts[0].state
    ((1, 50, 1), 'converging')
    """

    trials: Trials
    learned: Replay
    progress: list[LearningProgress]
    next_inputs: np.ndarray | None
    verdicts: list[Verdict]
    starting: list[str]

    def __repr__(self) -> str:
        return f"FleetAnalysis({self.trials})"


def analyse(
    trials: Trials,
    plant: Plant | None = None,
    noise: PerChannel | None = None,
    settings: Mapping[str, Any] | None = None,
    probe: PerChannel | None = None,
    move: np.ndarray | None = None,
) -> FleetAnalysis:
    """Do all that `cooplab fleet` does, short of writing files.

    Parameters
    ----------
    trials
        What `ilc_env.read_trials` returned.
    plant
        The model. Without one it is identified from the trials, once they hold inputs.
    noise
        A first guess at the noise's standard deviation, for all outputs or for each.
    settings
        Settings of `JointKalman`, such as ``input_limits``.
    probe
        The RMS of a test signal, for all inputs or for each. Each machine's next input is then its first plus that.
    move : (time, output), optional
        The next reference. A machine that does not follow it yet gets the feedforward that the logged moves teach.

    Returns
    -------
    FleetAnalysis

    Examples
    --------
    >>> errors = np.sin(np.arange(50) / 5).reshape(1, 1, 50, 1)
    >>> trials = Trials(["a"], [1], np.arange(50), errors, None, ["y"], [])
    >>> analyse(trials, Plant(np.eye(50))).progress[0].state
    'converging'
    """
    n_outputs = len(trials.output_names)
    variance = None if noise is None else per_channel("noise", noise, n_outputs) ** 2
    observed = screen(trials)  # an output whose input is in doubt still shows how the machine did
    check_usable(observed)
    learner = JointKalman(**settings or {})
    if plant or probe is not None or observed.driven:
        check_reference(observed, plant)
    if not plant and probe is None and observed.driven:
        plant = identified(observed, period(observed, learner))
    if plant:
        check_clock(observed, plant)
        observed.check_sizes(plant)
    trials = screen(observed, plant)
    briefing = Briefing(
        n_agents=len(trials.agents),
        horizon=len(trials.time),
        plant=plant,
        noise_variance=variance,
        drift_variance=np.zeros(n_outputs),
    )
    starting: list[str] = []
    if plant:
        learned = replay(learner, briefing, trials)
        next_inputs = learned.team.next_inputs().reshape(briefing.n_agents, briefing.horizon, -1)
        if move is not None:
            next_inputs, starting = started(learned, move)
    else:
        learned = replay(JointKalman(), briefing, at_first_inputs(trials))
        next_inputs = None
    if probe is not None:
        n_inputs = plant.n_inputs if plant else len(trials.input_names) or np.size(probe)
        next_inputs = probing_inputs(trials, probe, n_inputs, learner, plant.dt if plant else period(trials, learner))
    verdicts = learned.team.verdicts
    if not plant or probe is not None:
        verdicts = [NOT_STARTED if said.state in ("converging", "stalled") else said for said in verdicts]
    return FleetAnalysis(trials, learned, assess(observed, learned.team, verdicts), next_inputs, verdicts, starting)
