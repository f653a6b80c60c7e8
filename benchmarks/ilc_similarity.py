"""What it costs to learn the similarity: python benchmarks/ilc_similarity.py

Ten agents, a disturbance variance of 0.1 and unit noise. A figure is a ratio of mean square errors on the same draws.
"""

import numpy as np

from ilc_env import Fleet
from learners.ilc import IndependentKalman, JointKalman

TRIALS = (1, 2, 10)


def errors(fleet, seeds, trials):
    """Return (learner, trial) for the filter that learns, the one that knows, and independent ones."""
    rng, shape, total = np.random.default_rng(0), (fleet.n_agents, fleet.horizon), np.zeros((3, len(trials)))
    common, individual = np.sqrt(fleet.disturbance_variance * np.array([fleet.similarity, 1 - fleet.similarity]))
    learners = JointKalman(), JointKalman(similarity=fleet.similarity), IndependentKalman()
    for _ in range(seeds):
        truth = common * rng.standard_normal(fleet.horizon) + individual * rng.standard_normal(shape)
        teams = [learner.start(fleet.briefing) for learner in learners]
        for trial in range(1, trials[-1] + 1):
            outputs = truth + rng.standard_normal(shape)
            for row, team in enumerate(teams):
                team.record(None, outputs)
                if trial in trials:
                    total[row, trials.index(trial)] += np.mean((team.estimate - truth) ** 2)
    return total


if __name__ == "__main__":
    print(f"samples similarity  against the filter that knows  against independent, at trials {TRIALS}")
    for horizon, seeds, trials in ((100, 30, TRIALS), (1, 300, TRIALS[:2])):
        for similarity in (0, 0.5, 0.9, 1):
            learned, *others = errors(Fleet(10, 0.1, similarity, horizon=horizon), seeds, trials)
            ratios = (" ".join(f"{ratio:.3f}" for ratio in learned / other) for other in others)
            print(f"{horizon:7} {similarity:10.2f} ", *(f"{text:30}" for text in ratios), flush=True)
