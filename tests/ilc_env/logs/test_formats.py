"""Nothing vanishes in a format, and limits hold after unpacking."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import io

from ilc_env import read_trials

TIME = np.arange(30) / 800
Y, U = np.random.default_rng(0).normal(size=(2, 30))
TABLE = pd.DataFrame({"trial": 1, "time": TIME, "y": Y, "u": U})


def signal(values, label=""):
    return {"values": values, "dimensions": 1, "label": label}


VARIABLES = {
    "a field with a variable's name": {"time": TIME, "y": Y, "u": U, "limits": {"u": 10.0}},
    "nested structs": {"run": {"time": TIME, "sensors": {"y": Y}, "drive": {"u": U}}},
    "Simulink's labels": {"out": {"time": TIME, "signals": [signal(Y, "y"), signal(U, "u")], "blockName": "scope"}},
    "Simulink's variables": {"y": {"time": TIME, "signals": signal(Y)}, "u": {"time": TIME, "signals": signal(U)}},
}


@pytest.mark.parametrize("form", VARIABLES)
def test_matlab_structs(tmp_path, form):
    io.savemat(tmp_path / "1.mat", VARIABLES[form], do_compression=True)
    trials = read_trials(tmp_path / "{trial}.mat")
    assert_allclose([trials.outputs.ravel(), trials.inputs.ravel()], [Y, U])


@pytest.mark.parametrize(
    ("inputs", "message"),
    [({"drive": {"u": U}, "motor": {"u": Y}}, "not plain"), ({"u": U[1:]}, "'u' is empty, or too short")],
)
def test_a_matlab_input_that_is_in_doubt_is_refused(tmp_path, inputs, message):
    io.savemat(tmp_path / "1.mat", {"time": TIME, "y": Y, **inputs})
    with pytest.raises(ValueError, match=message):
        read_trials(tmp_path / "{trial}.mat")


def test_a_compressed_matlab_file_is_measured_before_it_is_loaded(tmp_path, monkeypatch):
    io.savemat(tmp_path / "1.mat", {"log": {"time": np.zeros(200_000)}}, do_compression=True)
    monkeypatch.setattr("ilc_env.logs.text.MAX_BYTES", 2**20)
    monkeypatch.delattr("scipy.io.matlab.loadmat")
    with pytest.raises(ValueError, match="limit of 1 MiB"):
        read_trials(tmp_path / "{trial}.mat")


@pytest.fixture
def sheet():
    sheet = openpyxl.Workbook().active
    for row in [list(TABLE), *TABLE.to_numpy().tolist()]:
        sheet.append(row)
    return sheet


def read_book(sheet, folder):
    sheet.parent.save(folder / "log.xlsx")
    return read_trials(folder / "log.xlsx")


def test_times_below_a_millisecond(sheet, tmp_path):
    for cell in sheet["B"][1:]:
        cell.value /= 86_400
        cell.number_format = "mm:ss.000"
    trials = read_book(sheet, tmp_path)
    assert_allclose(trials.time, TIME)
    assert not trials.notes


def test_a_formula_without_a_value_is_refused(sheet, tmp_path):
    sheet["D3"] = "=C3/2"
    with pytest.raises(ValueError, match=r"row 3, column 'u': '=C3/2'.*formula"):
        read_book(sheet, tmp_path)


def test_sheets_that_are_not_read_are_named(sheet, tmp_path):
    old = sheet.parent.copy_worksheet(sheet)
    old["C2"], old.sheet_state = 99, "hidden"
    sheet.parent.create_sheet("remarks")
    trials = read_book(sheet, tmp_path)
    assert_allclose(trials.outputs.ravel(), Y)
    assert "'Sheet Copy', which is hidden" in trials.notes[0]
    assert "'remarks', which lacks the columns" in trials.notes[0]


def test_a_stray_cell_is_named_unless_it_is_empty(sheet, tmp_path):
    sheet["XFD50000"].number_format = "0.0"
    assert_allclose(read_book(sheet, tmp_path).outputs.ravel(), Y)
    sheet["XFD50000"] = "x"
    with pytest.raises(ValueError, match="row 50000 has too many cells"):
        read_book(sheet, tmp_path)


@pytest.mark.parametrize("drop", [True, False])
def test_a_parquet_index(tmp_path, drop):
    TABLE.set_index(["trial", "time"], drop=drop).to_parquet(tmp_path / "log.parquet")
    assert_allclose(read_trials(tmp_path / "log.parquet").outputs.ravel(), Y)
