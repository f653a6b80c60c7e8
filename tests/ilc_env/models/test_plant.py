"""Lifted matrices against simulations by python-control and SciPy."""

import control
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, sparse

from ilc_env import Plant, plants

DT, HORIZON = 0.05, 30
NUMERATOR, DENOMINATOR = [2.0, -1.0], [1.0, 3.0, 5.0, 4.0]
LAG = control.tf(NUMERATOR, DENOMINATOR)
SAMPLED = control.c2d(control.ss(LAG), DT)


def assert_responds_like(plant, system):
    inputs = np.random.default_rng(0).standard_normal((HORIZON, system.ninputs))
    expected = control.forced_response(system, U=inputs.T, squeeze=False).outputs.T
    assert_allclose(plant(inputs.ravel()), expected.ravel(), rtol=0, atol=1e-9 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("system", "dt"),
    [
        (LAG, DT),
        (control.ss(LAG), DT),
        (SAMPLED, None),
        (control.c2d(LAG, DT), DT),
        ((NUMERATOR, DENOMINATOR), DT),
        (signal.tf2ss(NUMERATOR, DENOMINATOR), DT),
        (signal.lti(NUMERATOR, DENOMINATOR), DT),
        (signal.lti(NUMERATOR, DENOMINATOR).to_zpk(), DT),
        (signal.dlti(SAMPLED.zeros(), SAMPLED.poles(), (SAMPLED.C @ SAMPLED.B).item(), dt=DT), None),
        (signal.dlti(*control.ssdata(SAMPLED)), None),
        (control.ssdata(SAMPLED), None),
        ((*control.ssdata(SAMPLED), DT), DT),
    ],
)
def test_every_form_of_a_system_gives_the_same_plant(system, dt):
    assert_responds_like(Plant.from_system(system, HORIZON, dt), SAMPLED)


def test_tiny_coefficients_survive():
    tiny = Plant.from_system((1e-18 * np.array(NUMERATOR), DENOMINATOR), HORIZON, DT)
    assert_responds_like(Plant(1e18 * tiny.matrix), SAMPLED)


def test_a_transfer_matrix_is_time_major():
    system = control.tf([[[1], [2, 1], [3]], [[5], [1], [1, 0]]], [[[1, 1], [1, 2], [1]], [[1], [1, 1, 1], [1, 4]]])
    plant = Plant.from_system(system, HORIZON, DT)
    assert (plant.n_outputs, plant.n_inputs, plant.horizon, plant.dt) == (2, 3, HORIZON, DT)
    for row, column in np.ndindex(2, 3):
        assert_responds_like(Plant(plant.matrix[row::2, column::3]), control.c2d(control.ss(system[row, column]), DT))


@pytest.mark.parametrize("inject", ["input", "reference"])
@pytest.mark.parametrize("delay", [0, 3])
def test_a_loop_with_several_channels_and_feedthrough(inject, delay):
    rng = np.random.default_rng(2)
    system = control.ss(-np.eye(3) + 0.3 * rng.random((3, 3)), rng.random((3, 3)), rng.random((2, 3)), np.eye(2, 3) / 4)
    controller = control.ss([[-2.0]], [[1.0, 0.5]], rng.random((3, 1)), rng.random((3, 2)))
    plant = Plant.from_system(system, HORIZON, DT, controller, inject, delay)
    if delay:
        late = control.ss(control.tf([1], [1, 0, 0, 0], DT))
        system = control.c2d(system, DT) * control.append(late, late, late)
        controller = control.c2d(controller, DT, "tustin")
    loop = (
        control.feedback(system, controller) if inject == "input" else control.feedback(system * controller, np.eye(2))
    )
    assert_responds_like(plant, loop if delay else control.c2d(loop, DT))


def test_a_missing_input_spoils_only_what_it_reaches():
    assert_array_equal(Plant(np.tri(3, k=-1))(np.array([1, np.nan, 1])), [0, 1, np.nan])


