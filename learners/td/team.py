"""A team of TD agents, for use in any loop."""

import dataclasses
import json
import warnings
from collections.abc import Mapping
from itertools import pairwise
from os import PathLike
from typing import Any

import numpy as np

from learners.api import LearnerWarning
from learners.storage import load_arrays, save_arrays
from learners.td.rule import Rule
from learners.td.stepper import Stepper
from mamdp_env.briefing import Briefing, Observations, Transition

BLOCK_FLOATS = 2**20  # link weights held at once


class TDTeam:
    """What a TD learner's agents have learned. `act` and `observe` take PettingZoo's dicts, and `update` arrays."""

    def __init__(self, learner: Any, briefing: Briefing, seed: int, state: Mapping[str, Any] | None) -> None:
        self.learner, self.briefing = learner, briefing
        self._rule = Rule(learner, briefing)
        if self._rule.caveat:
            warnings.warn(self._rule.caveat, LearnerWarning, stacklevel=3)
        self._stepper = Stepper(self._rule, n_seeds=1)
        self._seed, self._rng = int(seed), briefing.action_stream(seed)
        #: How many updates the team has made.
        self.steps = 0
        self._first, self._longest = True, briefing.feature_norm or 1.0
        self._last: tuple[Observations, Transition] | None = None
        self._restore({name: self._starting_value(name, value) for name, value in (state or {}).items()})

    @property
    def estimate(self) -> np.ndarray:
        """Each agent's estimate of θ*, as `(agents, features)`."""
        shape = (self.briefing.n_agents, self.briefing.n_features)
        return np.broadcast_to(self._stepper.estimate(self.steps)[0], shape).copy()

    @property
    def state(self) -> dict[str, np.ndarray]:
        """A copy of each variable, as `(agents, ...)`. A centralised learner has one agent."""
        return {name: value[0] for name, value in self._stepper.variables().items()}

    @property
    def floats_sent(self) -> float:
        """How many numbers an average agent has sent so far."""
        return self._rule.floats_sent(self.steps, self._stepper.shared)

    def values(self, phi: Any) -> np.ndarray:
        """Return each agent's value for features `(..., features)`, as `(..., agents)`."""
        if np.shape(phi)[-1:] != (self.briefing.n_features,):
            raise ValueError(f"phi: expected shape (..., {self.briefing.n_features}), got {np.shape(phi)}")
        return np.asarray(phi) @ self.estimate.T

    def update(self, phi: Any, rewards: Any, next_phi: Any, terminated: Any = False, truncated: Any = False) -> None:
        """Learn from `phi` `(features,)` and `rewards` `(agents,)`. A leading axis holds steps, in order."""
        samples = self.briefing.samples(phi, rewards, next_phi, terminated, truncated, self._first)
        count = samples.state.shape[1]
        lengths = np.linalg.norm(samples.features, axis=1).reshape(2, count).max(axis=0)
        longest = np.maximum.accumulate(np.append(self._longest, lengths))
        most = max(1, BLOCK_FLOATS // (1 + self._rule.floats_a_step))
        cuts = {*range(0, count, most), *np.flatnonzero(np.diff(longest)).tolist(), count}
        for start, stop in pairwise(sorted(cuts)):
            if longest[start + 1] > self._longest * (1 + 1e-9):
                self._meet(longest[start + 1])
            block = self._rule.block(samples.part(start, stop), [self._seed], self.steps)
            self._stepper.advance(block, 0, stop - start)
            self.steps += stop - start
        if count:
            self._first = bool(np.ravel(terminated)[-1] or np.ravel(truncated)[-1])

    def act(self, observations: Observations) -> dict[str, Any]:
        """Draw every agent's action from the policy that is being evaluated."""
        if self.briefing.policy is None:
            raise ValueError("this briefing holds no policy; choose the actions yourself, or use Briefing.for_env")
        return self.briefing.policy(observations, self._rng)

    def observe(
        self,
        observations: Observations,
        actions: Mapping[str, Any],
        rewards: Mapping[str, float],
        next_observations: Observations,
        terminations: Mapping[str, bool],
        truncations: Mapping[str, bool],
    ) -> None:
        """Learn from one step of the environment."""
        transition = self.briefing.read(observations, rewards, next_observations, terminations, truncations)
        if self._last and self._last[0] is observations:
            transition.check_follows(self._last[1])
        self.update(*transition)
        self._last = next_observations, transition

    def save(self, path: str | PathLike[str]) -> None:
        """Write all that `load` needs to carry on bit for bit."""
        progress = json.dumps([self.steps, self._first, self._longest, self._seed, self._rng.bit_generator.state])
        save_arrays(path, f"{self._rule.name} team", {"__progress__": progress, **self.state})

    def load(self, path: str | PathLike[str]) -> None:
        """Take over the variables, the step count and the random state of a saved team. The settings stay."""
        saved = load_arrays(path, f"{self._rule.name} team")
        progress = json.loads(str(saved.pop("__progress__")))
        found, expected = ({name: x.shape for name, x in state.items()} for state in (saved, self.state))
        if found != expected:
            raise ValueError(f"{path} holds variables of shapes {found}, but this team's are {expected}")
        self.steps, self._first, longest, self._seed, self._rng.bit_generator.state = progress
        self._meet(longest)
        self._restore(saved)

    def _meet(self, feature_norm: float) -> None:
        """Keep the default step safe for the longest feature vector met so far."""
        self._longest = float(feature_norm)
        if self._rule.learner.step_size is None:
            briefing = dataclasses.replace(self.briefing, feature_norm=self._longest)
            self._rule.schedules["step_size"] = self._rule.learner.default_step(briefing)

    def _restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._stepper.restore({name: value[None] for name, value in state.items()})

    def _starting_value(self, name: str, value: Any) -> np.ndarray:
        if name not in self._rule.initial:
            raise ValueError(f"state: {self._rule.name} has no variable {name!r}, only {self._rule.names}")
        shape, array = self.state[name].shape, np.array(value, dtype=np.float64)
        if array.shape not in ((), shape[1:], shape) or not np.isfinite(array).all():
            raise ValueError(
                f"state[{name!r}]: expected finite numbers of shape {shape} or {shape[1:]}, got {array.shape}"
            )
        return np.broadcast_to(array, shape)
