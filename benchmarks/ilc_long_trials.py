"""Time and memory of long trials: python benchmarks/ilc_long_trials.py [CHECKOUT_OF_0.1.0]

Four stages with a mode and dead time that the model lacks. Each case runs in a process of its own, from
`Plant.from_system` through three trials of `record` and `next_inputs`. Time is processor time.
"""

import json
import os
import resource
import subprocess
import sys
import time

import numpy as np
from scipy import signal

LIMITS = {"input_limits": (-6, 6), "rate_limit": 0.2}
LEAD = ([75.4, 1895], [0.00442, 1])


def stage(mass, mode, delay):
    """Return the loop's transfer functions from the force and from the reference, as SciPy filters."""
    rigid, flexible = [mass, 0, 0], [1, 0.06 * mode, mode**2]
    top, bottom, _ = signal.cont2discrete(([0.06 * mode, mode**2], np.polymul(rigid, flexible)), 1e-3)
    lead_top, lead_bottom = signal.bilinear(*LEAD, 1e3)
    top, bottom = np.r_[np.zeros(delay), top[0]], np.r_[bottom, np.zeros(delay)]
    closed = np.convolve(bottom, lead_bottom) + np.convolve(top, lead_top)
    return (np.convolve(top, lead_bottom), closed), (np.convolve(top, lead_top), closed)


def measure(horizon, hard, limited, trials=3):
    """Return the seconds for the start and each trial, the peak MiB, and the last error over the first."""
    import learners
    from ilc_env import Briefing, Plant

    rng = np.random.default_rng(0)
    out, back = (np.clip((np.arange(horizon) % 1000 - start) / 300, 0, 1) for start in (50, 550))
    reference = 0.1 * sum(sign * x**3 * (10 - 15 * x + 6 * x * x) for sign, x in ((1, out), (-1, back)))
    loops = [stage(mass, 630 * mass, 3) for mass in (0.9, 0.97, 1.03, 1.1)]
    disturbances = np.array([signal.lfilter(*following, reference) - reference for _, following in loops])
    correlations = {"disturbance_correlation": 0.99, "noise_correlation": 0.5} if hard else {}

    began = time.process_time()
    plant = Plant.from_system(([1], [1, 0, 0]), horizon, 1e-3, controller=LEAD)
    variances = {"disturbance_variance": disturbances.var(), "noise_variance": 1e-12}
    briefing = Briefing(n_agents=4, plant=plant, **variances, **correlations)
    team = learners.JointKalman(**LIMITS if limited else {}).start(briefing)
    seconds, inputs, sizes = [time.process_time() - began], np.zeros_like(disturbances), []
    for _ in range(trials):
        errors = disturbances + [signal.lfilter(*force, u) for (force, _), u in zip(loops, inputs, strict=True)]
        noise = 1e-6 * rng.standard_normal(errors.shape)
        if hard:
            noise = signal.lfilter([0.75**0.5], [1, -0.5], noise)
            noise[rng.random(noise.shape) < 0.01] = noise[1, horizon // 2 : horizon // 2 + horizon // 20] = np.nan
        sizes.append(errors.std())
        began = time.process_time()
        team.record(inputs, errors + noise)
        inputs = team.next_inputs()
        seconds.append(time.process_time() - began)
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, sizes[-1] / sizes[0]


def in_process(*arguments, path=None):
    variables = os.environ | {"OPENBLAS_NUM_THREADS": "1"} | ({"PYTHONPATH": path} if path else {})
    command = [sys.executable, __file__, "--measure", json.dumps(arguments)]
    return json.loads(subprocess.run(command, env=variables, check=True, stdout=subprocess.PIPE).stdout)


def main(released=None):
    print(f"{'Case':34} {'samples':>8} {'start':>6} {'trial 1':>8} {'2':>6} {'3':>6} {'× before':>9} {'MiB':>6}  error")
    for name, hard in (("Complete trials", False), ("Correlation, gaps, binding limits", True)):
        before = np.nan
        for horizon in (1_000, 10_000, 100_000):
            seconds, memory, error = in_process(horizon, hard, hard)
            times = "{:6.3f} {:8.3f} {:6.3f} {:6.3f}".format(*seconds)
            print(f"{name:34} {horizon:8,} {times} {sum(seconds) / before:9.1f} {memory:6.0f}  {error:.1e}", flush=True)
            before = sum(seconds)
    for horizon, limited in ((5_000, False), (2_000, True)) if released else ():
        new, old = (in_process(horizon, False, limited, 2, path=path)[0] for path in (None, released))
        print(f"{horizon:,} samples, limits {limited}: 0.1.0 takes {np.round(old, 2)} s, against {np.round(new, 3)}")
        first, second = sum(old[:2]) / sum(new[:2]), sum(old) / sum(new)
        print(f"  {first:.0f} times as long to the first learned input, and {second:.0f} times to the second")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        print(json.dumps(measure(*json.loads(sys.argv[2]))))
    else:
        main(*sys.argv[1:])
