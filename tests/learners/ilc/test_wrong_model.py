"""Learning on machines that differ from the model. SciPy simulates them, and errors are over the noise."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from ilc_env import Fleet, Plant, parallel_env
from learners import IndependentKalman, JointKalman, LearnerWarning, NormOptimalILC

pytestmark = pytest.mark.filterwarnings("error")


def rms(values, axis=None):
    return np.sqrt(np.mean(np.square(values), axis))


def assert_never_much_worse(errors):
    best = np.minimum.accumulate(errors)
    assert np.all(errors[2:] <= np.maximum(1.5 * best[1:-1], 1))


@pytest.mark.parametrize("index", [1, 2, 3, 5, 7, 9, 10, 11, 12, 13])
def test_a_fleet_reaches_the_noise_and_knows_its_error(machines, index):
    case = [*machines.SINGLE_AXES.values(), *machines.OTHERS.values()][index]()
    team, errors = JointKalman().start(case.briefing), []
    for trial, (inputs, true) in enumerate(islice(case.trials(team), 20), start=1):
        errors.append(rms(true) / case.noise)
        if trial == 10:
            covered = np.abs(team.estimate - (true - case.plant(inputs))) < 1.96 * team.uncertainty
            assert 0.9 < covered.mean() < 0.99
            predicted = rms(team.predicted_error) / case.noise
    assert errors[-1] < 1
    assert_never_much_worse(np.array(errors))
    assert abs(predicted - errors[10]) < 0.3 + 0.3 * errors[10]
    assert not team.flagged_trials


def test_friction_is_learned_down_to_the_noise(machines):
    case = machines.friction()
    team, errors, covered = JointKalman().start(case.briefing), [], []
    for inputs, true in islice(case.trials(team), 20):
        errors.append(rms(true) / case.noise)
        covered.append(np.abs(team.estimate - (true - case.plant(inputs))) < 1.96 * team.uncertainty)
    assert np.mean(covered[:10]) > 0.92
    assert np.all(errors[1:] < np.maximum(errors[:-1], 1.5))
    assert errors[-1] < 1


def test_a_long_run_stays_at_the_noise(machines):
    case = machines.belts()
    errors = case.errors(JointKalman().start(case.briefing), 80)
    assert_never_much_worse(errors)
    assert errors[-1] < 0.5


def test_a_long_trial_reaches_the_noise(machines):
    case = machines.stages(mode=90, delay=2, horizon=12_000, noise=1e-4, n=2)
    errors = case.errors(JointKalman().start(case.briefing), 12)
    assert_never_much_worse(errors)
    assert errors[-1] < 0.5


def test_under_limits_it_matches_the_learner_with_the_true_model(machines):
    case = machines.limited(n=2, horizon=500)
    errors = case.errors(JointKalman(**case.limits).start(case.briefing), 8)
    exact = [own.errors(JointKalman(**own.limits).start(own.briefing), 4)[-1] for own in case.with_true_models()]
    assert 10 < errors[-1] < 1.02 * rms(exact)
    assert_never_much_worse(errors)


@pytest.mark.parametrize("gain", [-1, 1000, -30, 0.001])
def test_a_wrong_gain_or_sign_costs_one_bad_trial_at_most(machines, gain):
    case = machines.stages(delay=2, gain=gain, n=2)
    errors = case.errors(IndependentKalman(robust=True).start(case.briefing), 12)
    assert errors[2] < errors[0] / (3 if gain != 0.001 else 1)  # a step that the noise nearly hid tells little
    assert errors[3:].max() < errors[0] / 3
    assert errors[-1] < 1


@pytest.mark.parametrize("build", [lambda m: m.saturating(), lambda m: m.stages(gain=0.0)], ids=["clipped", "dead"])
def test_the_input_stops_growing_where_the_actuator_does_not_answer(machines, build):
    case = build(machines)
    case = replace(case, machines=case.machines[:2])
    inputs, errors = zip(*islice(case.trials(JointKalman().start(case.briefing)), 30), strict=True)
    sizes = rms(inputs, axis=(1, 2))
    assert sizes[15:].max() < 1.01 * sizes[:15].max()
    assert_never_much_worse(rms(errors, axis=(1, 2)))


def test_the_input_stops_growing_when_the_noise_nearly_hides_the_saturation(machines):
    case = machines.belts()
    case = replace(case, machines=[replace(machine, saturation=2) for machine in case.machines])
    inputs = np.array([inputs for inputs, _ in islice(case.trials(JointKalman().start(case.briefing)), 60)])
    assert rms(inputs[-1]) < 1.02 * rms(inputs[29]) < 15


def test_the_model_error_is_the_true_one_where_the_task_moves(machines):
    case, hertz = machines.stages(delay=5), np.array([1, 5, 10, 20, 30])
    team = JointKalman().start(case.briefing)
    case.errors(team, 5)
    points = np.exp(2j * np.pi * hertz * 1e-3)
    model = machines.ct.feedback(machines.delayed(1 / machines.s**2, 1e-3, 0), machines.lead(1e-3))
    true = [machine.model(points) / model(points) - 1 for machine in case.machines]
    assert np.abs(true).max() > 1
    assert_allclose(team.model_error(hertz)[..., 0, 0], true, atol=0.05)
    with pytest.raises(ValueError, match="at most 500"):
        team.model_error([600])


def test_a_coupling_is_learned_in_each_outputs_units():
    units, coupling = np.array([1e-3, 10]), np.array([[0.2, 0.5], [-0.3, -0.1]])
    real = Plant(np.kron(np.eye(100), units[:, None] * (np.eye(2) + coupling) / units), 2, 2)
    fleet = Fleet(2, units**2, measurement_variance=1e-6 * units**2, horizon=100, real_plants=[real] * 2)
    team = closed_loop(fleet, JointKalman(), 3)[1]
    assert_allclose(team.model_error([0.1]) * units / units[:, None], np.tile(coupling, (2, 1, 1, 1)), atol=0.01)


def test_a_late_machine_starts_from_the_fleets_corrected_model(machines):
    case = machines.stages(gain=-3, delay=3)
    team, rng = JointKalman().start(case.briefing), np.random.default_rng(0)
    errors = []
    for trial in range(12):
        inputs = team.next_inputs()
        true = np.array([machine(u) for machine, u in zip(case.machines, inputs, strict=True)])
        outputs = true + case.noise * rng.standard_normal(true.shape)
        outputs[3] += np.nan if trial < 5 else 0
        team.record(inputs, outputs)
        errors.append(rms(true[3]) / case.noise)
    assert errors[5] < errors[0] / 5  # the model alone would make it four times as large
    assert errors[-1] < 2


def test_a_new_task_keeps_the_machines_and_forgets_the_disturbance(machines, tmp_path):
    case = machines.stages(gain=3, delay=3)
    team = JointKalman().start(case.briefing)
    case.errors(team, 6)
    learned = team.model_error([10])
    team.new_task()
    assert not team.next_inputs().any()
    assert_equal(team.model_error([10]), learned)
    other = [
        replace(machine, disturbance=np.r_[np.zeros(30), -2 * machine.disturbance[:-30]]) for machine in case.machines
    ]
    errors = replace(case, machines=other).errors(team, 5)
    assert errors[1] < errors[0] / 50  # a fresh team would double it
    assert errors[-1] < 1

    team.save(tmp_path / "team.npz")
    loaded = JointKalman().start(team.briefing)
    loaded.load(tmp_path / "team.npz")
    assert_equal(loaded.next_inputs(), team.next_inputs())


def test_a_state_is_refused_under_another_setting_of_robust():
    fleet = Fleet(2, 1.0, measurement_variance=1e-4, horizon=20, real_plants=[lambda inputs: 1.5 * inputs] * 2)
    robust, exact = JointKalman(), JointKalman(robust=False)
    with pytest.raises(ValueError, match="learned model error, which needs robust=True"):
        exact.start(fleet.briefing, state=closed_loop(fleet, robust, 3)[1].state)
    with pytest.raises(ValueError, match="another setting of robust"):
        robust.start(fleet.briefing, state=exact.start(fleet.briefing).state)


@pytest.mark.parametrize("correlation", [0, 0.999])
def test_gaps_do_not_stop_the_learning(machines, correlation):
    case, rng = machines.stages(mode=100, delay=3, n=2), np.random.default_rng(0)
    team = JointKalman().start(replace(case.briefing, disturbance_correlation=correlation))
    for trial in range(10):
        inputs = team.next_inputs()
        true = np.array([machine(u) for machine, u in zip(case.machines, inputs, strict=True)])
        outputs = np.where(rng.random(true.shape) < 0.1, np.nan, true + case.noise * rng.standard_normal(true.shape))
        outputs[trial % 2, 600:] += np.nan if trial < 2 else 0
        team.record(inputs, outputs)
    assert rms(true) < case.noise


@pytest.mark.parametrize("learner", [NormOptimalILC(), IndependentKalman(), JointKalman(similarity=0.5)])
def test_an_exact_learner_warns_when_its_error_has_doubled(machines, learner):
    case = machines.stages(mode=90, delay=3, noise=1e-5, n=2)
    with pytest.warns(LearnerWarning, match="doubled from its best.*JointKalman"):
        case.errors(learner.start(case.briefing), 30)


@pytest.mark.parametrize("learner", [NormOptimalILC(), IndependentKalman()])
def test_the_default_penalty_falls_for_an_exact_model(machines, learner):
    case = machines.piezos()
    assert case.errors(learner.start(case.briefing), 5)[-1] < 2


def closed_loop(fleet, learner, trials, seed=0):
    env = parallel_env(fleet, max_cycles=trials, dtype=np.float64)
    team, errors = learner.start(env.briefing), []
    observations, _ = env.reset(seed=seed)
    while env.agents:
        actions = team.act(observations)
        observations, *_ = env.step(actions)
        team.record(list(actions.values()), list(observations.values()))
        errors.append(rms(env.deviations))
    return np.array(errors), team


@pytest.mark.parametrize("noise", [10, 0.1, 1e-3])
def test_a_right_model_costs_under_five_percent(noise):
    """The yardstick is the paper's filter, which knows the similarity and has met the dense posterior."""
    fleet = Fleet(6, 1.0, measurement_variance=noise, plant=Plant.from_system(([1, 20], [1, 10]), 300, 0.05))
    errors, team = closed_loop(fleet, JointKalman(), 12)
    ratios = errors / closed_loop(fleet, JointKalman(similarity=0.5), 12)[0]
    assert errors[1] < max(0.1 * errors[0], 1.05 * errors[1] / ratios[1])  # the first step doubts the model
    assert ratios[2] < 1.1 and np.all(ratios[3:] < 1.05)
    assert np.all(np.abs(team.model_error([0.5, 2, 8]))[..., 0] < 3 * team.model_uncertainty([0.5, 2, 8]))


@pytest.mark.parametrize("similarity", [0.1, 0.9])
def test_on_the_papers_example_it_tracks_within_three_percent_of_the_papers_filter(similarity):
    """Here a step mostly answers noise, which must not pass for an error of the model."""
    fleet = Fleet(similarity=similarity, horizon=100)
    learned, exact = (
        rms([closed_loop(fleet, learner, 20, seed)[0] for seed in range(100, 104)], axis=0)
        for learner in (JointKalman(), JointKalman(similarity=similarity))
    )
    assert np.all(learned < 1.03 * exact)
