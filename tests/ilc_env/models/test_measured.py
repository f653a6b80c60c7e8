"""Plants from noisy measurements of systems that python-control simulates."""

import control
import numpy as np
import pytest
from numpy.testing import assert_allclose

from ilc_env import Briefing, Plant, probe
from ilc_env.models.systems import System
from learners import NormOptimalILC

DT, HORIZON = 0.01, 200
TIME = DT * np.arange(HORIZON)
HERTZ = np.geomspace(0.1, 50, 200)
RINGING = control.tf([400], [1, 8, 400]) * control.tf([1], [0.1, 1])
LAG = control.tf([1], [0.2, 1])
SAMPLED = control.c2d(control.ss(RINGING), DT)
COUPLED = control.c2d(control.append(control.ss(RINGING), control.ss(LAG)) * np.array([[1, 500], [-0.4, 1000]]), DT)
TASK = np.sin(np.pi * TIME) ** 3


def respond(system, inputs):
    return control.forced_response(system, U=inputs.T, squeeze=False).outputs.T


def error(plant, system):
    """Return the relative error of the response to smooth inputs that no measurement has used."""
    inputs = np.random.default_rng(9).standard_normal((HORIZON, system.ninputs)).cumsum(axis=0)
    inputs *= [1, 1e-3][: system.ninputs]
    expected = respond(system, inputs).ravel()
    return np.linalg.norm(plant(inputs.ravel()) - expected) / np.linalg.norm(expected)


def measured(system, hertz, noise=0.03):
    gains = system(np.exp(2j * np.pi * hertz * DT), squeeze=False).transpose(2, 0, 1)
    return gains * (1 + np.random.default_rng(0).normal(0, noise / 2**0.5, (*gains.shape, 2)) @ [1, 1j])


def trials(system, amplitude, noise=0.002, seed=0):
    """A trial with no input and one with a probe, under a disturbance that repeats."""
    inputs = np.array([0, 1])[:, None, None] * probe(HORIZON, amplitude, seed)
    outputs = np.array([respond(system, u) for u in inputs]) + (1 + seed) * TASK[:, None]
    return inputs, np.random.default_rng(seed).normal(outputs, noise)


@pytest.mark.parametrize("hertz", [HERTZ, np.linspace(0, 80, 400)[::-1]], ids=["logarithmic", "past half the rate"])
def test_a_frequency_response_is_fitted_to_within_its_noise(hertz):
    response = measured(SAMPLED, hertz)
    response[50] = np.nan
    assert error(Plant.from_response(hertz, response.ravel(), HORIZON, DT), SAMPLED) < 0.03


def test_a_frequency_response_with_several_paths_of_which_some_are_zero():
    system = control.append(SAMPLED, 1000 * control.c2d(control.ss(LAG), DT))
    assert error(Plant.from_response(HERTZ, measured(system, HERTZ), HORIZON, DT), system) < 0.03


@pytest.mark.parametrize("inject", ["input", "reference"])
def test_frequency_response_data_are_held_delayed_and_closed_like_their_system(inject):
    mass, lead = control.tf([1], [1, 1, 0]), control.tf([10, 30], [0.02, 1])
    plant = Plant.from_system(control.frd(mass, 2 * np.pi * HERTZ), HORIZON, DT, lead, inject, delay=1)
    held, feedback = control.c2d(mass, DT) * control.tf(1, [1, 0], DT), control.c2d(lead, DT, "tustin")
    assert error(plant, held.feedback(feedback) if inject == "input" else (held * feedback).feedback()) < 0.002


@pytest.mark.parametrize(
    ("hertz", "response", "message"),
    [
        (HERTZ, abs(measured(SAMPLED, HERTZ)), "must be complex"),
        (HERTZ[1:], measured(SAMPLED, HERTZ), "a row for each"),
        (1000 * HERTZ, measured(SAMPLED, HERTZ), "up to 50 Hz"),
        (HERTZ, measured(SAMPLED, HERTZ).conj(), "falls with a delay"),
        (HERTZ, 0j * HERTZ, "no input reaches"),
    ],
)
def test_a_bad_frequency_response_is_refused(hertz, response, message):
    with pytest.raises(ValueError, match=message):
        Plant.from_response(hertz, response, HORIZON, DT)


@pytest.mark.parametrize(("band", "covered", "missed"), [(HERTZ < 5, 1, 20), (HERTZ > 5, 8, 1)])
def test_a_response_that_misses_the_task_says_where_to_measure(band, covered, missed):
    plant = Plant.from_response(HERTZ[band], measured(SAMPLED, HERTZ)[band], HORIZON, DT)
    noise = np.random.default_rng(0).standard_normal(HORIZON)
    plant.check_task((np.sin(2 * np.pi * covered * TIME) + noise)[:, None])
    with pytest.raises(ValueError, match=r"not known from .* Hz.*measure its response there"):
        plant.check_task(np.sin(2 * np.pi * missed * TIME)[:, None])


@pytest.mark.parametrize("system", [SAMPLED, COUPLED])
def test_a_noisy_step_is_not_differentiated(system):
    clean = control.step_response(system, TIME, squeeze=False).outputs.transpose(2, 0, 1)
    noisy = np.random.default_rng(0).normal(clean, 0.02 * abs(clean[-1]))
    plant = Plant.from_step(noisy, DT)
    assert error(plant, system) < 0.02
    taps = np.diff(clean, axis=0, prepend=0)
    assert np.std(plant.impulse_response - taps) < np.std(np.diff(noisy - clean, axis=0)) / 5


