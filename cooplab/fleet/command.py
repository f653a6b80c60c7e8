"""The command `cooplab fleet`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def fleet(
    logs: Annotated[str, Argument(help="A table of all trials, or a pattern such as 'logs/{agent}/run{trial}.csv'.")],
    plant: Annotated[Path | None, Option(help="A TOML file with the model, and any limits on the input.")] = None,
    out: Annotated[Path, Option(help="The folder for the results.")] = Path("results/fleet"),
    noise: Annotated[
        list[float] | None,
        Option(help="A first guess at the noise's standard deviation. Repeat it for each output."),
    ] = None,
    agent: Annotated[str, Option(help="The column that names the machine.")] = "agent",
    trial: Annotated[str, Option(help="The column that numbers the trials.")] = "trial",
    time: Annotated[str, Option(help="The column of the time.")] = "time",
    outputs: Annotated[list[str] | None, Option(help="A column of errors or measurements. Repeat it for more.")] = None,
    inputs: Annotated[
        list[str] | None, Option(help="A column of applied inputs, or 'none'. Repeat it for more.")
    ] = None,
    reference: Annotated[list[str] | None, Option(help="The column to subtract from each output, or 'none'.")] = None,
) -> None:
    """Say how learning is going on similar machines, from their logs, and compute each one's next input.

    Writes report.html, estimates.csv and, given a plant, a file for each machine. An error is measured minus desired.
    """
    # These are imported when the command runs, so that --help answers at once.
    from cooplab.fleet import summary
    from cooplab.fleet.analysis import analyse
    from cooplab.fleet.consistency import check_columns
    from cooplab.fleet.files import write_results
    from cooplab.fleet.plant_file import read_plant_file
    from ilc_env import read_trials

    trials = read_trials(
        logs,
        agent=agent,
        trial=trial,
        time=time,
        outputs=_columns(outputs),
        inputs=_columns(inputs),
        reference=_columns(reference),
    )
    model = None
    settings = None
    if plant:
        model, settings = read_plant_file(plant, len(trials.time))
        check_columns(trials, model, inputs, reference)
    analysis = analyse(trials, model, noise or None, settings)
    write_results(analysis, out)

    print(summary.for_terminal(analysis))
    n_inputs = len(trials.agents) if model else 0
    print(f"Wrote {out / 'report.html'}, estimates.csv and the next input of {n_inputs} machine(s).")
    for name, verdict in zip(trials.agents, analysis.verdicts, strict=True):
        if verdict.state == "misfit":
            raise ValueError(f"the log of {name!r} does not fit the model: {verdict.reason}")


def _columns(names: list[str] | None) -> list[str] | None:
    """Return an option's columns, of which 'none' means that there are none."""
    return [name for name in names if name.casefold() != "none"] if names else None
