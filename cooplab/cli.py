"""The command line. Each command imports what it needs, so that --help answers at once."""

import gc
import io
import sys
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from cooplab.fleet.command import fleet
from cooplab.messages import located, optional, raised_by_user

app = Typer(
    help="A test bench for agents that learn together, where every learner is scored against an exact answer.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
def demo(out: Annotated[Path, Option(help="The folder for the results.")] = Path("results/demo")) -> None:
    """Score both papers' learners against their exact answers."""
    from cooplab.demo import distributed_td, fleet_finding, joint_estimation, td_finding
    from cooplab.folder import Folder
    from cooplab.reporting import outputs, reports, terminal

    folder = Folder(out, ["report.html", "results.nc", "fleet.nc"])
    with terminal.progress_bar("Distributed TD") as progress:
        td = distributed_td(progress)
    with terminal.progress_bar("Joint estimation") as progress:
        ilc = joint_estimation(progress)
    findings = [td_finding(td), fleet_finding(ilc)]
    page = reports.as_html("cooplab demo", {"Distributed TD-learning": td, "Joint estimation": ilc}, findings)
    folder.write(
        {"results.nc": outputs.as_netcdf(td), "fleet.nc": outputs.as_netcdf(ilc), "report.html": page.encode()}
    )
    terminal.show(td, findings[0])
    terminal.show(ilc, findings[1])
    print(f"Wrote {out / 'report.html'}")


@app.command()
def run(
    study: Annotated[Path, Argument(help="A study file, in TOML.")],
    out: Annotated[Path | None, Option(help="The folder for the results; by default results/STUDY.")] = None,
    engine: Annotated[str | None, Option(help="auto, compiled, numpy, env, or mpi under mpiexec.")] = None,
    threads: Annotated[int | None, Option(help="By default one for each core.")] = None,
    scheduler: Annotated[str | None, Option(help="The address of a Dask scheduler to run the jobs on.")] = None,
) -> None:
    """Run a study, and write its results, report, tables and figures. Run it again, and it carries on."""
    import xarray as xr

    from cooplab import LearnerFailed, Study
    from cooplab.engines import mpi
    from cooplab.folder import Folder
    from cooplab.reporting import outputs, terminal

    loaded = Study(study)
    path = out or Path("results") / study.stem

    def publish(results: xr.Dataset, folder: Folder) -> None:
        outputs.write_all(results, folder, study.stem)  # before printing, which can fail on a closed pipe
        terminal.show(results)
        print(f"Wrote {path / 'report.html'}, with results.nc, tables and figures beside it")

    def work() -> None:
        folder = Folder(path, outputs.NAMES)
        try:
            with _cluster(scheduler) as executor, terminal.progress_bar("Running") as progress:
                results = loaded.run(path, engine=engine, threads=threads, executor=executor, progress=progress)
        except LearnerFailed as failure:
            if failure.results is not None:
                publish(failure.results, folder)
            raise
        publish(results, folder)

    if (engine or loaded.engine) == "mpi":
        mpi.led_by_rank_zero(work)
    else:
        work()


@app.command()
def check(learner: Annotated[str, Argument(help="FILE.py:CLASS, or the name of a built-in learner.")]) -> None:
    """Check that a learner keeps the contract, and that it learns."""
    from cooplab import checks
    from cooplab.studies.building import learner_from
    from cooplab.studies.plugins import Plugins

    with Plugins(Path()) as plugins:
        for name in checks.passed(learner_from(learner, {"kind": learner}, plugins)):
            print(f"ok  {name}")


app.command()(fleet)


@contextmanager
def _cluster(scheduler: str | None) -> Iterator[Executor | None]:
    if scheduler is None:
        yield None
        return
    with optional("distributed", "dask").Client(scheduler) as client:
        yield client.get_executor()


def main() -> None:
    """Run a command. Bad input ends in one line, without a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr does, for a letter that the console lacks
    gc.set_threshold(50_000)  # imports make many objects, and next to no garbage
    try:
        app()
    except Exception as error:
        if raised_by_user(error):
            sys.exit(f"error: {located(error)}")
        if isinstance(error, ValueError | OSError | ImportError | MemoryError):
            sys.exit(f"error: {str(error) or 'out of memory'}")
        raise
