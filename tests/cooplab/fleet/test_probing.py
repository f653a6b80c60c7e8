"""Learning with no model, on machines that SciPy simulates."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal

from cooplab.fleet import figures
from cooplab.fleet.analysis import analyse
from cooplab.fleet.command import fleet
from cooplab.fleet.probing import identified
from ilc_env import Briefing, Plant, probe, read_trials
from learners import JointKalman

TIME = np.arange(150) / 100
FILTER = [0, 0, -0.09], [1, -1.7, 0.79]  # a resonance with dead time, whose static gain is -1
REFERENCE = np.sin(np.pi * TIME / 1.5) ** 3
NOISE = 1e-3


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("cooplab.fleet.files.sections", lambda *_: [])  # the figures take most of the time


class Machine:
    def __init__(self, rest=0.0):
        self.rest, self.runs, self.rng = rest, [], np.random.default_rng(0)

    def run(self, inputs=None, reference=REFERENCE):
        """Log one trial, by default of the input that was last written, and return its true RMS error."""
        inputs = written() if inputs is None else inputs + 0 * TIME
        error = signal.lfilter(*FILTER, np.clip(inputs - self.rest, -3, 3)) - reference
        columns = {"time": TIME, "y": self.rng.normal(error + reference, NOISE), "reference": reference, "u": inputs}
        self.runs.append(pd.DataFrame({"agent": "a", "trial": len(self.runs), **columns}))
        self.log.to_csv("log.csv", index=False)
        return np.sqrt(np.mean(error**2))

    @property
    def log(self):
        return pd.concat(self.runs, ignore_index=True)


def written():
    return pd.read_csv("out/next_input_a.csv")["u"].to_numpy()


def command(**options):
    fleet("log.csv", out=Path("out"), **options)
    return written()


def probed(amplitude=0.1):
    machine = Machine()
    machine.run(0)
    machine.run(command(probe=[amplitude]))
    return machine


def test_from_a_probe_to_the_noise_with_the_inputs_of_python():
    machine = probed()
    assert_array_equal(machine.runs[1].u, probe(len(TIME), 0.1)[:, 0])
    log = read_trials("log.csv")
    team = JointKalman().start(Briefing(n_agents=1, plant=Plant.identify(log.inputs[0], log.outputs[0], 0.01)))
    for trial in range(2):
        team.record(log.inputs[:, trial], log.outputs[:, trial])
    assert_allclose(command(), team.next_inputs()[0], atol=1e-9)
    errors = [machine.run(command()) for _ in range(4)]
    assert errors[0] < 0.03 and errors[-1] < NOISE
    assert_array_equal(command(), analyse(read_trials("log.csv")).next_inputs.ravel())


def test_a_probe_and_what_follows_keep_to_the_limits_around_an_operating_point():
    Path("limits.toml").write_text("[next_input]\ninput_limits = [28, 30.1]\nrate_limit = 0.1")
    machine = Machine(rest=30)
    machine.run(30)
    for options in {"probe": [0.2]}, {}:
        inputs = command(plant=Path("limits.toml"), **options)
        assert 28 <= inputs.min() < 29.9 and inputs.max() <= 30.1
        assert abs(np.diff(inputs, prepend=30)).max() <= 0.1 + 1e-12
        error = machine.run()
    assert error < 0.03


def test_a_probe_keeps_below_the_bandwidth_which_needs_a_unit_of_time(capsys):
    Path("limits.toml").write_text("[next_input]\nbandwidth = 8")
    machine = Machine()
    machine.run(0)
    with pytest.raises(ValueError, match=r"head it 'time \[s\]'"):
        command(plant=Path("limits.toml"), probe=[0.1])
    machine.log.assign(time=1000 * TIME).rename(columns={"time": "time [ms]"}).to_csv("log.csv", index=False)
    power = abs(np.fft.rfft(command(plant=Path("limits.toml"), probe=[0.1]))) ** 2
    assert power[np.fft.rfftfreq(len(TIME), 0.01) > 8].sum() < 0.03 * power.sum()
    assert "1 not learning" in capsys.readouterr().out


def test_a_first_run_with_a_dead_sensor_writes_nothing():
    Path("plant.toml").write_text("numerator = [1]\ndenominator = [0.1, 1]\ndt = 0.01")
    machine = Machine()
    machine.run(0)
    machine.log.assign(y=0.0).to_csv("log.csv", index=False)
    with pytest.raises(ValueError, match=r"never move.*no feedback.*log its error"):
        command(plant=Path("plant.toml"))
    assert not Path("out").exists()
    machine.log.assign(y=-REFERENCE).drop(columns="reference").to_csv("log.csv", index=False)
    assert command(plant=Path("plant.toml")).any()


def test_an_unplugged_sensor_is_told_from_a_machine_at_rest_by_the_controller():
    Machine().run(0)
    model = "numerator = [1]\ndenominator = [0.1, 1]\ndt = 0.01\n"
    Path("plant.toml").write_text(model + "[controller]\nnumerator = [5]\ndenominator = [1]")
    with pytest.raises(ValueError, match="check the sensor"):
        command(plant=Path("plant.toml"))
    Path("plant.toml").write_text(model)
    assert command(plant=Path("plant.toml")).any()


def test_a_hidden_probe_writes_nothing_and_a_larger_one_starts_from_the_first_input():
    machine = probed(1e-4)
    before = written()
    with pytest.raises(ValueError, match=r"noise hides.*a larger one \(--probe"):
        command()
    assert_array_equal(written(), before)
    machine.run(command(probe=[0.1]))
    assert_allclose(np.sqrt(np.mean(written() ** 2)), 0.1)
    assert machine.run(command()) < 0.03


def test_inputs_that_are_too_alike_write_nothing():
    machine = Machine(rest=30)
    machine.run(30), machine.run(30)
    with pytest.raises(ValueError, match=r"too alike.*--probe.*supply the plant"):
        command()
    assert not Path("out").exists()


@pytest.mark.parametrize(("amplitude", "message"), [([0], "above 0"), ([-1], "probe must be"), ([1, 1], "2 values")])
def test_a_bad_amplitude_is_refused(amplitude, message):
    Machine().run(0)
    with pytest.raises(ValueError, match=message):
        command(probe=amplitude)


@pytest.mark.parametrize(("limits", "message"), [("[0, 0]", "no room for a probe"), ("3", "must be a pair")])
def test_bad_limits_are_refused(limits, message):
    Machine().run(0)
    Path("limits.toml").write_text(f"[next_input]\ninput_limits = {limits}")
    with pytest.raises(ValueError, match=message):
        command(plant=Path("limits.toml"), probe=[0.1])


def test_a_stray_column_is_not_taken_for_an_error_to_cancel():
    machine = Machine()
    machine.run(0)
    machine.log.drop(columns="reference").assign(temperature=20 + TIME).to_csv("log.csv", index=False)
    with pytest.raises(ValueError, match="--outputs"):
        command(probe=[0.1])


def test_the_plant_outlasts_a_gap_a_new_move_and_a_step_into_saturation():
    machine = probed()
    machine.runs[1].loc[10, "u"] = np.nan
    machine.run(0, reference=REFERENCE**2)
    machine.run(300 * np.sin(40 * TIME), reference=REFERENCE**2)
    assert_allclose(identified(read_trials("log.csv"))(REFERENCE), signal.lfilter(*FILTER, REFERENCE), atol=0.03)


def test_the_report_draws_the_true_gain_within_its_band_in_hertz():
    probed().log.assign(time=lambda log: 1000 * log.time).rename(columns={"time": "time [ms]"}).to_csv("log.csv")
    [axes] = figures.response(analyse(read_trials("log.csv", outputs=["y"])), 0, ["u"]).axes
    hertz = axes.lines[0].get_xdata()
    gains = abs(signal.freqz(*FILTER, hertz, fs=100)[1])
    assert hertz[-1] == pytest.approx(50)
    assert axes.collections[0].get_paths()[0].contains_points(np.column_stack([hertz, gains])).mean() > 0.9
