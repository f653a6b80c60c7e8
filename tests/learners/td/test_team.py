import copy
import dataclasses
import subprocess
import sys
import warnings
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import learners
import mamdp_env
from learners.storage import save_arrays
from mamdp_env import Briefing, Network, problems

BRIEFING = Briefing(network=Network(nx.path_graph(3), link_failure=0.3), n_features=2, discount=0.5)
ALONE = Briefing(network=[[0]], n_features=1, discount=0.5)
RNG = np.random.default_rng(0)
ROLLOUT = RNG.normal(size=(30, 2)), RNG.normal(size=(30, 3)), RNG.normal(size=(30, 2)), RNG.random(30) < 0.2


def test_a_rollout_is_its_steps_in_order():
    whole, stepwise = (learners.ConsensusTD(trace_decay=0.5).start(BRIEFING) for _ in range(2))
    whole.update(*ROLLOUT)
    for step in zip(*ROLLOUT, strict=True):
        stepwise.update(*step)
    assert_array_equal(whole.estimate, stepwise.estimate)
    assert_allclose(whole.values(ROLLOUT[0].reshape(5, 6, 2))[1, 2], whole.estimate @ ROLLOUT[0][8])


@pytest.mark.parametrize(("ending", "expected"), [({"terminated": True}, 1.0), ({"truncated": True}, 3.0)])
def test_a_truncation_bootstraps_and_a_termination_does_not(ending, expected):
    team = learners.IndependentTD(step_size=1.0).start(ALONE, state={"theta": 4.0})
    team.update([1.0], [1.0], [1.0], **ending)
    assert team.estimate.item() == expected


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (0, np.ones((30, 3)), r"phi: expected shape \(30, 2\)"),
        (1, np.full((30, 3), np.nan), r"rewards: entry \[0, 0\] is nan"),
        (1, np.ones((30, 4)), "rewards: expected shape"),
        (2, np.ones((29, 2)), "next_phi: expected shape"),
        (3, np.ones(7), "terminated: expected shape"),
    ],
)
def test_bad_data_is_refused_before_anything_changes(place, value, message):
    team = learners.DistributedTDv2().start(BRIEFING)
    with pytest.raises(ValueError, match=message):
        team.update(*ROLLOUT[:place], value, *ROLLOUT[place + 1 :])
    assert team.steps == 0
    assert not team.state["theta"].any()


def test_a_loaded_team_carries_on_bit_for_bit_with_its_actions_and_faults(tmp_path):
    def finish(reload):
        env = mamdp_env.parallel_env(problems.server_farm(BRIEFING.network))
        team, (observations, _) = learners.PushSumTD().start(env.briefing, seed=5), env.reset(seed=5)
        for step in range(20):
            if reload and step == 9:
                team.save(tmp_path / "team")
                team = learners.PushSumTD().start(env.briefing, seed=99)
                team.load(tmp_path / "team")
            actions = team.act(observations)
            following, rewards, terminations, truncations, _ = env.step(actions)
            team.observe(observations, actions, rewards, following, terminations, truncations)
            observations = following
        return team.estimate

    assert_array_equal(finish(reload=True), finish(reload=False))
    assert [path.name for path in tmp_path.iterdir()] == ["team"]


def test_files_that_do_not_fit_are_refused(tmp_path, monkeypatch):
    team, path = learners.DistributedTDv1().start(BRIEFING), tmp_path / "team.npz"
    writers = {
        "holds a DistributedTDv2 team": lambda: learners.DistributedTDv2().start(BRIEFING).save(path),
        "holds variables of shapes": lambda: learners.DistributedTDv1().start(ALONE).save(path),
        "damaged": lambda: path.write_bytes(path.read_bytes()[:100]),
        "not saved by cooplab": lambda: save_arrays(path, "DistributedTDv1 team", {"theta": np.array([{}])}),
    }
    for message, write in writers.items():
        write()
        with pytest.raises(ValueError, match=message):
            team.load(path)
    team.save(path)
    monkeypatch.setattr("learners.storage.FORMAT_VERSION", 0)
    with pytest.raises(ValueError, match="upgrade cooplab"):
        team.load(path)


def test_a_team_warns_when_its_assumptions_do_not_hold():
    lossy = Briefing(network=Network(nx.path_graph(3), message_loss=0.1), n_features=2, discount=0.5)
    with pytest.warns(learners.LearnerWarning, match="under message_loss"):
        learners.TrackingTD().start(lossy)


