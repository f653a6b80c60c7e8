"""Learning from a measurement, or with no model, against a nominal model: python benchmarks/ilc_measured.py [MACHINES]

Each figure is a random machine's true RMS error over the one that it has with its nominal model, in the same trial.
With no model, the second trial has a probe of a fifth of the input needed, or twice that each time a larger one is
asked for. The frequency response has 3% noise, and the step 2% of its peak. Both are of the machine's linear part.
"""

import sys

import numpy as np
from random_machines import RandomMachine

from cooplab.fleet.analysis import analyse
from cooplab.fleet.probing import REFINEMENTS
from ilc_env import Plant, Trials

FIRST_SEED = 7000  # nothing was tuned on these
TRIALS = 20
SHOWN = np.array([5, 10, 20])


def learn(machine, plant=None, amplitude=None):
    """Return each trial's true RMS error, the RMS of the last input, and the number of probes."""
    rng = np.random.default_rng(machine.seed)
    names = [str(axis) for axis in range(machine.axes)]
    inputs, outputs, errors = [np.zeros((machine.horizon, machine.axes))], [], []
    probes = 0
    for trial in range(TRIALS):
        error = machine(inputs[-1], trial)
        errors.append(np.sqrt(np.mean(error**2)))
        outputs.append(machine.measure(error, rng))
        if trial <= probes + REFINEMENTS:
            signals = np.array([outputs]), np.array([inputs])
            trials = Trials(["a"], list(range(trial + 1)), np.arange(machine.horizon), *signals, names, names)
            analysis = analysed(trials, plant, amplitude and 2**probes * amplitude)
            team = analysis.learned.team
            probes += team.briefing.plant is None
            inputs.append(analysis.next_inputs[0])
        else:  # the plant is settled, so there is no need to replay the log
            team.record(inputs[-1][None], outputs[-1][None])
            inputs.append(team.next_inputs().reshape(machine.horizon, -1))
    return np.array(errors), np.sqrt(np.mean(inputs[-1] ** 2)), probes


def analysed(trials, plant, amplitude):
    try:
        return analyse(trials, plant, probe=None if trials.driven else amplitude)
    except ValueError:
        if plant:
            raise
        return analyse(trials, probe=amplitude)


def from_response(machine):
    a, b, c, d = machine.real
    cycles = np.geomspace(0.2 / machine.horizon, 0.5, 300)
    gains = c @ np.linalg.solve(np.exp(2j * np.pi * cycles)[:, None, None] * np.eye(len(a)) - a, b) + d
    noise = np.random.default_rng(machine.seed).normal(0, 0.03 / np.sqrt(2), (*gains.shape, 2)) @ [1, 1j]
    return Plant.from_response(cycles, gains * (1 + noise), machine.horizon, dt=1)


def from_step(machine):
    step = Plant.from_system(machine.real, machine.horizon).impulse_response.cumsum(axis=0)
    noisy = np.random.default_rng(machine.seed).normal(step, 0.02 * abs(step).max())
    return Plant.from_step(noisy, horizon=machine.horizon)


def main(n_machines=40, first_seed=FIRST_SEED):
    ways = {
        "frequency response": lambda machine, _: learn(machine, from_response(machine)),
        "step response": lambda machine, _: learn(machine, from_step(machine)),
        "no model": lambda machine, needed: learn(machine, amplitude=needed / 5),
    }
    results = {name: [] for name in ways}
    for machine in map(RandomMachine, range(first_seed, first_seed + n_machines)):
        nominal, needed, _ = learn(machine, Plant.from_system(machine.model, machine.horizon))
        for name, way in ways.items():
            try:
                errors, _, probes = way(machine, needed)
                results[name].append([*(errors / nominal)[SHOWN - 1], errors[probes + 1 :].max() / errors[0], probes])
            except ValueError as error:
                print(f"{name}, machine {machine.seed}: {error}")

    for name, rows in results.items():
        *ratios, worst, probes = np.transpose(rows)
        print(
            f"{name}: {np.exp(np.log(ratios).mean(axis=1)).round(2)} at trials {SHOWN}, in geometric mean. "
            f"The worst learned trial has {worst.max():.2f} times the first's error. "
            f"{np.sum(probes > 1)} needed a larger probe, and {n_machines - len(rows)} were refused."
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
