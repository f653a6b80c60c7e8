"""`JointKalman()` on machines that differ from the model: python benchmarks/ilc_wrong_models.py

Errors are the fleet's true RMS error over the sensors' noise. The rival is norm-optimal ILC behind a zero-phase
Q-filter, written here in NumPy, at the best of 144 settings. It writes results/ilc-wrong-models.png.
"""

from functools import cache
from itertools import islice, product
from pathlib import Path

import numpy as np
from machines import OTHERS, SINGLE_AXES, saturating
from scipy import signal

from cooplab.reporting.canvas import COLOURS, new_axes
from learners import JointKalman

INPUT_PENALTIES = (0, 1e-6, 1e-4, 1e-2)  # of the plant's largest squared gain, as is the next
CHANGE_PENALTIES = (1e-4, 1e-3, 1e-2, 1e-1, 1, 10)
CUTOFFS = (None, 0.4, 0.2, 0.13, 0.08, 0.04)  # of the Nyquist frequency


@cache
def decomposed(plant):
    return np.linalg.svd(plant.matrix)


class FilteredNormOptimal:
    """u⁺ = Q argmin ‖e + F(u⁺ − u)‖² + input_penalty ‖u⁺‖² + change_penalty ‖u⁺ − u‖²."""

    def __init__(self, case, input_penalty, change_penalty, cutoff):
        self.left, self.gains, self.right = decomposed(case.plant)
        self.kept = self.gains**2 + change_penalty * self.gains[0] ** 2
        self.stiffness = self.kept + input_penalty * self.gains[0] ** 2
        self.filter = None if cutoff is None else signal.butter(4, cutoff, output="sos")
        self.inputs = np.zeros((len(case.machines), case.plant.horizon))

    def record(self, inputs, outputs):
        modes = (self.kept * (inputs @ self.right.T) - self.gains * (outputs @ self.left)) / self.stiffness
        self.inputs = modes @ self.right
        if self.filter is not None:
            self.inputs = signal.sosfiltfilt(self.filter, self.inputs)

    def next_inputs(self):
        return self.inputs


def learn(case, trials=200):
    """Return the error in each trial, the coverage of 95% intervals at trial 10, and each trial's peak input."""
    team = JointKalman(**case.limits).start(case.briefing)
    errors, peaks = [], []
    for trial, (inputs, true) in enumerate(islice(case.trials(team), trials), start=1):
        errors.append(np.sqrt(np.mean(true**2)) / case.noise)
        peaks.append(np.abs(inputs).max())
        if trial == 10:
            coverage = np.mean(np.abs(team.estimate - (true - case.plant(inputs))) < 1.96 * team.uncertainty)
    return np.array(errors), coverage, peaks


def setback(errors):
    """Return the worst error from trial 3 on, over the best before it, among trials above the noise."""
    ratios = errors[2:] / np.minimum.accumulate(errors)[1:-1]
    return ratios[errors[2:] > 1].max(initial=0)


def main():
    cases = {name: build() for name, build in SINGLE_AXES.items()}
    settings = list(product(INPUT_PENALTIES, CHANGE_PENALTIES, CUTOFFS))
    swept = np.array([[case.errors(FilteredNormOptimal(case, *s), 20) for case in cases.values()] for s in settings])
    best = np.log(swept[..., -1]).mean(axis=1).argmin()
    print("The best input penalty, change penalty and cutoff for all fleets, by geometric mean:", settings[best])

    figure, axes = new_axes("trial", "RMS error over the sensors' noise")
    print("| Fleet | Trial 1 | 5 | 20 | 200 | Setback | Coverage | Best for all, 20 | Best for each, 20 |")
    for index, (name, case) in enumerate(cases.items()):
        errors, coverage, _ = learn(case)
        cells = [*errors[[0, 4, 19, -1]], setback(errors), coverage, swept[best, index, -1], swept[:, index, -1].min()]
        print(f"| {name} |", *(f"{cell:.3g} |" for cell in cells), flush=True)
        axes.semilogy(range(1, 21), swept[best, index], color=COLOURS[1], linewidth=1)
        axes.semilogy(range(1, 21), errors[:20], color=COLOURS[0], linewidth=1)
    axes.axhline(1, color="0.3", linestyle="--", linewidth=1)
    labels = ["Best Q-filter and norm-optimal settings", "JointKalman()"]
    axes.legend(axes.lines[:2], labels, frameon=False, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
    axes.set_xticks([1, 5, 10, 15, 20])
    Path("results").mkdir(exist_ok=True)
    figure.savefig("results/ilc-wrong-models.png", dpi=130)

    print("| Fleet | Trial 1 | 5 | 20 | 200 | Setback | Coverage | With the true model, 20 |")
    for name, build in OTHERS.items():
        case = build()
        errors, coverage, _ = learn(case)
        informed = np.sqrt(np.mean([learn(own, 20)[0][-1] ** 2 for own in case.with_true_models()]))
        cells = [*errors[[0, 4, 19, -1]], setback(errors), coverage, informed]
        print(f"| {name} |", *(f"{cell:.3g} |" for cell in cells), flush=True)
    errors, _, peaks = learn(saturating())
    print("An amplifier that clips, at trials 2, 10, 20 and 200: errors", errors[[1, 9, 19, -1]].round(), end="; ")
    print("peak inputs", np.take(peaks, [1, 9, 19, -1]).round(1))


if __name__ == "__main__":
    main()
