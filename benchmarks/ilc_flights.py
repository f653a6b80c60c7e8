"""Prediction errors on real repeated flights: python benchmarks/ilc_flights.py PATH/trials.csv

The data are from CrazyPAD, by Masalimov, Muslimov, Kozlov and Munasypov (Data 2024, 9, 79; doi 10.3390/data9060079):
70 units of 6 flights, as `agent,trial,time,y,z` with errors in mm. In each of six rotations, the variances are fitted
and the filters run on two successive flights of every unit, and predict its other four.
"""

import sys

import numpy as np

from ilc_env import Fleet, read_trials
from learners.ilc import IndependentKalman, JointKalman

LEARNERS = {
    "IndependentKalman()": IndependentKalman(),
    "JointKalman(similarity=1)": JointKalman(similarity=1),
    "JointKalman()": JointKalman(),
}


def trained(learner, outputs):
    team = learner.start(Fleet.fit(outputs).briefing)
    for trial in outputs.swapaxes(0, 1):
        team.record(None, trial)
    return team


def main(path):
    trials = read_trials(path)
    squares = {}
    for first in range(len(trials.numbers)):
        seen, unseen = np.split(np.roll(trials.outputs, -first, axis=1), [2], axis=1)
        estimates = {"no learning": 0 * seen[:, 0], "the unit's own mean": seen.mean(axis=1)}
        estimates |= {name: trained(learner, seen).estimate for name, learner in LEARNERS.items()}
        for name, estimate in estimates.items():
            errors = unseen - estimate.reshape(seen[:, :1].shape)
            squares.setdefault(name, []).append(np.nanmean(errors**2, axis=(0, 1, 2)))

    print(f"{'RMS error':28}", *(f"{name:>7}" for name in trials.output_names))
    for name, values in squares.items():
        print(f"{name:28}", *(f"{value:7.3f}" for value in np.sqrt(np.mean(values, axis=0))))
    team = trained(JointKalman(), trials.outputs)
    print(f"\nOn all flights: similarity {team.similarity.round(2)}; flagged {len(team.flagged_trials)} of")
    print(f"{trials.outputs[..., 0, 0].size} flights and {len(team.flagged_agents)} of {len(trials.agents)} units")


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
