"""Policy evaluation in another project's environment."""

import copy
import dataclasses
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from pettingzoo import ParallelEnv
from pettingzoo.utils import BaseParallelWrapper

from cooplab.tasks.evaluation import EvaluationTask, declared_target
from cooplab.tasks.result import Result
from cooplab.tasks.scores import ValueErrors
from cooplab.tasks.task import Arrays, Scorer, Snapshot
from learners import Learner, LearnerWarning, Target
from mamdp_env import Briefing, validation
from mamdp_env.oracle.projection import Coordinates, Projection
from mamdp_env.samples import Samples


class Recording(NamedTuple):
    """One seed's transitions, and the actions that led to them."""

    samples: Samples
    actions: list[dict]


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
        recordings = {seed: _play(env, briefing, seed, steps) for seed in seeds}
        longest = max(np.linalg.norm(samples.features, axis=1).max() for samples, _ in recordings.values())
        # An environment's observations are often float32, whatever type the features are then given in.
        tables = [samples.features for samples, _ in recordings.values()]
        rounded = all((x == x.astype(np.float32)).all() for x in tables) and any((x % 1).any() for x in tables)
        precision = float(np.finfo(np.float32 if rounded else np.float64).eps)
        return cls(env, recordings, dataclasses.replace(briefing, feature_norm=longest), precision)

    def __str__(self) -> str:
        return f"{self.env}, scored against an estimate: centralised LSTD on each seed's own transitions"

    def environment(self, steps: int) -> ParallelEnv:
        return ReplayedEnv(self)

    def sampler(self, seeds: Sequence[int]) -> "ReplayedSamples":
        return ReplayedSamples([self.recordings[seed].samples for seed in seeds])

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
        steps, discounts = len(phi), samples.discount[0]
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


def _play(env: ParallelEnv, briefing: Briefing, seed: int, steps: int) -> Recording:
    assert briefing.policy is not None
    rng = briefing.action_stream(seed)
    observations, _ = env.reset(seed=seed)
    batches = []
    played = []
    last_next_phi = b""
    ended = True
    for _ in range(steps):
        before = copy.deepcopy(observations)  # an environment may reuse its arrays
        actions = briefing.policy(before, rng)
        played.append(copy.deepcopy(actions))
        observations, rewards, terminations, truncations, _ = env.step(actions)
        batch = briefing.transition(before, rewards, observations, terminations, truncations)
        batches.append(batch._replace(next_phi=np.asanyarray(batch.next_phi).copy()))
        last_next_phi = batch.check_follows(last_next_phi, first=ended)
        ended = bool(batch.terminated or batch.truncated)
        if ended:
            observations, _ = env.reset()
    played.append(briefing.policy(observations, rng))  # the loop acts once more before its last checkpoint
    phi, rewards, next_phi, terminated, truncated, *_ = zip(*batches, strict=True)
    return Recording(briefing.samples(phi, rewards, next_phi, terminated, truncated, first=True), played)


class ReplayedEnv(BaseParallelWrapper):
    """Plays a seed's recorded actions again, since a user's policy may draw random numbers of its own.

    Its briefing's policy gives those actions, so only a team that acts in another way sees its own replaced.
    """

    def __init__(self, task: ExternalTask) -> None:
        super().__init__(copy.deepcopy(task.env))
        self.briefing = dataclasses.replace(task.briefing, policy=self._recorded_actions)
        self._recordings = task.recordings

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        if seed is not None:
            samples, self._actions = self._recordings[seed]
            self._outcomes = np.hstack([samples.rewards, samples.features[samples.next_state[0]]])
            self._steps, self._warned = 0, False
        return copy.deepcopy(self.env.reset(seed=seed))  # an environment may reuse its arrays

    def step(self, actions: dict) -> tuple[dict, dict, dict, dict, dict]:
        recorded = self._recorded_actions()
        if not self._warned and not _same(actions, recorded):
            self._warned = True
            warnings.warn(
                "Its own actions were not played: in this environment every learner gets the transitions of the "
                "briefing's policy. Act with briefing.policy, or give your policy to Briefing.for_env.",
                LearnerWarning,
                stacklevel=2,
            )
        outcome = copy.deepcopy(self.env.step(recorded))
        observations, rewards, terminations, truncations, _ = outcome
        again = self.briefing.transition(observations, rewards, observations, terminations, truncations)
        expected = self._outcomes[self._steps : self._steps + 1]  # none for the step after the last checkpoint
        if not np.allclose(expected, np.hstack([again.rewards, again.next_phi])):
            raise ValueError(
                "env: it did not repeat from its seed, so this learner would be scored on samples that it never saw; "
                "draw its random numbers from a generator that reset(seed=...) sets"
            )
        self._steps += 1
        return outcome

    def _recorded_actions(self, *_: object) -> dict:
        return copy.deepcopy(self._actions[self._steps])


def _same(actions: dict, recorded: dict) -> bool:
    """Compare actions of any space, nested ones too, whatever their number types."""
    try:
        np.testing.assert_equal(actions, recorded)
    except AssertionError:
        return False
    return True


class ReplayedSamples:
    """Hands out some seeds' recorded transitions as a sampler would."""

    floats_a_step = 8

    def __init__(self, seeds: Sequence[Samples]) -> None:
        joined = Samples(*(np.concatenate(parts) for parts in zip(*(samples[:7] for samples in seeds), strict=True)))
        # Each seed's rows of the two tables follow those of the seeds before it.
        earlier = np.arange(len(seeds))[:, None] * joined.state.shape[1]
        self._samples = joined._replace(
            state=joined.state + 2 * earlier,
            next_state=joined.next_state + 2 * earlier,
            reward_row=joined.reward_row + earlier,
        )
        self._drawn = 0

    def draw(self, steps: int) -> Samples:
        self._drawn += steps
        return self._samples.part(self._drawn - steps, self._drawn)