def rollout(rng, *leading, agents=()):
    """Arguments of `update` for three agents and two features."""
    phi, next_phi = rng.normal(size=(2, *leading, *agents, 2))
    terminated, truncated = rng.random((2, *leading, *agents)) < 0.15
    return phi, rng.normal(size=(*leading, 3)), next_phi, terminated, truncated


class OffPolicyTraces(learners.TDLearner):
    variables = ("theta", "z")
    traces = ("z",)

    def update(self, own, peers, sample, alpha):
        z = sample.ratio * (sample.phi + 0.4 * (own.z - sample.first * own.z))
        return peers.mixed.theta + alpha * learners.td_error(own.theta, sample) * z, z


class Untraced(OffPolicyTraces):
    def update(self, own, peers, sample, alpha):
        return super().update(own, peers, sample, float(alpha))


@pytest.mark.parametrize("shared_state", [True, False])
@pytest.mark.parametrize("kind", [OffPolicyTraces, Untraced])
def test_each_copy_has_its_own_traces_and_masked_rows_may_hold_anything(kind, shared_state, tmp_path):
    rng, agents = np.random.default_rng(1), () if shared_state else (3,)
    phi, rewards, next_phi, terminated, truncated = rollout(rng, 12, 4, agents=agents)
    ratio, valid = rng.uniform(0, 2, terminated.shape), rng.random((12, 4)) > 0.2
    terminated = terminated.astype(np.float32)
    for array in (phi, rewards, next_phi, terminated, ratio):
        array[~valid] = np.nan

    mixing = np.array([[2, 1, 0], [1, 1, 1], [0, 1, 2]]) / 3
    theta, z = np.zeros((3, 2)), np.zeros((4, 3, 2))
    for row in np.ndindex(12, 4):
        if not valid[row]:
            z[row[1]] = 0
        if valid[row]:
            trace = ratio[row][..., None] * (phi[row] + 0.4 * z[row[1]])
            future = 0.5 * (1 - terminated[row]) * (theta * next_phi[row]).sum(axis=1)
            theta = mixing @ theta + 0.05 * (rewards[row] + future - (theta * phi[row]).sum(axis=1))[:, None] * trace
            z[row[1]] = trace * np.logical_not(terminated[row] + truncated[row])[..., None]

    briefing = Briefing(network=nx.path_graph(3), n_features=2, discount=0.5, shared_state=shared_state)
    arguments = phi, rewards, next_phi, terminated, truncated, valid, ratio
    team, successor = (kind(step_size=0.05).start(briefing) for _ in range(2))
    team.update(*(x[:5] for x in arguments))
    team.save(tmp_path / "team")
    successor.load(tmp_path / "team")
    successor.update(*(x[5:] for x in arguments))
    assert successor.steps == valid.sum()
    assert_allclose(successor.estimate, theta, rtol=1e-12)


@pytest.mark.parametrize("learner", [OffPolicyTraces(), learners.CentralizedTD(), learners.DistributedTDv2()])
@pytest.mark.parametrize("shared_state", [True, False])
def test_single_steps_copies_and_one_batch_agree_bit_for_bit(learner, shared_state):
    network = Network(nx.path_graph(3), delay=2, message_loss=0.2)
    briefing = Briefing(network=network, n_features=2, discount=0.5, shared_state=shared_state)
    phi, rewards, next_phi, *flags = rollout(np.random.default_rng(2), 1500, agents=() if shared_state else (3,))
    growth = np.geomspace(0.01, 1, 1500).reshape(-1, *[1] * (phi.ndim - 1))
    steps = growth * phi, rewards, growth * next_phi, *flags
    with warnings.catch_warnings(action="ignore", category=learners.LearnerWarning):
        whole, stepwise = learner.start(briefing), learner.start(briefing)
        whole.update(*steps)
        for count, step in enumerate(zip(*steps, strict=True)):
            stepwise.update(*step)
            if count in (50, 701):
                stepwise = copy.deepcopy(stepwise)
    assert np.isfinite(whole.estimate).all()
    assert_array_equal(whole.estimate, stepwise.estimate)