@pytest.mark.parametrize(("height", "undershoots"), [(0.085, False), (0.3, True)])
def test_the_stage_settles_and_only_its_high_sensor_first_moves_the_wrong_way(height, undershoots):
    step = plants.precision_stage(height, horizon=600)(np.ones(600))
    assert (step[1] < 0) == undershoots
    assert_allclose(
        step[-1], 1 / 800, rtol=1e-2
    )  # the plant integrates, so the controller's static gain holds the force


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"system": LAG, "dt": None}, "dt is missing"),
        ({"system": SAMPLED, "dt": 0.1}, "one sampling period"),
        ({"dt": -1}, "dt must be"),
        ({"system": "1/s"}, "system must be a python-control"),
        ({"system": ([1], [1, -50])}, "unstable"),
        ({"system": ([[1, 0]], [[1]], [[1]], 0)}, "do not fit together"),
        ({"system": ([np.nan], [1, 1])}, "system: .*NaN"),
        ({"controller": ([1, 1], [1])}, "controller: the numerator's degree"),
        ({"controller": control.ss([], [], [], np.eye(2))}, r"controller has .* \(2, 2\)"),
        ({"inject": "reference"}, "if there is a controller"),
        ({"horizon": 10**9}, "the limit is 1,000,000"),
        ({"horizon": 10**6, "delay": 200}, "the limit is 100,000,000"),
        ({"delay": HORIZON}, "no input reaches the output"),
    ],
)
def test_a_bad_system_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        Plant.from_system(**{"system": LAG, "horizon": HORIZON, "dt": DT} | arguments)


@pytest.mark.parametrize(
    ("matrix", "message"), [([1, 2], "2-D"), ([[1], [np.inf]], "row 1"), ([["a"]], "real numbers")]
)
def test_a_bad_matrix_is_refused(matrix, message):
    with pytest.raises(ValueError, match=message):
        Plant(matrix)


def test_a_loop_that_its_delay_makes_unstable_is_refused():
    integrator, gain = ([1], [1, -1]), ([0.7], [1])  # with two samples of delay, gains up to 0.618 are stable
    Plant.from_system(integrator, 100, controller=gain, delay=1)
    with pytest.raises(ValueError, match="the loop is unstable"):
        Plant.from_system(integrator, 100, controller=gain, delay=2)


@pytest.mark.parametrize("order", [9, 10])
def test_a_badly_scaled_state_space(order):
    lag = control.tf(*control.pade(8e-4, order)) * control.tf(1, [1.5e-3, 1])
    step = Plant.from_system(control.ss(lag), 120, 1e-4)(np.ones(120))
    assert_allclose(step[20:], 1 - np.exp(-(1e-4 * np.arange(20, 120) - 8e-4) / 1.5e-3), atol=1e-4)


def test_a_numerator_has_a_row_for_each_output():
    plant = Plant.from_system(([[0, 4], [4, 0]], [1, 7, 14, 8]), 200, 0.1)
    assert_allclose(plant(np.ones(200))[-2:], [0.5, 0], atol=1e-6)  # the static gains


@pytest.mark.parametrize(
    ("dt", "controller"), [(0.01, control.tf([0.3, -0.2], [1, -1], None)), (True, control.tf(0.3, 1))]
)
def test_a_controller_without_a_timebase_takes_the_plants(dt, controller):
    system = control.tf([0.5], [1, -0.8], dt)
    plant = Plant.from_system(system, HORIZON, controller=controller)
    assert_responds_like(plant, control.ss(control.feedback(system, controller)))


@pytest.mark.parametrize(
    ("zeros", "poles"),
    [
        ([-1 + 40j, -1 - 40j], [-2 + 60j, -2 - 60j, 0]),
        ([-1 + 4j, -1 - 4j], [-1, -2]),
        ([-3, -1 + 4j, -1 - 4j], [-1, -2, -5]),
        ([], [-2 + 6j, -2 - 6j]),
    ],
)
def test_any_mix_of_real_and_complex_roots(zeros, poles):
    drive = signal.ZerosPolesGain(zeros, poles, 10)
    step = Plant.from_system(drive, 50, 1e-3)(np.ones(50))
    assert_allclose(step, signal.step(drive, T=1e-3 * np.arange(50))[1], atol=1e-10)


