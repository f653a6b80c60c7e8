"""The plain loop on a fleet: ten agents repeat one task, and their errors are set beside the exact ones."""

import numpy as np

import ilc_env
import learners

TRIALS = 10
fleet = ilc_env.Fleet(n_agents=10, disturbance_variance=0.1, similarity=0.5, horizon=500)
exact = {"alone": ilc_env.oracle.variance(fleet, TRIALS, assumed=0), "jointly": ilc_env.oracle.variance(fleet, TRIALS)}

for name, learner in {"alone": learners.IndependentKalman(), "jointly": learners.JointKalman()}.items():
    env = ilc_env.parallel_env(fleet, max_cycles=TRIALS)
    team = learner.start(env.briefing, seed=0)

    observations, _ = env.reset(seed=0)
    while env.agents:
        actions = team.act(observations)
        next_observations, rewards, terminations, truncations, _ = env.step(actions)
        team.observe(observations, actions, rewards, next_observations, terminations, truncations)
        observations = next_observations

    error = np.mean((team.estimate - env.disturbances) ** 2)
    print(f"{name:8} mean square error {error:.4f}, expected {exact[name]:.4f}")

print(f"learned similarity {team.similarity[0]:.2f}, true {fleet.similarity}")
