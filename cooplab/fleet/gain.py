"""Whether a machine is the model times a number, as when a sign or a unit is wrong.

Between two trials, the change in an output is regressed on the change that the model predicts. A resonance or a delay
can give any slope, so the slope counts only where it leaves little more than noise unexplained.
"""

import numpy as np

from ilc_env import Fleet, Trials
from ilc_env.statistics import mean, median

MAX_GAIN = 8  # times the model's, or that share of it; no ordinary error of modelling is this large
CLEAR = 3  # times the variance of the noise in a difference of two runs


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
