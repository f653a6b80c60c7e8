"""Faults in a log leave the next input where a clean log puts it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from cooplab.fleet.analysis import analyse
from cooplab.fleet.screening import screen
from cooplab.fleet.wording import warnings
from ilc_env import Fleet, Plant, read_trials

TIME = np.arange(200)
PLANT = Plant.from_system(
    (
        [0.2, 0],
        [1, -0.8],
    ),
    len(TIME),
)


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
    ("spoil", "said"),
    [
        (lambda x: x.assign(y=x.y.mask((x.agent == "a") & (x.trial == 2), 0)), "never move: y of a (trial 2)."),
        (lambda x: x.assign(y=x.y + 20 * (x.index == 300)), "glitches: y of a (trial 2, time 100)."),
        (lambda x: x.assign(y=x.y - 20 * (x.index == 199)), "glitches: y of a (trial 1, time 199)."),
        (lambda x: x[(x.trial == 1) | (x.time != 10)], ""),
        (lambda x: x[(x.trial == 1) | (x.time < 15)], ""),
    ],
)
def test_the_next_input_still_cancels_the_error(read, spoil, said):
    analysis = analyse(read(spoil(log())), PLANT, 0.003, {})
    assert said in " ".join(warnings(analysis))
    errors = np.outer([1, 1.1], np.sin(TIME / 10) * (TIME / 100) ** 2)
    left = errors + PLANT(analysis.next_inputs[..., 0])
    assert np.sqrt(np.mean(left**2)) < 0.02 * np.sqrt(np.mean(errors**2))


def test_a_sensor_that_never_follows_its_input_is_named_but_a_machine_may_rest_without_one(read):
    with pytest.raises(ValueError, match="'y' never moves"):
        screen(read(log().query("trial == 2").assign(y=3.0)), PLANT)
    analysis = analyse(read(log().query("trial == 1").assign(y=0.0)), PLANT, 0.003, {})
    assert not analysis.screened.stuck.any()
    assert "Still, though the reference moves: y of a (trial 1), y of b" in " ".join(warnings(analysis))


def test_an_axis_that_mostly_holds_still_is_not_dead(read):
    table = log("abc").assign(y=lambda x: (x.index < 200) * (x.index % 2), ref=0)
    assert not screen(read(table), PLANT).stuck.any()


def test_a_lost_pulse_is_not_bridged_where_another_run_shows_it(read):
    table = log().assign(u=lambda x: 50.0 * (x.time == 40))
    assert screen(read(table.drop(640)), PLANT).after_gaps[1, 1, 41]


def test_noise_and_a_spike_that_repeats_are_no_glitches(read):
    table = log()
    for repeating in (table.agent == "a", table.trial == 1, (table.trial == 1) == (table.agent == "a")):
        assert not screen(read(table.assign(y=table.y + 20 * (repeating & (table.time == 90)))), PLANT).glitches.any()
    noise = np.random.default_rng(0).standard_normal((50, 10, 200, 1))
    assert not screen(replace(read(table), outputs=noise, measured=None, inputs=None), None).glitches.any()


def test_a_short_gap_in_the_input_is_bridged_and_a_long_one_loses_only_what_it_reaches(read):
    table = log("a").assign(u=lambda x: (x.trial - 1) * x.time / 2)
    screened = screen(read(table[(table.time != 20) & ~table.time.between(60, 119)]), PLANT)
    assert_allclose(screened.trials.inputs[0, 1, :, 0], TIME / 2)
    lost = np.flatnonzero(screened.after_gaps[0, 1])
    assert lost[0] == 120
    assert lost[-1] < 140  # by then the plant's pole at 0.8 has forgotten all but 1%


def test_quiet_fragments_do_not_make_outliers_of_the_whole_runs(read):
    table = log("abcd").assign(y=lambda x: x.y - PLANT(x.u.to_numpy().reshape(8, -1)).ravel(), u=0)
    fragments = [table.query("trial == 2 and time < 12").assign(trial=trial) for trial in (2, 3)]
    fitted = Fleet.fit(read(pd.concat([table.query("trial == 1"), *fragments])), noise_variance=1e-5)
    assert_allclose(fitted.disturbance_variance, np.mean((table.y - table.ref) ** 2), rtol=0.01)


def test_a_clock_in_milliseconds_does_not_count_samples(read):
    plant = replace(PLANT, dt=0.00025)
    assert not analyse(read(log()), plant, None, {}).refused.any()
    with pytest.raises(ValueError, match=r"sampled every 1 in 'time \(ms\)'"):
        analyse(read(log().rename(columns={"time": "time (ms)"})), plant, None, {})
