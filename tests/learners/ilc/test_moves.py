"""Feedforward for new moves, sample weights, and the input's shape. SciPy simulates the machines."""

import importlib
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from scipy import fft, linalg, optimize

from ilc_env import Briefing, Plant
from learners import JointKalman, NormOptimalILC

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def axes():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[3] / "benchmarks")
        return importlib.import_module("moving_machines")


def rms(values, axis=None):
    return np.sqrt(np.mean(np.square(values), axis))


def first_errors(case, team, moves, rng):
    """Return each move's first error, as a share of that with no learning."""
    shares = []
    for _ in range(moves):
        reference = case.move(rng)
        team.new_task(reference=reference)
        inputs, errors = case.run(team, reference, 3, rng)
        shares.append(rms(errors[0]) / rms(case.errors(reference, 0 * inputs[0])))
    return shares


def one_move(case, trials=6, **settings):
    """Return one machine's inputs and true errors, `(trials, time)`."""
    rng = np.random.default_rng(3)
    return case.run(case.start(JointKalman(**settings)), case.move(rng), trials, rng)[:, :, 0]


@pytest.mark.parametrize(("name", "options", "share"), [("wafer", {}, 0.01), ("axis", {"friction": 5}, 0.1)])
def test_feedforward_carries_over_to_a_new_move(axes, name, options, share):
    case = getattr(axes, name)(**options)
    shares = first_errors(case, case.start(JointKalman()), 8, np.random.default_rng(100))
    assert shares[-1] < share
    assert max(shares[1:]) < 1


@pytest.mark.parametrize(("scale", "jitter"), [(0.01, 0), (0, 3e-6)])
def test_a_move_far_beyond_all_before_starts_no_worse_than_with_no_feedforward(axes, scale, jitter):
    case, rng = axes.axis(friction=5), np.random.default_rng(0)
    team = case.start(JointKalman())
    for _ in range(4):
        reference = rng.normal(scale * case.move(rng), jitter)
        team.new_task(reference)
        case.run(team, reference, 3, rng)
    assert first_errors(case, team, 1, rng)[0] < 1.1


def test_the_feedforward_of_coupled_masses_is_their_mass_matrix_times_the_acceleration():
    mass, time = np.array([[2.0, 0.5], [0.5, 1.0]]), np.linspace(0, 1, 80)[:, None]
    plant, rng = Plant.identity(80, 2), np.random.default_rng(0)
    team = JointKalman().start(Briefing(n_agents=1, plant=plant))
    for powers in ([4, 6], [7, 4], [5, 8], [6, 5]):
        reference = np.sin(np.pi * time) ** powers
        needed = np.gradient(np.gradient(reference, axis=0), axis=0) @ mass
        team.new_task(reference)
        first = team.next_inputs().reshape(80, 2)
        for _ in range(3):
            inputs = team.next_inputs().reshape(1, 80, 2)
            team.record(inputs, rng.normal(inputs - needed, 1e-6))
    assert rms(first - needed) < 0.01 * rms(needed)


def test_a_machine_that_has_never_run_gets_the_fleets_feedforward_and_the_others_their_own(axes):
    case, rng = axes.axis(masses=(5.5, 6.5, 6.0)), np.random.default_rng(0)
    team = case.start(JointKalman())
    for _ in range(3):
        reference = case.move(rng)
        team.new_task(reference)
        first = team.next_inputs()
        for _ in range(3):
            inputs = team.next_inputs()
            team.record(inputs, rng.normal(case.errors(reference, inputs), case.noise) * [[1], [1], [np.nan]])
    shares = rms(case.errors(reference, first), 1) / rms(case.errors(reference, 0 * first), 1)
    assert np.all(shares < [0.01, 0.01, 0.1])  # either other machine's feedforward would leave 0.5 / 6


@pytest.mark.parametrize(("gain", "reading"), [(1, 0), (1000, 1), (1, 1000)], ids=["dead", "gain", "units"])
def test_a_faulty_machine_costs_the_others_feedforward_nothing(axes, gain, reading):
    case = axes.axis(masses=(5.5, 5.75, 6.0, 6.2))

    def second_moves_first_error(gain, reading):
        team, rng = case.start(JointKalman()), np.random.default_rng(0)
        first, second = case.move(rng), case.move(rng)
        team.new_task(first)
        for _ in range(4):
            inputs = team.next_inputs()
            errors = case.errors(first, inputs * [[1], [1], [1], [gain]])
            team.record(inputs, rng.normal(errors, case.noise) * [[1], [1], [1], [reading]])
        team.new_task(second)
        return rms(case.errors(second, team.next_inputs())[:3])

    assert second_moves_first_error(gain, reading) < 1.1 * second_moves_first_error(1, np.nan)


