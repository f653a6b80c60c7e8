"""Checks that a learner keeps the contract, and that it learns. Each failure names its cause and its remedy."""

import copy
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
from scipy.sparse import csgraph

import ilc_env
from cooplab.arguments import log_grid, named
from cooplab.engines.stepping import step_rule
from cooplab.messages import Failure, located
from cooplab.running.jobs import Job, choose_engine
from cooplab.tasks import FleetTask, ProblemTask, Task, ValueErrors, task_for
from learners import LearnerWarning, Target, Team
from learners.rules.rule import Rule
from learners.rules.stepper import Stepper
from mamdp_env import Problem

SHORT = 12  # steps, in the checks of the contract
LONG = {"compiled": 200_000, "td": 5_000, "ilc": 50}  # steps, in the checks of learning
LEFT = 0.02  # the share of its first error that a learner may keep


class CheckFailed(Failure, AssertionError):
    """A learner failed one of `check`'s checks."""


def check(learner: Any, problem: Any = None) -> None:
    """Raise `CheckFailed` unless the learner passes every check, on a small `Problem` or `Fleet` or on the one given.

    The checks are: its rule traces, shapes, determinism, unchanged inputs, no reach beyond the neighbours, save and
    load, agreement between engines, bounded variables, and an estimate that approaches its declared target. A learner
    for fleets says so with a class attribute `family = "ilc"`.
    """
    for _ in passed(learner, problem):
        pass


def passed(learner: Any, problem: Any = None) -> Iterator[str]:
    """Yield the name of each check as it passes."""
    named([learner])
    if problem is None:
        problem = _small_fleet() if getattr(learner, "family", "td") == "ilc" else _small_problem()
    checker = _Checker(learner, task_for(problem, "markov", None, [0], SHORT))
    for name, test in checker.applicable().items():
        try:
            with warnings.catch_warnings(action="ignore", category=LearnerWarning), np.errstate(all="ignore"):
                fault = test()
        except Exception as error:
            raise CheckFailed(f"{type(learner).__name__} failed the check of {name}: {located(error)}") from error
        if fault:
            raise CheckFailed(f"{type(learner).__name__} failed the check of {name}: {fault}")
        yield name


def _small_problem() -> Problem:
    """An easy problem, on an irregular graph, in which the agents' own values lie far from the team's."""
    rng = np.random.default_rng(0)
    features = np.repeat(np.eye(3), 2, axis=0) + rng.uniform(-0.2, 0.2, (6, 3))
    rewards = rng.uniform(0, 1, (5, 6)) + np.arange(5)[:, None] + [3, 3, 0, 0, -3, -3]
    return Problem.from_chain(rng.dirichlet(np.ones(6), 6), rewards, features, 0.7, nx.lollipop_graph(3, 2))


def _small_fleet() -> ilc_env.Fleet:
    plant = ilc_env.Plant(np.tril(0.5 ** np.subtract.outer(range(6), range(6)).clip(0)))
    return ilc_env.Fleet(n_agents=4, disturbance_variance=1.0, measurement_variance=0.001, plant=plant)


