"""From log files to `Trials`."""

from collections.abc import Sequence
from os import PathLike

import numpy as np

from ilc_env.logs.arrangement import arrange
from ilc_env.logs.clock import read_times
from ilc_env.logs.grid import even_grid
from ilc_env.logs.headings import key
from ilc_env.logs.log import Log
from ilc_env.logs.roles import assign_roles
from ilc_env.screening.screen import screen
from ilc_env.screening.wrapping import whole_turns
from ilc_env.trials import Trials, note


def read_trials(
    path: str | PathLike[str],
    *,
    agent: str = "agent",
    trial: str = "trial",
    time: str = "time",
    outputs: Sequence[str] | None = None,
    inputs: Sequence[str] | None = None,
    reference: Sequence[str] | None = None,
) -> Trials:
    """Read a fleet's logs, and leave out the samples of faulty sensors.

    Parameters
    ----------
    path
        One table of all trials, or a pattern such as ``"logs/{agent}/run{trial}.csv"``. Text, ``.gz``, ``.xlsx``,
        ``.parquet`` and ``.mat`` files are read.
    agent, trial, time
        The headings of these columns, in any letter case and with or without a unit in brackets. The log of one
        machine needs no column for the agent.
    outputs
        The columns of errors or of measurements. By default, every column of numbers that has no other role.
    inputs
        The columns of applied inputs. By default, those named u, ff, input or feedforward, also with a channel.
    reference
        A column to subtract from each output, or ``[]`` for none. By default, those named ref, reference,
        desired, setpoint, target or goal, also with their output's name.

    Returns
    -------
    Trials
        Signals `(agent, trial, time, channel)`, as `screen` leaves them. Its `notes` say what reading did.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     for name in ("left_1", "left_2", "right_1"):
    ...         _ = pathlib.Path(folder, f"{name}.csv").write_text("t,pos\\n0,0.1\\n1,0.3\\n2,0.2")
    ...     trials = read_trials(folder + "/{agent}_{trial}.csv", time="t", outputs=["pos"])
    >>> trials.outputs.shape
    (2, 2, 3, 1)
    """
    keys = {"agent": key(agent), "trial": key(trial), "time": key(time)}
    if len({*keys.values()}) < len(keys):
        raise ValueError(f"agent, trial and time must be three different columns, not {agent!r}, {trial!r}, {time!r}")
    log = Log(str(path), keys)
    outputs, inputs, reference, unused = assign_roles(log, outputs, inputs, reference)
    values = np.array([log.numbers(name) for name in outputs + inputs + reference])
    if np.isnan(values[: len(outputs)]).all():
        raise ValueError(f"{path} has no measurements in {outputs}")

    times = read_times(log)
    agents, numbers, runs = arrange(log, times, values)
    for channel, name in enumerate(outputs):  # before any interpolation, which would blur the jumps
        unwrapped = []
        for run in runs:
            desired = values[channel - len(outputs), run.rows] if reference else None
            turns = whole_turns(f"{name} in {run.name}", values[channel, run.rows], desired)
            if turns is not None:
                values[channel, run.rows] -= turns
                unwrapped.append(run.name)
        log.notes += note(f"Unwrapped, since the error of {name} jumps by whole turns", unwrapped)

    moments, grid = even_grid(log, runs, times, values)
    measured, applied, desired = np.split(np.moveaxis(grid, 0, -1), np.cumsum([len(outputs), len(inputs)]), axis=-1)
    table = log.tables[0]
    trials = Trials(
        agents,
        numbers,
        moments,
        outputs=measured - desired if reference else measured,
        inputs=applied if inputs else None,
        output_names=outputs,
        input_names=inputs,
        reference_names=reference,
        unused_names=unused,
        time_name=table.columns[keys["time"]].heading.lstrip("#% "),
        separator=table.layout.separator or ",",
        decimal=table.layout.decimal,
        measured=measured,
        reference=desired if reference else None,
        time_unit=log.units.get(keys["time"], ""),
        notes=note("Not read", log.left_out) + log.notes,
    )
    return screen(trials)
