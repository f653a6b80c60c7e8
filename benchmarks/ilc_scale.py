"""Time and memory of a trial of `JointKalman`: python benchmarks/ilc_scale.py

A trial is `next_inputs`, the response and `record`, on the servo's plant with 500 samples. Time is processor time,
and memory is the peak of a process of its own. It needs `pip install filterpy`, and about two minutes.
"""

import resource
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from filterpy.kalman import KalmanFilter
from scipy import signal

from ilc_env import Fleet, plants
from learners import JointKalman, NormOptimalILC

CASES = [  # agents, the real load over the model's, correlation in time, share of samples missing, limit on the input
    (1_000, 1.3, 0.0, 0.0, None),
    (100, 1.3, 0.0, 0.0, None),
    (1_000, 1.3, 0.9, 0.05, None),
    (100, 1.3, 0.0, 0.0, 5.0),
]
SMALL_FLEETS = {
    "One sample, no plant": Fleet(),
    "100 samples, no plant": Fleet(horizon=100),
    "Servos, 100 samples": Fleet(plant=plants.servo(horizon=100)),
    "Servos, 100 samples, little noise": Fleet(plant=plants.servo(horizon=100), measurement_variance=1e-4),
}


def median_seconds(step, trials):
    seconds = []
    for outputs in trials:
        start = time.process_time()
        step(outputs)
        seconds.append(time.process_time() - start)
    return np.median(seconds)


def measure(n_agents, load, correlation, missing, limit):
    rng, shape = np.random.default_rng(0), (n_agents, 500)
    model, real = plants.servo(horizon=500), plants.servo(load, horizon=500)
    disturbances = model(np.cumsum(rng.standard_normal(500)) + rng.standard_normal(shape))
    fleet = Fleet(n_agents, disturbances.var(), measurement_variance=1e-6, plant=model, noise_correlation=correlation)
    team = JointKalman(input_limits=limit and (-limit, limit)).start(fleet.briefing)

    def draw():
        noise = signal.lfilter([1e-3 * np.sqrt(1 - correlation**2)], [1, -correlation], rng.standard_normal(shape))
        return np.where(rng.random(shape) < missing, np.nan, disturbances + noise)

    def trial(outputs):
        inputs = team.next_inputs()
        team.record(inputs, real(inputs) + outputs)

    trial(draw())
    seconds = median_seconds(trial, (draw() for _ in range(3)))
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def against_filterpy(n=1_000):
    rng = np.random.default_rng(0)
    outputs = np.sqrt(0.05) * (1 + rng.standard_normal((n, 1))) + rng.standard_normal((200, n, 1))
    dense = KalmanFilter(dim_x=n + 1, dim_z=n)
    dense.H, dense.P = np.eye(n + 1)[1:], 0.05 + np.diag([0] + [0.05] * n)
    slow = median_seconds(dense.update, outputs[:5])
    for learner in (JointKalman(similarity=0.5), JointKalman()):
        team = learner.start(Fleet(n).briefing)

        def trial(measured, team=team):
            team.record(None, measured)
            return team.estimate

        median_seconds(trial, outputs[:5])
        gap = np.abs(team.estimate - dense.x[1:]).max()
        fast = median_seconds(trial, outputs[5:])
        print(f"similarity={learner.similarity!r}: {slow / fast:,.0f} times as fast as FilterPy", end=" ")
        print(f"({fast * 1e6:.0f} µs against {slow:.2f} s; estimates {gap:.0e} apart)")


def small_fleet(fleet, learner, trials=20):
    """Return the least, over a few runs, of the mean seconds a trial on a fleet whose model is right."""
    rng, briefing = np.random.default_rng(0), fleet.briefing
    shape = (fleet.n_agents, briefing.lifted_outputs)
    disturbances = np.sqrt(0.05) * (rng.standard_normal(shape[1]) + rng.standard_normal(shape))
    outputs = disturbances + np.sqrt(fleet.measurement_variance) * rng.standard_normal((trials, *shape))
    seconds = []
    for _ in range(5):
        team = learner.start(briefing)
        team.next_inputs()
        start = time.process_time()
        for measured in outputs:
            inputs = team.next_inputs()
            team.record(inputs, briefing.response(inputs) + measured)
        seconds.append((time.process_time() - start) / trials)
    return min(seconds)


if __name__ == "__main__":
    print(" agents load correlation missing limits  seconds  × first    MiB")
    first = None
    for case in CASES:
        with ProcessPoolExecutor(1) as process:
            seconds, memory = process.submit(measure, *case).result()
        first = first or seconds
        print("{:7,} {:4} {:11} {:7.0%} {!s:>6}".format(*case), f"{seconds:8.3f} {seconds / first:8.2f} {memory:6.0f}")
    against_filterpy()
    print("Milliseconds a trial of NormOptimalILC(), JointKalman(similarity=0.5) and JointKalman(), for ten agents")
    for name, fleet in SMALL_FLEETS.items():
        learners = NormOptimalILC(), JointKalman(similarity=0.5), JointKalman()
        print(f"{name:36}", *(f"{1e3 * small_fleet(fleet, learner):7.2f}" for learner in learners))
