"""Records another project's environment once, so that every learner gets the same transitions."""

import copy
import dataclasses
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pettingzoo import ParallelEnv
from pettingzoo.utils import BaseParallelWrapper

from learners import LearnerWarning
from mamdp_env import Briefing
from mamdp_env.rollouts import Batch, Rollout, Samples, checked_rollout


class Recording(NamedTuple):
    """One seed's transitions, and the actions that led to them."""

    rollout: Rollout
    actions: list[dict]


def record_seed(env: ParallelEnv, briefing: Briefing, seed: int, steps: int) -> Recording:
    """Play the briefing's policy for this many steps."""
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
    *columns, _, _ = zip(*batches, strict=True)  # no row is masked, and none has a ratio
    whole = Batch(*map(np.asarray, columns))
    return Recording(checked_rollout(whole, briefing.agents, briefing.n_features, briefing.discount, True), played)


class ReplayedEnv(BaseParallelWrapper):
    """Plays a seed's recorded actions again, since a user's policy may draw random numbers of its own.

    Its briefing's policy gives those actions, so only a team that acts in another way sees its own replaced.
    """

    def __init__(self, env: ParallelEnv, briefing: Briefing, recordings: dict[int, Recording]) -> None:
        super().__init__(copy.deepcopy(env))
        self.briefing = dataclasses.replace(briefing, policy=self._recorded_actions)
        self._recordings = recordings

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        if seed is not None:
            rollout, self._actions = self._recordings[seed]
            self._outcomes = np.hstack([rollout.rewards, rollout.next_phi])
            self._steps = 0
            self._warned = False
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

    floats_per_step = 8

    def __init__(self, seeds: Sequence[Rollout]) -> None:
        self._samples = Samples.of(seeds)
        self._drawn = 0

    def draw(self, steps: int) -> Samples:
        self._drawn += steps
        return self._samples.part(self._drawn - steps, self._drawn)
