"""The command `cooplab fleet`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:  # the rest is imported when the command runs, so that --help answers at once
    from ilc_env import Trials

UNLOGGED_INPUT = (
    "the error has more than halved, but the log shows no change of input. Log the learned input that was applied, "
    "in a column named input. If the log is right, confirm it with --inputs NAME, or with --inputs none"
)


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
    from cooplab.fleet import summary
    from cooplab.fleet.analysis import analyse
    from cooplab.fleet.files import write_results
    from cooplab.fleet.history import error_fell_unaided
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
    model, settings = None, None
    if plant:
        model, settings = read_plant_file(plant, len(trials.time))
        _check_roles(trials, model.n_outputs, inputs_stated=bool(inputs), reference_stated=bool(reference))
        if not inputs and error_fell_unaided(trials):
            raise ValueError(UNLOGGED_INPUT)
    analysis = analyse(trials, model, noise or None, settings)
    write_results(analysis, out)

    print(summary.for_terminal(analysis))
    n_inputs = len(trials.agents) if model else 0
    print(f"Wrote {out / 'report.html'}, estimates.csv and the next input of {n_inputs} machine(s).")
    for agent_index, hold in analysis.holds.items():
        if hold.misfit:
            raise ValueError(f"learning cannot go on: on {trials.agents[agent_index]!r}, {hold.reason}")


def _columns(names: list[str] | None) -> list[str] | None:
    """Return an option's columns, of which 'none' means that there are none."""
    return [name for name in names if name.casefold() != "none"] if names else None


def _check_roles(trials: "Trials", n_outputs: int, inputs_stated: bool, reference_stated: bool) -> None:
    """Stop where a machine's input would rest on a guess about the columns."""
    if len(trials.output_names) != n_outputs:
        raise ValueError(
            f"the plant has {n_outputs} output(s), but the log's are taken to be {trials.output_names}, with the "
            f"reference {list(trials.reference_names) or 'none'} and the inputs {trials.input_names or 'none'}. "
            "Say what each column is with --outputs, --reference and --inputs"
        )
    known = {"reference": trials.reference_names or reference_stated, "inputs": trials.input_names or inputs_stated}
    lacking = [role for role in known if not known[role]]
    if trials.unused_names and lacking:
        remedies = ", and ".join(f"--{role} NAME or, if the log has none, --{role} none" for role in lacking)
        raise ValueError(
            f"found no {' and no '.join(lacking)}, while the columns {list(trials.unused_names)} are unused. "
            f"Give {remedies}"
        )