def test_a_noisy_step_keeps_the_roll_off():
    clean = control.step_response(SAMPLED, TIME).outputs
    plant = Plant.from_step(np.random.default_rng(0).normal(clean, 0.02), DT)
    # The true gain is under 0.002 there, and the differences of the noise have one of about 0.5.
    assert abs(np.fft.rfft(plant.impulse_response.ravel())[HORIZON // 4 :]).max() < 0.01


@pytest.mark.parametrize("points", [12, 25, 40])
def test_a_thin_grid_leaves_no_freedom_between_or_below_its_points(points):
    hertz = np.geomspace(1, 40, points)
    noise = np.random.default_rng(points).normal(0, 0.03 / 2**0.5, (points, 2)) @ [1, 1j]
    response = SAMPLED(np.exp(2j * np.pi * hertz * DT)) * (1 + noise)
    assert error(Plant.from_response(hertz, response, HORIZON, DT), SAMPLED) < 0.05


def test_a_step_that_the_noise_hides_is_refused():
    with pytest.raises(ValueError, match="measure a larger step"):
        Plant.from_step(np.random.default_rng(0).standard_normal(HORIZON), DT)


def test_a_long_trial_needs_no_longer_measurement():
    plant = Plant.from_step(1 - np.exp(-TIME / 0.2), DT, horizon=200_000)
    assert_allclose(plant(np.ones(200_000))[-1], 1, rtol=1e-3)


def test_a_probe_has_its_amplitude_rests_at_both_ends_and_fills_each_octave():
    signal = probe(4096, [2, 0.1], seed=1)
    assert_allclose(np.sqrt(np.mean(signal**2, axis=0)), [2, 0.1])
    assert not signal[[0, -1]].any()
    octaves = np.add.reduceat(abs(np.fft.rfft(signal[:, 0])) ** 2, 2 ** np.arange(5, 11))
    assert_allclose(octaves, octaves.mean(), rtol=0.15)


def test_two_inputs_in_unlike_units_are_told_apart_across_gaps():
    # A short trial has too few slow cycles to tell two inputs apart, so there are two probes.
    inputs, outputs = np.array([trials(COUPLED, [1, 1e-3], seed=seed) for seed in (0, 1)]).swapaxes(0, 1)
    outputs[np.random.default_rng(0).random(outputs.shape) < 0.05] = np.nan
    inputs[0, 1, -10, 0] = np.nan
    assert error(Plant.identify(inputs, outputs, DT), COUPLED) < 0.03


def test_the_deviation_is_the_size_of_the_error():
    ratios = []
    for seed in range(8):
        hertz, response, deviation, _ = Plant.identify(*trials(SAMPLED, 1, 0.02, seed), DT).measurement
        misses = abs(response.ravel() - SAMPLED(np.exp(2j * np.pi * hertz * DT))) / deviation.ravel()
        ratios.append(misses[hertz < 5])
    assert 0.5 < np.sqrt(np.mean(np.square(ratios))) < 1.5


def test_machines_share_a_plant_which_a_dead_sensor_a_runaway_and_a_skipped_trial_do_not_spoil():
    inputs, outputs = map(list, zip(*(trials(SAMPLED, 1, seed=seed) for seed in range(4)), strict=True))
    outputs[0][:] = 3
    outputs[1][1] *= 1000
    inputs[2], outputs[2] = (np.insert(signal[2], 1, np.nan, axis=0) for signal in (inputs, outputs))
    assert error(Plant.identify(inputs, outputs, DT), SAMPLED) < 0.01


def test_inputs_that_are_too_alike_are_refused():
    inputs, outputs = trials(COUPLED, [1, 1e-3])
    for alike in 0 * inputs + 1, inputs * [1, 0], inputs[..., [0, 0]] * [1, 5]:
        with pytest.raises(ValueError, match=r"too alike.*add a probe"):
            Plant.identify(alike, outputs, DT)
    with pytest.raises(ValueError, match="too alike"):
        Plant.identify(inputs[:1], outputs[:1], DT)


@pytest.mark.parametrize("seed", range(5))
def test_a_probe_that_the_noise_hides_is_refused(seed):
    with pytest.raises(ValueError, match="a larger one"):
        Plant.identify(*trials(SAMPLED, 0.005, noise=0.05, seed=seed), DT)


@pytest.mark.parametrize("way", ["response", "trials"])
def test_a_resonance_in_clean_data_is_not_taken_for_noise(way):
    system = control.c2d(control.ss(control.tf([900], [1, 6, 900])), DT)
    if way == "response":
        hertz = np.geomspace(0.01, 50, 300)
        plant = Plant.from_response(hertz, measured(system, hertz, noise=0), HORIZON, DT)
    else:
        plant = Plant.identify(*trials(system, 1, noise=0), DT)
    assert error(plant, system) < 0.002


def test_few_states_stand_for_an_impulse_response():
    taps = control.impulse_response(COUPLED, 0.01 * np.arange(600)).outputs.transpose(2, 0, 1)
    assert_allclose(System.approximating(taps, 4).impulse_response(600), taps, atol=1e-8 * abs(taps).max())


def test_a_long_measured_trial_is_learned_within_limits():
    plant = Plant.from_step(control.step_response(SAMPLED, TIME).outputs, DT, horizon=5100)
    task = np.sin(np.arange(5100) / 300) ** 3
    team = NormOptimalILC(input_limits=(-0.5, 0.5)).start(Briefing(n_agents=1, plant=plant))
    team.record(None, [task])
    # The task is far slower than the plant, whose static gain is 1.
    assert np.std(task + respond(SAMPLED, team.next_inputs().T).ravel()) < 1.01 * np.std(task - task.clip(-0.5, 0.5))
    assert abs(team.next_inputs()).max() <= 0.5
