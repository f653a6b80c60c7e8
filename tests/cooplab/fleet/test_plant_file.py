import numpy as np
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
