"""From a CSV file to next inputs, against pandas' time to read that file: python benchmarks/fleet_logs.py [SAMPLES]

Four stages with masses of 0.85 to 1.15 times the model's have learned for 20 trials. Then a log in 2,000 small
files is read against the same log as one table. Times are processor times.
"""

import contextlib
import io
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import learners
from cooplab.fleet.command import fleet
from ilc_env import Briefing, Plant, read_trials

DT, NOISE, N_TRIALS = 0.001, 1e-6, 20
CONTROLLER = ([75.0, 1900.0], [0.0044, 1.0])
PLANT_FILE = f"""
numerator = [1]
denominator = [1, 0, 0]
dt = {DT}
[controller]
numerator = {CONTROLLER[0]}
denominator = {CONTROLLER[1]}
"""


def loop(mass, horizon, inject="input"):
    return Plant.from_system(([1], [mass, 0, 0]), horizon, DT, CONTROLLER, inject)


def learning_log(horizon):
    rng, clock = np.random.default_rng(0), DT * np.arange(horizon)
    reference = 0.1 * np.sin(np.pi * clock) ** 4
    masses = [0.85, 0.95, 1.05, 1.15]
    plants = [loop(mass, horizon) for mass in masses]
    free = np.array([loop(mass, horizon, "reference")(reference) for mass in masses])
    variance = np.mean((free - reference) ** 2)
    briefing = Briefing(n_agents=4, plant=loop(1, horizon), disturbance_variance=variance, noise_variance=NOISE**2)
    team, inputs, runs = learners.JointKalman().start(briefing), np.zeros(free.shape), []
    for trial in range(1, N_TRIALS + 1):
        positions = free + [plant(u) for plant, u in zip(plants, inputs, strict=True)]
        positions += rng.normal(0, NOISE, free.shape)
        for agent, (position, u) in enumerate(zip(positions, inputs, strict=True)):
            columns = {"time": clock.round(6), "position": position, "reference": reference, "input": u}
            runs.append(pd.DataFrame({"agent": f"stage {agent}", "trial": trial, **columns}))
        team.record(inputs, positions - reference)
        inputs = team.next_inputs()
    return pd.concat(runs, ignore_index=True)


def seconds(work, *arguments, **options):
    times = []
    for _ in range(3):
        start = time.process_time()
        with contextlib.redirect_stdout(io.StringIO()):
            work(*arguments, **options)
        times.append(time.process_time() - start)
    return min(times)


def one_large_file(folder, horizon):
    log, file = learning_log(horizon), folder / "log.csv"
    (folder / "plant.toml").write_text(PLANT_FILE)
    gaps = np.arange(0, len(log), horizon) + np.random.default_rng(1).integers(horizon, size=len(log) // horizon)
    print(f"{'':24}{'pandas, s':>10}{'reading':>9}{'command':>9}")
    for emptied in ([], ["position"], ["input"]):
        table = log.copy()
        table.loc[gaps, emptied] = np.nan
        table.to_csv(file, index=False)
        yardstick = seconds(pd.read_csv, file)
        reading = seconds(read_trials, file)
        whole = seconds(fleet, str(file), plant=folder / "plant.toml", out=folder / "out")
        name = f"an empty {emptied[0]} a run" if emptied else "complete"
        print(f"{name:24}{yardstick:10.2f}{reading / yardstick:8.1f}x{whole / yardstick:8.1f}x")


def many_small_files(folder, horizon=100):
    rng, clock, runs = np.random.default_rng(0), np.arange(horizon) / 100, []
    for agent, trial in np.ndindex(20, 100):
        error, u = rng.normal(np.sin(clock), 0.01, (2, horizon)).round(5)
        run = pd.DataFrame({"time": clock, "error": error, "input": u})
        run.to_csv(folder / f"m{agent}_{trial}.csv", index=False)
        runs.append(run.assign(agent=f"m{agent}", trial=trial))
    pd.concat(runs).to_csv(folder / "all.csv", index=False)
    one = seconds(read_trials, folder / "all.csv")
    many = seconds(read_trials, folder / "m{agent}_{trial}.csv")
    print(f"2,000 runs of {horizon} samples: {one:.2f} s as one table, and {many / one:.1f}x that as 2,000 files")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        one_large_file(Path(scratch), int(sys.argv[1]) if len(sys.argv) > 1 else 20_000)
        many_small_files(Path(scratch))
