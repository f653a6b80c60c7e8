"""An analysis in plain words, for the terminal and the report alike."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import get_args

import numpy as np
import pandas as pd

from cooplab.fleet.analysis import Analysis
from cooplab.fleet.pooling import verdict
from cooplab.fleet.progress import State
from ilc_env import Trials
from ilc_env.logs.dead_sensors import constant_readings

MAX_NAMES, MAX_ROWS = 10, 24
MUCH = 0.2  # of an input's samples
STATES = get_args(State)  # the worst first


def for_terminal(analysis: Analysis) -> str:
    """Return the whole summary, which opens with how learning is going."""
    table = progress_table(analysis)
    if len(table) > MAX_ROWS:
        worst_first = np.argsort([STATES.index(row.state) for row in analysis.progress], kind="stable")
        table = table.iloc[worst_first[:MAX_ROWS]]
    cells = table.map(lambda cell: _printable(cell) if isinstance(cell, str) else f"{cell:.3g}".replace("nan", "-"))
    rows = [list(table.columns), *cells.to_numpy().tolist()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    if len(table) < len(analysis.progress):
        lines.append(f"... and {len(analysis.progress) - len(table)} more in the report")
    return "\n".join([headline(analysis), "", *lines, "", *warnings(analysis), *findings(analysis)])


def headline(analysis: Analysis) -> str:
    """Return one sentence that counts the machines by the state of their worst output."""
    worst = {row.machine: row.state for row in sorted(analysis.progress, key=lambda row: -STATES.index(row.state))}
    counts = Counter(worst.values())
    states = ", ".join(f"{counts[state]} {state}" for state in STATES if counts[state])
    return f"Of {len(worst)} machine(s): {states}. Errors are RMS, and include the noise."


def progress_table(analysis: Analysis) -> pd.DataFrame:
    """Return each machine's first, best, last and predicted error beside the noise, and its state."""
    table = pd.DataFrame(analysis.progress)
    table["state"] = [f"{row.state} on {row.cause}" if row.cause else row.state for row in analysis.progress]
    return table.drop(columns=["cause", "output"] if len(analysis.trials.output_names) == 1 else "cause")


def findings(analysis: Analysis) -> list[str]:
    """Return what was read, and whether pooling helps with each output."""
    trials = analysis.trials
    inputs = _listed(trials.input_names) or "none logged, so taken as zero"
    reference = _listed(trials.reference_names) or "none, so the outputs are taken as errors"
    unused = f" Not used: {_listed(trials.unused_names)}." if trials.unused_names else ""
    read = (
        f"Read {logged_runs(trials).sum()} trials of {len(trials.agents)} machine(s), with {len(trials.time)} samples "
        f"each. Outputs: {_listed(trials.output_names)}. Reference: {reference}. Inputs: {inputs}.{unused}"
    )
    if any(hold.misfit for hold in analysis.holds.values()):
        return [read, "The model does not fit the logs, so the estimates cannot be trusted."]
    if len(trials.agents) == 1:
        return [read, "With one machine there is nothing to pool."]
    evidence = analysis.held_out, analysis.fleet, analysis.learned
    return [read, *(f"{name}: {verdict(*evidence, output)}" for output, name in enumerate(trials.output_names))]


