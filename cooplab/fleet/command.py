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
        Option(help="The noise's standard deviation, if the logs cannot tell it. Repeat it for each output."),
    ] = None,
    agent: Annotated[str, Option(help="The column that names the machine.")] = "agent",
    trial: Annotated[str, Option(help="The column that numbers the trials.")] = "trial",
    time: Annotated[str, Option(help="The column of the time within a trial.")] = "time",
    outputs: Annotated[list[str] | None, Option(help="A column of errors or measurements. Repeat it for more.")] = None,
    inputs: Annotated[
        list[str] | None, Option(help="A column of applied inputs, or 'none'. Repeat it for more.")
    ] = None,
    reference: Annotated[list[str] | None, Option(help="The column to subtract from each output, or 'none'.")] = None,
) -> None:
    """Estimate the repeating errors of similar machines from their logs, and compute each one's next input.

    Says whether pooling the machines helps, and writes estimates.csv, report.html and, given a plant, a file for each
    machine. An error is measured minus desired.
    """
    from cooplab.fleet.analysis import analyse, check_columns
    from cooplab.fleet.files import write_results
    from cooplab.fleet.plant_file import read_plant_file
    from cooplab.fleet.wording import findings, refusals, warnings
    from ilc_env import read_trials

    given = {"outputs": outputs, "inputs": inputs, "reference": reference}
    columns = {role: [x for x in names if x.casefold() != "none"] if names else None for role, names in given.items()}
    trials = read_trials(logs, agent=agent, trial=trial, time=time, **columns)
    model, settings = read_plant_file(plant, len(trials.time)) if plant else (None, {})
    if model:
        check_columns(trials, model, stated=[role for role, names in given.items() if names])
    analysis = analyse(trials, model, noise or None, settings)
    written = write_results(analysis, out)
    print(*findings(analysis), *warnings(analysis), sep="\n")
    print(f"Wrote {out / 'report.html'}, estimates.csv and the next input of {written} machine(s).")
    if analysis.refused.any():
        raise ValueError(" ".join(refusals(analysis)))
