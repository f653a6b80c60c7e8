"""`JointKalman()` on random machines: python benchmarks/ilc_random.py [--stated] [FIRST_SEED] [COUNT]

A figure is the true RMS error over the sensors' noise. The learner's constants were chosen on seeds below 100.
Release 0.2.0 must be told the variances: put it on PYTHONPATH, and give --stated.
"""

import sys

import numpy as np
from random_machines import RandomMachine

from ilc_env import Briefing, Plant
from learners import JointKalman

TRIALS = 20


def learn(seed, stated=False):
    """Return each trial's error, and whether the team then said that the machine was at the noise."""
    machine, rng = RandomMachine(seed), np.random.default_rng(seed)
    inputs = 0 * machine.reference
    variances = {"disturbance_variance": np.mean(machine(inputs, 0) ** 2, axis=0), "noise_variance": machine.noise**2}
    plant = Plant.from_system(machine.model, machine.horizon)
    team = JointKalman().start(Briefing(n_agents=1, plant=plant, **variances if stated else {}))
    errors, at_noise = [], []
    for trial in range(TRIALS):
        true = machine(inputs, trial)
        team.record(inputs[None], machine.measure(true, rng)[None])
        inputs = team.next_inputs().reshape(inputs.shape)
        errors.append(np.sqrt(np.mean(true**2)) / machine.noise)
        at_noise.append(hasattr(team, "verdicts") and team.verdicts[0].state == "at the noise")
    return errors, at_noise


def main(first=1000, count=200, stated=False):
    errors, at_noise = np.transpose([learn(seed, stated) for seed in range(first, first + count)], (1, 0, 2))
    shown = errors[:, [4, 9, 19]]
    print("At trials 5, 10 and 20")
    print("  median:", np.median(shown, axis=0).round(2))
    print("  ninth decile:", np.quantile(shown, 0.9, axis=0).round(1))
    print("  mean of the worst tenth:", np.sort(shown, axis=0)[-count // 10 :].mean(axis=0).round(1))
    setbacks = errors[:, 2:].max(axis=1) / errors[:, 0]
    print(
        f"The worst trial after the second, over the first: {setbacks.max():.2f}, on seed {first + setbacks.argmax()}"
    )
    claimed = (errors * at_noise).max(axis=1)
    print(
        f"The largest error that was said to be at the noise: {claimed.max():.2f}, on seed {first + claimed.argmax()}"
    )
    print(f"Machines on which that was over 3: {np.sum(claimed > 3)}")


if __name__ == "__main__":
    main(*(int(word) for word in sys.argv[1:] if word.isdigit()), stated="--stated" in sys.argv)
