"""Whether a machine is the model times a number, as when a sign or a unit is wrong.

Between two trials, the change in an output is regressed on the change that the model predicts. A resonance or a delay
can give any slope, so the slope counts only where it leaves little more than noise unexplained.
"""

import numpy as np

from ilc_env import Fleet, Trials
from ilc_env.logs.trials import LEAST_SAMPLES
from ilc_env.statistics import mean, median

MAX_GAIN = 8  # times the model's, or that share of it; no ordinary error of modelling is this large
CLEAR = 3  # times the variance of the noise in a difference of two runs
MAX_SCALE = 30  # of an output over its reference, or the inverse; degrees over radians are 57


def check_reference(trials: Trials) -> None:
    """Refuse an output that, before any learning, follows its reference in another unit or with the other sign."""
    if trials.measured is None or trials.reference is None or len(trials.time) < LEAST_SAMPLES:
        return
    first = np.arange(len(trials.agents)), trials.ran.argmax(axis=1)
    known = 0 * trials.outputs[first]
    measured, desired = (signal[first] + known for signal in (trials.measured, trials.reference))
    measured, desired = (signal - mean(signal, axis=1)[:, None] for signal in (measured, desired))
    power = mean(desired**2, axis=1)
    slopes = mean(measured * desired, axis=1) / np.where(power > 0, power, np.nan)
    follows = slopes**2 * power > 0.9 * mean(measured**2, axis=1)
    wrong = follows & ((np.abs(slopes) > MAX_SCALE) | (np.abs(slopes) < 1 / MAX_SCALE) | (np.abs(slopes + 1) < 0.3))
    if trials.inputs is not None:  # an input that moves can give the output any size
        wrong[np.any(np.abs(np.diff(trials.inputs[first], axis=1)) > 0, axis=(1, 2))] = False
    for agent, output in np.argwhere(wrong):
        raise ValueError(
            f"on {trials.agents[agent]!r}, {trials.output_names[output]} is about "
            f"{float(f'{slopes[agent, output]:.2g}'):g} times its reference; log both in the same unit and direction"
        )


def wrong_gains(trials: Trials, fleet: Fleet) -> np.ndarray:
    """Return `(agent, output)`: the response over the model's where its sign or its units are wrong, and else NaN."""
    response = trials.response(fleet.plant)
    noise = CLEAR * 2 * np.asarray(fleet.briefing.noise_variance)
    gains = np.full((len(trials.agents), len(trials.output_names)), np.nan)
    tested = np.zeros(gains.shape, dtype=bool)
    for agent, ran in enumerate(trials.ran):
        same_task = np.diff(trials.tasks[agent, ran]) == 0
        if not same_task.any():
            continue
        moved = np.diff(trials.outputs[agent, ran], axis=0)[same_task]
        predicted = np.diff(response[agent, ran], axis=0)[same_task] + 0 * moved
        moved_power, predicted_power = mean(moved**2, axis=1), mean(predicted**2, axis=1)
        # A change below the noise tells nothing, and was itself learned from that noise.
        telling = (predicted_power > 0) & (np.maximum(moved_power, predicted_power / MAX_GAIN) > noise)
        slope = mean(moved * predicted, axis=1) / np.where(telling, predicted_power, np.nan)

        explained = slope**2 * predicted_power
        proportional = explained > 2 * (moved_power - explained)
        unmoved = moved_power < np.maximum(noise, predicted_power / MAX_GAIN**2)
        wrong = (proportional & ((slope < 0) | (slope > MAX_GAIN))) | (unmoved & (np.abs(slope) < 1 / MAX_GAIN))
        # The first change is the broadest. Later ones may lie all at one frequency, where any phase looks like a sign.
        first_wrong = np.take_along_axis(wrong, telling.argmax(axis=0)[None], axis=0)[0]
        mostly_wrong = 2 * wrong.sum(axis=0) > telling.sum(axis=0)
        gains[agent] = np.where(first_wrong & mostly_wrong, median(np.where(wrong, slope, np.nan)), np.nan)
        tested[agent] = telling.any(axis=0)

    # What is wrong for most machines is wrong for one that has yet to show its gain.
    for_most = 2 * np.sum(~np.isnan(gains), axis=0) > tested.sum(axis=0)
    return np.where(for_most & ~tested, median(gains), gains)
