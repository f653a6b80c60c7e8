"""Policy evaluation in another project's environment."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from pettingzoo import ParallelEnv

from cooplab.tasks.evaluation import EvaluationTask, declared_target
from cooplab.tasks.replay import Recording, ReplayedEnv, ReplayedSamples, record_seed
from cooplab.tasks.result import Result
from cooplab.tasks.scores import ValueErrors
from cooplab.tasks.task import Arrays, Scorer, Snapshot
from learners import Learner, Target
from mamdp_env import Briefing, validation
from mamdp_env.oracle.projection import Coordinates, Projection
from mamdp_env.rollouts import Samples


@dataclass(frozen=True, eq=False)
class ExternalTask(EvaluationTask):
    """There is no model, so the reference is only an estimate: LSTD on the samples that the learners get."""

    reference = "estimate"

    env: ParallelEnv
    recordings: dict[int, Recording]
    briefing: Briefing
    precision: float  # the features' relative rounding error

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
        longest = max(np.linalg.norm(samples.features, axis=1).max() for samples, _ in recordings.values())
        # An environment's observations are often float32, whatever type the features are then given in.
        tables = [samples.features for samples, _ in recordings.values()]
        fit_float32 = all((x == x.astype(np.float32)).all() for x in tables)
        fractional = any((x % 1).any() for x in tables)
        precision = float(np.finfo(np.float32 if fit_float32 and fractional else np.float64).eps)
        return cls(env, recordings, dataclasses.replace(briefing, feature_norm=longest), precision)

    def __str__(self) -> str:
        return f"{self.env}, scored against an estimate: centralised LSTD on each seed's own transitions"

    def environment(self, steps: int) -> ParallelEnv:
        return ReplayedEnv(self.env, self.briefing, self.recordings)

    def sampler(self, seeds: Sequence[int]) -> ReplayedSamples:
        return ReplayedSamples([self.recordings[seed].samples for seed in seeds])

    def target(self, learner: Learner) -> None:
        if declared_target(learner).solve:
            raise ValueError(
                f"{type(learner).__name__}.target: `solve` needs a Problem, and this environment has no known model"
            )

    def scorer(self, learner: Learner, seeds: Sequence[int], steps: int) -> Scorer:
        played = [self.recordings[seed].samples for seed in seeds]
        references = [self._errors(samples, declared_target(learner)) for samples in played]

        def score(snapshot: Snapshot) -> Arrays:
            if snapshot.estimate is None:
                raise ValueError(
                    "estimate: this environment has no known true values, so a team needs an `estimate`, "
                    "(agents, features); one that has only `values` can be scored on a Problem"
                )
            estimates = self.of_honest(snapshot.estimate)
            rows = [errors.score(x[None]) for errors, x in zip(references, estimates, strict=True)]
            return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}

        horizons = [1 / max(1 - samples.discount.mean(), 1 / steps) for samples in played]
        energies = [np.mean(samples.rewards**2) for samples in played]
        return Scorer(score, np.multiply(energies, np.square(horizons)))

    def diagnose(self, learner: Learner, result: Result) -> Iterator[str]:
        yield from super().diagnose(learner, result)
        if declared_target(learner).msbe:
            yield (
                "The Bellman error's minimiser was estimated by taking samples with equal features for one state. "
                "That holds only if the features tell the states apart, and states recur or moves are deterministic."
            )

    def _errors(self, samples: Samples, target: Target) -> ValueErrors:
        """Return the errors against the best estimate of this target from one seed's samples."""
        phi, next_phi = np.split(samples.features, 2)
        steps = len(phi)
        discounts = samples.discount[0]
        coordinates = Coordinates.of(phi, np.full(steps, 1 / steps), self.precision)
        differences = (discounts[:, None] * next_phi - phi) @ coordinates.unwhiten.T

        def system(instruments: np.ndarray) -> Projection:
            """Return the equations that make the TD errors orthogonal to these vectors, one for each sample."""
            drift = instruments.T @ differences / steps
            forcing = samples.rewards.T @ instruments / steps
            mean_forcing = forcing[self.briefing.network.honest].mean(axis=0)
            return Projection(coordinates, drift, mean_forcing, drift[None], forcing)

        instruments = coordinates.features.copy()
        if target.msbe:  # the gradient of each state's mean TD error
            _, state = np.unique(phi, axis=0, return_inverse=True)
            state = state.ravel()
            totals = np.zeros_like(differences)
            np.add.at(totals, state, differences)
            instruments = totals[state] / np.bincount(state)[state, None]
        elif target.trace_decay:
            for step in np.flatnonzero(samples.first[0] == 0):
                instruments[step] += target.trace_decay * discounts[step - 1] * instruments[step - 1]
        return ValueErrors.of(system(coordinates.features), system(instruments).fixed_point)
