"""All ILC learners on ten servos whose loads differ from the model's by up to 30%: the tracking error by trial."""

from pathlib import Path

import numpy as np

import ilc_env
import learners
from cooplab.reporting.page import new_axes

TRIALS = 20
fleet = ilc_env.plants.servo_fleet(n_agents=10, spread=0.3, noise=0.03)
candidates = {
    "NormOptimalILC()": learners.NormOptimalILC(),
    "NormOptimalILC(change_penalty=1e-4)": learners.NormOptimalILC(change_penalty=1e-4),
    "IndependentKalman()": learners.IndependentKalman(),
    "JointKalman(similarity=1)": learners.JointKalman(similarity=1),
    "JointKalman()": learners.JointKalman(),
}

figure, axes = new_axes("trial", "RMS tracking error (rad)")
print(f"{'trial':36}", *(f"{trial:6}" for trial in (1, 2, 5, TRIALS)))
for (name, learner), marker in zip(candidates.items(), "v^sDo", strict=True):
    env = ilc_env.parallel_env(fleet, max_cycles=TRIALS, dtype=np.float64)
    team = learner.start(env.briefing)
    observations, _ = env.reset(seed=0)
    errors = []
    while env.agents:
        actions = team.act(observations)
        observations, *_ = env.step(actions)
        team.record(list(actions.values()), list(observations.values()))
        errors.append(np.sqrt(np.mean(env.deviations**2)))
    print(f"{name:36}", *(f"{errors[trial - 1]:.4f}" for trial in (1, 2, 5, TRIALS)))
    axes.semilogy(range(1, TRIALS + 1), errors, marker=marker, markersize=3.5, label=name)

axes.set_xticks([1, 5, 10, 15, 20])
axes.set_yticks([0.005, 0.01, 0.02, 0.05, 0.1], labels=["0.005", "0.01", "0.02", "0.05", "0.1"])
axes.legend(frameon=False)
Path("results").mkdir(exist_ok=True)
figure.savefig("results/ilc-servos.png", dpi=130)