def test_a_centralised_team_averages_over_the_agents_trajectories():
    phi, rewards, next_phi, *_ = rollout(np.random.default_rng(3), 20, agents=(3,))
    briefing = Briefing(network=nx.path_graph(3), n_features=2, discount=0.5, shared_state=False)
    team, theta = learners.CentralizedTD(step_size=0.1).start(briefing), np.zeros(2)
    team.update(phi, rewards, next_phi)
    for step in range(20):
        theta = theta + 0.1 * (rewards[step] + (0.5 * next_phi[step] - phi[step]) @ theta) @ phi[step] / 3
    assert_allclose(team.estimate, [theta] * 3, rtol=1e-12)
    assert (team.state["theta"].shape, team.floats_sent) == ((1, 2), 0)


@pytest.mark.parametrize("learner", [learners.ConsensusTD(), learners.ConsensusLSTD(), OffPolicyTraces()])
@pytest.mark.parametrize("scale", [1e-2, 1e-4, 1e-9])
def test_small_features_are_learned_in_ones_own_loop(scale, learner):
    team = learner.start(Briefing(network=nx.cycle_graph(4), n_features=1, discount=0.9))
    phi = np.full((5000, 1), scale)
    team.update(phi, np.ones((5000, 4)), phi)
    assert_allclose(team.values(phi[0]), 1 / (1 - 0.9), rtol=1e-2)


@pytest.mark.parametrize("leading", [(), (6,), (6, 4)])
@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("phi", lambda x: x * np.nan, r"phi: entry \[.*\] is nan; it must be finite"),
        ("phi", lambda x: np.ma.masked_greater(x, -9), "phi: entry .* is nan"),
        ("phi", lambda x: x * 1j, "phi: expected an array of real numbers"),
        ("phi", lambda x: np.stack([x] * 3, axis=-2), "shared_state=False"),
        ("rewards", lambda x: x + np.array([0, np.inf, 0]), "rewards: entry .* is inf, for agent_1"),
        ("next_phi", lambda x: x[..., :1], r"next_phi: expected shape \(.*2,?\), to go with rewards"),
        ("truncated", lambda x: x + 0.5, "truncated: .* true or false"),
        ("ratio", lambda _: -1.0, "ratio: .* not negative"),
        ("valid", lambda _: np.ones(7, bool), "valid: expected shape"),
    ],
)
def test_bad_input_names_its_argument_and_leaves_the_team_as_it_was(leading, name, spoil, message):
    names = ("phi", "rewards", "next_phi", "terminated", "truncated")
    good = dict(zip(names, rollout(np.random.default_rng(4), *leading), strict=True))
    briefing = Briefing(network=nx.path_graph(3), n_features=2, discount=0.5)
    team, twin = OffPolicyTraces().start(briefing), OffPolicyTraces().start(briefing)
    team.update(**good)
    with pytest.raises(ValueError, match=message):
        team.update(**good | {name: spoil(good.get(name))})
    team.update(**good)
    twin.update(**good)
    twin.update(**good)
    assert_array_equal(team.estimate, twin.estimate)


def test_a_rollout_without_valid_rows_changes_nothing():
    team = learners.DistributedTDv2().start(BRIEFING)
    team.update(*(x[:0] for x in ROLLOUT))
    team.update(*ROLLOUT, valid=np.zeros(30, bool))
    assert team.steps == 0


def test_values_are_solved_for_only_after_learning():
    calls = []

    class Counted(learners.TDLearner):
        def update(self, own, peers, sample, alpha):
            return own.theta + sample.phi

        def estimate(self, own):
            calls.append(float(own.theta[0]))  # which does not trace
            return own.theta

    team = Counted().start(ALONE)
    for expected in (1, 2):
        team.update([1.0], [0.0], [1.0])
        team.estimate[:] = 99
        assert team.values([1.0]) == team.values([1.0]) == expected
    assert calls == [1, 2]


def test_a_team_warns_of_ratios_that_its_rule_ignores():
    class OnPolicy(learners.TDLearner):
        def update(self, own, peers, sample, alpha):
            return own.theta + alpha * sample.reward * sample.phi

    with pytest.warns(learners.LearnerWarning, match="never reads sample.ratio"):
        OnPolicy().start(ALONE).update([1.0], [1.0], [1.0], ratio=2.0)


