"""Fits of fleets whose true variances are known. Tolerances are about four times the spread over seeds."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage, signal

import ilc_env
from ilc_env import Fleet, Plant, Trials


def logged(fleet, trials, seed=0):
    """Trials under the simplest learning law, u ← u − y/2."""
    env = ilc_env.parallel_env(fleet, max_cycles=trials, dtype=np.float64)
    env.reset(seed=seed)
    inputs, outputs = [np.zeros_like(env.disturbances)], []
    while env.agents:
        outputs.append(np.array(list(env.step(dict(zip(env.agents, inputs[-1], strict=True)))[0].values())))
        inputs.append(inputs[-1] - outputs[-1] / 2)
    y, u = (np.stack(x[:trials], axis=1).reshape(fleet.n_agents, trials, fleet.horizon, -1) for x in (outputs, inputs))
    return Trials(env.possible_agents, list(range(trials)), np.arange(fleet.horizon), y, u, ["y"], ["u"])


def free_outputs(fleet, trials):
    log = logged(fleet, trials)
    return log.outputs - log.inputs


@pytest.mark.parametrize("spoilt", [False, True])
def test_each_channels_variances_and_correlations_come_out(spoilt):
    shapes = {"disturbance_correlation": [0.8, 0], "noise_correlation": [0.5, 0]}
    outputs = free_outputs(Fleet(30, [4, 1e-6], [0.3, 0.8], 0, [1, 1e-6], 1000, **shapes), 4)
    if spoilt:
        outputs[np.random.default_rng(0).random(outputs.shape) < 0.2] = np.nan
        outputs[:5, 1] = np.nan
        outputs[7, 2] *= 1000
        outputs[8] += [40, 0.02]
    fit = Fleet.fit(outputs)
    assert_allclose(fit.disturbance_variance, [4, 1e-6], rtol=0.15)
    assert_allclose(fit.measurement_variance, [1, 1e-6], rtol=0.04)
    assert_allclose(fit.similarity, [0.3, 0.8], atol=0.08)
    assert_allclose([fit.disturbance_correlation, fit.noise_correlation], list(shapes.values()), atol=0.03)
    assert not fit.drift_variance.any()


def test_a_log_taken_while_learning():
    plant = Plant(np.eye(200) + 0.3 * np.eye(200, k=-1))
    log = logged(Fleet(10, 100.0, measurement_variance=0.01, plant=plant), 5)
    assert_allclose(Fleet.fit(log, plant).measurement_variance, 0.01, rtol=0.08)
    with pytest.raises(ValueError, match="supply the plant"):
        Fleet.fit(log)
    with pytest.raises(ValueError, match=r"plant has \(samples, outputs\) \(3, 1\)"):
        Fleet.fit(log, Plant(np.eye(3)))


def test_a_wrong_gain_is_not_taken_for_noise():
    rng, gains = np.random.default_rng(0), np.reshape([0.9, 1, 1.15], (3, 1, 1, 1))
    inputs = np.sin(np.arange(400) / 30)[:, None] * np.reshape([0, 2], (2, 1, 1)) * np.ones_like(gains)
    outputs = gains * inputs - inputs[:, 1:] + 0.01 * rng.standard_normal(inputs.shape)
    fit = Fleet.fit(Trials(list("abc"), [1, 2], np.arange(400), outputs, inputs, ["y"], ["u"]), Plant(np.eye(400)))
    assert_allclose(fit.measurement_variance, 0.01**2, rtol=4 * np.sqrt(2 / 1200))
    assert fit.noise_correlation == 0


def test_drift_is_told_from_noise():
    fit = Fleet.fit(free_outputs(Fleet(20, 1.0, horizon=300, drift_variance=0.5), 6))
    assert_allclose([fit.drift_variance[0], fit.measurement_variance[0]], [0.5, 1], atol=0.12)


def test_one_trial_a_machine_needs_a_stated_noise():
    outputs = free_outputs(Fleet(20, 4.0, horizon=1000), 1)
    with pytest.raises(ValueError, match="state the noise"):
        Fleet.fit(outputs)
    fit = Fleet.fit(outputs, noise_variance=1)
    assert_allclose([fit.disturbance_variance[0], fit.similarity[0]], [4, 0.5], rtol=0.12)


@pytest.mark.filterwarnings("error")
def test_degenerate_logs():
    assert Fleet.fit(np.zeros((3, 3, 10))).disturbance_variance == 0
    assert Fleet.fit(np.ones((1, 2, 10))).disturbance_variance == 1
    assert Fleet.fit(np.tile([[1.0], [-1.0]], (6, 1, 1))).disturbance_variance > 0  # too small to see, yet not 0
    with pytest.raises(ValueError, match="output 0 has no sample"):
        Fleet.fit(np.full((2, 2, 5), np.nan))


def test_without_drift_the_noise_is_the_pooled_variance_within_machines():
    runs = np.random.default_rng(1).normal(size=(5, 5, 1, 1)) + np.arange(5)[:, None, None, None]
    assert_allclose(Fleet.fit(runs).measurement_variance, runs.var(axis=1, ddof=1).mean())


def learned_with(real, n_trials, noise_correlation=0.0):
    """Four machines `real` that learn half of their smoothed error, which is up to 1,000 times the noise of 1."""
    rng, time = np.random.default_rng(0), np.arange(1000)
    disturbances = 1000 * np.sin(time / 50) ** 3 * np.ones((4, 1))
    inputs, outputs = [0 * disturbances], []
    for _ in range(n_trials):
        white = rng.standard_normal(disturbances.shape) * np.sqrt(1 - noise_correlation**2)
        outputs.append(real(inputs[-1]) + disturbances + signal.lfilter([1], [1, -noise_correlation], white))
        inputs.append(inputs[-1] - ndimage.gaussian_filter1d(outputs[-1], 2) / 2)
    y, u = (np.stack(x[:n_trials], axis=1)[..., None] for x in (outputs, inputs))
    return Trials(list("abcd"), list(range(n_trials)), time, y, u, ["y"], ["u"]), np.mean(disturbances**2)


@pytest.mark.parametrize("n_trials", [2, 3, 8])
@pytest.mark.parametrize(
    "real",
    [
        lambda u: 3 * u,
        lambda u: signal.lfilter([0, 0, 1], [1], u),
        lambda u: signal.lfilter([0.09], [1, -1.88, 0.97], u),
        lambda u: 2000 * np.tanh(u / 2000),
    ],
    ids=["gain", "dead time", "resonance", "saturation"],
)
def test_a_wrong_model_is_taken_for_neither_noise_nor_disturbance(real, n_trials):
    log, variance = learned_with(real, n_trials)
    fit = Fleet.fit(log, Plant.identity(1000))
    assert_allclose(np.sqrt(fit.measurement_variance), 1, rtol=0.2)
    assert_allclose(fit.disturbance_variance, variance, rtol=0.01)
    assert fit.drift_variance < 0.5


def test_correlated_noise_is_found_while_learning():
    fit = Fleet.fit(learned_with(lambda u: u, 6, noise_correlation=0.8)[0], Plant.identity(1000))
    assert_allclose([fit.measurement_variance[0], fit.noise_correlation[0]], [1, 0.8], rtol=0.1)


def test_long_trials():
    rng = np.random.default_rng(0)
    disturbances = signal.lfilter([np.sqrt(1 - 0.99**2)], [1, -0.99], rng.standard_normal((3, 1, 100_000)))
    fit = Fleet.fit(disturbances + rng.standard_normal((3, 2, 100_000)))
    assert_allclose(fit.disturbance_correlation, 0.99, atol=0.002)


def test_an_offset_in_each_run_is_noise_once_the_input_rests():
    rng = np.random.default_rng(0)
    noise = rng.normal(0, 5, (30, 9, 1, 1)) + rng.normal(0, 1, (30, 9, 100, 1))
    inputs = np.zeros(noise.shape)
    inputs[:, 1:] = -noise[:, :1]
    log = Trials([""] * 30, list(range(9)), np.arange(100), 1.5 * inputs + noise, inputs, ["y"], ["u"])
    assert_allclose(Fleet.fit(log, Plant.identity(100)).measurement_variance, 26, rtol=4 * np.sqrt(2 / 210))


def test_a_machine_that_has_just_joined_does_not_raise_the_noise():
    rng, shape = np.random.default_rng(0), np.sin(np.arange(120) / 40)[:, None]
    inputs = -100 * shape * np.array([[0, 0.9, 0.99, 1, 1]] * 2 + [[0, 0, 0, 0, 0.75]])[..., None, None]
    inputs[:2, 3:] += rng.normal(0, 0.2, (2, 2, 120, 1))
    outputs = 1.2 * (100 * shape + inputs) + rng.standard_normal(inputs.shape)
    outputs[2, :3] = np.nan
    log = Trials(list("abc"), list(range(5)), np.arange(120), outputs, inputs, ["y"], ["u"])
    assert_allclose(Fleet.fit(log, Plant.identity(120)).measurement_variance, 1, rtol=0.3)


def test_a_steady_smooth_drift_does_not_hide_the_noise():
    warming = 3 * np.arange(6)[:, None] * np.sin(np.arange(500) / 30)
    fit = Fleet.fit(warming + np.random.default_rng(0).standard_normal((3, 6, 500)))
    assert_allclose([fit.measurement_variance[0], fit.drift_variance[0]], [1, 9 / 2], rtol=0.1)


def test_a_wrong_sign_under_a_rough_input_is_not_taken_for_noise():
    rng = np.random.default_rng(0)
    inputs = rng.normal(0, 10, (3, 2, 400, 1))
    log = Trials(list("abc"), [1, 2], np.arange(400), rng.normal(-inputs), inputs, ["y"], ["u"])
    assert_allclose(Fleet.fit(log, Plant.identity(400)).measurement_variance, 1, rtol=0.25)


def test_steps_that_are_level_by_chance_are_no_repeats():
    rng, shapes = np.random.default_rng(0), np.sin(np.arange(400) / [[30], [40], [50]])[..., None]
    # As under saturation, changes of very different sizes each miss by 100 times the noise.
    inputs = np.cumsum([0 * shapes[0], *shapes * [[[3000]], [[500]], [[100]]]], axis=0)[None]
    misses = np.cumsum([0 * shapes[0], *100 * shapes[[1, 2, 0]]], axis=0)
    log = Trials(["a"], [1, 2, 3, 4], np.arange(400), rng.normal(inputs + misses), inputs, ["y"], ["u"])
    assert 0.8 < Fleet.fit(log, Plant.identity(400)).measurement_variance < 4  # the steps' own variance is 2,500


def test_a_drift_that_is_rough_and_far_above_the_noise():
    fit = Fleet.fit(free_outputs(Fleet(20, 1.0, horizon=300, drift_variance=5.0), 10))
    assert_allclose([fit.drift_variance[0], fit.measurement_variance[0]], [5, 1], atol=0.3)
