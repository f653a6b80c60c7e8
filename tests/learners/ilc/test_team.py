"""What must hold for every ILC learner, on any log."""

import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

from ilc_env import Briefing, Fleet, Plant, parallel_env
from learners.api import Learner, Team
from learners.ilc import IndependentKalman, JointKalman, NormOptimalILC

LEARNERS = [JointKalman(), JointKalman(similarity=1), IndependentKalman(robust=True), NormOptimalILC()]
MATRIX = np.tril(np.random.default_rng(0).standard_normal((8, 8)))
CORRELATED = {"disturbance_correlation": 0.9, "noise_correlation": 0.4, "drift_variance": 0.01}
quick = settings(max_examples=12, derandomize=True, deadline=None, database=None, phases=[Phase.generate])
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::learners.LearnerWarning")


@st.composite
def cases(draw):
    """A learner, a correlation, a drift, and signals (trials, agents, time, channels) with gaps and a fault."""
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    inputs, outputs = rng.standard_normal((2, 4, draw(st.integers(1, 6)), 4, 2))
    outputs[rng.random(outputs.shape) < draw(st.sampled_from([0, 0.3, 0.9]))] = np.nan
    outputs[draw(st.integers(0, 4)) :, 0] += 100
    return *(draw(st.sampled_from(x)) for x in (LEARNERS, [0, 0.8], [0, 0.1])), inputs / 10, outputs


def trained(learner, correlation, drift, inputs, outputs, output_unit=(1, 1), input_unit=(1, 1)):
    squares = np.square(output_unit)
    briefing = Briefing(
        n_agents=outputs.shape[1],
        plant=Plant(np.tile(output_unit, 4)[:, None] * MATRIX / np.tile(input_unit, 4), 2, 2),
        disturbance_variance=squares,
        noise_variance=squares / 2,
        drift_variance=drift * squares,
        noise_correlation=correlation,
    )
    team = learner.start(briefing)
    for u, y in zip(inputs, outputs, strict=True):
        team.record(u * input_unit, y * output_unit)
    return team


def assert_same(found, expected):
    """The default learner iterates for its step and for unseen samples, which magnifies rounding."""
    assert_allclose(found, expected, rtol=0, atol=1e-4 * np.abs(expected).max() + 1e-9)


@quick
@given(cases())
def test_relabelling_the_agents_relabels_the_results(case):
    order = np.roll(np.arange(case[-1].shape[1]), 1)
    relabelled = trained(*case[:3], case[3][:, order], case[4][:, order])
    assert_same(relabelled.next_inputs(), trained(*case).next_inputs()[order])


@quick
@given(cases(), st.lists(st.sampled_from([1e-9, 0.3, 1e6]), min_size=4, max_size=4))
def test_each_channels_units_change_nothing(case, units):
    plain, scaled = trained(*case), trained(*case, units[:2], units[2:])
    assert_same(scaled.estimate / np.tile(units[:2], 4), plain.estimate)
    assert_same(scaled.next_inputs() / np.tile(units[2:], 4), plain.next_inputs())


@quick
@given(cases(), st.integers(0, 3))
def test_a_saved_team_carries_on_bit_for_bit(tmp_path_factory, case, pause):
    path, (learner, *_, inputs, outputs) = tmp_path_factory.getbasetemp() / "ilc.npz", case
    paused = trained(*case[:3], inputs[:pause], outputs[:pause])
    paused.save(path)
    loaded = trained(*case)
    loaded.load(path)
    for team in (loaded, learner.start(paused.briefing, state=paused.state), pickle.loads(pickle.dumps(paused))):
        for u, y in zip(inputs[pause:], outputs[pause:], strict=True):
            team.record(u, y)
        assert_equal(team.state, trained(*case).state)