class _Checker:
    """Each check returns what is wrong, or None."""

    def __init__(self, learner: Any, task: Task) -> None:
        self.learner, self.task = learner, task

    def applicable(self) -> dict[str, Callable[[], str | None]]:
        networked = self.task.family == "td" and not getattr(self.learner, "centralized", False)
        return {
            "shapes": self.shapes,
            "tracing": self.tracing,
            "determinism": self.determinism,
            "unchanged inputs": self.unchanged_inputs,
            **({"reach": self.reach} if networked else {}),
            "save and load": self.save_and_load,
            "engines": self.engines,
            "bounded variables": self.bounded,
            "target": self.target,
        }

    def start(self) -> Any:
        return self.learner.start(self.task.environment(SHORT).briefing, seed=0)

    def play(self, team: Any, between: Callable[[int, Any], Any] = lambda _, team: team, bonus: float = 0) -> list:
        """Return the estimate after each step. `between` may swap the team, and agent 0 gets a bonus in step 2."""
        env, estimates = self.task.environment(SHORT), []
        observations, _ = env.reset(seed=0)
        for step in range(SHORT):
            team = between(step, team)
            actions = team.act(observations)
            following, rewards, terminations, truncations, _ = env.step(actions)
            rewards["agent_0"] += bonus * (step == 2)
            team.observe(observations, actions, rewards, following, terminations, truncations)
            estimates.append(np.array(team.estimate))
            observations = following if env.agents else env.reset()[0]
        return estimates

    def shapes(self) -> str | None:
        team, shape = self.start(), self.task.estimate_shape
        for member in ("estimate", "state", "act", "observe", "save", "load"):
            if member not in dir(team):
                return f"its team has no `{member}`; give it every member of {Team.__module__}.Team"
        for estimate in (np.asarray(team.estimate), *self.play(team)):
            if estimate.shape != shape or estimate.dtype != np.float64:
                return (
                    f"its estimate is {estimate.dtype} {estimate.shape}; return float64 {shape}, a row for each agent"
                )
        if not isinstance(team.state, dict) or any(np.asarray(x).dtype.kind not in "biuf" for x in team.state.values()):
            return "its state is not a dict of numbers and arrays; return {name: array}"
        return None

    def tracing(self) -> str | None:
        rule = self.task.rule(self.learner)
        return rule.obstacle if rule else None

    def determinism(self) -> str | None:
        if _same(self.play(self.start()), self.play(self.start())):
            return None
        return "two teams with one seed differ; draw only from np.random.default_rng(seed), and share no state"

    def unchanged_inputs(self) -> str | None:
        team, env = self.start(), self.task.environment(SHORT)
        seen, _ = env.reset(seed=0)
        before = copy.deepcopy(seen)
        actions = team.act(seen)
        following, rewards, terminations, truncations, _ = env.step(actions)
        given = (seen, actions, rewards, following, terminations, truncations)
        kept = (before, *copy.deepcopy(given[1:]))
        team.observe(*given)
        names = ("observations", "actions", "rewards", "next_observations", "terminations", "truncations")
        for name, old, new in zip(names, kept, given, strict=True):
            if old.keys() != new.keys() or not _same(list(old.values()), list(new.values())):
                return f"it changed the {name} that it was given, which the caller still uses; work on a copy"
        return None

    def reach(self) -> str | None:
        hops = csgraph.dijkstra(self.task.briefing.network.incoming.T, indices=0, unweighted=True)
        plain, nudged = self.play(self.start()), self.play(self.start(), bonus=1.0)
        for step in range(2, SHORT):
            moved = ~np.isclose(plain[step], nudged[step], rtol=1e-12, atol=0, equal_nan=True).all(axis=1)
            for agent in np.flatnonzero(moved & (hops > step - 1))[:1]:
                return (
                    f"agent 0's reward reached agent {agent}, {hops[agent]:g} links away, in {step - 1} step(s); "
                    "let each agent read only its neighbours, or declare `centralized = True`"
                )
        return None

    def save_and_load(self) -> str | None:
        def reloaded(step: int, team: Any) -> Any:
            if step != SHORT // 2:
                return team
            with tempfile.TemporaryDirectory() as folder:
                team.save(Path(folder) / "team.npz")
                team = self.start()
                team.load(Path(folder) / "team.npz")
            return team

        if _same(self.play(self.start()), self.play(self.start(), reloaded)):
            return None
        return "a loaded team went another way; save all that it needs, its step count and random state included"

    def engines(self) -> str | None:
        rule, checkpoints = self.task.rule(self.learner), (0, 10 * SHORT)
        if rule is None or not isinstance(self.task, ProblemTask):
            return None
        engines = dict.fromkeys(["numpy", "env", choose_engine("auto", rule, LONG["compiled"], 1)])
        found = {
            f"the {name} engine": Job(self.task, self.learner, name, (0,), checkpoints).run().estimate
            for name in engines
        }
        rule = Rule(self.learner, self.task.briefing, traced=False)
        *_, last = step_rule(Stepper(rule, [0]), self.task.sampler([0]), checkpoints, (), lambda _: None)
        expected = last.estimate
        for name, estimate in found.items():
            if np.isfinite(expected).all() and not np.abs(estimate - expected).max() <= 1e-9 * max(
                1, np.abs(expected).max()
            ):
                return (
                    f"{name} differs from calling it agent by agent; do not branch on the type of a value, "
                    "and do not magnify rounding error, as a jump or too large a step does"
                )
        return None

    def bounded(self) -> str | None:
        rule = self.task.rule(self.learner)
        engine = choose_engine("auto", rule, LONG["compiled"], 1)
        checkpoints = log_grid(LONG.get(engine, LONG[self.task.family]))
        names = (*self.start().state, "estimate")
        self.outcome = Job(self.task, self.learner, engine, (0,), checkpoints, names).run()
        for name in names:
            if self.outcome.recorded[name].dtype.kind != "f":
                continue  # a counter
            path = self.outcome.recorded[name][0].reshape(len(checkpoints), -1).astype(np.float64)
            blank = np.isnan(path) & np.isnan(path[0])  # NaN from the start marks a slot that is not in use
            sizes = np.abs(path).max(axis=1, initial=0, where=~blank)
            earlier = sizes[np.array(checkpoints) <= checkpoints[-1] / 10].max()
            # A fleet's filter may rightly count its trials, so there only growth faster than that is a fault.
            if not sizes[-1] <= max(100, (5 if self.task.family == "td" else 1000) * earlier):
                return (
                    f"{name!r} keeps growing, to {sizes[-1]:.3g} after {checkpoints[-1]:,} steps; check the signs and "
                    "lower the step size, and keep running means rather than sums"
                )
        return None

    def target(self) -> str | None:
        errors = self.outcome.metrics["disturbance_error" if isinstance(self.task, FleetTask) else "value_error"][0]
        if isinstance(self.task, ProblemTask) and getattr(self.learner, "target", Target()).own_reward:
            own = self.task.projection.solve(self.task.projection.forcing)
            errors = ValueErrors.of(self.task.projection, own).score(self.outcome.recorded["estimate"][0])[
                "value_error"
            ]
        scale = self.task.scorer(self.learner, [0], SHORT).scale
        allowed = LEFT * (errors[0] if errors[0] > 1e-20 * scale else scale)  # it may start at the answer
        if not errors[-1] <= allowed:
            return (
                f"its error went from {errors[0]:.3g} to {errors[-1]:.3g}, not below {allowed:.3g}; check "
                "the update and its step size, and that the agents share, or declare another `target`"
            )
        tracking = self.outcome.metrics.get("tracking_error", np.zeros((1, 2)))[0]
        if not tracking[-1] <= tracking[0] / 2:
            return (
                f"its tracking error went from {tracking[0]:.3g} to {tracking[-1]:.3g}; `act` must cancel the estimate"
            )
        return None


def _same(left: list, right: list) -> bool:
    return all(np.array_equal(a, b, equal_nan=True) for a, b in zip(left, right, strict=True))
