"""A new kind of task, whole, in one file: agents estimate the mean of their noisy readings."""

import numpy as np
from pettingzoo import ParallelEnv

import cooplab

LEVELS = np.array([1.0, 2.0, 6.0])


class Sensors(ParallelEnv):
    possible_agents = agents = ("a", "b", "c")

    def reset(self, seed=None, options=None):
        self.rng = np.random.default_rng(seed)
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        readings = dict(zip(self.agents, self.rng.normal(LEVELS), strict=True))
        going_on = dict.fromkeys(self.agents, False)
        return dict.fromkeys(self.agents, 0), readings, going_on, going_on, {}


class Averaging(cooplab.Task):
    family = "averaging"
    briefing = None
    estimate_shape = (3, 1)

    def environment(self, steps):
        return Sensors()

    def scorer(self, learner, seeds, steps):
        return cooplab.Scorer(lambda at: {"mean_error": np.mean((at.estimate - LEVELS.mean()) ** 2, axis=(1, 2))})

    def reference_curves(self, learner, checkpoints, work):
        return {"predicted_error": np.array([1 / (3 * step) if step else 9.0 for step in checkpoints])}

    def diagnose(self, learner, result):
        return ["Take more readings."] if result.error[:, -1].mean() > 0.1 else []


class PooledMean:
    def __init__(self):
        self.estimate, self.count = np.zeros((1, 1)), 0

    def start(self, briefing, seed=0):
        return PooledMean()

    def act(self, observations):
        return {}

    def observe(self, observations, actions, rewards, *_):
        self.count += 1
        self.estimate += (np.mean(list(rewards.values())) - self.estimate) / self.count


def test_a_new_task_is_run_scored_diagnosed_and_reported(tmp_path, recwarn):
    results = cooplab.run(Averaging(), PooledMean(), steps=20, seeds=200, theory=True)
    error = results["mean_error"]
    assert (abs(error.mean("seed") - results["predicted_error"]) <= 4 * error.std("seed") / 200**0.5).all()
    assert results["notes"].item() == ""
    assert cooplab.run(Averaging(), PooledMean(), steps=1, seeds=50)["notes"].item() == "Take more readings."
    assert cooplab.table(results)["mean_error"].item() == error.isel(step=-1).mean()
    cooplab.report(results, tmp_path / "report.html")
    assert "PooledMean" in (tmp_path / "report.html").read_text("utf-8")


def test_an_error_in_a_diagnosis_loses_no_results(recwarn):
    class Careless(Averaging):
        def diagnose(self, learner, result):
            return result.metrics["missing"]

    results = cooplab.run(Careless(), PooledMean(), steps=5, seeds=1)
    assert results["mean_error"].notnull().all()
    assert "test_new_task.py, line" in results["notes"].item()
