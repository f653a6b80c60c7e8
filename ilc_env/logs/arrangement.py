"""Sorts the rows of a log into runs: one machine's rows of one trial, in the order of their times."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from ilc_env.logs.log import Log

TRIAL_NUMBER = re.compile(r"[^\d.,-]*(?:\w-)?(\d+)(?:[.,]0*)?")
ZIGZAG = 10  # times the mean square of a signal's ordinary steps


class Run(NamedTuple):
    """A run's place among the machines and the trials, its name for a message, and its rows of the log."""

    agent: int
    trial: int
    name: str
    rows: np.ndarray


def arrange(log: Log, times: np.ndarray, values: np.ndarray) -> tuple[list[str], list[int], list[Run]]:
    """Return the machines, the trials' numbers and the runs. Repeated rows of `values` `(column, row)` are merged."""
    trial, numbers = _trials(log)
    agent, agents = _agents(log, trial, times)
    if len(agent) > len(agents) * len(numbers):
        log.refuse(np.bincount(agent)[agent] == 1, "no other row names this machine; remove any row of totals")

    run = agent * len(numbers) + trial
    order = _in_order(log, run, times, values)
    runs = []
    for rows in np.split(order, np.flatnonzero(np.diff(run[order])) + 1):
        machine, place = divmod(run.item(rows[0]), len(numbers))
        runs.append(Run(machine, place, f"trial {numbers[place]} of {agents[machine]}", rows))

    machines = [run.agent for run in runs]
    n_own = max(np.bincount(machines))
    if 2 * n_own < len(numbers):  # arrays by trial would be mostly empty
        log.notes["They share one count of trials, so each one's are numbered anew from 1"] = agents
        runs = [run._replace(trial=index - machines.index(run.agent)) for index, run in enumerate(runs)]
        numbers = list(range(1, n_own + 1))
    return agents, numbers, runs


def _in_order(log: Log, run: np.ndarray, times: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the rows by run and time. Rows of one moment are one sample if all agree, and else came in a batch."""
    moments = run + 1j * times  # complex numbers sort by one part and then the other, and fast if already in order
    order = moments.argsort(kind="stable")
    tied = np.diff(moments[order]) == 0
    if not tied.any():
        return order

    firsts = np.r_[True, ~tied]
    rows = pd.DataFrame(values.T[order])
    merged = rows.groupby(firsts.cumsum()).first()
    squares = np.nan_to_num(rows.diff()[1:]) ** 2
    clashes = tied & squares.any(axis=1)
    if not clashes.any():
        values[:, order[firsts]] = merged.T
        return order[firsts]

    # The rows of a batch follow each other in the file, and lie on one curve. Those of two runs or two axes do not.
    two_curves = any(squares[tied].mean(axis=0) > ZIGZAG * merged.diff().pow(2).mean())
    in_file = run.argsort(kind="stable").argsort()
    clashes &= two_curves | (np.diff(in_file[order]) != 1)
    log.refuse(
        order[1:][clashes],
        "an earlier row has the same agent, trial and time, but other values; "
        "remove one, or name the column that tells them apart with --agent or --trial",
    )
    return order


def _trials(log: Log) -> tuple[np.ndarray, list[int]]:
    """Return the index of each row's trial, and the trials' numbers."""
    codes, labels = log.labels("trial")
    numbers = np.array([int(match[1]) if match else -1 for match in map(TRIAL_NUMBER.fullmatch, labels)])
    log.refuse((numbers < 0)[codes], "the trial is not a whole number; number each machine's trials in order")
    numbers, index = np.unique(numbers, return_inverse=True)
    return index[codes], numbers.tolist()


def _agents(log: Log, trial: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Return the index of each row's machine, and the machines' names."""
    codes, names = log.labels("agent")
    folded = [name.casefold().rstrip(".") for name in names]

    def n_moments(spellings: list[str]) -> int:
        return len({*zip(np.take(spellings, codes), trial, times, strict=True)})

    # Press1 and press1 are one machine, unless both logged the same moment.
    if len({*folded}) < len({*names}) and n_moments(folded) == n_moments(names):
        names = [names[folded.index(plain)] for plain in folded]
    agents = sorted({*names}, key=_natural_order)
    return pd.Index(agents).get_indexer(names)[codes], agents


def _natural_order(name: str) -> tuple[str, str]:
    """Sort 'press 2' before 'press 10'."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(30), name.casefold()), name
