"""Policy evaluation in another project's environment."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from pettingzoo import ParallelEnv

from cooplab.tasks.evaluation import EvaluationTask, declared_target
from cooplab.tasks.replay import Recording, ReplayedEnv, ReplayedSamples, record_seed
from cooplab.tasks.scores import ValueErrors
from cooplab.tasks.task import Arrays, Scorer, Snapshot
from learners import Learner
from mamdp_env import Briefing, validation
from mamdp_env.oracle.projection import Coordinates, Projection
from mamdp_env.rollouts import Rollout

#: The features' relative rounding error. Observations are often float32, whatever type the features are then given in.
PRECISION = float(np.finfo(np.float32).eps)


@dataclass(frozen=True, eq=False)
class ExternalTask(EvaluationTask):
    """There is no model, so the reference is only an estimate: LSTD on the samples that the learners get."""

    reference = "estimate"

    env: ParallelEnv
    recordings: dict[int, Recording]
    briefing: Briefing

    @classmethod
    def record(cls, env: ParallelEnv, briefing: Briefing | None, seeds: Sequence[int], steps: int) -> Self:
        """Play each seed once, so that all learners get the same transitions."""
        if briefing is None or briefing.policy is None:
            raise ValueError(
                "briefing: an environment needs briefing=Briefing.for_env(env, network, features, discount)"
            )
        if not briefing.shared_state:
            raise ValueError("briefing: in an environment, a run needs one shared state; or run on its Problem")
        width = 2 * briefing.n_features + briefing.n_agents
        validation.refuse_huge("steps", (len(seeds), steps, width), "use fewer steps or seeds")
        recordings = {seed: record_seed(env, briefing, seed, steps) for seed in seeds}
        longest = np.sqrt(max(rollout.energy.max() for rollout, _ in recordings.values()))
        return cls(env, recordings, dataclasses.replace(briefing, feature_norm=longest))

    def __str__(self) -> str:
        return f"{self.env}, scored against an estimate: centralised LSTD on each seed's own transitions"

    def environment(self, steps: int) -> ParallelEnv:
        return ReplayedEnv(self.env, self.briefing, self.recordings)

    def sampler(self, seeds: Sequence[int]) -> ReplayedSamples:
        return ReplayedSamples([self.recordings[seed].rollout for seed in seeds])

    def target(self, learner: Learner) -> None:
        target = declared_target(learner)
        if target.solve or target.msbe:  # the Bellman error needs two independent moves from each state
            raise ValueError(
                f"{type(learner).__name__}.target: `solve` needs a Problem, as does `msbe`, "
                "and this environment has no known model"
            )

    def scorer(self, learner: Learner, seeds: Sequence[int], steps: int) -> Scorer:
        played = [self.recordings[seed].rollout for seed in seeds]
        references = [self._errors(rollout, declared_target(learner).trace_decay) for rollout in played]

        def score(snapshot: Snapshot) -> Arrays:
            if snapshot.estimate is None:
                raise ValueError(
                    "estimate: this environment has no known true values, so a team needs an `estimate`, "
                    "(agents, features); one that has only `values` can be scored on a Problem"
                )
            estimates = self.of_honest(snapshot.estimate)
            rows = [errors.score(x[None]) for errors, x in zip(references, estimates, strict=True)]
            return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}

        scales = [np.mean(x.rewards**2) / max(1 - x.discount.mean(), 1 / steps) ** 2 for x in played]
        return Scorer(score, np.array(scales))

    def _errors(self, rollout: Rollout, trace_decay: float) -> ValueErrors:
        """Return the errors against LSTD(λ) on one seed's samples."""
        phi = rollout.phi.astype(np.float64)
        steps = len(phi)
        coordinates = Coordinates.of(phi, np.full(steps, 1 / steps), PRECISION)
        differences = (rollout.discount * rollout.next_phi - phi) @ coordinates.unwhiten.T

        def system(instruments: np.ndarray) -> Projection:
            """Return the equations that make the TD errors orthogonal to these vectors, one for each sample."""
            drift = instruments.T @ differences / steps
            forcing = rollout.rewards.T @ instruments / steps
            mean_forcing = forcing[self.briefing.network.honest].mean(axis=0)
            return Projection(coordinates, drift, mean_forcing, drift[None], forcing)

        traces = coordinates.features.copy()
        decays = trace_decay * rollout.discount * ~rollout.ended
        for step in np.flatnonzero(decays[:-1]):
            traces[step + 1] += decays[step] * traces[step]
        return ValueErrors.of(system(coordinates.features), system(traces).fixed_point)