def test_a_saved_team_keeps_its_moves(axes, tmp_path):
    case, rng = axes.axis(), np.random.default_rng(0)
    team, loaded = case.start(JointKalman()), case.start(JointKalman())
    first_errors(case, team, 2, rng)
    team.save(tmp_path / "team.npz")
    loaded.load(tmp_path / "team.npz")
    reference = case.move(rng)
    team.new_task(reference)
    loaded.new_task(reference)
    assert team.next_inputs().any()
    assert_equal(loaded.next_inputs(), team.next_inputs())
    team.new_task()
    assert not team.next_inputs().any()


def test_a_bad_reference_changes_nothing():
    team = JointKalman().start(Briefing(n_agents=1, horizon=30))
    team.record(None, np.ones((1, 30)))
    before = team.state
    for reference, message in ((np.ones(29), r"not \(time, outputs\) = \(30, 1\)"), (np.full(30, np.nan), "missing")):
        with pytest.raises(ValueError, match=message):
            team.new_task(reference)
    assert_equal(team.state, before)


def lag(horizon):
    """Return 0.2 / (z − 0.8) as a plant and as a matrix, and an error that it is to cancel."""
    matrix = linalg.toeplitz(np.r_[0, 0.2 * 0.8 ** np.arange(horizon - 1)], np.zeros(horizon))
    error = np.sin(np.linspace(0, 9, horizon)) + 0.1 * np.random.default_rng(0).standard_normal(horizon)
    return Plant.from_system((0.8, 1, 0.2, 0, 1.0), horizon), matrix, error


def planned(plant, error, **settings):
    team = NormOptimalILC(input_penalty=1e-3, **settings).start(Briefing(n_agents=1, plant=plant))
    team.record(None, error[None])
    return team.next_inputs()[0]


