"""Gives each row of a log its machine, its trial and its sample."""

import re
from unicodedata import normalize

import numpy as np
import pandas as pd

from ilc_env.logs.alignment import align
from ilc_env.logs.clock import read_times, sample_numbers
from ilc_env.logs.log import Log

MAX_VALUES = 50_000_000
TRIAL_NUMBER = re.compile(r"[^\d.,-]*(?:\w-)?(\d+)(?:[.,]0*)?")


def arrange(log: Log, values: list[np.ndarray], guides: slice) -> tuple[list[str], list[int], np.ndarray, np.ndarray]:
    """Return the machines, the trials' numbers, the clock, and columns of `values` as `(column, agent, trial, time)`.

    The columns `guides` tell where a run starts if its clock does not.
    """
    times = read_times(log)
    trial, numbers = _trials(log)
    agent, agents = _agents(log, trial, times)
    n_rows = np.bincount(agent)
    if n_rows.max() > len(numbers):
        log.refuse(n_rows[agent] == 1, "no other row names this machine; remove a row of totals, or correct it")
    run = agent * len(numbers) + trial
    sample, clock, adrift = sample_numbers(log, times, run, len(numbers))

    shape = len(agents), len(numbers), len(clock), len(values)
    if np.prod(shape, dtype=float) > MAX_VALUES:
        raise ValueError(f"(agents, trials, samples, columns) = {shape} is past the limit of {MAX_VALUES:,} values")
    place = run * len(clock) + sample
    grid = np.full((len(values), *shape[:3]), np.nan)
    for column, signal in zip(values, grid.reshape(len(values), -1), strict=True):
        filled = ~np.isnan(column)
        signal[place[filled]] = column[filled]
        clash = filled & (signal[place] != column)
        if clash.any():
            twin = log.where(np.flatnonzero(place == place[clash.argmax()])[-1])
            log.refuse(clash, f"it has the same agent, trial and time as {twin}, but other values; remove one")
    horizon = align(grid.reshape(len(values), -1, len(clock)), adrift, guides) if len(adrift) else None
    return agents, numbers, clock[:horizon], grid[..., :horizon]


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
