"""The command `cooplab fleet`."""

import atexit
import gc
import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option


def fleet(
    logs: Annotated[str, Argument(help="A table of all trials, or a pattern such as 'logs/{agent}/run{trial}.csv'.")],
    plant: Annotated[Path | None, Option(help="A TOML file with the model, the limits on the input, or both.")] = None,
    probe: Annotated[
        list[float] | None,
        Option(help="Write a test signal of this RMS, after which no model is needed. Repeat it for each input."),
    ] = None,
    move: Annotated[Path | None, Option(help="A table with the reference of the next move, as in the log.")] = None,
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
    """Say how learning is going on one machine or several, from their logs, and compute each one's next input.

    Start with --probe, or with a model. Writes report.html, estimates.csv and a file for each machine's input.
    An error is measured minus desired.
    """
    # These are imported when the command runs, so that --help answers at once.
    from cooplab.fleet import summary
    from cooplab.fleet.analysis import analyse
    from cooplab.fleet.consistency import check_columns
    from cooplab.fleet.files import write_results
    from cooplab.fleet.moves import read_move
    from cooplab.fleet.plant_file import read_plant_file
    from ilc_env import read_trials
    from ilc_env.logs.roles import UnclearColumns

    atexit.register(gc.freeze)  # or a fifth of the time goes on collecting those libraries' objects at exit
    given = {"outputs": _columns(outputs), "reference": _columns(reference), "inputs": _columns(inputs)}
    try:
        trials = read_trials(logs, agent=agent, trial=trial, time=time, **given)
        model, settings = read_plant_file(plant, len(trials.time)) if plant else (None, None)
        if model or probe or trials.driven:
            # With no model to count them, several outputs must be named, or each have a reference.
            check_columns(trials, model.n_outputs if model else len(outputs or trials.reference_names) or 1, given)
    except UnclearColumns as error:
        keys = {"agent": agent, "trial": trial, "time": time}
        options: dict[str, Any] = {"plant": plant, "probe": probe, "move": move, "noise": noise, "out": out}
        options |= {role: name for role, name in keys.items() if name != role}
        options |= {role: ["NAME"] if names is None else names or ["none"] for role, names in error.roles.items()}
        advice = "Repeat an option for each column, or say 'none'. Correct this command, and run it"
        raise ValueError(f"{error}. {advice}:\n  {_command(logs, options)}") from None
    analysis = analyse(trials, model, noise or None, settings, probe or None, read_move(move, trials) if move else None)
    write_results(analysis, out)

    print(summary.for_terminal(analysis))
    if analysis.next_inputs is None:
        written = "no input. To start learning, add --probe AMPLITUDE, or give a model with --plant"
    elif probe:
        written = f"a probe for {len(trials.agents)} machine(s). Log its run, input too, and call without --probe"
    else:
        peak = abs(analysis.next_inputs).max()
        written = f"the next input of {len(trials.agents)} machine(s), which peaks at {peak:.3g}"
        written += "" if "input_limits" in (settings or {}) else " and has no input_limits"
    print(f"Wrote {out / 'report.html'}, estimates.csv and {written}.")
    for name, verdict in zip(trials.agents, analysis.verdicts, strict=True):
        if verdict.state == "misfit":
            raise ValueError(f"the log of {name!r} does not fit the model: {verdict.reason}")


def _columns(names: list[str] | None) -> list[str] | None:
    """Return an option's columns, of which 'none' means that there are none."""
    return [name for name in names if name.casefold() != "none"] if names else None


def _command(logs: str, options: dict[str, Any]) -> str:
    """Return the line that runs this command in a shell."""
    words = ["cooplab", "fleet", logs]
    for option, values in options.items():
        for value in values if isinstance(values, list) else filter(None, [values]):
            words += [f"--{option}", str(value)]
    return shlex.join(words)
