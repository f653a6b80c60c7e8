"""Policy evaluation on a known model."""

import dataclasses
import functools
import hashlib
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from pettingzoo import ParallelEnv

import mamdp_env
from cooplab.tasks.scores import Scorer, ValueErrors
from learners import Target
from mamdp_env import Briefing, Problem, oracle, sampling
from mamdp_env.oracle.values import Projection

_LOADING = threading.Lock()


@dataclass(frozen=True, eq=False)
class ProblemTask:
    """With `independent` samples from the weights `d`, or else along one trajectory."""

    family: ClassVar[str] = "td"
    problem: Problem
    independent: bool
    _targets: dict[Target, np.ndarray] = field(default_factory=dict)

    def __str__(self) -> str:
        sizes = repr(self.problem).removeprefix("Problem(").removesuffix(")")
        return f"{sizes}, {'independent samples' if self.independent else 'samples along one trajectory'}"

    @cached_property
    def briefing(self) -> Briefing:
        known = {name: getattr(self.problem, name) for name in ("network", "n_features", "discount", "feature_norm")}
        return Briefing(**known)

    @cached_property
    def digest(self) -> str:
        """It changes with any number in the problem."""
        problem, digest = self.problem, hashlib.sha256()
        parts = [getattr(problem.model, field.name) for field in dataclasses.fields(problem.model)]
        parts += [problem.features, problem.policies, problem.start, problem.terminal, problem.discount]
        for part in [*parts, problem.network.senders, problem.network.degrees]:
            digest.update(np.ascontiguousarray(0 if part is None else part).data)
        return digest.hexdigest()

    @cached_property
    def projection(self) -> Projection:
        return Projection.of(self.problem)

    @cached_property
    def scale(self) -> float:
        """meanᵢ E[rᵢ²] times the square of the horizon: about the most that a sound learner's error can be."""
        problem, model = self.problem, self.problem.model
        weights = problem.visit_frequencies[model.row // model.n_summaries] * problem.chances
        energy = weights @ np.einsum("ri,ri->r", model.rewards, model.rewards)[model.reward_row] / problem.n_agents
        if model.action_rewards is not None:
            energy += np.mean(model.action_rewards**2)
        return float(energy / (1 - problem.discount * (weights @ ~problem.terminal[model.next_state])) ** 2)

    def target(self, learner: Any) -> np.ndarray:
        """Return the θ* that the learner declares."""
        declared = getattr(learner, "target", Target())._replace(own_reward=False)
        if declared.trace_decay and self.independent:
            raise ValueError(
                'sampling: traces need one trajectory, or they are never carried over; use sampling="markov"'
            )
        if declared not in self._targets:
            projection = Projection.of(self.problem, declared.trace_decay) if declared.trace_decay else self.projection
            fixed_point = projection.solve(projection.forcing.mean(axis=0))
            self._targets[declared] = oracle.msbe_minimizer(self.problem) if declared.msbe else fixed_point
        return self._targets[declared]

    def environment(self, steps: int) -> ParallelEnv:
        """Independent samples are episodes of one step that start from the weights `d`."""
        if not self.independent:
            return mamdp_env.parallel_env(self.problem, max_cycles=steps + 1, dtype=np.float64)
        restarting = dataclasses.replace(self.problem, start=self.problem.visit_frequencies)
        return mamdp_env.parallel_env(restarting, max_cycles=1, dtype=np.float64)

    def sampler(self, seeds: Sequence[int]) -> sampling.Sampler:
        with _LOADING:
            return sampling.Sampler(self.problem, seeds, self.independent, _compiled_walk())

    def scorer(self, learner: Any, seeds: Sequence[int], steps: int) -> Scorer:
        errors = ValueErrors.of(self.projection, self.target(learner))
        return Scorer(errors.score, self.scale)


@functools.cache
def _compiled_walk() -> Callable:
    import numba.extending

    numba.extending.register_jitable(forceinline=True)(sampling.pick)
    return numba.njit(sampling.walk, nogil=True, cache=True)
