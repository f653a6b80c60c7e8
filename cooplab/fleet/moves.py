"""The moves in a log, and the next one from a file."""

from pathlib import Path

import numpy as np

from ilc_env import Trials
from ilc_env.logs.plain_tables import read_numbers
from ilc_env.statistics import filled, median
from learners.ilc.adaptive.gaps import bridged


def read_move(path: Path, trials: Trials) -> np.ndarray:
    """Return the reference `(time, output)` in a table that has the log's headings for it."""
    [*headings], numbers = read_numbers(path)
    names = trials.reference_names
    if not {*names} <= {*headings} or len(numbers) != len(trials.time):
        raise ValueError(
            f"{path} has the columns {headings} and {len(numbers)} rows; "
            f"like the log, it needs {names} and {len(trials.time)} rows"
        )
    if trials.time_name in headings:
        time, logged = (clock - clock[0] for clock in (numbers[:, headings.index(trials.time_name)], trials.time))
        if not np.allclose(time, logged, rtol=0.01, atol=logged[-1] / len(logged)):
            raise ValueError(f"{path}: {trials.time_name!r} must rise evenly by {logged[-1]:g} in all, as in the log")
    return numbers[:, list(map(headings.index, names))]


def references(task: Trials) -> np.ndarray | None:
    """Return what each machine followed in one task, `(agent, time, output)`, with any gaps filled."""
    if task.reference is None or not task.ran.any():
        return None
    own = median(np.where(task.ran[..., None, None], task.reference, np.nan), axis=1)
    followed = filled(own, median(own)).mT
    rows = np.concatenate(followed)
    return bridged(rows, rows).reshape(followed.shape).mT
