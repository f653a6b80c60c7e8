"""The yardstick of the benchmarks of accuracy: least-squares TD with no ridge, apart from the learners' code."""

import numpy as np

from mamdp_env import oracle
from mamdp_env.environments.sampling import Sampler


def plain_lstd_errors(problem, steps, seeds, sampling="iid"):
    """Return each seed's value error, from the samples that `cooplab.run` gives the honest agents in that seed."""
    phi, n, honest = problem.features, problem.n_states, problem.network.honest
    target, weights = oracle.fixed_point(problem), oracle.stationary_distribution(problem)
    errors = []
    for seed in seeds:
        samples = Sampler(problem, [seed], sampling == "iid").draw(steps)
        ratio = np.ones_like(samples.discount) if samples.ratio is None else samples.ratio
        state, following, row, discount, ratio = (
            np.broadcast_to(np.atleast_3d(x)[0], (steps, problem.n_agents))[:, honest].ravel()
            for x in (samples.state, samples.next_state, samples.reward_row, samples.discount, ratio)
        )
        rewards = samples.rewards[row, np.tile(np.flatnonzero(honest), steps)]
        visits = np.diag(np.bincount(state, ratio, n))
        moves = np.bincount(n * state + following, ratio * discount, n * n).reshape(n, n)
        theta = np.linalg.solve(phi.T @ (visits - moves) @ phi, phi.T @ np.bincount(state, ratio * rewards, n))
        errors.append(weights @ (phi @ (theta - target)) ** 2)
    return np.array(errors)
