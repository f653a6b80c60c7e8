"""Iterative learning control on a simulated fleet."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pettingzoo import ParallelEnv

import ilc_env
from cooplab.tasks.task import Arrays, Scorer, Snapshot, Task
from learners import IndependentKalman, JointKalman, Learner


@dataclass(frozen=True, eq=False)
class FleetTask(Task):
    """A fleet, whose teams are scored on the trial that follows each checkpoint."""

    family = "ilc"
    unit = "trial"

    fleet: ilc_env.Fleet

    def __str__(self) -> str:
        samples = self.briefing.lifted_outputs
        return f"A fleet of {self.fleet.n_agents} agents, with {samples} sample{'s' * (samples > 1)} a trial"

    @cached_property
    def briefing(self) -> ilc_env.Briefing:
        return self.fleet.briefing

    @property
    def estimate_shape(self) -> tuple[int, int]:
        return self.briefing.n_agents, self.briefing.lifted_outputs

    def environment(self, steps: int) -> ParallelEnv:
        # Without a limit on the inputs, a learner that runs away is seen to diverge.
        return ilc_env.parallel_env(self.fleet, max_cycles=steps + 1, dtype=np.float64, action_limit=1e300)

    def scorer(self, learner: Learner, seeds: Sequence[int], steps: int) -> Scorer:
        def score(snapshot: Snapshot) -> Arrays:
            errors = {"tracking_error": snapshot.env.deviations}
            if snapshot.estimate is not None:
                errors["disturbance_error"] = snapshot.estimate - snapshot.env.disturbances
            return {name: np.array([np.mean(x**2)]) for name, x in errors.items()}

        briefing = self.briefing
        drift = steps * np.mean(briefing.drift_variance)
        return Scorer(score, briefing.variances.mean(axis=1).sum() + drift)

    def reference_curves(self, learner: Learner, checkpoints: Sequence[int], work: float) -> Arrays:
        """The paper's closed form, which holds for its own filter with an assumed similarity."""
        if not isinstance(learner, IndependentKalman | JointKalman):
            return {}
        assumed = getattr(learner, "similarity", 0.0)
        if isinstance(assumed, str) or learner.robust or np.any(learner.drift_variance):
            return {}
        try:
            return {"predicted_error": ilc_env.oracle.variance(self.fleet, checkpoints, assumed)}
        except ValueError:  # no closed form holds for this fleet
            return {}
