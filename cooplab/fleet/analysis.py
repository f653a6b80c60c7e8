"""All that a fleet's logs tell: the variances, the estimates, the worth of pooling and the next inputs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ilc_env import Fleet, Plant, Trials
from ilc_env.fitting import TooFewTrials, packed, residuals
from ilc_env.variances import PerChannel, effective_samples, mean, per_channel
from learners.ilc import ILCLearner, IndependentKalman, JointKalman, KalmanTeam

CLEAR = 4  # standard errors


@dataclass(frozen=True)
class Analysis:
    """The results for one set of logs."""

    trials: Trials
    fleet: Fleet
    team: KalmanTeam
    held_out: dict[str, np.ndarray]
    """For each way to predict a machine's last trial from the earlier ones, the mean square `(tested, output)`."""
    opposite: np.ndarray
    """The machines that respond opposite to the model, as a mask."""
    next_inputs: np.ndarray | None
    """`(agent, time, input)`, given a plant."""


def analyse(trials: Trials, plant: Plant | None, noise: PerChannel | None, settings: Mapping[str, Any]) -> Analysis:
    """Fit the fleet and run `JointKalman(**settings)` over its logs. `noise` is a standard deviation, if stated."""
    variance = None if noise is None else per_channel("noise", noise, len(trials.output_names)) ** 2
    if plant:
        _check_clock(trials, plant)
    errors = residuals(trials, plant)
    opposite = _opposite(trials.outputs, trials.outputs - errors)
    usable = trials if opposite.all() else _without(trials, opposite)
    fleet = Fleet.fit(usable, plant, variance)
    team = _trained(JointKalman(**settings), fleet, usable)
    next_inputs = team.next_inputs().reshape(*errors.shape[::2], -1) if plant else None
    return Analysis(trials, fleet, team, _held_out(usable, fleet, team, variance), opposite, next_inputs)


def _check_clock(trials: Trials, plant: Plant) -> None:
    if plant.matrix.shape[1] != plant.horizon * plant.n_inputs:
        raise ValueError("plant: its matrix must have a column for each sample of each input; check n_inputs")
    if plant.dt and len(trials.time) > 1:
        step = trials.time[1] - trials.time[0]
        if not np.isclose(step, [plant.dt, 1e3 * plant.dt, 1e6 * plant.dt, 1], rtol=0.01, atol=0).any():
            raise ValueError(f"plant: dt is {plant.dt:g}, but the logs are sampled every {step:g}; make them agree")


def _without(trials: Trials, mask: np.ndarray) -> Trials:
    """Blank the agents or the trials that a mask `(agent,)` or `(agent, trial)` picks."""
    outputs = trials.outputs.copy()
    outputs[mask] = np.nan
    return replace(trials, outputs=outputs)


def _trained(learner: ILCLearner, fleet: Fleet, trials: Trials) -> KalmanTeam:
    team = learner.start(fleet.briefing)
    inputs = trials.inputs if fleet.plant and trials.inputs is not None and np.nan_to_num(trials.inputs).any() else None
    for trial in range(len(trials.numbers)):
        team.record(None if inputs is None else inputs[:, trial], trials.outputs[:, trial])
    return team


def _held_out(trials: Trials, fleet: Fleet, team: KalmanTeam, noise: PerChannel | None) -> dict[str, np.ndarray]:
    """Predict the last sound trial of each machine that has two, from a fit and a filter that never saw it."""
    errors = residuals(trials, fleet.plant)
    sound = ~np.isnan(errors).all(axis=(2, 3))
    sound[team.flagged_agents] = False
    for agent, trial in team.flagged_trials:
        sound[agent, trial] = False
    so_far = np.cumsum(sound, axis=1)
    last = sound & (so_far == so_far[:, -1:]) & (so_far > 1)
    if not last.any():
        return dict.fromkeys(("no learning", "each alone", "pooled"), np.zeros((0, errors.shape[3])))
    earlier = _without(trials, last)
    try:
        fleet = Fleet.fit(earlier, fleet.plant, noise)
    except TooFewTrials:  # with two trials a machine, the noise level is the one thing taken from both
        fleet = Fleet.fit(earlier, fleet.plant, fleet.measurement_variance)
    scores = {"no learning": mean(errors[last] ** 2, axis=1)}
    for name, learner in {"each alone": IndependentKalman(robust=True), "pooled": JointKalman()}.items():
        estimate = _trained(learner, fleet, earlier).estimate.reshape(errors[:, 0].shape)
        scores[name] = mean((errors[last] - estimate[last.any(axis=1)]) ** 2, axis=1)
    return scores


def _opposite(outputs: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Return the machines whose output, from one trial to the next, moved against the model's response."""
    moved, expected = (np.diff(packed(x), axis=1) for x in (outputs + 0 * predicted, predicted))
    over = (1, 2)
    with np.errstate(divide="ignore", invalid="ignore"):
        gain = mean(moved * expected, over) / mean(expected**2, over)
        rest = moved - gain[:, None, None] * expected
        correlation = np.clip(np.nan_to_num(mean(rest[:, :, 1:] * rest[:, :, :-1], over) / mean(rest**2, over)), 0, 1)
        samples = effective_samples(np.sum(~np.isnan(rest), axis=over), np.sqrt(correlation))
        scores = np.clip(np.nan_to_num(gain * np.sqrt(samples * mean(expected**2, over) / mean(rest**2, over))), -5, 5)
    # Where the fleet as a whole is clearly reversed, so is each machine that does not clearly show otherwise.
    whole = scores.sum(axis=0) / np.sqrt(np.maximum(np.count_nonzero(scores, axis=0), 1))
    return np.any((scores < -CLEAR) | ((whole < -CLEAR) & (scores < CLEAR)), axis=1)
