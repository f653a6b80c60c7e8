"""What linear time costs in accuracy, under correlation in time: python benchmarks/ilc_correlation.py

The reference is a dense Kalman filter over all machines and samples, written here. The squared distance of an estimate
from the exact mean adds to the exact variance, so their ratio is the share of mean square error that is added.
"""

from itertools import product

import numpy as np
from scipy.linalg import toeplitz

from ilc_env import Fleet, parallel_env
from learners import JointKalman

AGENTS, HORIZON, SIMILARITY = 3, 100, 0.6
CORRELATIONS = [(0.9, 0.5), (0.99, 0), (0, 0.9), (0.98, 0.94), (0.5, -0.4)]  # of the disturbances and of the noise
TIMES = np.arange(HORIZON)
GAPS = {
    "Complete": lambda rng, shape: False,
    "The same fifth always missing": lambda rng, shape: np.abs(TIMES - 49.5) < 10,
    "5% missing at random": lambda rng, shape: rng.random(shape) < 0.05,
    "Runs that stop early": lambda rng, shape: rng.integers(30, 130, (*shape[:2], 1)) < TIMES,
    "30% missing at random": lambda rng, shape: rng.random(shape) < 0.3,
}


def dense_filter(outputs, noise, drift, correlations):
    shape, noise_shape = (toeplitz(rho**TIMES) for rho in correlations)
    each = np.eye(AGENTS)
    mean, covariance = np.zeros(AGENTS * HORIZON), np.kron(SIMILARITY + (1 - SIMILARITY) * each, shape)
    for trial in outputs.reshape(len(outputs), -1):
        seen = ~np.isnan(trial)
        measured = (covariance + noise * np.kron(each, noise_shape))[np.ix_(seen, seen)]
        gain = np.linalg.solve(measured, covariance[seen]).T
        mean = mean + gain @ (trial - mean)[seen]
        covariance = covariance - gain @ covariance[seen] + drift * np.kron(each, shape)
    return mean, np.diag(covariance)


def compare(gaps, correlations, noise, drift_share, trials):
    fleet = Fleet(AGENTS, 1.0, SIMILARITY, 0, noise, HORIZON, None, drift_share * noise, *correlations)
    env = parallel_env(fleet, dtype=np.float64)
    env.reset(seed=trials)
    idle = dict.fromkeys(env.agents, np.zeros(HORIZON))
    outputs = np.array([list(env.step(idle)[0].values()) for _ in range(trials)])
    outputs = np.where(gaps(np.random.default_rng(trials), outputs.shape), np.nan, outputs)
    team = JointKalman(similarity=SIMILARITY).start(fleet.briefing)
    for trial in outputs:
        team.record(None, trial)
    mean, variance = dense_filter(outputs, noise, drift_share * noise, correlations)
    added = (team.estimate.ravel() - mean) ** 2
    return np.mean(added / variance), np.mean(team.uncertainty.ravel() / np.sqrt(variance + added))


if __name__ == "__main__":
    print("| Trials | Added error, median | At worst | `uncertainty` over the true deviation |")
    for name, gaps in GAPS.items():
        cases = product(CORRELATIONS, (1, 1e-4), (0, 0.1), (1, 3, 6))
        added, ratios = np.transpose([compare(gaps, *case) for case in cases])
        print(f"| {name} | {np.median(added):.1%} | {added.max():.1%} | {ratios.min():.2f} to {ratios.max():.2f} |")
