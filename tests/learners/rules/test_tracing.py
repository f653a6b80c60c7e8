"""A rule means what it would mean for one agent, whether it traces or not, and on every engine."""

import math
from collections.abc import Callable
from dataclasses import dataclass, make_dataclass

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cooplab
import learners
from learners import dot, outer, td_error
from learners.rules.rule import Rule
from learners.rules.tape import FUNCTIONS
from mamdp_env import Briefing, Problem, problems
from mamdp_env.environments.sampling import Sampler
from mamdp_env.streams import UNIFORMS, stream

GRAPH = nx.path_graph(3)

pytestmark = pytest.mark.filterwarnings("ignore::learners.LearnerWarning")


@dataclass(frozen=True, kw_only=True)
class Shaped(learners.TDLearner):
    """Plain TD, whose direction passes through a function of the test's choice."""

    shape: Callable

    def update(self, own, peers, sample, alpha):
        return own.theta + alpha * self.shape(td_error(own.theta, sample) * sample.phi, sample)


def agrees_with_one_agent_at_a_time(shape, engine, n_features=3):
    problem = problems.boyan_chain(GRAPH) if n_features == 4 else problems.garnet(9, n_features, GRAPH)
    results = cooplab.run(problem, Shaped(step_size=0.01, shape=shape), 12, seeds=2, sampling="markov", engine=engine)
    samples, expected = Sampler(problem, [0, 1], independent=False).draw(12), np.zeros((2, 3, n_features))
    for seed, agent, step in np.ndindex(2, 3, 12):
        state, following, row, discount, first = (x[seed, step] for x in samples[2:7])
        phi, next_phi, reward = problem.features[state], problem.features[following], samples.rewards[row, agent]
        uniform = stream(seed, UNIFORMS).random((12, 3, n_features))[step, agent]
        sample = learners.Sample(phi, next_phi, reward, discount, np.float64(step), first > 0, 1.0, uniform, None)
        theta = expected[seed, agent]
        theta += 0.01 * shape((reward + discount * next_phi @ theta - phi @ theta) * phi, sample)
    assert_allclose(results["estimate"][0], expected, rtol=1e-9, atol=1e-12)
    return results["notes"].item()


def elementwise(g, sample):
    x, y = np.tanh(g) / 2 + 0.75, sample.phi - 2
    two = ("hypot", "copysign", "fmod", "fmax", "fmin", "arctan2")
    total = sum(getattr(np, name)(x, y) if name in two else getattr(np, name)(x / 2) for name in FUNCTIONS)
    return total + np.sign(g) + abs(-g) + np.sqrt(x) + x**1.5 + 2**y + x**2 + x**0.5 + np.square(+g) + np.reciprocal(x)


def logical(g, sample):
    even, small = sample.step % 2 == 0, (g < 0.5) & ~(g <= -0.5)
    picked = (
        np.where((small | sample.first) ^ even, g, np.clip(g, -0.2, 0.3)) + (g > 0) * (g >= 1) + ((g > 0) | (g != 1))
    )
    return picked * np.isfinite(g) + np.isnan(g) + g // 0.37 + np.maximum(g, sample.reward) + np.minimum(0.1, g)


def matrices(g, sample):
    matrix = outer(g, sample.phi) / (1 + dot(g, g)) + np.eye(len(g)) * sample.discount + sample.next_phi
    return dot(matrix, g) + sample.phi @ matrix + np.ones_like(g) * (g @ np.arange(len(g))) / 100


def compressed(g, sample):
    ties = learners.top_k(np.round(sample.phi), 2) + learners.top_k(g, 3) + learners.top_k(g, 100)
    return ties + learners.quantize(g, 3, sample.uniform) + np.round(g, 2) + np.round(30 * g, -1) + np.max(-g * g - 1)


def padding(g, sample):
    return g * dot(sample.phi / sample.phi, np.log(1 + g * g) / g) / len(g)  # 0/0 in the lanes beyond the features


