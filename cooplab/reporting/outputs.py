"""What `cooplab run` writes into its folder."""

import xarray as xr

from cooplab.folder import Folder
from cooplab.reporting import compare, figures, reports, summary
from cooplab.reporting.formats import FORMATS

TABLES = ("table.csv", "table.tex", "differences.csv", "differences.tex")
FIGURES = ("errors.pdf", "communication.pdf")
NAMES = ("results.nc", "report.html", *TABLES, *FIGURES)


def write_results(results: xr.Dataset, folder: Folder, name: str = "results.nc") -> None:
    """Write the results as NetCDF."""
    with folder.writing(name) as draft:
        # In memory first: the HDF5 library does not survive a full disk.
        draft.write_bytes(results.to_netcdf(engine="h5netcdf"))


def write_all(results: xr.Dataset, folder: Folder, title: str) -> None:
    """Write the results, the report, and the tuned learners' tables and figures."""
    write_results(results, folder)
    for name in NAMES[1:]:  # an earlier run's would pass for this one's
        folder.remove_ours(name)
    with folder.writing("report.html") as draft:
        reports.report(results, draft, title)

    shown = summary.tuned(results)
    tables = {"table": compare.table(shown)}
    if summary.can_be_paired(shown):
        tables["differences"] = compare.differences(shown)
    for stem, table in tables.items():
        for suffix, formatted in FORMATS.items():
            with folder.writing(stem + suffix) as draft:
                draft.write_text(formatted(table), "utf-8")

    for name, against in zip(FIGURES, ("step", reports.communication(shown)), strict=True):
        if against and figures.is_drawable(shown):
            with folder.writing(name) as draft:
                figures.plot(shown, against=against).savefig(draft, format="pdf")
