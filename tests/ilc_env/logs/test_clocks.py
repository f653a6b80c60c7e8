"""Loggers with uneven clocks. Each row holds the true moment of its sample, so its misplacement can be read off."""

import numpy as np
import pandas as pd

from ilc_env import read_trials


def draw_logger(rng):
    """Return a logger's period and traits, and a function that gives a run's true moments and stamps, in samples."""
    period = rng.choice([0.001, 0.01, 0.02, 1 / 30, 0.0207, 15])
    n_rows = rng.integers(100, 1200)
    traits = {
        "jitter": rng.uniform(0, 0.45),
        "late": rng.uniform(0.001, 0.02),
        "batch": rng.choice([2, 4, 4.3, 7.7, 16]),
        "lost": rng.uniform(0.001, 0.03),
        "rate": 0.003,
        "sleep": rng.uniform(0.02, 0.15),
    }
    traits = {name: size for name, size in traits.items() if rng.random() < 0.3}

    def run(machine):
        steps = 1 + traits.get("sleep", 0) * (rng.gamma(4, 0.5, n_rows - 1) - 2)
        moments = np.r_[0, steps.cumsum()] * (1 + machine * traits.get("rate", 0))
        stamps = moments + traits.get("jitter", 0) * rng.uniform(-1, 1, n_rows)
        stamps += (rng.random(n_rows) < traits.get("late", 0)) * rng.uniform(1, 5, n_rows)
        if "batch" in traits:
            stamps = traits["batch"] * np.ceil(stamps / traits["batch"] - 1e-9)
        kept = rng.random(n_rows) >= traits.get("lost", 0)
        kept[0] = True
        return moments[kept], np.maximum.accumulate(stamps)[kept]

    return period, traits, run


def misplacement(seed, path):
    """Return the logger's traits, and by how many samples each value of its log is misplaced."""
    rng = np.random.default_rng(seed)
    period, traits, run = draw_logger(rng)
    runs_on = rng.random() < 0.5
    runs = []
    for machine, trial in np.ndindex(2, 3):
        moments, stamps = run(machine)
        time = period * (stamps + runs_on * (trial * 5000 + rng.uniform(0, 1000)))
        runs.append(pd.DataFrame({"agent": machine, "trial": trial, "time": time, "y": moments / 1000}))
    log = pd.concat(runs)
    log.assign(y=rng.normal(log.y, 1e-6)).to_parquet(path)
    trials = read_trials(path)
    return traits, trials, 1000 * trials.outputs[..., 0] - (trials.time - trials.time[0]) / period


def test_random_loggers_are_read_to_within_what_their_stamps_tell(tmp_path):
    for seed in range(1000, 1060):
        traits, trials, misses = misplacement(seed, tmp_path / "log.parquet")
        assert np.isnan(misses).mean() < 0.08, traits
        if {*traits} <= {"lost"}:  # an even log is read as it stands, to within five deviations of its noise
            assert np.nanmax(abs(misses)) < 0.005, traits
        else:
            # A batch tells the moment of its last row to within a sample, and any other stamp to within half of one.
            assert np.sqrt(np.nanmean(misses**2)) < (1 if "batch" in traits else 0.5), traits
            assert np.nanmax(abs(misses)) < 5, traits  # no row is further off than its own stamp may be late
            assert trials.notes, traits
