"""Machines that drift, ring, lose samples or fail, with nothing stated. SciPy simulates them."""

import zlib

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal

from ilc_env import Briefing, Plant
from learners import JointKalman

pytestmark = pytest.mark.filterwarnings("error")

NOISE = 0.001
LAG = Plant.from_system(([0.1], [1, -0.9]), 200)
DRIVE = Plant.from_system(([0.4, 0.36], [1, -0.24, 0]), 300)
DIP = -(np.sin(np.pi * np.arange(200) / 200) ** 4)


def rms(values):
    return np.sqrt(np.mean(np.square(values), axis=-1))


def lag(inputs, trial=0):
    return signal.lfilter([0, 0.12], [1, -0.9], inputs) + DIP


def learn(machines, trials, measure=lambda errors, trial: errors, briefing=None):
    """Return the true RMS errors and the peak inputs, both `(trials, agents)`, and the team."""
    team = JointKalman().start(briefing or Briefing(n_agents=len(machines), plant=LAG))
    errors, peaks = [], []
    for trial in range(trials):
        inputs = team.next_inputs()
        true = np.array([machine(u, trial) for machine, u in zip(machines, inputs, strict=True)])
        team.record(inputs, measure(np.random.default_rng(trial).normal(true, NOISE), trial))
        errors.append(rms(true))
        peaks.append(np.abs(inputs).max(axis=1))
    return np.array(errors), np.array(peaks), team


@pytest.mark.parametrize(("gap", "trials"), [(slice(66, 67), 1), (slice(66, 86), 6), (slice(60, None), 1)])
def test_a_gap_asks_for_no_more_input(gap, trials):
    def measure(outputs, trial):
        outputs[:, gap] += np.nan if trial < trials else 0
        return outputs

    assert learn([lag], 6, measure)[1].max() < 1.3  # the task needs 0.86, and the model asks for 1.03


def test_a_motor_that_warms_up_is_followed():
    """The error of a learner that lags by one trial is that trial's loss of force, times the dip."""
    strength = 1 - 0.2 * (1 - np.exp(-np.arange(30) / 12))
    errors = learn([lambda u, trial: lag(strength[trial] * u)], 30)[0][:, 0]
    assert np.median(errors[4:] / (rms(DIP) * -np.diff(np.log(strength))[3:])) < 1.2
    assert errors[4:].max() < 2 * errors[3]


def drive(seed):
    runout = np.r_[0, 0, np.random.default_rng(seed).normal(size=298)]

    def machine(inputs, trial):
        ringing = signal.lfilter([0, 0.05, 0.025], [1, -1.92 * np.cos(0.98 * np.pi), 0.96**2], inputs)
        return signal.lfilter([0, 0.4, 0.36], [1, -0.24], inputs) + ringing + runout

    return machine


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_resonance_near_nyquist_costs_one_bad_trial(seed):
    errors = learn([drive(seed)], 20, briefing=Briefing(n_agents=1, plant=DRIVE, noise_variance=NOISE**2))[0]
    assert errors[2:].max() < 2 * errors[0] and errors[-1] < 0.8 * errors[0]


@pytest.mark.parametrize("fault", ["no data", "dead sensor", "gain of 1000"])
def test_one_bad_machine_costs_the_others_nothing(fault):
    def measure(outputs, trial):
        outputs[3] *= {"no data": np.nan, "dead sensor": 0}.get(fault, 1)
        return outputs

    bad = lag if fault != "gain of 1000" else lambda u, trial: lag(1000 * u)
    errors, _, team = learn([lag, lag, lag, bad], 8, measure)
    sound = learn([lag] * 3, 8)[0]
    assert np.all(rms(errors[:, :3]) < 1.2 * rms(sound) + NOISE / 4)
    assert [verdict.state for verdict in team.verdicts[:3]] == 3 * ["at the noise"]


def test_coloured_noise_is_measured_whatever_was_stated():
    def shaken(inputs, trial):
        white = np.random.default_rng([1, trial]).normal(0, 0.01 * np.sqrt(1 - 0.8**2), 200)
        return lag(inputs) + signal.lfilter([1], [1, -0.8], white)

    for stated in (None, 1e-8, 1e-2):
        team = learn([shaken], 12, briefing=Briefing(n_agents=1, plant=LAG, noise_variance=stated))[2]
        assert_allclose(team.noise, 0.01, rtol=0.2)


def test_a_coarse_sensor_has_the_noise_of_its_rounding():
    team = JointKalman().start(Briefing(n_agents=1, plant=LAG))
    for _ in range(2):
        team.record(None, [0.25 * np.round(2 * DIP / 0.25)])
    assert_allclose(team.noise, 0.25 / np.sqrt(12), rtol=0.1)


