"""A problem, a fleet or a foreign environment, as the runner sees it: a source of samples, and a score."""

import copy
import dataclasses
import functools
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from pettingzoo import ParallelEnv
from pettingzoo.utils import BaseParallelWrapper

import ilc_env
import mamdp_env
from cooplab.messages import unknown
from learners import Target
from mamdp_env import Briefing, Problem, inputs, oracle, sampling
from mamdp_env.briefing import Samples
from mamdp_env.oracle.values import Projection

Scores = dict[str, np.ndarray]
_LOADING = threading.Lock()


class Scorer(NamedTuple):
    """`score(estimates, env)` gives each error for each seed. An error far past `scale` means divergence."""

    score: Callable[[np.ndarray, Any], Scores]
    scale: float


@dataclass(frozen=True, eq=False)
class ProblemTask:
    """Policy evaluation on a known model."""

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


class ValueErrors(NamedTuple):
    """Each error is a squared length: of `(θ - target) @ whiten` for values, of `θ @ slope + offset` for MSPBE."""

    target: np.ndarray
    whiten: np.ndarray
    slope: np.ndarray
    offset: np.ndarray

    @classmethod
    def of(cls, projection: Projection, target: np.ndarray) -> "ValueErrors":
        whiten, root_half = projection.basis * projection.scales, np.sqrt(0.5)
        return cls(target, whiten, root_half * whiten @ projection.drift.T, root_half * projection.forcing.mean(axis=0))

    def score(self, estimates: np.ndarray, _: Any = None) -> Scores:
        miss, n_agents = estimates - self.target, estimates.shape[1]
        parts = {
            "value_error": miss @ self.whiten,
            "parameter_error": miss,
            "consensus_error": miss - np.full((1, n_agents), 1 / n_agents) @ miss,
            "mspbe": estimates @ self.slope + self.offset,
        }
        return {name: np.einsum("sif,sif->s", x, x) / n_agents for name, x in parts.items()}


@functools.cache
def _compiled_walk() -> Callable:
    import numba.extending

    numba.extending.register_jitable(inline="always")(sampling.pick)
    return numba.njit(sampling.walk, nogil=True, cache=True)


@dataclass(frozen=True, eq=False)
class FleetTask:
    """Iterative learning control, in which a step is a trial."""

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


@dataclass(frozen=True, eq=False)
class ForeignTask:
    """Policy evaluation in someone else's environment. The reference is only an estimate: LSTD on the same samples."""

    family: ClassVar[str] = "td"
    env: ParallelEnv
    briefing: Briefing
    _rollouts: dict[int, Samples] = field(default_factory=dict)
    _actions: dict[int, list[dict]] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.env}, scored against an estimate: centralised LSTD on each seed's own transitions"

    def environment(self, steps: int) -> ParallelEnv:
        return Retraced(copy.deepcopy(self.env), self._actions)

    def collect(self, seeds: Sequence[int], steps: int) -> "ForeignTask":
        """Return the task with each seed played once, so that all learners get the same transitions."""
        known, rollouts = self.briefing, {}
        actions: dict[int, list[dict]] = {seed: [] for seed in seeds}
        inputs.refuse_huge(
            "steps", (len(seeds), steps, 2 * known.n_features + known.n_agents), "use fewer steps or seeds"
        )
        assert known.policy is not None
        for seed in seeds:
            transitions, rng, (observations, _) = [], known.action_stream(seed), self.env.reset(seed=seed)
            while len(transitions) < steps:
                seen = copy.deepcopy(observations)  # an environment may reuse its arrays
                actions[seed].append(copy.deepcopy(chosen := known.policy(seen, rng)))
                observations, rewards, terminations, truncations, _ = self.env.step(chosen)
                transitions.append(known.read(seen, rewards, observations, terminations, truncations))
                if transitions[-1].terminated or transitions[-1].truncated:
                    observations, _ = self.env.reset()
            phi, rewards, next_phi, terminated, truncated = zip(*transitions, strict=True)
            rollouts[seed] = known.samples(phi, rewards, next_phi, terminated, truncated, first=True)
        longest = max(np.linalg.norm(samples.features, axis=1).max() for samples in rollouts.values())
        return ForeignTask(self.env, dataclasses.replace(known, feature_norm=longest), rollouts, actions)

    def sampler(self, seeds: Sequence[int]) -> "Replay":
        [seed] = seeds
        return Replay(self._rollouts[seed])

    def scorer(self, learner: Any, seeds: Sequence[int], steps: int) -> Scorer:
        [seed], declared = seeds, getattr(learner, "target", Target())
        samples = self._rollouts[seed]
        phi, next_phi = np.split(samples.features, 2)
        _, scales, directions = np.linalg.svd(phi / np.sqrt(steps), full_matrices=False)
        kept = scales > scales[0] * max(phi.shape) * np.finfo(float).eps
        basis, scales, discounts = directions[kept].T, scales[kept], samples.discount[0]
        traces, slopes = phi @ basis / scales, (discounts[:, None] * next_phi - phi) @ basis / scales
        for step in np.flatnonzero(samples.first[0] == 0) if declared.trace_decay else ():
            traces[step] += declared.trace_decay * discounts[step - 1] * traces[step - 1]
        projection = Projection(basis, scales, traces.T @ slopes / steps, samples.rewards.T @ traces / steps)
        errors = ValueErrors.of(projection, projection.solve(projection.forcing.mean(axis=0)))
        return Scorer(errors.score, np.mean(samples.rewards**2) / max(1 - discounts.mean(), 1 / steps) ** 2)


class Retraced(BaseParallelWrapper):
    """Plays a seed's recorded actions again, since a user's policy may draw random numbers of its own."""

    def __init__(self, env: ParallelEnv, actions: dict[int, list[dict]]) -> None:
        super().__init__(env)
        self._recorded = actions

    def reset(self, seed: int | None = None, options: dict | None = None) -> Any:
        if seed is not None:
            self._remaining = iter(self._recorded[seed])
        return copy.deepcopy(self.env.reset(seed=seed))  # an environment may reuse its arrays

    def step(self, actions: dict) -> Any:
        return copy.deepcopy(self.env.step(next(self._remaining, actions)))


@dataclass
class Replay:
    """Hands out recorded transitions as a sampler would."""

    floats_a_step: ClassVar[int] = 8
    samples: Samples
    drawn: int = 0

    def draw(self, steps: int) -> Samples:
        self.drawn += steps
        return self.samples.part(self.drawn - steps, self.drawn)


Task = ProblemTask | FleetTask | ForeignTask


def estimate_shape(task: Task) -> tuple[int, int]:
    known: Any = task.briefing
    return known.n_agents, known.n_features if task.family == "td" else known.lifted_outputs


def task_for(problem: Any, sampling: str, briefing: Briefing | None, seeds: Sequence[int], steps: int) -> Task:
    """Return the task for whatever the user asked to run on."""
    if sampling not in ("iid", "markov"):
        raise unknown("sampling", sampling, ("iid", "markov"))
    if isinstance(problem, Problem):
        return ProblemTask(problem, sampling == "iid")
    if isinstance(problem, ilc_env.Fleet):
        return FleetTask(problem)
    if not isinstance(problem, ParallelEnv):
        raise TypeError(
            f"problem: expected a Problem, a Fleet or a PettingZoo ParallelEnv, got {type(problem).__name__}"
        )
    if briefing is None or briefing.policy is None:
        raise ValueError("briefing: an environment needs briefing=Briefing.for_env(env, network, features, discount)")
    return ForeignTask(problem, briefing).collect(seeds, steps)