@pytest.mark.parametrize("learner", LEARNERS)
def test_bad_input_is_refused_and_changes_nothing(learner, tmp_path):
    team = learner.start(Fleet(2, horizon=3).briefing)
    assert isinstance(learner, Learner) and isinstance(team, Team) and learner.family == "ilc"
    team.record(None, np.ones((2, 3)))
    before = team.state
    learner.start(Fleet(5, horizon=3).briefing).save(tmp_path / "larger.npz")
    for call, message in [
        (lambda: team.record(None, np.ones((3, 2))), r"outputs has the shape \(3, 2\)"),
        (lambda: team.record([[1], [1, 2]], np.ones((2, 3))), "inputs must be numbers"),
        (lambda: team.record(None, [[0, 0, 0], [0, np.inf, 0]]), "agent 1 has an infinite value"),
        (lambda: team.observe({}, {"agent_0": 0}, {}, {}, {}, {}), "actions: agent_1 has none"),
        (lambda: team.load(tmp_path / "larger.npz"), r"this team needs \(2, 3\)"),
        (lambda: team.restore({"inputs": 5, "theta": 1}), "'theta' cannot be set"),
        (lambda: team.restore({"baseline": 5, "inputs": np.nan}), "'inputs' holds NaN"),
        (lambda: learner.start(Fleet()), "needs a fleet's briefing"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert_equal(team.state, before)


def test_evidence_that_was_gathered_under_other_variances_is_refused():
    state = IndependentKalman().start(Fleet(disturbance_variance=2).briefing).state
    with pytest.raises(ValueError, match="other variances"):
        IndependentKalman().start(Fleet().briefing, state=state)


def test_a_prior_mean_is_a_head_start():
    team = JointKalman(similarity=1).start(Fleet(2, 1.0).briefing, state={"prior_mean": [3.0]})
    assert_array_equal(team.estimate, [[3], [3]])
    team.record(None, [[6], [6]])
    assert_allclose(team.estimate, 5)  # the mean of 3, 6 and 6


@pytest.mark.parametrize("learner", LEARNERS)
def test_actions_lie_in_the_float32_space_and_within_the_limits(learner):
    env = parallel_env(Fleet(horizon=3, disturbance_variance=9))
    team = replace(learner, input_limits=(-0.1, 0.1)).start(env.briefing)
    observations = env.step(team.act(env.reset(seed=0)[0]))[0]
    team.record(None, list(observations.values()))
    actions = team.act(observations)
    assert all(env.action_spaces[agent].contains(action) for agent, action in actions.items())
    assert 0.0999999 < np.abs(list(actions.values())).astype(float).max() <= 0.1
    assert set(env.observation_spaces) == set(actions)


def test_a_masked_sample_is_missing():
    team = IndependentKalman().start(Fleet(1, 1.0, horizon=2).briefing)
    team.record(None, np.ma.masked_equal([[4, -999]], -999))
    assert_allclose(team.estimate, [[2, 0]])


def test_a_long_trial_without_a_plant():
    team = IndependentKalman().start(Fleet(n_agents=2, horizon=6000, disturbance_variance=1).briefing)
    team.record(None, np.ones((2, 6000)))
    assert_allclose(team.estimate, 0.5)


@pytest.mark.parametrize(
    ("name", "learner", "more", "tolerance"),
    [
        ("norm_optimal", NormOptimalILC(), {}, 1e-12),
        ("paper", JointKalman(similarity=0.5), {}, 1e-12),
        # Three of the estimate's standard deviations: over 12 samples, a learned spectrum keeps no correlation.
        ("correlated", JointKalman(), CORRELATED, 0.45),
    ],
)
def test_a_team_of_format_1_loads_and_carries_on(name, learner, more, tolerance):
    """Release 0.1.0 wrote the teams, and their estimates before and after the trial below."""
    folder = Path(__file__).parent / "format_1"
    estimates = np.load(folder / "estimates.npz")
    plant = Plant.from_system(([1], [0.1, 1]), 12, 0.05)
    team = learner.start(Fleet(4, 1.0, measurement_variance=0.1, plant=plant, **more).briefing)
    team.load(folder / f"{name}.npz")
    assert_allclose(team.estimate, estimates[name], rtol=0, atol=1e-12)
    outputs = np.sin(np.arange(12) / 3) + 0.3 * np.random.default_rng(1).standard_normal((4, 12))
    outputs[1, 4] = np.nan
    team.record(None, outputs)
    assert_allclose(team.estimate, estimates[f"{name}, taught once more"], rtol=0, atol=tolerance)
    assert np.all(np.std(team.predict(team.next_inputs())[:, 1:], axis=1) < max(0.01, tolerance / 4))


def test_a_team_of_format_2_keeps_its_model_error_and_has_no_bad_trial():
    """Release 0.2.0 wrote the team after four trials of these machines, and what it then estimated."""
    folder, rng = Path(__file__).parent / "format_2", np.random.default_rng(1)
    machines = [Plant.from_system(([gain], [0.1, 1]), 60, 0.01, delay=2) for gain in (1.4, 1.7)]
    model, old = Plant.from_system(([1], [0.1, 1]), 60, 0.01), np.load(folder / "estimates.npz")
    team = JointKalman().start(Briefing(n_agents=2, plant=model, disturbance_variance=0.3, noise_variance=0.005**2))
    team.load(folder / "robust.npz")
    assert_allclose(team.estimate, old["robust"], rtol=0, atol=1e-10)
    true = np.outer([1.4, 1.7], np.exp(-2j * np.pi * np.array([1, 2, 3]) * 0.02)) - 1
    missed = np.abs(team.model_error([1, 2, 3])[..., 0, 0] - true)
    assert np.all(missed < np.abs(old["robust, model error at 1, 2 and 3 Hz"][..., 0, 0] - true))
    assert np.all(missed < 2 * team.model_uncertainty([1, 2, 3])[..., 0])
    for _ in range(10):
        inputs = team.next_inputs()
        errors = [
            machine(u) + np.sin(np.linspace(0, np.pi, 60)) ** 4 for machine, u in zip(machines, inputs, strict=True)
        ]
        team.record(inputs, rng.normal(errors, 0.005))
        assert np.sqrt(np.mean(np.square(errors))) < 0.005
