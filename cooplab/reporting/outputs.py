"""The files that `cooplab run` writes into its folder."""

import io

import xarray as xr

from cooplab.folder import Folder
from cooplab.reporting import compare, figures, reports, summary
from cooplab.reporting.formats import FORMATS
from cooplab.reporting.paired import differences
from cooplab.reporting.selection import swept

TABLES = ("table.csv", "table.tex", "differences.csv", "differences.tex")
FIGURES = ("errors.pdf", "communication.pdf", "sweep.pdf")
NAMES = ("results.nc", "report.html", *TABLES, *FIGURES)


def write_all(results: xr.Dataset, folder: Folder, title: str) -> None:
    """Write the results, then the report and the tuned learners' tables and figures."""
    # First and alone, so that nothing which goes wrong in a figure can cost the results.
    folder.write({"results.nc": as_netcdf(results)}, replacing=NAMES)
    shown = summary.tuned(results)
    page = reports.as_html(title, {"Scores": results})
    folder.write({"report.html": page.encode(), **_tables(shown), **_figures(shown)})


def as_netcdf(results: xr.Dataset) -> bytes:
    """Return the results as a NetCDF file, made in memory since the HDF5 library does not survive a full disk."""
    return bytes(results.to_netcdf(engine="h5netcdf"))


def _tables(shown: xr.Dataset) -> dict[str, bytes]:
    tables = {"table": compare.table(shown)}
    if summary.can_be_paired(shown):
        tables["differences"] = differences(shown)
    return {
        stem + suffix: formatted(table).encode()
        for stem, table in tables.items()
        for suffix, formatted in FORMATS.items()
    }


def _figures(shown: xr.Dataset) -> dict[str, bytes]:
    first_swept = next(iter(swept(shown, "problem.")), None)
    files = {}
    for name, against in zip(FIGURES, ("step", reports.communication(shown), first_swept), strict=True):
        if against and figures.is_drawable(shown, against):
            pdf = io.BytesIO()
            figures.plot(shown, against=against).savefig(pdf, format="pdf")
            files[name] = pdf.getvalue()
    return files
