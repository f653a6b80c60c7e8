"""Day after day, from the log alone: what is said of the learning, and which inputs are held back."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal

from cooplab.fleet.analysis import analyse
from cooplab.fleet.pooling import similarity_interval
from cooplab.fleet.summary import for_terminal
from ilc_env import Briefing, Plant, Trials, screen
from learners import JointKalman

TIME = 0.02 * np.arange(100)
NOISE = 0.002
CONTROLLER = ([12, 100], [0.02, 1])
MODEL = Plant.from_system(([1], [1, 4, 0]), 100, 0.02, CONTROLLER)
REFERENCE = 0.25 * (1 - np.cos(np.pi * TIME))


def belt(mass=1.0, delay=0):
    """Return a belt axis, as a function from its input to its true error."""
    force, follow = (
        Plant.from_system(([1], [mass, 4, 0]), 100, 0.02, CONTROLLER, way, delay) for way in ("input", "reference")
    )
    return lambda u: force(u) + follow(REFERENCE) - REFERENCE


class Log:
    def __init__(self, machines):
        self.machines, self.inputs, self.outputs = list(machines), [], []
        self.rng = np.random.default_rng(0)

    def run(self, inputs):
        errors = np.array([machine(u) for machine, u in zip(self.machines, inputs, strict=True)])
        self.inputs.append(np.array(inputs))
        self.outputs.append(errors + self.rng.normal(0, NOISE, errors.shape))
        return np.sqrt(np.mean(errors**2, axis=1))

    @property
    def trials(self):
        y, u = (np.stack(x, axis=1)[..., None] for x in (self.outputs, self.inputs))
        return Trials(list("abcd"[: len(y)]), list(range(1, y.shape[1] + 1)), TIME, y, u, ["y"], ["u"])

    def learn(self, days, **settings):
        """Return the last day's analysis, and the true errors of all days."""
        errors = []
        for _ in range(days):
            errors.append(self.run(self.next_inputs if self.inputs else np.zeros((len(self.machines), 100))))
            analysis = analyse(self.trials, MODEL, settings=settings)
            self.next_inputs = analysis.next_inputs[..., 0]
        return analysis, np.array(errors)


def test_belts_with_dead_time_reach_the_noise_and_stay_there():
    log = Log(belt(mass, delay=2) for mass in (0.8, 1.05, 1.2))
    first, _ = log.learn(1)
    assert {row.state for row in first.progress} == {"converging"}
    last, errors = log.learn(11)
    assert errors[5:].max() < NOISE
    assert for_terminal(last).startswith("Of 3 machine(s): 3 at the noise.")
    logged = np.sqrt(np.mean(np.array(log.outputs)[:, 0] ** 2, axis=1))
    assert_allclose(last.progress[0][2:5], [logged[0], logged.min(), logged[-1]])
    assert_allclose(last.progress[0].noise, NOISE, rtol=0.1)
    assert NOISE < last.progress[0].predicted < 1.5 * NOISE


def test_the_python_steps_give_the_same_input_from_a_faulty_log():
    log = Log([belt(0.9), belt(1.1)])
    log.learn(3)
    log.outputs[1][0] = 0
    log.outputs[2][1, 50] = 9
    log.inputs[2][0, 30] = np.nan
    trials = screen(log.trials, MODEL)
    team = JointKalman().start(Briefing(n_agents=2, plant=MODEL))
    for trial in range(3):
        team.record(trials.inputs[:, trial], trials.outputs[:, trial])
    assert_array_equal(analyse(log.trials, MODEL).next_inputs[..., 0], team.next_inputs())


def test_a_machine_whose_sensor_is_dead_has_no_data_and_costs_the_others_nothing():
    log, alone = Log([belt(1.1), lambda u: 0 * u]), Log([belt(1.1)])
    for _ in range(4):
        errors = log.run(analyse(log.trials, MODEL).next_inputs[..., 0] if log.inputs else np.zeros((2, 100)))
        log.outputs[-1][1] = 0
    analysis = analyse(log.trials, MODEL)
    assert analysis.progress[1].state == "no data"
    assert errors[0] < max(NOISE / 2, 1.2 * alone.learn(4)[1][-1, 0])


