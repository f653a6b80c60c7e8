import shlex

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from cooplab.cli import app
from cooplab.fleet import figures
from cooplab.fleet.analysis import analyse
from cooplab.fleet.command import fleet
from ilc_env import Plant, read_trials

TIME = np.arange(60) / 10
MATRIX = np.tril(0.5 ** np.abs(np.subtract.outer(range(60), range(60))))  # z/(z − 0.5)
PLANT = "numerator = [1, 0]\ndenominator = [1, -0.5]\ndiscrete = true\ndt = 0.1\n"
NAMES = [f"m{number}" for number in range(8)]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "plant.toml").write_text(PLANT)
    return tmp_path


@pytest.fixture
def run(folder, monkeypatch, capsys):
    """Run the command without its figures, which take most of its time, and return what it printed."""
    monkeypatch.setattr("cooplab.fleet.files.sections", lambda *_: [])

    def run(log, **options):
        log.to_csv("log.csv", index=False)
        fleet("log.csv", **{"plant": folder / "plant.toml", "out": folder} | options)
        return capsys.readouterr().out

    return run


def learning_log(trials=3, individual=0.05, common=1.0, names=NAMES, gains=1.0):
    """Return a log under u ← u − 0.3y with noise of 0.1, and the true disturbances."""
    rng, shape = np.random.default_rng(0), (len(names), len(TIME))
    disturbances = common * rng.standard_normal(len(TIME)) + individual * rng.standard_normal(shape)
    inputs, runs = np.zeros(shape), []
    for trial in range(1, trials + 1):
        outputs = np.reshape(gains, (-1, 1)) * inputs @ MATRIX.T + disturbances + 0.1 * rng.standard_normal(shape)
        for name, u, y in zip(names, inputs, outputs, strict=True):
            runs.append(pd.DataFrame({"agent": name, "trial": trial, "time": TIME, "y": y, "u": u}))
        inputs = inputs - 0.3 * outputs
    return pd.concat(runs, ignore_index=True), disturbances


def errors_under_next_inputs(disturbances):
    inputs = np.array([pd.read_csv(f"next_input_{name}.csv")["u"] for name in NAMES])
    return np.sqrt(np.mean((inputs @ MATRIX.T + disturbances) ** 2, axis=1))


def test_from_a_log_taken_while_learning_to_inputs_that_cancel_the_errors(run):
    log, disturbances = learning_log(trials=5)
    log.loc[(log.agent == "m2") & (log.trial == 3), "y"] += 50
    log["y"], log["reference"] = log["y"] + np.sin(log.time), np.sin(log.time)
    printed = run(log)
    assert "runaway trials: m2 (trial 3)." in printed
    assert errors_under_next_inputs(disturbances).max() < 0.1 / np.sqrt(3)  # what a mean of three trials leaves
    estimates = pd.read_csv("estimates.csv")
    scores = (estimates["y estimate"] - disturbances.ravel()) / estimates["y uncertainty"]
    assert_allclose(np.std(scores), 1, atol=0.2)  # each machine's noise is itself learned, from 60 samples a trial


def test_alike_machines_gain_from_pooling(run):
    log, disturbances = learning_log(trials=2, gains=0)
    assert "Pooling helps" in run(log.drop(columns="u"), plant=None)
    errors = pd.read_csv("estimates.csv")["y estimate"] - disturbances.ravel()
    assert np.sqrt(np.mean(errors**2)) < 0.8 * 0.1 / np.sqrt(2)  # well below what a machine's own mean would leave


def test_unlike_machines_gain_nothing_and_a_broken_one_is_named(run):
    log, disturbances = learning_log(individual=1.0, common=0.0)
    log.loc[log.agent == "m7", "y"] += 30
    printed = run(log)
    assert "not pooled: m7." in printed
    assert errors_under_next_inputs(disturbances)[:7].max() < 0.1
    # Under inputs even these machines gain, since they share a model. Without any, only their disturbances count.
    log = learning_log(individual=1.0, common=0.0, gains=0)[0]
    assert "Pooling makes no clear difference" in run(log.drop(columns="u"))


def test_a_trial_of_zeros_is_a_dead_sensor_unless_the_sensor_is_coarse(run):
    log, disturbances = learning_log()
    log.loc[(log.agent == "m2") & (log.trial == 3), "y"] = 0
    assert "never move: y of m2 (trial 3)" in run(log)
    assert errors_under_next_inputs(disturbances).mean() < 0.1
    assert "never move" not in run(log.assign(y=4 * np.round(log.y / 4)).drop(columns="u"), inputs=["none"])


