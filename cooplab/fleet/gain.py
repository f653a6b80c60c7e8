"""Whether a machine is the model times a number, as when a sign or a unit is wrong.

Between two trials, the change in an output is regressed on the change that the model predicts. A resonance or a delay
can give any slope, so the slope counts only where it leaves little more than noise unexplained.
"""

import numpy as np

from ilc_env import Fleet, Trials
from ilc_env.statistics import mean, median

MAX_GAIN = 8  # times the model's, or that share of it; no ordinary error of modelling is this large
ABOVE_NOISE = 3  # times the variance of the noise in a difference of two runs


def find_misfits(trials: Trials, fleet: Fleet) -> dict[int, str]:
    """Return the machines whose sign or units are wrong, each with what to check."""
    gains = _wrong_gains(trials, fleet)
    misfits: dict[int, str] = {}
    for agent, output in np.argwhere(~np.isnan(gains)).tolist():
        misfits.setdefault(agent, f"{trials.output_names[output]} responds {_diagnosis(gains[agent, output])}")
    return misfits


def fit_slope(measured: np.ndarray, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the slope of one signal `(run, time, channel)` on another, and the mean square of each."""
    predicted_power = mean((predicted + 0 * measured) ** 2, axis=1)
    slope = mean(measured * predicted, axis=1) / np.where(predicted_power > 0, predicted_power, np.nan)
    return slope, mean(measured**2, axis=1), predicted_power


def two_digits(number: float) -> str:
    """Return a ratio such as 1037 as '1000'."""
    return f"{float(f'{number:.2g}'):g}"


def _wrong_gains(trials: Trials, fleet: Fleet) -> np.ndarray:
    """Return `(agent, output)`: the response over the model's where its sign or its units are wrong, and else NaN."""
    response = trials.response(fleet.plant)
    noise = np.multiply(ABOVE_NOISE * 2, fleet.briefing.noise_variance)
    gains = np.full((fleet.n_agents, len(noise)), np.nan)
    tested = np.zeros(gains.shape, dtype=bool)
    for agent, ran in enumerate(trials.ran):
        same_task = np.diff(trials.tasks[agent, ran]) == 0
        if not same_task.any():
            continue
        changes = (np.diff(signal[agent, ran], axis=0)[same_task] for signal in (trials.outputs, response))
        slope, moved, predicted = fit_slope(*changes)
        proportional = slope**2 * predicted > 2 / 3 * moved
        unmoved = moved < np.maximum(noise, predicted / MAX_GAIN**2)
        wrong = (proportional & ((slope < 0) | (slope > MAX_GAIN))) | (unmoved & (np.abs(slope) < 1 / MAX_GAIN))
        # A change below the noise tells nothing, and was itself learned from that noise.
        telling = (predicted > 0) & (np.maximum(moved, predicted / MAX_GAIN) > noise)
        wrong &= telling

        # The first change is the broadest. Later ones may lie all at one frequency, where any phase looks like a sign.
        first_wrong = wrong[telling.argmax(axis=0)].diagonal()
        mostly_wrong = 2 * wrong.sum(axis=0) > telling.sum(axis=0)
        gains[agent] = median(np.where(wrong & first_wrong & mostly_wrong, slope, np.nan))
        tested[agent] = telling.any(axis=0)

    # What is wrong for most machines is wrong for one that has yet to show its gain.
    for_most = 2 * np.sum(~np.isnan(gains), axis=0) > tested.sum(axis=0)
    return np.where(for_most & ~tested, median(gains), gains)


def _diagnosis(gain: float) -> str:
    if -MAX_GAIN <= gain <= -1 / MAX_GAIN:
        return (
            "opposite to the model. Check the sign: an output is measured minus desired, "
            "and an input must act in the model's direction."
        )
    size = f"about {two_digits(abs(gain))} times as much as in the model. Check the units of the model and the log"
    if abs(gain) < 1 / MAX_GAIN:
        return f"{size}, and that the logged input was applied."
    return f"{size}, and the sign." if gain < 0 else f"{size}."