def test_runs_before_any_learning_are_no_stall():
    log = Log([belt()])
    for _ in range(5):
        log.run(np.zeros((1, 100)))
    assert analyse(log.trials, MODEL).progress[0].state == "converging"


def test_an_input_that_an_actuator_cannot_give_stops_growing():
    log = Log([lambda u: belt()(np.clip(u, -2, 2))])
    log.learn(14)
    sizes = np.linalg.norm(log.inputs, axis=(1, 2))
    assert sizes[10:].max() < 1.2 * sizes[:10].max()


def test_a_zero_as_every_runs_last_sample_does_not_move_the_input():
    log = Log([lambda u: belt()(u) + 0.05] * 3)
    clean, _ = log.learn(1)
    log.outputs[0][:, -1] = 0
    moved = analyse(log.trials, MODEL, NOISE).next_inputs - clean.next_inputs
    assert np.abs(MODEL(moved[..., 0])).max() < 3 * NOISE


@pytest.mark.parametrize(
    ("extra", "settings"),
    [
        (0, {"input_limits": (-1, 1)}),
        (0, {"rate_limit": 0.02}),
        (0.02 * np.sin(2 * np.pi * 22 * TIME), {"input_penalty": 1e-7}),
        (0, {"input_penalty": 1e-4}),
    ],
)
def test_a_stall_is_named(extra, settings):
    analysis, _ = Log([lambda u: belt()(u) + extra]).learn(5, **settings)
    assert analysis.progress[0].state == "stalled"


def test_an_unexplained_rise_is_held_and_a_lasting_one_is_learned():
    log = Log([belt(), belt(1.1)])
    log.learn(3)
    log.machines[0] = lambda u: belt()(u) + 0.03 * np.sin(2 * np.pi * TIME)
    analysis, _ = log.learn(1)
    assert [row.state for row in analysis.progress] == ["held", "at the noise"]
    assert np.std(MODEL(log.next_inputs[0] - log.inputs[2][0])) < NOISE
    assert log.learn(3)[1][-1].max() < 1.5 * NOISE


def test_divergence_from_dead_time_is_not_blamed_on_the_sign_or_the_units():
    log, matrix = Log([belt(delay=2)] * 2), MODEL.matrix
    gain = np.linalg.solve(matrix.T @ matrix + 1e-8 * np.eye(100), matrix.T)
    errors = [log.run(np.zeros((2, 100)))]
    for _ in range(12):
        errors.append(log.run(log.inputs[-1] - log.outputs[-1] @ gain.T))
    assert errors[-1].min() > 10 * errors[0].max()
    analysis = analyse(log.trials, MODEL)
    assert {row.state for row in analysis.progress} == {"held"}
    assert np.all(log.run(analysis.next_inputs[..., 0]) < 1.1 * np.min(errors, axis=0))


def test_inputs_that_only_chase_noise_are_no_sign_of_a_wrong_gain():
    noise = np.random.default_rng(0).standard_normal((3, 2, 200, 1))
    inputs = np.stack([0 * noise[:, 0], -0.1 * noise[:, 0]], axis=1)  # the slope is then 1 + 1/0.1
    trials = Trials(list("abc"), [1, 2], np.arange(200), inputs + noise, inputs, ["y"], ["u"])
    assert "misfit" not in {verdict.state for verdict in analyse(trials, Plant(np.eye(200))).verdicts}


@pytest.mark.parametrize("smoothness", [0, 0.95])
def test_the_interval_of_two_identical_machines_reaches_1(smoothness):
    rng = np.random.default_rng(0)
    errors = signal.lfilter([1], [1, -smoothness], rng.normal(size=100)) + rng.normal(0, 0.1, (2, 3, 100))
    analysis = analyse(Trials(["a", "b"], [1, 2, 3], TIME, errors[..., None], None, ["y"], []))
    low, high = similarity_interval(analysis.learned, 0)
    assert low > 0.5 and high == 1


