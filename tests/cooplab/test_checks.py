"""Every built-in learner passes `check`, and for each check a broken learner fails it."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import ClassVar

import numpy as np
import pytest

import cooplab
import learners
from learners import td_error
from mamdp_env import Problem

BUILT_IN = [name for name in learners.__all__ if name.endswith(("TD", "TDv1", "TDv2", "Kalman", "ILC"))]


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_built_in_learners_pass(name):
    assert cooplab.check(getattr(learners, name)()) is None


@pytest.mark.parametrize("name", ["ExactDiffusion", "AdamTD", "GTD2", "TriggeredTD"])
def test_the_example_rules_pass(example, name):
    assert cooplab.check(getattr(example("more_rules"), name)()) is None


class Wrapped:
    """A learner that is not a rule: it hands everything on to a built-in team, but for what a subclass breaks."""

    inner: ClassVar = learners.ConsensusTD()

    def start(self, briefing, seed=0, state=None):
        team = type(self)()
        team.team = self.inner.start(briefing, seed)
        return team

    estimate = property(lambda self: self.team.estimate)
    state = property(lambda self: self.team.state)

    def act(self, observations):
        return self.team.act(observations)

    def observe(self, *step):
        self.team.observe(*step)

    def save(self, path):
        self.team.save(path)

    def load(self, path):
        self.team.load(path)


class Transposed(Wrapped):
    estimate = property(lambda self: self.team.estimate.T)


class Unseeded(Wrapped):
    estimate = property(lambda self: self.team.estimate + np.random.default_rng().normal())


class Scribbling(Wrapped):
    def observe(self, observations, *rest):
        super().observe(observations, *rest)
        observations["agent_1"] *= 2


class Clairvoyant(Wrapped):
    inner = learners.CentralizedTD()


class Forgetful(Wrapped):
    def load(self, path):
        pass


class Idle(Wrapped):
    family, inner = "ilc", learners.IndependentKalman()

    def act(self, observations):
        return {agent: 0 * action for agent, action in super().act(observations).items()}


class ForgetfulFleet(Forgetful):
    family, inner = "ilc", learners.JointKalman()


@dataclass(frozen=True, kw_only=True)
class Sound(learners.TDLearner):
    def update(self, own, peers, sample, alpha):
        return peers.mixed.theta + alpha * self.direction(own, sample)

    def direction(self, own, sample):
        return td_error(own.theta, sample) * sample.phi


class Branching(Sound):
    def direction(self, own, sample):
        return super().direction(own, sample) if sample.reward > 0 else 0 * own.theta


class InPlace(Sound):
    def update(self, own, peers, sample, alpha):
        theta = own.theta
        theta += alpha * self.direction(own, sample)
        return theta


class TwoFaced(Sound):
    def direction(self, own, sample):
        return super().direction(own, sample) * (2 if isinstance(sample.step, float) and sample.step > 50 else 1)


class Hoarding(Sound):
    variables = ("theta", "total")

    def update(self, own, peers, sample, alpha):
        return super().update(own, peers, sample, alpha), own.total + sample.phi


class Myopic(Sound):
    def direction(self, own, sample):
        return super().direction(own, sample._replace(discount=0.5))


class ResidualGradient(Sound):
    def direction(self, own, sample):
        return td_error(own.theta, sample) * (sample.phi - sample.discount * sample.next_phi)


class Generous(Sound):
    def direction(self, own, sample):
        return super().direction(own, sample._replace(reward=1.1 * sample.reward))


class GenerousAndNoisy(Wrapped):
    inner = Generous(step_size=0.02)


class WrappedResidual(Wrapped):
    inner = ResidualGradient(step_size=0.03)


class SlowlyGenerous(Wrapped):
    """Late in the first run it passes the right values, on its way to wrong ones."""

    inner = Generous(step_size=0.006)


class Slow(Wrapped):
    inner = Sound(step_size=0.005)


class OnlyValues:
    """A team that has values and no estimate, as a neural critic does."""

    inner, gain = learners.ConsensusTD(), 1.0

    def start(self, briefing, seed=0, state=None):
        team = self.inner.start(briefing, seed)
        members = {name: getattr(team, name) for name in ("act", "observe", "save", "load")}
        return SimpleNamespace(state={}, values=lambda phi: self.gain * team.values(phi), **members)


class HalfValues(OnlyValues):
    gain = 0.5


class ResidualValues(OnlyValues):
    inner = ResidualGradient()


class ClairvoyantValues(OnlyValues):
    inner = learners.CentralizedTD()


class Bandits:
    """Each agent tries actions at random, and its policy is greedy in their summed rewards."""

    family, sign = "control", 1

    def start(self, briefing, seed=0, state=None):
        team = type(self)()
        team.totals, team.steps, team.seed = np.zeros((2, 2, 2)), 0, seed
        return team

    state = property(lambda self: {"totals": self.totals.copy()})
    policy = property(lambda self: list(np.eye(2)[(self.sign * self.totals).argmax(axis=-1)]))

    def act(self, observations):
        return dict(zip(observations, np.random.default_rng([self.seed, self.steps]).integers(2, size=2), strict=True))

    def observe(self, observations, actions, rewards, *_):
        self.steps += 1
        for totals, (agent, seen) in zip(self.totals, observations.items(), strict=True):
            totals[seen[:2].argmax(), actions[agent]] += rewards[agent]

    def save(self, path):
        np.savez(path, totals=self.totals, steps=self.steps)

    def load(self, path):
        with np.load(path) as saved:
            self.totals, self.steps = saved["totals"], int(saved["steps"])


class Contrary(Bandits):
    sign = -1


class Undeclared(OnlyValues):
    family = "control"


@pytest.mark.parametrize("learner", [OnlyValues(), Bandits()], ids=["values", "control"])
def test_teams_without_an_estimate_pass(learner):
    assert cooplab.check(learner) is None


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (Transposed, "shapes: .*return float64"),
        (Branching, r"tracing: .*test_checks.py, line \d+, `return super.*write np.where"),
        (InPlace, r"tracing: .*`theta \+= .*write x = x \+ y"),
        (Unseeded, "determinism: .*default_rng"),
        (Scribbling, "unchanged inputs: it changed the observations.*work on a copy"),
        (Clairvoyant, "reach: .*2 links away.*declare `centralized = True`"),
        (Forgetful, "save and load: .*save all that it needs"),
        (ForgetfulFleet, "save and load"),
        (TwoFaced, "engines: .*do not branch on the type"),
        (Hoarding, "bounded variables: 'total' keeps growing.*running means"),
        (Myopic, "target: .*declare another `target`"),
        (ResidualGradient, "target: .*declare another `target`"),
        (Generous, r"target: it settles on values that are off by (9|10|11)%"),
        (GenerousAndNoisy, "target: it settles"),
        (WrappedResidual, "target: .*declare another `target`"),
        (SlowlyGenerous, "target: it settles"),
        (ResidualValues, "target: it settles"),
        (HalfValues, "target: its error went from"),
        (ClairvoyantValues, "reach"),
        (Contrary, "target: its optimality gap"),
        (Undeclared, "shapes: its team has no `policy`"),
        (Idle, "target: .*`act` must cancel"),
    ],
)
def test_a_broken_learner_fails_with_its_remedy(broken, message):
    with pytest.raises(cooplab.CheckFailed, match=f"{broken.__name__} failed the check of {message}"):
        cooplab.check(broken())


def test_a_slow_learner_is_not_taken_for_a_biased_one():
    assert cooplab.check(Slow()) is None


def test_a_sound_learner_passes_where_it_starts_at_the_answer():
    problem = Problem.from_chain(np.full((2, 2), 0.5), [[1, 2], [-1, -2]], np.eye(2), 0.5, [[0, 1], [1, 0]])
    assert cooplab.check(learners.DistributedTDv2(), problem) is None
    astray = type("Astray", (learners.ConsensusTD,), {"estimate": lambda self, own: 1e200 * own.theta})
    with pytest.raises(cooplab.CheckFailed, match="check of target"):
        cooplab.check(astray(), problem)
