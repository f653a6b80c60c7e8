"""`cooplab fleet` day after day, on machines that differ from the model: python benchmarks/fleet_days.py

Each day every machine runs the input in its file, the log grows, and the command is called again. Only the first day
states the noise. The table gives the worst machine's true RMS error over the sensors' noise.
"""

import contextlib
import io
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from cooplab.fleet.command import fleet
from ilc_env import Plant

DAYS, SHOWN = 25, (1, 2, 3, 5, 10, 15, 25)


def belts():
    """The tutorial's belt axes, with two samples of dead time that the model lacks."""
    controller = ([12, 100], [0.02, 1])
    reference = 0.25 * (1 - np.cos(np.pi * 0.02 * np.arange(100)))

    def machine(mass):
        force, follow = (
            Plant.from_system(([1], [mass, 4, 0]), 100, 0.02, controller, way, 2) for way in ("input", "reference")
        )
        return lambda u: force(u) + follow(reference)

    return ([1, 4, 0], controller, 0.02), reference, 0.002, [machine(mass) for mass in (0.8, 0.95, 1.05, 1.2)]


def stages():
    """Stages with Coulomb friction, a mode at 90 Hz and a 1 µm encoder, whose model is a rigid mass."""
    controller, mode, dt = ([75.0, 1900.0], [0.0044, 1.0]), 2 * np.pi * 90, 0.001
    reference = 0.1 * np.sin(np.pi * dt * np.arange(1000)) ** 4
    (b1, b0), (a1, a0) = controller

    def machine(mass):
        def run(u):
            x = v = q = rate = push = error = 0.0
            positions = []
            for wanted, learned in zip(reference.tolist(), u.tolist(), strict=True):
                positions.append(x - q)
                before, error = error, wanted - round(x - q, 6)
                # Tustin's rule.
                push = b1 * 2 / dt * (error - before) + b0 * (error + before) + (a1 * 2 / dt - a0) * push
                push /= a1 * 2 / dt + a0
                for _ in range(10):
                    acceleration = (push + learned - 0.5 * v / (v * v + 4e-6) ** 0.5) / mass
                    v += dt / 10 * acceleration
                    rate += dt / 10 * (acceleration - 0.06 * mode * rate - mode**2 * q)
                    x, q = x + dt / 10 * v, q + dt / 10 * rate
            return np.array(positions)

        return run

    return ([1, 0, 0], controller, dt), reference, 1e-6, [machine(0.9), machine(1.1)]


def days(folder, model, reference, noise, machines):
    """Return the worst machine's error over the noise, for each day."""
    denominator, controller, dt = model
    (folder / "plant.toml").write_text(
        f"numerator = [1]\ndenominator = {denominator}\ndt = {dt}\n"
        f"[controller]\nnumerator = {controller[0]}\ndenominator = {controller[1]}\n"
    )
    rng, runs, worst = np.random.default_rng(0), [], np.zeros(DAYS)
    for day in range(DAYS):
        for number, machine in enumerate(machines):
            u = pd.read_csv(folder / f"next_input_{number}.csv")["input"].to_numpy() if day else 0 * reference
            position = machine(u)
            worst[day] = max(worst[day], np.sqrt(np.mean((position - reference) ** 2)) / noise)
            columns = {"position": rng.normal(position, noise), "reference": reference, "input": u}
            runs.append(pd.DataFrame({"agent": number, "trial": day + 1, "time": dt * np.arange(len(u)), **columns}))
        pd.concat(runs).to_csv(folder / "log.csv", index=False)
        with contextlib.redirect_stdout(io.StringIO()):
            fleet(str(folder / "log.csv"), folder / "plant.toml", folder, None if day else [noise])
    return worst


if __name__ == "__main__":
    print(f"{'day':8}", *(f"{day:8}" for day in SHOWN), "  worst after day 10")
    for case in (belts, stages):
        with tempfile.TemporaryDirectory() as scratch:
            errors = days(Path(scratch), *case())
        print(f"{case.__name__:8}", *(f"{errors[day - 1]:8.3g}" for day in SHOWN), f"{errors[10:].max():8.3g}")
