"""Results that cooplab 0.1.0 wrote."""

from pathlib import Path

import pytest
import xarray as xr

import cooplab

pytestmark = pytest.mark.filterwarnings("ignore::learners.LearnerWarning")


@pytest.fixture
def stored():
    return xr.load_dataset(Path(__file__).parent / "format_1" / "results.nc")


def test_stored_results_are_tabled_and_reported(stored, tmp_path):
    final = stored["value_error"].sel(learner="v1", step=200)[0].mean()
    assert cooplab.table(stored)["value_error"][0] == pytest.approx(final)
    cooplab.report(stored, tmp_path / "report.html")
    assert "coupling" in (tmp_path / "report.html").read_text("utf-8")


def test_their_study_still_gives_their_variables_and_numbers(stored, tmp_path):
    (tmp_path / "study.toml").write_text(stored.attrs["study"])
    results = cooplab.Study(tmp_path / "study.toml").run()
    assert results.attrs["format_version"] == stored.attrs["format_version"]
    numbers = [name for name, x in stored.items() if x.dtype.kind in "fib"]
    xr.testing.assert_allclose(results[numbers], stored[numbers], rtol=1e-9, atol=1e-9)