def test_a_log_of_increments_is_a_misfit_and_changes_no_input():
    team, applied = JointKalman().start(Briefing(n_agents=1, plant=LAG)), np.zeros((1, 200))
    for trial in range(3):
        inputs = team.next_inputs()
        team.record(inputs - applied, np.random.default_rng(trial).normal(lag(inputs), NOISE))
        applied = inputs
    assert team.verdicts[0].state == "misfit" and "whole input" in team.verdicts[0].reason
    assert rms(lag(team.next_inputs())) < rms(DIP) / 10


@pytest.mark.parametrize("seed", [10, 16])
def test_ringing_that_the_model_misses_does_not_pass_for_drift(seed):
    """Nothing is stated, so the first step comes in the third trial."""
    team = JointKalman().start(Briefing(n_agents=1, plant=DRIVE))
    machine, rng, errors = drive(2), np.random.default_rng(seed), []
    for trial in range(12):
        inputs = team.next_inputs()
        errors.append(rms(machine(inputs[0], trial)))
        team.record(inputs, rng.normal(machine(inputs, trial), 0.01))
    assert max(errors[3:]) < 2 * errors[0]


def states(machine, trials, measure=lambda outputs, trial: outputs):
    """Return the inputs, the true RMS errors and what was said after each trial."""
    team, history = JointKalman().start(Briefing(n_agents=1, plant=LAG)), []
    for trial in range(trials):
        inputs = team.next_inputs()
        true = machine(inputs[0], trial)
        team.record(inputs, measure(np.random.default_rng(trial).normal(true, NOISE), trial)[None])
        history.append((inputs[0], rms(true), team.verdicts[0].state))
    return zip(*history, strict=True)


def rumble(seed):
    """Ten times the noise, below a fifth of the Nyquist frequency."""
    slow = signal.lfilter(*signal.butter(4, 0.2), np.random.default_rng(seed).normal(size=200))
    return 10 * NOISE * slow / rms(slow)


@pytest.mark.parametrize("seed", range(4))
def test_a_rattle_that_any_step_changes_is_neither_noise_nor_drift(seed):
    _, errors, said = states(lambda u, trial: lag(u) + rumble([seed, zlib.crc32(u.tobytes())]), 20)
    assert min(errors) > 3 * NOISE
    assert not {"at the noise", "drifting"} & set(said)


@pytest.mark.parametrize("seed", range(4))
def test_the_same_rumble_is_noise_once_it_has_differed_under_one_input(seed):
    inputs, _, said = states(lambda u, trial: lag(u) + rumble([seed, trial]), 10)
    until_said = inputs[: said.index("at the noise") + 1]
    assert len(np.unique(until_said, axis=0)) < len(until_said)


def test_a_gap_that_hides_all_of_the_error_is_not_the_noise():
    def measure(outputs, trial):
        outputs[:20] += np.nan if trial == 10 else 0
        return outputs

    # No input reaches the first sample.
    _, errors, said = states(lambda u, trial: lag(u) + 0.1 * np.eye(200)[0], 12, measure)
    assert min(errors) > 3 * NOISE
    assert "at the noise" not in said


def test_a_machine_that_stopped_answering_keeps_its_input_until_it_changes():
    inputs, errors, said = states(lambda u, trial: lag(np.clip(u, -0.5, 0.5) if trial < 25 else 1.2 * u), 35)
    assert said[24] == "stalled" and np.array_equal(inputs[20], inputs[24])
    assert errors[-1] < errors[24] / 10


RIPPLE = np.sqrt(2) * NOISE * np.sin(np.arange(200) / 9)


@pytest.mark.parametrize("size", [1.3, 1.6, 2, 100])
def test_a_change_of_any_size_is_learned(size):
    _, errors, said = states(lambda u, trial: lag(u) + (trial >= 8) * size * RIPPLE, 30)
    assert errors[-1] < NOISE / 2 and said[-1] == "at the noise"


@pytest.mark.parametrize("rate", [0.3, 1])
def test_a_drift_that_the_noise_hides_does_not_add_up(rate):
    _, errors, _ = states(lambda u, trial: lag(u) + max(trial - 8, 0) * rate * RIPPLE, 70)
    assert max(errors[8:]) < 6 * NOISE  # an input that stopped following would leave 18 or 60


def test_trials_that_share_no_sample_tell_nothing_about_the_noise():
    team, rng = JointKalman().start(Briefing(n_agents=1, plant=LAG)), np.random.default_rng(0)
    for half in (np.arange(200) < 100, np.arange(200) >= 100):
        team.record(None, [np.where(half, rng.normal(0, NOISE, 200), np.nan)])
    assert_allclose(team.noise, NOISE, rtol=0.3)


def test_the_models_error_does_not_absorb_the_noise_of_a_short_trial():
    team, rng = JointKalman().start(Briefing(n_agents=50, horizon=4)), np.random.default_rng(0)
    for _ in range(4):
        inputs = rng.normal(size=(50, 4))
        team.record(inputs, rng.normal(2 * inputs, 0.1))
    assert team.noise.min() > 0.01
