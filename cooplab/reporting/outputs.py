"""What `cooplab run` writes into its folder."""

import itertools

import xarray as xr

from cooplab.folder import Folder
from cooplab.reporting import compare, figures, reports
from cooplab.reporting.formats import FORMATS

TABLES, FIGURES = ("table", "differences"), {"errors.pdf": "step", "communication.pdf": "floats_sent"}
NAMES = ("results.nc", "report.html", *(name + suffix for name in TABLES for suffix in FORMATS), *FIGURES)


def write_results(results: xr.Dataset, folder: Folder, name: str = "results.nc") -> None:
    with folder.writing(name) as draft:
        # In memory first: the HDF5 library does not survive a full disk.
        draft.write_bytes(results.to_netcdf(engine="h5netcdf"))


def write_all(results: xr.Dataset, folder: Folder, title: str) -> None:
    """Write the results, the report, and the tuned learners' tables and figures."""
    write_results(results, folder)
    with folder.writing("report.html") as draft:
        reports.report(results, draft, title)
    shown = reports.tuned(results)
    tables = {"table": compare.table(shown)} | (
        {"differences": compare.differences(shown)} if reports.paired(shown) else {}
    )
    for name in NAMES[2:]:
        folder.remove_ours(name)
    for (name, table), (suffix, formatted) in itertools.product(tables.items(), FORMATS.items()):
        with folder.writing(name + suffix) as draft:
            draft.write_text(formatted(table), "utf-8")
    for name, against in FIGURES.items():
        if figures.drawable(shown) and (shown[against] > 0).any():
            with folder.writing(name) as draft:
                figures.plot(shown, against=against).savefig(draft, format="pdf")
