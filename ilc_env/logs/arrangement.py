"""Sorts the rows of a log into runs: one machine's rows of one trial, in the order of their times."""

import re
from typing import NamedTuple
from unicodedata import normalize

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
    n_rows = np.bincount(agent)
    if n_rows.max() > len(numbers):
        log.refuse(n_rows[agent] == 1, "no other row names this machine; remove a row of totals, or correct it")

    run = agent * len(numbers) + trial
    order = _in_order(log, run, times, values)
    runs = []
    for rows in np.split(order, np.flatnonzero(np.diff(run[order])) + 1):
        machine, place = agent[rows[0]], trial[rows[0]]
        runs.append(Run(machine, place, f"trial {numbers[place]} of {agents[machine]}", rows))

    counts = np.bincount([run.agent for run in runs])
    if 2 * counts.max() < len(numbers):  # arrays by trial would be mostly empty
        log.notes.append("The machines share one count of trials, so each one's trials are numbered anew from 1.")
        firsts = counts.cumsum() - counts
        runs = [run._replace(trial=index - firsts[run.agent]) for index, run in enumerate(runs)]
        numbers = list(range(1, counts.max() + 1))
    return agents, numbers, runs


def _in_order(log: Log, run: np.ndarray, times: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the rows by run and time. Rows of one moment are one sample if all agree, and else came in a batch."""
    by_run = run.argsort(kind="stable")
    within_run = np.diff(run[by_run]) == 0
    if not np.any(within_run & (np.diff(times[by_run]) <= 0)):
        return by_run

    by_time = np.lexsort((times[by_run], run[by_run]))
    order = by_run[by_time]
    tied = within_run & (np.diff(times[order]) == 0)
    firsts = np.r_[True, ~tied]
    moment = firsts.cumsum() - 1
    merged = pd.DataFrame(values.T[order]).groupby(moment).first()
    squares = np.nan_to_num(values.T[order] - merged.to_numpy()[moment])[1:] ** 2
    if not squares.any():
        values[:, order[firsts]] = merged.T
        return order[firsts]

    # The rows of a batch follow each other in the file, and lie on one curve. Those of two runs or two axes do not.
    ordinary = merged.diff().pow(2).mean().to_numpy()
    two_curves = np.any(squares[tied].mean(axis=0) > ZIGZAG * ordinary)
    clashes = np.flatnonzero(squares.any(axis=1) & (two_curves | (np.diff(by_time) != 1)))
    if len(clashes):
        first, second = map(log.where, order[clashes[0] :][:2])
        raise ValueError(
            f"{first}: it has the same agent, trial and time as {second}, but other values; "
            "remove one, or name the column that tells them apart with --agent or --trial"
        )
    return order


def _trials(log: Log) -> tuple[np.ndarray, list[int]]:
    """Return the index of each row's trial, and the trials' numbers."""
    codes, labels = log.labels("trial")
    matches = [TRIAL_NUMBER.fullmatch(label) for label in labels]
    unmatched = np.array([match is None for match in matches])
    log.refuse(unmatched[codes], "the trial is not a whole number; number each machine's trials in order")
    numbers, index = np.unique([int(match[1]) for match in matches if match], return_inverse=True)
    return index[codes], numbers.tolist()


def _agents(log: Log, trial: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Return the index of each row's machine, and the machines' names."""
    codes, names = log.labels("agent")
    # Press1 and press1 are one machine, under its commonest spelling, unless both logged the same moment.
    folded = np.array([normalize("NFKC", name).casefold().rstrip(".") for name in names])
    if len({*folded}) < len(folded):
        moments = pd.DataFrame({"agent": codes, "trial": trial, "time": times}).drop_duplicates()
        moments["agent"] = folded[moments["agent"]]
        distinct = {*moments["agent"][moments.duplicated()]}
        commonest = {folded[code]: names[code] for code in np.bincount(codes).argsort()}
        names = [name if plain in distinct else commonest[plain] for name, plain in zip(names, folded, strict=True)]
    agents = sorted({*names}, key=_natural_order)
    return pd.Index(agents).get_indexer(names)[codes], agents


def _natural_order(name: str) -> tuple[str, str]:
    """Sort 'press 2' before 'press 10'."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(30), name.casefold()), name