@pytest.mark.parametrize("engine", ["numpy", "compiled"])
@pytest.mark.parametrize(
    ("shape", "n_features"),
    [
        (elementwise, 3),
        (logical, 4),
        (logical, 1),
        (matrices, 2),
        (matrices, 5),
        (matrices, 37),
        (compressed, 3),
        (compressed, 37),
        (padding, 3),
        (padding, 37),
    ],
)
def test_every_operation_means_what_numpy_does_for_one_agent(shape, n_features, engine):
    assert "does not trace" not in agrees_with_one_agent_at_a_time(shape, engine, n_features)


@pytest.mark.parametrize("register", [2, 4, 8, 16])
def test_the_compiled_code_is_right_for_registers_of_any_width(monkeypatch, register):
    for name in ("REGISTER", "CHEAPEST"):
        monkeypatch.setattr(f"learners.rules.compiler.layout.{name}", register)
    assert "does not trace" not in agrees_with_one_agent_at_a_time(matrices, "compiled", n_features=11)


def in_place(g, sample):
    g += 1
    return g


@pytest.mark.parametrize(
    ("shape", "remedy"),
    [
        (lambda g, sample: g / (1 + np.linalg.norm(g)), "np.sqrt(learners.dot(x, x))"),
        (lambda g, sample: g + np.mean(sample.reward), "peers.mixed"),
        (lambda g, sample: g + g.sum(), "learners.dot"),
        (lambda g, sample: 2 * g if sample.first else g, "np.where"),
        (lambda g, sample: g * math.exp(-sample.reward), "np.exp"),
        (lambda g, sample: g * g[0], "indexing"),
        (lambda g, sample: g * 0.1 ** ((sample.step >= 3) + (sample.step >= 6)), "1.0 * a + b"),
        (lambda g, sample: np.where(~(sample.step >= 3), g, g.sum()), "learners.dot"),
        (in_place, "x = x + y"),
    ],
)
def test_a_rule_that_does_not_trace_runs_agent_by_agent_and_the_run_says_why(shape, remedy):
    note = agrees_with_one_agent_at_a_time(shape, "auto")
    assert f"{__file__}, line " in note
    assert remedy in note
    with pytest.raises(ValueError, match="'compiled' cannot run Shaped"):
        cooplab.run(problems.boyan_chain(GRAPH), Shaped(shape=shape), engine="compiled")


def test_a_rule_cannot_reach_other_agents_or_steps_by_writing_to_its_inputs():
    def vandal(g, sample):
        assert sample.phi.base is None or sample.phi.base.size == 4
        sample.phi[:] = np.nan
        return g

    team = {"vandal": Shaped(shape=vandal), "plain": Shaped(shape=lambda g, _: g)}
    assert_allclose(*cooplab.run(problems.boyan_chain(GRAPH), team, steps=5, seeds=2)["estimate"])


def test_a_negated_test_of_the_step_is_true_before_it():
    late, early = (lambda g, x: np.where(~(x.step < 3), g, 0 * g)), (lambda g, x: np.where(~(x.step >= 3), 0, g.copy()))
    results = cooplab.run(problems.boyan_chain(GRAPH), {"a": Shaped(shape=late), "b": Shaped(shape=early)}, steps=4)
    assert (results["value_error"].diff("step").any(("learner", "seed")) == [False, False, False, True]).all()
    assert_allclose(*results["estimate"])


def test_a_setting_that_a_subclass_would_lose_is_refused():
    class Slow(learners.ConsensusTD):
        step_size = 0.001

    class Alike(learners.JointKalman):
        similarity: float = 0.9

    for kind, name in ((Slow, "step_size"), (Alike, "similarity")):
        with pytest.raises(ValueError, match=rf"{kind.__name__}\.{name}.*@dataclass"):
            kind()


def test_a_target_that_is_a_method_is_named():
    kind = type("Aimless", (learners.ConsensusTD,), {"target": lambda self: learners.Target()})
    with pytest.raises(ValueError, match="@property"):
        cooplab.run(problems.boyan_chain(GRAPH), kind())


@pytest.mark.parametrize(
    "annotation",
    ["Optional[Callable]", "None | Callable[[torch.Tensor], Unknown[int] | None]", callable, Callable[..., int] | None],
)
def test_a_helper_is_not_taken_for_a_schedule(annotation):
    kind = make_dataclass("Optional", [("shape", annotation)], bases=(Shaped,), frozen=True, kw_only=True)
    assert list(Rule(kind(shape=lambda g, _: g), Briefing(network=GRAPH, n_features=4, discount=0.9)).schedules) == [
        "step_size"
    ]


