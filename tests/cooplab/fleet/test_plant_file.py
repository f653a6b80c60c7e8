import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from cooplab.fleet.plant_file import plant_from_table, read_plant_file

HALVING = [[0, 0, 0], [1, 0, 0], [0.5, 1, 0]]  # 1/(z − 0.5)
LOG_2 = float(np.log(2))


@pytest.mark.parametrize(
    "text",
    [
        "numerator = [1]\ndenominator = [1, -0.5]\ndiscrete = true",
        "\ufeffA = [[0.5]]\nB = [[1]]\nC = [[1]]\ndiscrete = true\ndt = 0.1",
        f"numerator = [{2 * LOG_2}]\ndenominator = [1, {LOG_2}]\ndt = 1",
        "numerator = [1]\ndenominator = [1, -1]\ndiscrete = true\n[controller]\nnumerator = [0.5]\ndenominator = [1]",
        f"matrix = {HALVING}",
        'matrix = "f.csv"',
        'matrix = "f.npy"',
    ],
)
def test_each_way_to_write_a_plant(tmp_path, text):
    np.savetxt(tmp_path / "f.csv", HALVING, delimiter=",")
    np.save(tmp_path / "f.npy", HALVING)
    (tmp_path / "plant.toml").write_text(text + "\n[next_input]\nrate_limit = 2", "utf-8")
    plant, settings = read_plant_file(tmp_path / "plant.toml", horizon=3)
    assert_allclose(plant.matrix, HALVING, atol=1e-14)
    assert settings == {"rate_limit": 2}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"numerater": [1]}, "'numerater' is unknown; did you mean 'numerator'"),
        ({"kind": "sevro"}, "did you mean 'servo'"),
        ({"kind": "servo", "lode": 2}, "did you mean 'load'"),
        ({"kind": "servo", "load": "2"}, "load must be a number"),
        ({"numerator": [1], "horizon": 3}, "give numerator and denominator"),
        ({"numerator": [1], "denominator": [1, 1]}, "horizon is missing"),
        ({"numerator": [1], "denominator": [1, 1], "horizon": 3}, "dt is missing"),
        ({"numerator": "s + 1", "denominator": [1, 1], "horizon": 3}, "numerator and denominator: could not convert"),
        ({"horizon": 3, "controller": "pid"}, "controller must be a table"),
        ({"matrix": [[1], [1, 2]]}, "matrix must be rows of numbers"),
        ({"matrix": [[1]], "dt": "fast"}, "dt must be a number"),
        ({"matrix": "objects.npy"}, "matrix must be rows of numbers"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, table, message):
    np.save(tmp_path / "objects.npy", np.array([{}]))
    with pytest.raises(ValueError, match=message):
        plant_from_table(table, tmp_path)


HERTZ = np.geomspace(0.1, 50, 60)
GAINS = 1 / (np.exp(2j * np.pi * HERTZ * 0.01) - 0.5)
STEPS = np.arange(-20, 100)
RISE = 2 - 2 * 0.5 ** STEPS.clip(0)


def read(tmp_path, columns, **table):
    pd.DataFrame(columns).to_csv(tmp_path / "f.csv", index=False, sep=";", decimal=",")
    return plant_from_table({"dt": 0.01, "horizon": 50} | table, tmp_path)


@pytest.mark.parametrize(
    "columns",
    [
        {"hertz": HERTZ, "real": GAINS.real, "imaginary": GAINS.imag},
        {"Frequency (Hz)": HERTZ, "Gain (dB)": 20 * np.log10(abs(GAINS)), "Phase (°)": np.angle(GAINS, deg=True)},
        {"w [rad/s]": 2 * np.pi * HERTZ, "magnitude [m/N]": abs(GAINS), "phase_rad": np.unwrap(np.angle(GAINS))},
    ],
)
def test_a_table_of_a_frequency_response(tmp_path, columns):
    assert_allclose(read(tmp_path, columns, response="f.csv").matrix[:3, :3], HALVING, atol=0.01)
    closed = read(tmp_path, columns, response="f.csv", controller={"numerator": [0.5], "denominator": [1]})
    assert_allclose(closed.matrix[:3, 0], [0, 1, 0], atol=0.01)


def test_tables_as_an_analyser_exports_them(tmp_path):
    table = {"dt": 0.01, "horizon": 50}
    columns = [HERTZ, abs(GAINS), np.angle(GAINS, deg=True), HERTZ**0]
    header = "Channel 2\nFrequency,Magnitude,Phase,Coherence\nHz,rad/Nm,deg,"
    np.savetxt(tmp_path / "f.csv", np.transpose(columns), delimiter=",", header=header, comments="")
    assert_allclose(plant_from_table(table | {"response": "f.csv"}, tmp_path).matrix[:3, :3], HALVING, atol=0.01)
    np.savetxt(tmp_path / "f.csv", np.transpose([STEPS / 6000, RISE]), delimiter=";", header="t;y\nmin;mm", comments="")
    assert_allclose(
        plant_from_table(table | {"step": "f.csv", "step_size": 1}, tmp_path).matrix[:3, :3], HALVING, atol=0.01
    )


def test_a_table_of_steps_from_an_operating_point(tmp_path):
    columns = {"time": 0.01 * STEPS, "from a": 20 + 5 * RISE, "from b": 20 - 3 * RISE}
    plant = read(tmp_path, columns, step="f.csv", n_inputs=2, step_size=[5, -1])
    with pytest.raises(ValueError, match="step_size is missing"):
        read(tmp_path, columns, step="f.csv", n_inputs=2)
    assert_allclose(plant.impulse_response[:3, 0], np.outer([0, 1, 0.5], [1, 3]), atol=0.01)


@pytest.mark.parametrize(
    ("key", "columns", "message"),
    [
        ("response", {"Hz": HERTZ, "magnitude": abs(GAINS), "phase": np.angle(GAINS)}, r"phase \[deg\]"),
        ("response", {"frequency": HERTZ, "re": GAINS.real, "im": GAINS.imag}, r"frequency \[Hz\]"),
        ("response", {"Hz": HERTZ, "gain": np.log(abs(GAINS)), "rad": np.angle(GAINS)}, "in decibels"),
        ("step", {"time": 10 * STEPS, "y": RISE}, r"in \[s\] or \[ms\]"),
        ("step", {"time": 0.01 * STEPS[20:], "y": 20 + RISE[20:]}, "subtract the value at rest"),
        ("step", {"time": 0.01 * STEPS, "u": 1 * (STEPS >= 0), "y": RISE}, "the step itself"),
    ],
)
def test_an_ambiguous_measurement_is_refused(tmp_path, key, columns, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, columns, **{key: "f.csv"}, **{"step_size": 1} if key == "step" else {})


def test_a_matrix_as_a_spreadsheet_saves_it(tmp_path):
    (tmp_path / "f.csv").write_text("u0;u1;u2\r\n0;0;0\r\n1;0;0\r\n0,5;1;0\r\n", "utf-16")
    assert_allclose(plant_from_table({"matrix": "f.csv"}, tmp_path).matrix, HALVING)