@pytest.mark.parametrize(("horizon", "limit"), [(60, None), (600, None), (200, 0.7)])
def test_sample_weights_give_the_weighted_least_squares_input(horizon, limit):
    plant, matrix, error = lag(horizon)
    weights = 2.0 * (np.arange(horizon) > 0.6 * horizon)
    weights[horizon // 4] = 5
    rows = np.vstack([np.sqrt(weights)[:, None] * matrix, np.sqrt(1e-3) * np.eye(horizon)])
    targets = np.r_[-np.sqrt(weights) * error, np.zeros(horizon)]
    best = optimize.lsq_linear(rows, targets, (-np.inf, limit or np.inf), method="bvls").x
    assert_allclose(planned(plant, error, sample_weights=weights, input_limits=(None, limit)), best, atol=1e-4)


@pytest.mark.parametrize("at_rest", [False, True])
def test_a_bandwidth_gives_the_best_sum_of_slow_waves(at_rest):
    plant, matrix, error = lag(101)
    samples = np.arange(101)[:, None]
    cosines = np.cos(np.pi * (samples + 0.5) * np.arange(11) / 101)
    waves = np.sin(np.pi * samples * np.arange(1, 11) / 100) if at_rest else cosines
    shares = linalg.lstsq(np.vstack([matrix @ waves, np.sqrt(1e-3) * waves]), np.r_[-error, np.zeros(101)])[0]
    assert_allclose(planned(plant, error, bandwidth=0.052, at_rest=at_rest), waves @ shares, atol=1e-6)


def test_a_window_costs_nothing_where_all_can_be_learned_and_pays_under_limits(axes):
    case, window = axes.axis(), np.arange(400) > 300
    free, errors = one_move(case)
    inputs, windowed = one_move(case, sample_weights=window)
    assert rms(windowed[-1, window]) <= 1.01 * rms(errors[-1, window])
    assert rms(inputs[-1]) <= 1.01 * rms(free[-1])

    peak = np.abs(free[-1]).max()
    window = np.abs(np.arange(400) - np.abs(free[-1]).argmax() - 30) < 10
    limits = -0.7 * peak, 0.7 * peak
    errors, windowed = (one_move(case, input_limits=limits, sample_weights=w)[1] for w in (None, window))
    assert rms(windowed[-1, window]) < 0.5 * rms(errors[-1, window])


@pytest.mark.parametrize("settings", [{"at_rest": True}, {"bandwidth": 30}, {"at_rest": True, "bandwidth": 30}])
def test_every_input_has_its_shape_within_the_limits_feedforward_too(axes, settings):
    case, rng = axes.axis(), np.random.default_rng(1)
    team = case.start(JointKalman(input_limits=(-12, 12), rate_limit=2, **settings))
    runs = []
    for _ in range(2):
        reference = case.move(rng)
        team.new_task(reference)
        runs.extend(case.run(team, reference, 2, rng)[0, :, 0])
    inputs = np.array(runs)
    assert_allclose(np.abs(inputs).max(), 12)
    assert np.abs(np.diff(inputs)).max() <= 2 + 1e-9
    if "at_rest" in settings:
        assert_allclose(inputs[:, [0, -1]], 0, atol=1e-6)
    if "bandwidth" in settings:
        modes = fft.dst(inputs[:, 1:-1], 1, norm="ortho") if "at_rest" in settings else fft.dct(inputs, norm="ortho")
        assert rms(modes[:, 48:]) < 1e-6 * rms(modes)  # mode k has k / 1.6 Hz


def test_rest_is_where_the_first_input_began_and_the_input_leaves_it_along_a_ramp():
    plant, _, error = lag(200)
    team = JointKalman(at_rest=True).start(Briefing(n_agents=1, plant=plant))
    team.record(np.full((1, 200), 3.0), 1 + error[None])
    inputs = team.next_inputs()[0]
    assert inputs[0] == inputs[-1] == 3
    assert inputs[5] < 2.5
    assert_allclose(inputs[:6], np.linspace(3, inputs[5], 6))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sample_weights": np.zeros(50)}, "not all zero; give 1 to"),
        ({"sample_weights": np.linspace(-1, 2, 50)}, "not negative"),
        ({"sample_weights": np.full(50, np.nan)}, "finite"),
        ({"sample_weights": [1, 0]}, "each of the 50 samples"),
        ({"bandwidth": 20}, r"bandwidth must .* 0.5\]"),
        ({"bandwidth": 0}, r"bandwidth must .* \[0.02"),
        ({"at_rest": "false"}, "at_rest"),
    ],
)
def test_bad_settings_say_what_to_change(settings, message):
    with pytest.raises(ValueError, match=message):
        JointKalman(**settings).start(Briefing(n_agents=1, horizon=50))


def test_at_rest_a_kick_does_not_just_move_to_the_end_of_the_ramp(axes):
    case = axes.axis()
    kicks, rng = [], np.random.default_rng(0)
    for at_rest in (False, True):
        team = case.start(JointKalman(at_rest=at_rest))
        for _ in range(3):  # the sensor is 0.1 mm off, which no input can cancel at once
            inputs = team.next_inputs()
            team.record(inputs, rng.normal(case.errors(np.zeros(400), inputs) + 1e-4, case.noise))
        kicks.append(np.abs(team.next_inputs()).max())
    assert kicks[1] < 0.2 * kicks[0]


def test_an_axis_that_has_always_stood_still_gets_no_feedforward_when_it_first_moves():
    time, rng = np.linspace(0, 1, 80)[:, None], np.random.default_rng(0)
    team = JointKalman().start(Briefing(n_agents=1, plant=Plant.identity(80, 2)))
    for power, sizes in ((4, [1, 0]), (6, [1, 0]), (5, [1, 1])):
        reference = 0.1 + np.sin(np.pi * time) ** power * sizes
        team.new_task(reference)
        first = team.next_inputs().reshape(80, 2)
        for _ in range(3):
            inputs = team.next_inputs().reshape(1, 80, 2)
            team.record(inputs, rng.normal(inputs - reference + 0.1, 1e-4))
    assert_allclose(first, (reference - 0.1) * [1, 0], atol=0.01)


def test_a_window_does_not_take_back_a_step_that_was_planned_for_the_whole_trial(axes):
    """Under friction, a good step can leave more error in one place."""
    case = axes.axis(friction=5)

    def errors(**settings):
        rng = np.random.default_rng(4001)
        return case.run(case.start(JointKalman(**settings)), case.move(rng), 10, rng)[:, -1, 0]

    inputs, plain = errors()
    window = np.abs(np.arange(400) - np.abs(inputs).argmax() - 40) < 20
    assert rms(errors(sample_weights=window)[1][window]) < 1.2 * rms(plain[window])
