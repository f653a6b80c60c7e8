"""`cooplab fleet` day after day, on machines that differ from the model: python benchmarks/fleet_days.py [WORD ...]

Each day every machine runs the input in its file, the log grows, and the command is called again.
The table gives the worst machine's true RMS error over the sensors' noise. The words pick fleets
from machines.py by name.
"""

import contextlib
import io
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from machines import SINGLE_AXES

from cooplab.fleet.command import fleet

DAYS, SHOWN = 30, (1, 2, 3, 5, 10, 15, 20, 30)


def days(folder, case):
    """Return the worst machine's error over the noise, for each day."""
    system, time = case.plant.system, case.plant.dt * np.arange(case.plant.horizon)
    matrices = [f"{name} = {getattr(system, name.lower()).tolist()}" for name in "ABCD"]
    (folder / "plant.toml").write_text("\n".join([*matrices, "discrete = true", f"dt = {case.plant.dt}"]))
    rng, runs, worst = np.random.default_rng(0), [], np.zeros(DAYS)
    for day in range(DAYS):
        for number, machine in enumerate(case.machines):
            u = pd.read_csv(folder / f"next_input_{number}.csv")["input"].to_numpy() if day else 0 * time
            error = machine(u)
            worst[day] = max(worst[day], np.sqrt(np.mean(error**2)) / case.noise)
            columns = {"time": time, "error": rng.normal(error, case.noise), "input": u}
            runs.append(pd.DataFrame({"agent": number, "trial": day + 1, **columns}))
        pd.concat(runs).to_csv(folder / "log.csv", index=False)
        with contextlib.redirect_stdout(io.StringIO()):
            fleet(str(folder / "log.csv"), folder / "plant.toml", folder)
    return worst


if __name__ == "__main__":
    words = [word.casefold() for word in sys.argv[1:] or ("belts", "friction")]
    print(f"{'day':30}", *(f"{day:8}" for day in SHOWN), "  worst from day 15")
    for name, build in SINGLE_AXES.items():
        if any(word in name.casefold() for word in words):
            with tempfile.TemporaryDirectory() as scratch:
                errors = days(Path(scratch), build())
            print(f"{name:30}", *(f"{errors[day - 1]:8.3g}" for day in SHOWN), f"{errors[14:].max():8.3g}")