@pytest.mark.parametrize(
    "system",
    [signal.TransferFunction([[0, 1], [1, 0]], [1, 0, -4]), control.tf([[[1]], [[1, 0]]], [[[1, 0, -4]]] * 2)],
)
def test_two_outputs_share_one_unstable_pole(system):
    controller = signal.StateSpace([[-1.0]], [[0.0, 0.0]], [[0.0]], [[40.0, 12.0]])  # moves both poles to -6
    plant = Plant.from_system(system, 200, 0.02, controller)
    assert plant(np.ones(200))[-2] == pytest.approx(1 / 36)


def test_two_inputs_share_one_unstable_pole():
    system = control.tf([[[1], [2]]], [[[1, -1], [1, 2, -3]]])
    plant = Plant.from_system(system, 600, 0.02, control.ss([], [], [], [[5.0], [0.0]]))
    assert plant(np.ones(1200))[-1] == pytest.approx((1 + 2 / 3) / 4)  # (1 + 2/(s + 3))/(s + 4) at s = 0


def test_the_operator_is_its_matrix():
    system = control.tf([[[1], [2, 1], [3]], [[5], [1], [1, 0]]], [[[1, 1], [1, 2], [1]], [[1], [1, 1, 1], [1, 4]]])
    plant = Plant.from_system(system, HORIZON, DT, delay=2)
    inputs, outputs = np.split(np.random.default_rng(0).standard_normal((4, 5 * HORIZON)), [3 * HORIZON], axis=1)
    inputs[0, 40] = np.nan
    dense = Plant(plant.matrix, 3, 2, DT)
    assert_allclose(plant(inputs), dense(inputs), atol=1e-12)
    assert_allclose(plant.adjoint(outputs), outputs @ plant.matrix, atol=1e-12)
    assert_allclose(dense.impulse_response, plant.impulse_response, atol=1e-12)


def test_a_long_trial_needs_no_matrix():
    plant = Plant.from_system(LAG, 200_000, DT)
    inputs = np.random.default_rng(0).standard_normal(200_000)
    numerator, denominator, _ = signal.cont2discrete((NUMERATOR, DENOMINATOR), DT)
    assert_allclose(plant(inputs), signal.lfilter(numerator[0], denominator, inputs), atol=1e-10)
    with pytest.raises(ValueError, match="the limit is 5,000 rows"):
        _ = plant.matrix


def test_a_sparse_state_space():
    assert_responds_like(Plant.from_system((*map(sparse.csc_array, control.ssdata(SAMPLED)), DT), HORIZON), SAMPLED)
    with pytest.raises(ValueError, match="the limit is 5,000 states"):
        Plant.from_system((sparse.eye_array(10**6), 1, 1, 0), HORIZON)


@pytest.mark.filterwarnings("ignore::scipy.signal.BadCoefficients")
@pytest.mark.parametrize("zeros", [[], [-2.0], [-2.0, 1.0]])
def test_scipys_tuple_of_zeros_poles_gain_and_period(zeros):
    system = signal.cont2discrete((zeros, [-5.0, -1.0], 3.0), DT)
    assert_responds_like(Plant.from_system(system, HORIZON), control.c2d(control.zpk(zeros, [-5, -1], 3), DT))


def test_a_complex_modal_form_with_an_unstable_pole_in_a_loop():
    system = control.ss(control.tf([1, 3, 30], np.polymul([1, -0.5], [1, 2, 26])))
    poles, modes = np.linalg.eig(system.A)
    modal = np.diag(poles), np.linalg.solve(modes, system.B), system.C @ modes, 0
    plant = Plant.from_system(modal, 2000, DT, controller=([4], [1]))
    assert_allclose(
        plant.matrix[:HORIZON, 0], control.impulse_response(control.c2d(system.feedback(4), DT)).outputs[:HORIZON] * DT
    )
    with pytest.raises(ValueError, match="conjugate pairs"):
        Plant.from_system(([[-1 + 1j]], [[1]], [[1]], 0), HORIZON, DT)
