"""From logs to next inputs: make the log of six servos that learn, with one runaway trial, and run `cooplab fleet`."""

from pathlib import Path

import numpy as np
import pandas as pd

import ilc_env
import learners
from cooplab.fleet.command import fleet

folder = Path("results/ilc_logs")
folder.mkdir(parents=True, exist_ok=True)

env = ilc_env.parallel_env(ilc_env.plants.servo_fleet(n_agents=6, noise=0.03), max_cycles=3)
team = learners.NormOptimalILC().start(env.briefing)
observations, _ = env.reset(seed=0)
time, runs = 0.02 * np.arange(env.fleet.horizon), []
for trial in (1, 2, 3):
    actions = team.act(observations)
    observations, *_ = env.step(actions)
    team.record(list(actions.values()), list(observations.values()))
    for number, agent in enumerate(actions, start=1):
        error = observations[agent] + (time if (number, trial) == (4, 3) else 0)
        columns = {"agent": f"servo {number}", "trial": trial, "time": time, "angle": error, "input": actions[agent]}
        runs.append(pd.DataFrame(columns))

pd.concat(runs).to_csv(folder / "logs.csv", index=False, float_format="%.6g")
(folder / "servo.toml").write_text('kind = "servo"\n\n[next_input]\ninput_limits = [-25, 25]\n')
fleet(str(folder / "logs.csv"), plant=folder / "servo.toml", out=folder)
