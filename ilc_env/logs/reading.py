"""From log files to `Trials`."""

from collections.abc import Sequence
from itertools import compress, product
from os import PathLike
from pathlib import Path

import numpy as np

from ilc_env.logs.arrangement import arrange
from ilc_env.logs.clock import read_times
from ilc_env.logs.grid import even_grid
from ilc_env.logs.headings import key
from ilc_env.logs.log import Log
from ilc_env.logs.roles import assign_roles
from ilc_env.screening.screen import screen
from ilc_env.screening.wrapping import whole_turns
from ilc_env.trials import Trials, sentences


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
    log = Log(str(Path(path)), keys)
    outputs, inputs, reference, unused = assign_roles(log, outputs, inputs, reference)
    names = outputs + inputs + reference
    values = np.array([log.column(name).numbers() for name in names])
    for name in compress(names, np.isnan(values).all(axis=1)):
        raise ValueError(f"the column {name!r} is empty, or too short; fill it in, or give its role to another or none")

    clock = log.column(time)
    times = read_times(clock)
    agents, numbers, runs = arrange(log, times, values)
    for (channel, name), run in product(enumerate(outputs), runs):  # before interpolation, which would blur the jumps
        place = f"{name} in {run.name}"
        desired = values[channel - len(outputs), run.rows] if reference else None
        if (turns := whole_turns(place, values[channel, run.rows], desired)) is not None:
            values[channel, run.rows] -= turns
            log.notes["Unwrapped, since the error jumps by whole turns"].append(place)

    moments, grid = even_grid(log, runs, times, values)
    measured, applied, desired = np.split(np.moveaxis(grid, 0, -1), np.cumsum([len(outputs), len(inputs)]), axis=-1)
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
        time_name=clock.heading.lstrip("#% "),
        separator=log.parts[0].layout.separator or ",",
        decimal=clock.decimal,
        measured=measured,
        reference=desired if reference else None,
        time_unit=clock.unit,
        notes=sentences(log.notes),
    )
    return screen(trials)