@pytest.mark.parametrize(
    ("signal", "place", "value", "said"),
    [
        ("outputs", np.s_[0, 1], 0, "never move: y of a (trial 2)"),
        ("outputs", np.s_[0, 1, 100], 20, "glitches: y of a (trial 2), 1 sample(s) from time 100."),
        ("outputs", np.s_[0, 0, 199], -20, "glitches: y of a (trial 1), 1 sample(s) from time 199."),
        ("inputs", np.s_[0, 1, 100], -9999, "did not show: y of a (trial 2), 1 sample(s) from time 100."),
        ("outputs inputs", np.s_[:, 1, 10], np.nan, ""),
        ("outputs inputs", np.s_[:, 1, 15:], np.nan, ""),
    ],
)
def test_after_a_fault_the_next_input_still_cancels_the_error(signal, place, value, said):
    time = np.arange(200)
    plant = Plant.from_system(([0.2, 0], [1, -0.8]), 200)
    errors = np.outer([1, 1.1], np.sin(time / 10) * (time / 100) ** 2)
    inputs = np.stack([0 * errors, -errors / 2], axis=1)
    outputs = errors[:, None] + plant(inputs) + np.random.default_rng(0).normal(0, 0.003, inputs.shape)
    trials = Trials(["a", "b"], [1, 2], time, outputs[..., None], inputs[..., None], ["y"], ["u"])
    for name in signal.split():
        getattr(trials, name)[place] = value
    analysis = analyse(trials, plant, 0.003)
    assert said in for_terminal(analysis)
    left = errors + plant(analysis.next_inputs[..., 0])
    assert np.sqrt(np.mean(left**2)) < 0.04 * np.sqrt(np.mean(errors**2))  # a first step holds back 2 to 3%


def test_one_machine_in_other_units_does_not_spoil_the_others():
    log = Log([lambda u: belt()(1000 * u), belt(), belt()])
    analysis, errors = log.learn(3)
    assert [verdict.state == "misfit" for verdict in analysis.verdicts] == [True, False, False]
    assert errors[-1, 1:].max() < NOISE


def test_a_machine_that_changes_for_good_does_not_raise_the_noise():
    log = Log([belt(), belt()])
    log.learn(3)
    log.machines[0] = lambda u: belt()(-u)
    for _ in range(6):
        assert_allclose(log.learn(1)[0].progress[1].noise, NOISE, rtol=0.3)


@pytest.mark.parametrize("scale", [1000, 0.001, -1])
def test_an_output_in_other_units_than_its_reference_gets_no_first_input(scale):
    log = Log([belt()])
    log.run(np.zeros((1, 100)))
    reference = REFERENCE.reshape(log.trials.outputs.shape)
    measured = scale * (log.trials.outputs + reference)
    with pytest.raises(ValueError, match="times its reference"):
        analyse(replace(log.trials, outputs=measured - reference, measured=measured, reference=reference), MODEL, NOISE)


def test_dead_time_that_the_model_lacks_is_a_stall():
    analysis, _ = Log([lambda u: belt()(np.r_[np.zeros(8), u[:-8]])]).learn(4)
    assert analysis.progress[0].state == "stalled"


def test_a_lack_of_inputs_is_a_stall():
    plant = Plant(np.kron(np.eye(50), [[1], [1]]), n_outputs=2)
    errors = np.outer(np.sin(np.arange(50) / 5), [1, -1]) + np.random.default_rng(0).normal(0, 0.01, (1, 2, 50, 2))
    analysis = analyse(Trials(["a"], [1, 2], np.arange(50), errors, None, ["x", "y"], []), plant, 0.01)
    assert analysis.progress[0].state == "stalled"


def test_one_run_that_was_logged_for_longer_makes_no_fragments_of_the_others():
    log = Log([belt(), belt()])
    log.learn(3)
    trials = log.trials
    trials.outputs[:, :, 70:] = np.nan
    trials.outputs[0, 2, :, 0] = log.outputs[2][0]
    row = analyse(trials, MODEL).progress[0]
    assert_allclose(row.first, np.sqrt(np.mean(log.outputs[0][0, :70] ** 2)))
    assert row.predicted < 1.5 * NOISE
