"""Feedforward for new moves, and windows: python benchmarks/ilc_moves.py

The moves and the random machines here were not used to tune the learner.
"""

import numpy as np
from moving_machines import axis, random_axis, wafer
from scipy.stats import gmean

from learners import JointKalman

SEEDS = range(4000, 4010)
CASES = {
    "Wafer stage": lambda seed: wafer(),
    "Axis": lambda seed: axis(),
    "Axis with friction": lambda seed: axis(friction=5),
    "Random axes": random_axis,
    "Random axes with friction": lambda seed: random_axis(seed, friction=True),
}


def rms(values):
    return np.sqrt(np.mean(values**2))


def first_errors(case, seed):
    """Return the first error of each of eight moves, over that with no learning. A move runs four times."""
    team, rng, shares = case.start(JointKalman()), np.random.default_rng(seed), []
    for _ in range(8):
        reference = case.move(rng)
        team.new_task(reference=reference)
        inputs, errors = case.run(team, reference, 4, rng)
        shares.append(rms(errors[0]) / rms(case.errors(reference, 0 * inputs[0])))
    return shares


def window_ratios(case, seed, limit=None):
    """Return the error within a window and the input, over those with no window, in trials 7 to 10.

    The window is a tenth of the trial, just after the peak of the input. `limit` is a share of that peak.
    """

    def learn(**settings):
        rng = np.random.default_rng(seed)
        return case.run(case.start(JointKalman(**settings)), case.move(rng), 10, rng)[:, 6:, 0]

    inputs, errors = learn()
    needed = np.abs(inputs[-1])
    window = np.abs((np.arange(len(needed)) - needed.argmax()) / len(needed) - 0.1) < 0.05
    limits = limit and (-limit * needed.max(), limit * needed.max())
    if limit:
        inputs, errors = learn(input_limits=limits)
    weighted_inputs, weighted_errors = learn(input_limits=limits, sample_weights=window)
    return rms(weighted_errors[:, window]) / rms(errors[:, window]), rms(weighted_inputs) / rms(inputs)


if __name__ == "__main__":
    print("First error, of that with no learning: median and worst of move 2, the same of move 8")
    for name, build in CASES.items():
        shares = np.array([first_errors(build(seed), seed) for seed in SEEDS])
        figures = (f"{statistic(shares[:, move]):8.2%}" for move in (1, 7) for statistic in (np.median, np.max))
        print(f"{name:26}", *figures, f"  worst of any later move: {shares[:, 1:].max():.0%}", flush=True)

    print("\nWith a window over without one: geometric mean and worst of the error in it, the same of the input")
    for limit in (None, 0.7):
        for name, build in CASES.items():
            ratios = np.transpose([window_ratios(build(seed), seed, limit) for seed in SEEDS[:4]])
            figures = (f"{statistic(row):6.2f}" for row in ratios for statistic in (gmean, np.max))
            print(f"{name:26} limit {limit!s:5}", *figures, flush=True)
