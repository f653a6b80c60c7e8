"""Policy evaluation in someone else's environment."""

import copy
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from pettingzoo import ParallelEnv
from pettingzoo.utils import BaseParallelWrapper

from cooplab.tasks.scores import Scorer, ValueErrors
from learners import Target
from mamdp_env import Briefing, inputs
from mamdp_env.briefing import Samples, Transition
from mamdp_env.oracle.values import Projection, principal_axes


@dataclass(frozen=True, eq=False)
class ForeignTask:
    """There is no model, so the reference is only an estimate: LSTD on the same samples."""

    family: ClassVar[str] = "td"
    env: ParallelEnv
    briefing: Briefing
    rollouts: dict[int, Samples] = field(default_factory=dict)
    actions: dict[int, list[dict]] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.env}, scored against an estimate: centralised LSTD on each seed's own transitions"

    def environment(self, steps: int) -> ParallelEnv:
        return Retraced(self)

    def collect(self, seeds: Sequence[int], steps: int) -> "ForeignTask":
        """Return the task with each seed played once, so that all learners get the same transitions."""
        known, rollouts = self.briefing, {}
        actions: dict[int, list[dict]] = {seed: [] for seed in seeds}
        inputs.refuse_huge(
            "steps", (len(seeds), steps, 2 * known.n_features + known.n_agents), "use fewer steps or seeds"
        )
        assert known.policy is not None
        for seed in seeds:
            transitions: list[Transition] = []
            rng, (observations, _) = known.action_stream(seed), self.env.reset(seed=seed)
            while len(transitions) < steps:
                seen = copy.deepcopy(observations)  # an environment may reuse its arrays
                actions[seed].append(copy.deepcopy(chosen := known.policy(seen, rng)))
                observations, rewards, terminations, truncations, _ = self.env.step(chosen)
                transitions.append(known.read(seen, rewards, observations, terminations, truncations))
                if len(transitions) > 1:
                    transitions[-1].check_follows(transitions[-2])
                if transitions[-1].terminated or transitions[-1].truncated:
                    observations, _ = self.env.reset()
            phi, rewards, next_phi, terminated, truncated = zip(*transitions, strict=True)
            rollouts[seed] = known.samples(phi, rewards, next_phi, terminated, truncated, first=True)
        longest = max(np.linalg.norm(samples.features, axis=1).max() for samples in rollouts.values())
        return ForeignTask(self.env, dataclasses.replace(known, feature_norm=longest), rollouts, actions)

    def sampler(self, seeds: Sequence[int]) -> "Replay":
        [seed] = seeds
        return Replay(self.rollouts[seed])

    def scorer(self, learner: Any, seeds: Sequence[int], steps: int) -> Scorer:
        [seed], declared = seeds, getattr(learner, "target", Target())
        samples = self.rollouts[seed]
        phi, next_phi = np.split(samples.features, 2)
        (basis, scales), discounts = principal_axes(phi, np.full(steps, 1 / steps)), samples.discount[0]
        traces, slopes = phi @ basis / scales, (discounts[:, None] * next_phi - phi) @ basis / scales
        for step in np.flatnonzero(samples.first[0] == 0) if declared.trace_decay else ():
            traces[step] += declared.trace_decay * discounts[step - 1] * traces[step - 1]
        projection = Projection(basis, scales, traces.T @ slopes / steps, samples.rewards.T @ traces / steps)
        errors = ValueErrors.of(projection, projection.solve(projection.forcing.mean(axis=0)))
        return Scorer(errors.score, np.mean(samples.rewards**2) / max(1 - discounts.mean(), 1 / steps) ** 2)


class Retraced(BaseParallelWrapper):
    """Plays a seed's recorded actions again, since a user's policy may draw random numbers of its own."""

    def __init__(self, task: ForeignTask) -> None:
        super().__init__(copy.deepcopy(task.env))
        self._task = task

    def reset(self, seed: int | None = None, options: dict | None = None) -> Any:
        if seed is not None:
            samples = self._task.rollouts[seed]
            next_phi = samples.features[samples.next_state[0]]
            self._remaining = zip(self._task.actions[seed], np.hstack([samples.rewards, next_phi]), strict=True)
        return copy.deepcopy(self.env.reset(seed=seed))  # an environment may reuse its arrays

    def step(self, actions: dict) -> Any:
        actions, recorded = next(self._remaining, (actions, None))
        observations, rewards, terminations, truncations, _ = outcome = copy.deepcopy(self.env.step(actions))
        again = self._task.briefing.read(observations, rewards, observations, terminations, truncations)
        if recorded is not None and not np.allclose(recorded, np.hstack([again.rewards, again.next_phi])):
            raise ValueError(
                "env: it did not repeat from its seed, so this learner would be scored on samples that it never saw; "
                "draw its random numbers from a generator that reset(seed=...) sets"
            )
        return outcome


@dataclass
class Replay:
    """Hands out recorded transitions as a sampler would."""

    floats_a_step: ClassVar[int] = 8
    samples: Samples
    drawn: int = 0

    def draw(self, steps: int) -> Samples:
        self.drawn += steps
        return self.samples.part(self.drawn - steps, self.drawn)
