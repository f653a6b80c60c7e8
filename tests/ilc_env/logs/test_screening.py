"""Faults in a log are found, and sound samples are kept."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ilc_env import Fleet, Plant, Trials, read_trials, screen

TIME = np.arange(200)
PLANT = Plant.from_system(([0.2, 0], [1, -0.8]), len(TIME))


def log(machines="ab"):
    """Two smooth runs a machine, the second with half of the error learned away."""
    rng, runs, reference = np.random.default_rng(0), [], 50 * np.sin(TIME / 30)
    for number, name in enumerate(machines):
        error = (1 + number / 10) * np.sin(TIME / 10) * (TIME / 100) ** 2
        for trial, u in enumerate([0 * error, -error / 2], start=1):
            y = reference + error + PLANT(u) + 0.003 * rng.standard_normal(len(TIME))
            runs.append(pd.DataFrame({"agent": name, "trial": trial, "time": TIME, "y": y, "ref": reference, "u": u}))
    return pd.concat(runs, ignore_index=True)


@pytest.fixture
def read(tmp_path):
    def read(table):
        table.to_csv(tmp_path / "log.csv", index=False)
        return read_trials(tmp_path / "log.csv")

    return read


@pytest.mark.parametrize(
    ("rows", "value", "fault"),
    [
        (range(200, 400), 0, "dead sensor"),
        ([300], 99, "glitch"),
        ([0], 99, "glitch"),
        ([199], -99, "glitch"),
        (range(240, 260), 0, "glitch"),
        (range(350, 400), 0, "glitch"),
        (range(199, 800, 200), 0, "glitch"),
        (range(0, 800, 200), -9999, "glitch"),
        ([50, 250], -9999, "glitch"),
    ],
)
def test_just_the_faulty_samples_are_left_out(read, rows, value, fault):
    table = log()
    table.loc[rows, "y"] = value
    trials = read(table)
    assert_array_equal(np.flatnonzero(trials.faults[fault]), rows)
    assert_array_equal(np.flatnonzero(np.isnan(screen(trials, PLANT).outputs)), rows)


def test_a_zero_that_ends_every_run_is_padding_even_within_the_noise():
    errors = np.random.default_rng(0).normal(1, 1, (3, 2, 100, 1))
    errors[:, :, -1] = 0
    trials = screen(Trials(list("abc"), [1, 2], np.arange(100), errors, None, ["y"], []))
    assert_array_equal(np.isnan(trials.outputs), errors == 0)


def test_a_sensor_that_never_follows_its_input_or_its_reference_is_left_out(read):
    for table in (log(), log().query("trial == 1"), log().query("trial == 2")):
        with pytest.raises(ValueError, match="'y' reads one value"):
            Fleet.fit(read(table.assign(y=3.0)), PLANT)
    assert not np.isnan(read(log().query("trial == 1").assign(y=0.0, ref=1.0)).outputs).any()


def test_an_axis_that_mostly_holds_still_is_not_dead(read):
    table = log("abc").assign(y=lambda x: (x.index < 200) * (x.index % 2), ref=0)
    assert not np.isnan(read(table).outputs).any()


def test_noise_a_step_and_a_spike_that_repeats_are_no_glitches(read):
    table = log()
    for repeating in (table.agent == "a", table.trial == 1, (table.trial == 1) == (table.agent == "a")):
        assert not np.isnan(read(table.assign(y=table.y + 20 * (repeating & (table.time == 90)))).outputs).any()
    assert not np.isnan(read(table.assign(y=table.y + 20 * table.index.isin(range(90, 200)))).outputs).any()
    noise = np.random.default_rng(0).standard_normal((50, 10, 200, 1))
    assert not screen(Trials([""] * 50, list(range(10)), TIME, noise, None, ["y"], [])).faults["glitch"].any()


def test_a_lost_pulse_is_taken_from_the_run_before(read):
    table = log().assign(u=lambda x: 50.0 * (x.time == 40))
    assert screen(read(table.drop(640)), PLANT).inputs[1, 1, 40] == 50


def test_a_short_gap_in_the_input_is_filled_and_a_long_one_loses_only_what_it_reaches(read):
    table = log("a").assign(u=lambda x: (x.trial - 1) * x.time / 2)
    trials = screen(read(table[(table.time != 20) & ~table.time.between(60, 119)]), PLANT)
    assert_allclose(trials.inputs[0, 1, :, 0], TIME / 2)
    lost = np.flatnonzero(trials.faults["input gap"][0, 1])
    assert lost[0] == 120
    assert lost[-1] < 140  # by then the plant's pole at 0.8 has forgotten all but 1%


def test_quiet_fragments_do_not_make_outliers_of_the_whole_runs(read):
    table = log("abcd").assign(y=lambda x: x.y - PLANT(x.u.to_numpy().reshape(8, -1)).ravel(), u=0)
    fragments = [table.query("trial == 2 and time < 12").assign(trial=trial) for trial in (2, 3)]
    fitted = Fleet.fit(read(pd.concat([table.query("trial == 1"), *fragments])), noise_variance=1e-5)
    assert_allclose(fitted.disturbance_variance, np.mean((table.y - table.ref) ** 2), rtol=0.01)


@pytest.mark.parametrize(("columns", "value"), [(["ref"], -9999), (["ref"], 0), (["y", "ref", "u"], 0)])
def test_a_bad_cell_in_the_reference_is_a_glitch(read, columns, value):
    table = log()
    table.loc[250, columns] = value
    trials = read(table)
    assert_array_equal(np.flatnonzero(np.isnan(trials.outputs)), [250])
    assert not trials.tasks.any()


@pytest.mark.parametrize("digits", [0, 9])
def test_a_sensor_that_freezes_is_left_out_from_there(read, digits):
    table = log().round({"y": digits})
    table.loc[100:199, "y"] = table.y[100]
    assert_array_equal(np.flatnonzero(read(table).faults["stuck"]), range(100, 200))


def test_a_sensor_that_is_slower_than_the_log_or_rests_with_its_machine_is_not_stuck(read):
    table = log()
    assert not read(table.assign(y=table.y[::5].repeat(5).to_numpy())).notes
    move = np.round(1000 * np.sin(np.pi / 2 * (TIME / 120).clip(max=1)) ** 2)
    assert not read(pd.DataFrame({"trial": 1, "time": TIME, "y": np.roll(move, 3) * (TIME > 2), "ref": move})).notes


@pytest.mark.parametrize("row", [50, 250])
def test_a_spike_in_the_input_counts_only_if_the_output_shows_it(read, row):
    table = log()
    spike = -99.0 * (table.index == row)
    logged = table.assign(u=table.u + spike)
    assert_allclose(screen(read(logged), PLANT).inputs.ravel(), table.u, atol=0.01)
    applied = logged.assign(y=table.y + PLANT(spike.reshape(4, -1)).ravel())
    assert_allclose(screen(read(applied), PLANT).inputs.ravel(), logged.u)


def test_a_rough_input_that_hardly_changes_is_filled_from_the_run_before():
    rng = np.random.default_rng(0)
    inputs = rng.normal(0, 10, (1, 1, 200, 1)) + rng.normal(0, 0.01, (1, 6, 200, 1))
    lost = rng.random(inputs.shape) < 0.05
    lost[:, 0] = lost[:, :, -1] = False
    outputs, logged = (np.where(lost, np.nan, x) for x in (rng.normal(0, 0.1, inputs.shape), inputs))
    trials = screen(Trials(["a"], list(range(6)), TIME, outputs, logged, ["y"], ["u"]), PLANT)
    assert_allclose(trials.inputs, inputs, atol=0.1)
    assert_array_equal(np.isnan(trials.outputs), lost)


def test_a_step_just_after_the_start_is_no_bad_cell(read):
    table = log("a").query("trial == 1").assign(y=lambda x: 1 - 0.9**x.time, ref=lambda x: 1.0 * (x.time > 1))
    assert not np.isnan(read(table).outputs).any()


def test_screening_twice_changes_nothing_and_leaves_the_given_trials_alone(read):
    table = log().assign(u=lambda x: (x.trial - 1) * x.time / 2).drop([*range(260, 290), *range(780, 800)])
    table.loc[500, "y"] = 99
    given = read(table)
    once = screen(given, PLANT)
    twice = screen(once, PLANT)
    assert once.faults["input gap"].any()
    assert_array_equal(twice.outputs, once.outputs)
    assert_array_equal(twice.inputs, once.inputs)
    assert np.isnan(given.inputs).sum() == 50


@pytest.mark.parametrize("turn", [2 * np.pi, 360])
@pytest.mark.parametrize("reference_wraps", [True, False])
def test_an_angle_that_wraps_is_unwrapped(read, turn, reference_wraps):
    table = log()
    errors = (table.y - table.ref) * turn / 200
    goal = table.time * turn / 80
    trials = read(table.assign(y=(goal + errors) % turn, ref=goal % turn if reference_wraps else goal))
    assert_allclose(trials.outputs.ravel(), errors, atol=1e-9)
    assert trials.notes[0].startswith("Unwrapped")


@pytest.mark.parametrize("unused", [[], ["ref"]])
def test_a_counter_that_wraps_is_refused(read, unused):
    table = log().assign(y=lambda x: (x.y - x.ref + 37 * x.time) % 4096, ref=lambda x: 37 * x.time)
    with pytest.raises(ValueError, match="y in trial 1 of a wraps around"):
        read(table.drop(columns=unused))


def test_an_unsigned_error_that_passes_zero_gets_its_sign(read):
    errors = np.round(300 * np.sin(TIME / 10))
    assert_array_equal(read(pd.DataFrame({"trial": 1, "time": TIME, "e": errors % 2**16})).outputs.ravel(), errors)


@pytest.mark.parametrize(
    "errors",
    [
        360 * (TIME >= 50) * 0.8 ** (TIME - 50.0),
        6.3 * TIME.clip(50, 150) + 1e-3 * TIME,
        6.1 * (TIME // 7 % 3),
        0.96 ** (TIME % 80),
    ],
    ids=["a step that decays", "a fast move", "a coarse sensor", "the error on a staircase"],
)
def test_other_steps_of_about_a_turn_are_no_wrap(read, errors):
    assert_allclose(read(pd.DataFrame({"trial": 1, "time": TIME, "error": errors})).outputs.ravel(), errors)


@pytest.mark.parametrize("ends", [(-99, 45), (0, 99)])
def test_a_sensor_at_the_end_of_its_range_is_named_but_a_coarse_one_may_rest_at_its_peak(read, ends):
    table = log()
    clipped = table.y.clip(*ends).round(3)
    trials = read(table.assign(y=clipped))
    assert_array_equal(np.isnan(trials.outputs).ravel(), clipped.isin(ends))
    assert "end of its range: y of a (trial 1)" in trials.notes[0]
    assert not read(table.assign(y=table.y.round())).notes


def test_a_run_saved_twice_counts_once(read):
    table = log("a")
    trials = read(pd.concat([table, table.query("trial == 1").assign(trial=3)]))
    assert trials.ran.tolist() == [[True, True, False]]
    assert "copies of an earlier run: y of a (trial 3)" in trials.notes[0]


def test_a_step_of_the_reference_that_is_logged_a_sample_late_costs_that_sample(read):
    goal = np.where(TIME < 100, 5.0, -5.0)
    noise = np.random.default_rng(0).normal(0, 0.01, (3, len(TIME)))
    runs = [{"trial": k, "time": TIME, "y": PLANT(goal) + noise[k], "ref": goal} for k in range(3)]
    runs[1]["ref"] = np.where(TIME < 101, 5.0, -5.0)
    trials = read(pd.concat(map(pd.DataFrame, runs)))
    assert np.flatnonzero(np.isnan(trials.outputs)).tolist() == [300]
    assert not trials.tasks.any()