def test_the_first_day_needs_no_stated_noise(run):
    log, disturbances = learning_log(trials=1)
    run(log)
    assert (
        errors_under_next_inputs(disturbances).mean() < 0.25
    )  # of an error of 1, which one trial cannot tell from noise
    assert "no trials to hold out" in run(log, noise=[0.1])
    assert errors_under_next_inputs(disturbances).mean() < 0.1


def test_limits_come_from_the_plant_file(run, folder):
    (folder / "plant.toml").write_text(PLANT + "[next_input]\ninput_limits = [-0.5, 0.25]")
    printed = run(learning_log(trials=2)[0])
    inputs = pd.read_csv("next_input_m0.csv")["u"]
    assert inputs.agg(["min", "max"]).tolist() == pytest.approx([-0.5, 0.25], abs=1e-15)
    assert "8 stalled" in printed and "Check the limits" in printed


def test_the_wrong_sign_is_named_and_does_no_harm(run):
    log, disturbances = learning_log(gains=[-1] + [1] * 7)
    with pytest.raises(ValueError, match=r"'m0'.* responds opposite.*Check the sign"):
        run(log)
    disturbances[0] *= -1
    errors = errors_under_next_inputs(disturbances)
    assert errors[0] < 1.1 * disturbances[0].std() and errors[1:].max() < 0.1
    log = learning_log()[0]
    with pytest.raises(ValueError, match="Check the sign"):
        run(log.assign(y=-log.y))


@pytest.mark.parametrize("gain", [1000, 0.001])
def test_other_units_are_named(run, gain):
    log = learning_log(trials=2)[0].query("agent != 'm7' or trial == 1")
    log = log.assign(u=log.u / gain)
    with pytest.raises(ValueError, match="Check the units") as error:
        run(log)
    assert float(str(error.value).split("about ")[1].split()[0]) == pytest.approx(gain, rel=0.1)


def test_a_new_reference_is_a_new_task(run):
    log, old = learning_log(trials=2)
    change = 3 * np.sin(TIME)
    latest = log[log.trial == 2].assign(trial=3, ref=np.tile(change, 8))
    assert "new task: m0 (from trial 3)" in run(pd.concat([log.assign(ref=0), latest]))
    assert errors_under_next_inputs(old - change).max() < 0.2 * change.std()  # the mean of all trials would leave 0.67


def test_a_fleet_that_shrinks_leaves_no_old_input(run, folder):
    log = learning_log(trials=2)[0]
    run(log)
    run(log[log.agent != "m0"])
    assert sorted(path.stem[-2:] for path in folder.glob("next_input_*")) == NAMES[1:]


def test_no_input_comes_from_a_guess_about_the_columns(run, folder):
    log = learning_log(trials=2)[0].rename(columns={"u": "volts"}).assign(path=0.0)
    with pytest.raises(ValueError, match=r"\['y', 'volts', 'path'\].*\n.*--outputs NAME --reference NAME"):
        run(log)
    with pytest.raises(ValueError, match=r"no reference, while the columns \['path'\].*\n.*--reference NAME"):
        run(log, outputs=["y"], inputs=["volts"])
    with pytest.raises(ValueError, match=r"no inputs, while the columns \['volts'\].*\n.*--inputs NAME"):
        run(log, outputs=["y"], reference=["path"])
    assert not list(folder.glob("next_input_*"))
    printed = run(log, outputs=["y"], inputs=["volts"], reference=["none"])
    assert "Reference: none, so the outputs are taken as errors. Inputs: volts. Not used: path." in printed


def test_an_output_needs_a_plain_name_or_the_command_that_is_printed(run, folder):
    log = learning_log(trials=2)[0].rename(columns={"y": "motor current", "time": "t"})
    with pytest.raises(ValueError, match="'motor current' may be an output") as error:
        run(log, time="t")
    assert not list(folder.glob("next_input_*"))
    app(shlex.split(str(error.value).splitlines()[-1])[1:], standalone_mode=False)
    assert len(list(folder.glob("next_input_*"))) == len(NAMES)
    assert "Outputs: motor current" in run(log.assign(motor_current_ref=0), time="t")


