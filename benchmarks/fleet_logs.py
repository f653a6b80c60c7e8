"""From a CSV file to next inputs, against pandas' time to read that file: python benchmarks/fleet_logs.py [SAMPLES]

Four stages with masses of 0.85 to 1.15 times the model's have learned for 20 trials. Times are processor times.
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
from cooplab.fleet.analysis import analyse
from cooplab.fleet.command import fleet
from ilc_env import Briefing, Fleet, Plant, read_trials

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


def main(folder, horizon):
    log, file, model = learning_log(horizon), folder / "log.csv", loop(1, horizon)
    (folder / "plant.toml").write_text(PLANT_FILE)
    gaps = np.arange(0, len(log), horizon) + np.random.default_rng(1).integers(horizon, size=len(log) // horizon)
    print(f"{'':24}{'pandas':>8}{'reading':>9}{'fit':>8}{'analysis':>10}{'command':>9}{'over pandas':>13}")
    for emptied in ([], ["position"], ["input"]):
        table = log.copy()
        table.loc[gaps, emptied] = np.nan
        table.to_csv(file, index=False)
        trials = read_trials(file)
        yardstick = seconds(pd.read_csv, file)
        reading = seconds(read_trials, file)
        fit = seconds(Fleet.fit, trials, model)
        analysis = seconds(analyse, trials, model)
        whole = seconds(fleet, str(file), plant=folder / "plant.toml", out=folder / "out")
        name = f"an empty {emptied[0]} a run" if emptied else "complete"
        print(f"{name:24}{yardstick:8.2f}{reading:9.2f}{fit:8.2f}{analysis:10.2f}{whole:9.2f}{whole / yardstick:13.1f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]) if len(sys.argv) > 1 else 20_000)
