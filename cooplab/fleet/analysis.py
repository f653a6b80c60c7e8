"""All that a fleet's logs tell: the variances, the estimates, the worth of pooling and the next inputs."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cooplab.fleet.screening import Screened, screen
from ilc_env import Fleet, Plant, Trials
from ilc_env.fitting import LEAST_FOR_GAIN, TooFewTrials, check_sizes, packed, signals
from ilc_env.variances import PerChannel, effective_samples, mean, median, per_channel
from learners.ilc import ILCLearner, IndependentKalman, JointKalman, KalmanTeam

CLEAR = 4  # standard errors
SECONDS = re.compile(r"(?<![a-z])(m|milli|u|μ|micro)?s(ec(ond)?s?)?(?![a-z])")
LEAST_GAIN, MOST_GAIN = 0.2, 2  # times the model's: below, a trial barely helps; above, it overshoots and diverges


@dataclass(frozen=True)
class Analysis:
    """The results for one set of logs."""

    trials: Trials
    fleet: Fleet
    team: KalmanTeam
    held_out: dict[str, np.ndarray]
    """For each way to predict a machine's last trial from the earlier ones, the mean square `(tested, output)`."""
    screened: Screened
    opposite: np.ndarray
    """The machines that respond opposite to the model, as a mask."""
    wrong_gain: np.ndarray
    """`(agent, output)`: the response over the model's, where that is too far from 1 to learn with, and else NaN."""
    refused: np.ndarray
    """The machines that get no input, for their sign or their gain, as a mask."""
    next_inputs: np.ndarray | None
    """`(agent, time, input)`, given a plant."""


def analyse(trials: Trials, plant: Plant | None, noise: PerChannel | None, settings: Mapping[str, Any]) -> Analysis:
    """Fit the fleet and run `JointKalman(**settings)` over its logs. `noise` is a standard deviation, if stated."""
    variance = None if noise is None else per_channel("noise", noise, len(trials.output_names)) ** 2
    if plant:
        _check_clock(trials, plant)
        check_sizes(plant, trials.outputs, trials.inputs)
    screened = screen(trials, plant)
    usable = screened.trials
    outputs, response = signals(usable, plant)
    opposite, wrong_gain = _misfits(outputs, response)
    refused = opposite | ~np.isnan(wrong_gain).all(axis=1)
    usable = usable if refused.all() else _without(usable, refused)
    fleet = Fleet.fit(usable, plant, variance)
    team = _trained(JointKalman(**settings), fleet, usable)
    next_inputs = team.next_inputs().reshape(*outputs.shape[::2], -1) if plant else None
    held_out = _held_out(usable, fleet, team, variance)
    return Analysis(trials, fleet, team, held_out, screened, opposite, wrong_gain, refused, next_inputs)


def check_columns(trials: Trials, plant: Plant, stated: Collection[str]) -> None:
    """Stop where a machine's input would rest on a guess about the columns. `stated` are the roles that were given."""
    if len(trials.output_names) != plant.n_outputs:
        raise ValueError(
            f"the plant has {plant.n_outputs} output(s), but the log's are taken to be {trials.output_names}, with the "
            f"reference {list(trials.reference_names) or 'none'} and the inputs {trials.input_names or 'none'}. "
            "Say what each column is with --outputs, --reference and --inputs"
        )
    found = {"reference": trials.reference_names, "inputs": trials.input_names}
    if trials.unused_names and (lacking := [role for role in found if not found[role] and role not in stated]):
        raise ValueError(
            f"found no {' and no '.join(lacking)}, while the columns {list(trials.unused_names)} are unused. Give "
            + ", and ".join(f"--{role} NAME or, if the log has none, --{role} none" for role in lacking)
        )


def _check_clock(trials: Trials, plant: Plant) -> None:
    if plant.matrix.shape[1] != plant.horizon * plant.n_inputs:
        raise ValueError("plant: its matrix must have a column for each sample of each input; check n_inputs")
    if plant.dt and len(trials.time) > 1:
        step = trials.time[1] - trials.time[0]
        counting = [] if SECONDS.search(trials.time_name.casefold()) else [1]
        if not np.isclose(step, [plant.dt, 1e3 * plant.dt, 1e6 * plant.dt, *counting], rtol=0.01, atol=0).any():
            raise ValueError(
                f"plant: dt is {plant.dt:g}, but the logs are sampled every {step:g} in {trials.time_name!r}; "
                "make them agree"
            )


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
    errors = np.subtract(*signals(trials, fleet.plant))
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


def _misfits(outputs: np.ndarray, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `opposite` and `wrong_gain`, from how the outputs moved between trials against the model's response."""
    moved, expected = (np.diff(packed(x), axis=1) for x in (outputs + 0 * predicted, predicted))
    over = (1, 2)
    with np.errstate(divide="ignore", invalid="ignore"):
        gain = mean(moved * expected, over) / mean(expected**2, over)
        rest = moved - gain[:, None, None] * expected
        correlation = np.clip(np.nan_to_num(mean(rest[:, :, 1:] * rest[:, :, :-1], over) / mean(rest**2, over)), 0, 1)
        count = np.sum(~np.isnan(rest), axis=over)
        samples = effective_samples(count, np.sqrt(correlation))
        scatter = np.sqrt(mean(rest**2, over) / mean(expected**2, over))
        scores = np.clip(np.nan_to_num(gain * np.sqrt(samples) / scatter), -5, 5)
        doubt = CLEAR * scatter / np.sqrt(samples)
        # An input that was learned from the last trial's noise raises the slope, by `scatter` at most.
        low, high = gain - doubt - scatter, gain + doubt
    # Where the fleet as a whole is clearly reversed, so is each machine that does not clearly show otherwise.
    whole = scores.sum(axis=0) / np.sqrt(np.maximum(np.count_nonzero(scores, axis=0), 1))
    opposite = np.any((scores < -CLEAR) | ((whole < -CLEAR) & (scores < CLEAR)), axis=1)
    tested = np.isfinite(gain) & (count >= LEAST_FOR_GAIN) & ~opposite[:, None]
    wrong = tested & ((low > MOST_GAIN) | (high < LEAST_GAIN))
    # Likewise, units that are wrong for most machines are wrong for one that has yet to show its gain.
    sound = tested & (low > LEAST_GAIN) & (high < MOST_GAIN)
    doubted = (2 * wrong.sum(axis=0) > tested.sum(axis=0)) & ~sound & ~opposite[:, None]
    gain = np.where(wrong, gain, np.nan)
    return opposite, np.where(doubted & ~wrong, median(gain), gain)