@pytest.mark.parametrize(("name", "learner"), [("v2", learners.DistributedTDv2()), ("lstd", learners.ConsensusLSTD())])
def test_a_team_of_format_1_carries_on(name, learner):
    """The files hold 6,000 steps like these. The other team takes them all here, as its twin."""

    def teach(team, rng):
        phi = np.eye(3)[rng.integers(3, size=2001)]
        team.update(phi[:-1], phi[:-1] @ np.arange(15.0).reshape(3, 5), phi[1:])

    briefing, rng = Briefing(network=nx.cycle_graph(5), n_features=3, discount=0.8), np.random.default_rng(0)
    loaded, twin = learner.start(briefing), learner.start(briefing, seed=1)
    path = Path(__file__).with_name("format_1") / f"{name}.npz"
    loaded.load(path)
    with np.load(path) as saved:
        assert all(np.array_equal(x, saved.get(variable, 0 * x)) for variable, x in loaded.state.items())
    for _ in range(3):
        teach(twin, rng)
    for team in (loaded, twin):
        teach(team, np.random.default_rng(1))
    assert_allclose(loaded.estimate, twin.estimate, rtol=1e-9)


def test_importing_learners_loads_no_compiler():
    code = "import sys, learners; assert not {'llvmlite', 'numba'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_million_features_do_not_overflow_the_stack():
    team = learners.IndependentTD(step_size=0.5).start(Briefing(network=[[0]], n_features=2**20 + 1, discount=0.5))
    phi = np.zeros(2**20 + 1)
    phi[-1] = 1
    for _ in range(2):
        team.update(phi, [1.0], phi)
    assert team.values(phi) == 0.5 + 0.5 * (1 - 0.25)


@pytest.mark.parametrize("shared_state", [True, False])
def test_observing_copies_is_updating_from_their_rollout(shared_state):
    problem = problems.boyan_chain(nx.path_graph(3)).replace(shared_state=shared_state)
    envs = mamdp_env.vector_env(problem, num_envs=7, max_cycles=9)
    briefing = dataclasses.replace(envs.briefing, feature_norm=None)
    observing, updating = (OffPolicyTraces().start(briefing) for _ in range(2))
    (observations, _), ended, transitions = envs.reset(seed=0), np.zeros(7, bool), []
    for _ in range(50):
        actions = observing.act(observations)
        following, rewards, terminations, truncations, _ = envs.step(actions)
        observing.observe(observations, actions, rewards, following, terminations, truncations)
        transitions.append(briefing.transition(observations, rewards, following, terminations, truncations, ended))
        observations, ended = following, terminations | truncations
    updating.update(*(None if part[0] is None else np.array(part) for part in zip(*transitions, strict=True)))
    assert_array_equal(observing.estimate, updating.estimate)


class EndlessTraces(OffPolicyTraces):
    def update(self, own, peers, sample, alpha):
        return super().update(own, peers, sample._replace(first=0.0), alpha)


@pytest.mark.parametrize(("kind", "trace_decay"), [(OffPolicyTraces, 0), (Untraced, 0), (EndlessTraces, 0.8)])
def test_undeclared_traces_are_refused_more_than_one_copy(kind, trace_decay):
    learner = type("Silent", (kind,), {"traces": None, "target": learners.Target(trace_decay)})()
    team = learner.start(Briefing(network=nx.path_graph(3), n_features=2, discount=0.5))
    team.update(*rollout(np.random.default_rng(0), 6))
    with pytest.raises(ValueError, match="`traces` must name"):
        team.update(*rollout(np.random.default_rng(0), 6, 4))
    assert team.steps == 6

    central = type("Central", (type(learner),), {"centralized": True})()
    apart = Briefing(network=nx.path_graph(3), n_features=2, discount=0.5, shared_state=False)
    with pytest.raises(ValueError, match="`traces` must name"):
        central.start(apart).update(*rollout(np.random.default_rng(0), 6, agents=(3,)))


def test_a_rule_without_a_tape_that_never_reads_first_needs_no_declaration():
    class Slow(learners.ConsensusTD):
        def update(self, own, peers, sample, alpha):
            return super().update(own, peers, sample, float(alpha))

    teams = [kind(step_size=0.1).start(BRIEFING) for kind in (Slow, learners.ConsensusTD)]
    for team in teams:
        team.update(*rollout(np.random.default_rng(0), 6, 4))
    assert_allclose(teams[0].estimate, teams[1].estimate)