def warnings(analysis: Analysis) -> list[str]:
    """Return the inputs that were held back, the new tasks, and all that was left out."""
    trials, learned = analysis.trials, analysis.learned
    lines = hold_messages(analysis)
    began = (np.diff(trials.tasks, axis=1, prepend=trials.tasks[:, :1]) > 0) & (trials.tasks == 0)
    if began.any():
        lines.append(
            f"The reference changed, so this is a new task: {_runs(trials, began, 'from trial')}. "
            "The error is learned anew, and what is known of the machines is kept."
        )
    lines += _faults(trials)
    if learned.runaway.any():
        lines.append(f"Left out as runaway trials: {_runs(trials, learned.runaway, 'trial')}.")
    if unlike := [trials.agents[agent] for agent in learned.team.flagged_agents]:
        lines.append(f"Unlike the rest of the fleet, and not pooled: {_listed(unlike)}. Check before the next run.")
    if learned.restarted.any():
        lines.append(f"Changed for good, and learned anew: {_runs(trials, learned.restarted, 'from trial')}.")
    if analysis.next_inputs is not None:
        on_limits = learned.team.on_limits(analysis.next_inputs.reshape(len(trials.agents), -1))
        shares = on_limits.reshape(analysis.next_inputs.shape).mean(axis=1).max(axis=1)
        limited = [agent for agent in np.flatnonzero(shares > MUCH) if agent not in analysis.holds]
        if limited:
            names = (f"{trials.agents[agent]} ({shares[agent]:.0%} of samples)" for agent in limited)
            lines.append(
                f"Much of the next input sits on a limit: {_listed(names)}. "
                "Before you send it, check the limits, and that the model has the log's units."
            )
    return lines


def hold_messages(analysis: Analysis) -> list[str]:
    """Return which machines get their best trial's input again, and why."""
    trials = analysis.trials
    names: dict[str, list[str]] = {}
    for agent, hold in analysis.holds.items():
        names.setdefault(hold.reason, []).append(f"{trials.agents[agent]} (trial {trials.numbers[hold.trial]})")
    lines = [f"The best trial's input again for {_listed(held)}: {reason}" for reason, held in names.items()]
    if len(lines) > MAX_NAMES:
        lines[MAX_NAMES:] = [f"In all, {len(analysis.holds)} machines get it again; the report gives each reason."]
    return lines


def logged_runs(trials: Trials) -> np.ndarray:
    """Return how many trials each machine logged, faulty ones included."""
    logged = trials.outputs if trials.measured is None else trials.measured
    return np.sum(~np.isnan(logged).all(axis=(2, 3)), axis=1)


def _faults(trials: Trials) -> Iterator[str]:
    def signal(agent: int, trial: int, output: int, moment: str = "") -> str:
        return f"{trials.output_names[output]} of {trials.agents[agent]} (trial {trials.numbers[trial]}{moment})"

    dead = trials.faults["dead sensor"].any(axis=2)
    if dead.any():
        names = (signal(*run) for run in np.argwhere(dead))
        yield f"Left out because they never move: {_listed(names)}. Check the sensor."
    constant = constant_readings(trials) & ~dead
    if constant.any():
        yield (
            "The sensor reads one value although the reference moves: "
            f"{_listed(signal(*run) for run in np.argwhere(constant))}. "
            "If the machine has feedback, check the sensor before you send any input."
        )
    for kind, words in {"glitch": "as glitches", "input glitch": "since a spike in the input did not show"}.items():
        if np.any(mask := trials.faults.get(kind, False)):
            onsets = np.argwhere(np.diff(mask, axis=2, prepend=False) & mask)
            names = (signal(agent, trial, output, f", time {trials.time[k]:g}") for agent, trial, k, output in onsets)
            yield f"Left out {words}: {_listed(names)}."
    if trials.measured is not None and trials.reference is not None:
        unaimed = np.isnan(trials.reference) & ~np.isnan(trials.measured) & ~trials.faults["glitch"]
        if unaimed.any():
            yield f"{unaimed.sum()} samples were not used, since their reference is empty. Fill it in on every row."
    if lost := np.sum(trials.faults.get("input gap", 0)):
        yield (
            f"{lost} samples were not used, since they follow an absent row or an empty input cell. "
            "If a cell is empty because no input was applied, write 0."
        )


def _runs(trials: Trials, mask: np.ndarray, word: str) -> str:
    return _listed(f"{trials.agents[agent]} ({word} {trials.numbers[trial]})" for agent, trial in np.argwhere(mask))


def _listed(names: Iterable[str]) -> str:
    names = iter(names)
    shown = ", ".join(map(_printable, islice(names, MAX_NAMES)))
    more = sum(1 for _ in names)
    return f"{shown} and {more} more" if more else shown


def _printable(name: str) -> str:
    return name if name.isprintable() else repr(name)
