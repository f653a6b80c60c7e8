"""Checks that a learner keeps the contract of `Learner` and `Team`. Each returns what is wrong, or None."""

import copy

import numpy as np
from scipy.sparse import csgraph

from cooplab.checks.subject import BONUS_STEP, SHORT_RUN, Subject
from cooplab.engines.stepping import step_rule
from cooplab.running.jobs import Job
from learners.rules.rule import Rule
from learners.rules.stepper import Stepper

#: What a team of each family is scored by. It needs one of them.
ANSWERS = {"td": ("estimate", "values"), "control": ("policy",)}


def shapes(subject: Subject) -> str | None:
    team = subject.start()
    members = set(dir(team))  # which, unlike hasattr, hides no error in a property
    for member in ("state", "act", "observe", "save", "load"):
        if member not in members:
            return f"its team has no `{member}`; give it every member of learners.Team"
    answers = ANSWERS.get(subject.task.family, ("estimate",))
    if members.isdisjoint(answers):
        return f"its team has no `{'` or `'.join(answers)}`, by which a learner of its `family` is scored"
    if "estimate" in members.intersection(answers):
        shape = subject.task.estimate_shape
        for estimate in (subject.answer(team), *subject.answers):
            if estimate.shape != shape or estimate.dtype != np.float64:
                found = f"{estimate.dtype} {estimate.shape}"
                return f"its estimate is {found}; return float64 {shape}, a row for each agent"
    else:
        Job(subject.task, subject.learner, "env", (0,), (0,)).run()  # the task's scorer says what is wrong
    if not isinstance(team.state, dict) or any(np.asarray(x).dtype.kind not in "biuf" for x in team.state.values()):
        return "its state is not a dict of numbers and arrays; return {name: array}"
    return None


def tracing(subject: Subject) -> str | None:
    return subject.rule.obstacle if subject.rule else None


def determinism(subject: Subject) -> str | None:
    if np.array_equal(subject.answers, subject.play(), equal_nan=True):
        return None
    return "two teams with one seed differ; draw only from np.random.default_rng(seed), and share no state"


def unchanged_inputs(subject: Subject) -> str | None:
    team = subject.start()
    env = subject.task.environment(SHORT_RUN)
    observations, _ = env.reset(seed=0)
    before_acting = copy.deepcopy(observations)
    actions = team.act(observations)
    following, rewards, terminations, truncations, _ = env.step(actions)
    given = (observations, actions, rewards, following, terminations, truncations)
    kept = (before_acting, *copy.deepcopy(given[1:]))
    team.observe(*given)
    names = ("observations", "actions", "rewards", "next_observations", "terminations", "truncations")
    for name, old, new in zip(names, kept, given, strict=True):
        if old.keys() != new.keys() or not all(np.array_equal(old[key], new[key], equal_nan=True) for key in old):
            return f"it changed the {name} that it was given, which the caller still uses; work on a copy"
    return None


def reach(subject: Subject) -> str | None:
    network = subject.task.briefing.network
    if network.is_server:
        return None  # every agent is one exchange away
    hops = csgraph.dijkstra(network.incoming.T, indices=0, unweighted=True)
    nudged = subject.play(bonus=1.0)
    moved = ~np.isclose(subject.answers, nudged, rtol=1e-12, atol=0, equal_nan=True).all(axis=-1)
    for elapsed, has_moved in enumerate(moved[BONUS_STEP:], start=1):
        too_far = has_moved & (hops > elapsed)
        if too_far.any():
            agent = too_far.argmax()
            return (
                f"agent 0's reward reached agent {agent}, {hops[agent]:g} links away, in {elapsed} step(s); "
                "let each agent read only its neighbours, or declare `centralized = True`"
            )
    return None


def save_and_load(subject: Subject) -> str | None:
    if np.array_equal(subject.answers, subject.play(reload_at=SHORT_RUN // 2), equal_nan=True):
        return None
    return "a loaded team went another way; save all that it needs, its step count and random state included"


def engines(subject: Subject) -> str | None:
    if subject.rule is None:
        return None
    task = subject.task
    checkpoints = (0, 10 * SHORT_RUN)
    agent_by_agent = Stepper(Rule(subject.rule.learner, task.briefing, traced=False), [0])
    *_, last = step_rule(agent_by_agent, task.sampler([0]), checkpoints, (), lambda _: None)
    expected = np.asarray(last.estimate)
    if not np.isfinite(expected).all():
        return None  # the next check reports that
    tolerance = 1e-9 * max(1, np.abs(expected).max())
    for engine in dict.fromkeys(["numpy", "env", subject.engine]):
        estimate = np.asarray(Job(task, subject.learner, engine, (0,), checkpoints).run().estimate)
        if not np.abs(estimate - expected).max() <= tolerance:
            return (
                f"the {engine} engine differs from calling it agent by agent; do not branch on the type of a value, "
                "and do not magnify rounding error, as a jump or too large a step does"
            )
    return None
