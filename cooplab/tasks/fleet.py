"""Iterative learning control on a simulated fleet."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from pettingzoo import ParallelEnv

import ilc_env
from cooplab.tasks.scores import Scorer, Scores


@dataclass(frozen=True, eq=False)
class FleetTask:
    """A step is a trial."""

    family: ClassVar[str] = "ilc"
    fleet: ilc_env.Fleet

    def __str__(self) -> str:
        samples = self.briefing.lifted_outputs
        return f"A fleet of {self.fleet.n_agents} agents, with {samples} sample{'s' * (samples > 1)} a trial"

    @property
    def briefing(self) -> Any:
        return self.fleet.briefing

    def environment(self, steps: int) -> ParallelEnv:
        """Without a limit on the inputs, so that a learner that runs away is seen to diverge."""
        return ilc_env.parallel_env(self.fleet, max_cycles=steps + 1, dtype=np.float64, action_limit=1e300)

    def scorer(self, learner: Any, seeds: Sequence[int], steps: int) -> Scorer:
        def score(estimates: np.ndarray, env: Any) -> Scores:
            errors = {"tracking_error": env.deviations, "disturbance_error": estimates[0] - env.disturbances}
            return {name: np.mean(x**2, keepdims=True)[0] for name, x in errors.items()}

        known = self.briefing
        variance = np.add(known.disturbance_variance, known.noise_variance) + steps * np.asarray(known.drift_variance)
        return Scorer(score, float(np.mean(variance)))
