"""From log files to `Trials`."""

from collections.abc import Sequence
from os import PathLike

import numpy as np

from ilc_env.logs.arrangement import arrange
from ilc_env.logs.headings import key
from ilc_env.logs.log import Log
from ilc_env.logs.roles import assign_roles
from ilc_env.screening.screen import screen
from ilc_env.trials import Trials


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
        The headings of these columns, in any letter case and with or without a unit in brackets.
    outputs
        The columns of errors or of measurements. By default, every column of numbers that has no other role.
    inputs
        The columns of applied inputs. By default, those with the word u, ff, input or feedforward.
    reference
        A column to subtract from each output, or ``[]`` for none. By default, those with the word ref, reference,
        desired, setpoint, target or goal.

    Returns
    -------
    Trials
        Signals `(agent, trial, time, channel)`, as `screen` leaves them.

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
    values = [log.numbers(name) for name in outputs + inputs + reference]
    if all(np.isnan(column).all() for column in values[: len(outputs)]):
        raise ValueError(f"{path} has no measurements in {outputs}")

    guides = slice(-len(reference), None)  # the references or, without any, all columns
    agents, numbers, moments, grid = arrange(log, values, guides)
    measured, applied, desired = np.split(np.moveaxis(grid, 0, -1), np.cumsum([len(outputs), len(inputs)]), axis=-1)
    clock = log.clocks[0]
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
        separator=clock.separator,
        decimal=clock.decimal,
        measured=measured,
        reference=desired if reference else None,
        time_unit=log.units.get(keys["time"], ""),
    )
    return screen(trials)
