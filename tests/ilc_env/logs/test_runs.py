"""The same runs come out of every kind of file, on every kind of clock."""

import gzip

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import io

from ilc_env import read_trials

VALUES = np.random.default_rng(0).normal(size=(2, 3, 60)).round(4)
LOG = pd.DataFrame(
    [(["Süd", "West"][i], j + 1, k / 50, VALUES[i, j, k]) for i, j, k in np.ndindex(VALUES.shape)],
    columns=["agent", "trial", "time", "error"],
)
RUNNING = LOG.time + 47.313 * (LOG.index // 60)
STAMPS = pd.Timestamp("2026-03-02 09:15") + pd.to_timedelta(RUNNING, "s")


def sheet_for_each_machine(path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="notes")
        for name, rows in LOG.groupby("agent"):
            rows.to_excel(book, sheet_name=name, index=False, startrow=2)


FILES = {
    "windows.csv": lambda path: LOG.to_csv(path, index=False, encoding="cp1252"),
    "packed.csv.gz": lambda path: path.write_bytes(gzip.compress(LOG.to_csv().encode())),
    "book.xlsx": sheet_for_each_machine,
    "dates.xlsx": lambda path: LOG.assign(time=STAMPS).to_excel(path, index=False),
    "table.parquet": lambda path: LOG.assign(time=STAMPS).set_index(["agent", "trial"]).to_parquet(path),
    "running.csv": lambda path: LOG.assign(time=RUNNING).to_csv(path),
    "epoch.csv": lambda path: LOG.assign(time=1772442900 + RUNNING).to_csv(path),
    "nanoseconds.csv": lambda path: LOG.assign(time=STAMPS.dt.as_unit("ns").astype("int64")).to_csv(path),
    "dates.csv": lambda path: LOG.assign(time=STAMPS.dt.strftime("%Y-%m-%dT%H:%M:%S.%f+01:00")).to_csv(path),
    "times of day.csv": lambda path: LOG.assign(time=STAMPS.dt.time).to_csv(path),
}


@pytest.mark.parametrize("name", FILES)
def test_each_format_and_clock(tmp_path, name):
    FILES[name](tmp_path / name)
    trials = read_trials(tmp_path / name)
    assert (trials.agents, trials.numbers) == (["Süd", "West"], [1, 2, 3])
    assert_allclose(trials.time, np.arange(60) / 50)
    assert_allclose(trials.outputs[..., 0], VALUES)


def test_a_matlab_file_for_each_run(tmp_path):
    for i, j in np.ndindex(2, 3):
        columns = {"time": np.arange(60)[:, None] / 50, "error": VALUES[i, j], "Ts": 0.02}
        io.savemat(tmp_path / f"m{i}_{j}.mat", {"log": columns} if i else columns)
    assert_allclose(read_trials(tmp_path / "m{agent}_{trial}.mat").outputs, VALUES[..., None])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("clock", [LOG.time, RUNNING], ids=["restarting", "running"])
@pytest.mark.parametrize(("jitter", "lost"), [(0.5, []), (0.2, [70, 200, 201]), (0.2, range(20, 360, 60))])
def test_jitter_of_up_to_half_a_sample_moves_no_sample(read, clock, jitter, lost, seed):
    times = clock + np.random.default_rng(seed).uniform(-jitter, jitter, len(LOG)) / 50
    trials = read(LOG.assign(time=times).drop(lost).to_csv())
    assert_allclose(trials.outputs.ravel(), LOG.error.mask(LOG.index.isin(lost)))
    assert_allclose(trials.time, np.arange(60) / 50)
    assert trials.notes[0].startswith("Placed by their rows")


@pytest.mark.parametrize("seed", range(3))
def test_heavy_jitter_with_lost_rows_moves_values_by_no_more_than_the_jitter(read, seed):
    times = (50 * LOG.time + np.random.default_rng(seed).uniform(-0.4, 0.4, len(LOG))) / 48.3
    trials = read(LOG.assign(time=times, error=50 * LOG.time + LOG.error / 100).drop(range(20, 360, 23)).to_csv())
    assert np.sqrt(np.nanmean((trials.outputs[..., 0] - 48.3 * trials.time) ** 2)) < 0.4 / np.sqrt(3)


@pytest.mark.parametrize("rows_in_batch", [2.3, 4, 7.7])
def test_batches_of_any_size_move_no_sample(read, rows_in_batch):
    times = rows_in_batch * np.ceil(50 * LOG.time / rows_in_batch - 1e-9) / 50
    trials = read(LOG.assign(time=times).to_csv())
    assert_array_equal(trials.outputs[..., 0], VALUES)
    assert_allclose(np.diff(trials.time), 0.02, rtol=1 / 60)  # a batch tells its time to within a sample


def test_a_task_ends_where_a_machines_own_reference_changes(read):
    noise = np.random.default_rng(1).normal(0, 0.01, len(LOG))
    longer = np.where((LOG.agent == "Süd") & (LOG.trial == 3), 1.2, 1)
    trials = read(LOG.rename(columns={"error": "y"}).assign(ref=longer * np.sin(3 * LOG.time) + noise).to_csv())
    assert trials.tasks.tolist() == [[-1, -1, 0], [0, 0, 0]]
    old, new = trials.by_task()
    assert (old.numbers, old.ran.tolist()) == ([1, 2], [[True, True], [False, False]])
    assert new.ran.tolist() == [[False, False, True], [True, True, True]]


def test_a_reference_up_to_a_sample_early_or_late_is_the_same_task(read):
    log = LOG.rename(columns={"error": "y"})
    for late, tasks in ((0.9, [0, 0, 0]), (3, [-1, 0, 0])):
        reference = np.sin(4 * (LOG.time - late / 50 * (LOG.trial > 1)))
        assert read(log.assign(ref=reference).to_csv()).tasks[0].tolist() == tasks


def test_on_a_running_clock_a_run_of_another_length_is_named(read):
    trials = read(LOG.assign(time=RUNNING).drop(119).to_csv())
    assert_allclose(trials.outputs.ravel(), LOG.error.mask(LOG.index == 119))
    assert trials.notes == ["Longer or shorter than most runs, and taken to start at their first row: trial 2 of Süd."]


def test_rows_before_the_others_start_are_cut_and_named(read):
    trials = read(pd.concat([LOG, LOG.loc[[60]].assign(time=-0.02)]).to_csv())
    assert_allclose(trials.outputs[..., 0], VALUES)
    assert trials.notes == ["Cut, since they start before most runs: trial 2 of Süd."]


@pytest.mark.parametrize("stagger", [0.1, 0.5, 0.9])
def test_a_machine_that_starts_later_on_a_shared_clock_is_not_shifted(read, stagger):
    trials = read(LOG.assign(time=LOG.time + stagger * (LOG.index >= 240)).to_csv())
    assert_allclose(trials.outputs[..., 0], VALUES)


def test_a_row_too_many_moves_no_other(read):
    trials = read(pd.concat([LOG, LOG.loc[[90]].assign(error=LOG.error[90] + 0.1)]).sort_index(kind="stable").to_csv())
    assert_allclose(np.delete(trials.outputs, 90), np.delete(VALUES, 90), atol=1e-9)
    assert trials.notes[0].startswith("Interpolated")


def test_a_run_may_lack_most_of_its_beginning(read):
    trials = read(LOG.drop(range(60, 110)).to_csv())
    assert_allclose(trials.outputs.ravel(), LOG.error.mask(LOG.index.isin(range(60, 110))))


def test_a_run_at_another_rate_is_refused(read):
    with pytest.raises(ValueError, match="its time is off the clock"):
        read(LOG.assign(time=LOG.time * np.where(LOG.index // 60 == 2, 1.4, 1)).to_csv())


def test_two_axes_in_one_column_are_no_batch(read):
    axes = pd.concat([LOG.assign(error=LOG.time), LOG.assign(error=-LOG.time)]).sort_index(kind="stable")
    with pytest.raises(ValueError, match="the same agent, trial and time"):
        read(axes.to_csv(index=False))


def test_a_count_of_trials_that_the_machines_share_takes_no_room(read):
    trials = read(LOG.assign(agent=LOG.index // 120, trial=LOG.index // 60).to_csv())
    assert_allclose(trials.outputs, VALUES.reshape(3, 2, 60, 1))
    assert "numbered anew" in trials.notes[0]


def test_two_runs_under_one_number_are_refused(read):
    with pytest.raises(ValueError, match="a trial number of its own"):
        read(
            LOG.assign(time=LOG.time + 2 * LOG.trial, trial=LOG.trial.mask(LOG.index.isin(range(120, 180)), 2)).to_csv()
        )


def test_times_of_day_on_different_days_and_across_midnight(read):
    starts = pd.to_datetime(LOG.trial.map({1: "23:59:59.5", 2: "09:15:00.0", 3: "08:50:00.0"}), format="%H:%M:%S.%f")
    times = (starts + pd.to_timedelta(LOG.time, "s")).dt.strftime("%H:%M:%S.%f")
    assert_allclose(read(LOG.assign(time=times).to_csv()).outputs[..., 0], VALUES)


def test_a_matlab_matrix_is_a_column_for_each_channel(tmp_path):
    io.savemat(tmp_path / "log.mat", {"agent": "a", "trial": 1, "time": np.arange(60) / 50, "y": VALUES[0]})
    trials = read_trials(tmp_path / "log.mat")
    assert trials.output_names == ["y_1", "y_2", "y_3"]
    assert_allclose(trials.outputs[0, 0], VALUES[0].T)