def test_results_are_saved_as_the_log_was(run, folder):
    log = learning_log(trials=2)[0].rename(columns={"time": "Time (s)"})
    run(log)
    log.to_csv("excel.csv", index=False, sep=";", decimal=",")
    fleet("excel.csv", plant=folder / "plant.toml", out=folder / "excel")
    for name in ("estimates.csv", "next_input_m0.csv"):
        table = pd.read_csv(folder / "excel" / name, sep=";", decimal=",")
        pd.testing.assert_frame_equal(table, pd.read_csv(name))
        assert_allclose(table["Time (s)"][:60], TIME)


def test_a_few_machines_are_told_apart_in_the_figures():
    learning_log(trials=2, names=NAMES[:3])[0].rename(columns={"time": "time (s)"}).to_csv("log.csv", index=False)
    analysis = analyse(read_trials("log.csv"), Plant(MATRIX))
    history, model = (
        {line.get_label(): line.get_color() for line in plot(analysis, 0).axes[0].lines}
        for plot in (figures.history, figures.model_error)
    )
    assert len({*history.values()}) == 4
    assert model == {name: history[name] for name in NAMES[:3]}


def test_the_spectrum_of_white_noise_lies_level_at_its_rms():
    learning_log(common=0, individual=0)[0].query("trial == 1").to_csv("log.csv", index=False)
    trial, noise = figures.spectrum(analyse(read_trials("log.csv"), noise=0.1), 0).axes[0].lines
    assert_allclose(np.mean(trial.get_ydata() ** 2), 0.1**2, rtol=4 * np.sqrt(4 / 480))
    assert_allclose(noise.get_ydata(), 0.1, rtol=0.05)  # the stated one is only a first guess


def test_what_is_lacking_is_named(run):
    log = learning_log()[0]
    assert "an empty input cell" in run(log.assign(u=log.u.where(log.trial > 1)))
    assert "and has no input_limits" in run(log, plant=None)
    with pytest.raises(ValueError, match=r"dt is 0\.1, but the logs are sampled every 0\.2"):
        run(log.assign(time=2 * log.time))
    run(log.assign(time=10 * log.time))  # it counts samples, unless it has a unit
    with pytest.raises(ValueError, match=r"sampled every 1 in 'time \(ms\)'"):
        run(log.assign(time=10 * log.time).rename(columns={"time": "time (ms)"}))


@pytest.mark.parametrize("name", ["estimates.csv", "report.html", "next_input_m3.csv"])
def test_a_log_or_any_other_foreign_file_is_never_overwritten(run, folder, name):
    log = learning_log(trials=2)[0]
    run(log)
    log.to_csv(name, index=False)
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    with pytest.raises(FileExistsError, match=name):
        fleet(name, plant=folder / "plant.toml", out=folder)
    assert before == {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_names_stay_text(folder):
    names = ["=1+1", "<b>bold</b>", "../up", "007", "Press", "press", "$x^$", "MAR1", "TRUE", 'a, "b"']
    learning_log(names=names)[0].rename(columns={"y": "$\\y$<i>"}).to_csv("log.csv", index=False)
    fleet("log.csv", plant=folder / "plant.toml", out=folder / "out")
    page = (folder / "out/report.html").read_text("utf-8")
    assert "&lt;b&gt;bold" in page and "<b>" not in page and "<i>" not in page
    assert page.count("<img") == 5
    assert {"'=1+1", "'007", "'MAR1", "'TRUE", "Press", 'a, "b"'} < set(pd.read_csv("out/estimates.csv").agent)
    assert len({path.name.casefold() for path in folder.glob("out/next_input_*")}) == len(names)


def test_learning_whose_input_was_not_logged_gets_no_input(run, folder):
    log = learning_log()[0].query("trial != 2")
    log = log.assign(y=log.y.where(log.trial == 1, log.y / 2))
    for unlogged in (log.drop(columns="u"), log.assign(u=0)):
        with pytest.raises(ValueError, match="Log the learned input"):
            run(unlogged)
    assert not list(folder.glob("next_input_*"))


def test_rows_without_a_reference_are_counted(run):
    log = learning_log()[0]
    assert "since their reference is empty" in run(log.assign(ref=np.where(log.trial < 3, 0, np.nan)))


def test_a_shorter_task_gets_a_shorter_input(run):
    log = learning_log(trials=2)[0]
    latest = log[log.trial == 2].assign(trial=3, ref=np.tile(3 * np.sin(TIME), 8)).query("time < 4")
    run(pd.concat([log.assign(ref=0), latest]))
    assert_allclose(pd.read_csv("next_input_m0.csv").time, TIME[:40])