def test_a_trace_under_independent_samples_is_pointed_out():
    learner = Shaped(shape=lambda g, sample: np.where(sample.first, g, 2 * g))
    for sampling in ("iid", "markov"):
        notes = cooplab.run(problems.boyan_chain(GRAPH), learner, steps=5, sampling=sampling)["notes"].item()
        assert ("sample.first" in notes) == (sampling == "iid")


@pytest.mark.parametrize(
    ("shape", "obstacle"),
    [
        (lambda g, _: g + np.random.default_rng().normal(), "another on numbers"),
        (lambda g, sample: g if np.isscalar(sample.reward) else 2 * g, "another on numbers"),
    ],
)
def test_what_a_tape_would_silently_freeze_is_not_traced(shape, obstacle):
    assert obstacle in Rule(Shaped(shape=shape), Briefing(network=GRAPH, n_features=2, discount=0.9)).obstacle


def test_the_digest_follows_what_a_rule_computes_and_nothing_else():
    def digest(shape=lambda g, _: 2 * g, steps=10, **settings):
        return Rule(Shaped(shape=shape, **settings), Briefing(network=GRAPH, n_features=2, discount=0.9)).digest(steps)

    def late_drop(step):
        return 0.1 if step < 10 else 0.01

    assert digest() == digest(lambda x, sample: (1 + 1) * x)
    assert digest(step_size=late_drop) == digest(step_size=lambda _: 0.1)
    assert digest(step_size=late_drop, steps=11) != digest(step_size=lambda _: 0.1, steps=11)
    assert len({digest(), digest(lambda g, _: 3 * g), digest(lambda g, _: 2 + g), digest(step_size=0.3)}) == 4
    assert digest(lambda g, _: g.copy()) is None


def test_variables_behave_as_a_named_tuple():
    class Swapped(learners.TDLearner):
        variables = ("count", "index")

        def update(self, own, peers, sample, alpha):
            count, _ = own
            return own._replace(count=own[1:][0] + 1, index=count)

    team = Swapped().start(Briefing(network=GRAPH, n_features=1, discount=0.9))
    team.update(np.ones((3, 1)), np.ones((3, 3)), np.ones((3, 1)))
    assert (team.state["count"][0], team.state["index"][0]) == (2, 1)


def test_a_rule_that_jumps_on_rounding_error_still_compiles():
    class Signed(learners.TDLearner):
        def update(self, own, peers, sample, alpha):
            return own.theta + alpha * (
                td_error(own.theta, sample) * sample.phi + np.sign(peers.mixed.theta - own.theta)
            )

    alike = Problem.from_chain([[1]], np.ones((5, 1)), [[0.3, 0.7]], 0.5, nx.complete_graph(5))
    error = cooplab.run(alike, Signed(step_size=0.01), 3000, seeds=1, engine="compiled")["value_error"][0, 0]
    assert error[-1] < 0.01 * error[0]


@pytest.mark.parametrize("traces", [True, False])
def test_only_what_a_rule_uses_counts_as_sent(traces):
    class Listener(learners.TDLearner):
        variables = ("theta", "unused", "weight")

        def initial(self, n_features):
            return {"weight": 1.0}

        def update(self, own, peers, sample, alpha):
            scale = own.weight if traces else float(own.weight)
            return scale * peers.mixed.theta + peers.laplacian.theta, own.unused, peers.pushed.weight

    results = cooplab.run(problems.boyan_chain(GRAPH), Listener(), steps=10, seeds=1)
    assert results["floats_sent"][0, -1] == pytest.approx(10 * (4 + 1) * 4 / 3)  # steps, numbers, mean degree


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (lambda own: (own.theta, own.theta), "returned 2 values"),
        (lambda own: dot(own.theta, own.theta), r"shape \(\) for 'theta'"),
    ],
)
def test_an_update_of_the_wrong_shape_is_named(returned, message):
    class Wrong(learners.TDLearner):
        def update(self, own, peers, sample, alpha):
            return returned(own)

    with pytest.raises(cooplab.LearnerFailed, match=message):
        cooplab.run(problems.boyan_chain(GRAPH), Wrong(), steps=1)
