"""An analysis in plain words, for the terminal and the report alike."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import get_args

import numpy as np
import pandas as pd

from cooplab.fleet.analysis import FleetAnalysis
from cooplab.fleet.pooling import verdict
from cooplab.fleet.progress import LearningState
from ilc_env import Trials

MAX_NAMES = 10
MAX_ROWS = 24
MUCH = 0.2  # of an input's samples
STATES = get_args(LearningState)  # the worst first


def for_terminal(analysis: FleetAnalysis) -> str:
    """Return the whole summary, which opens with how learning is going."""
    table = progress_table(analysis)
    if len(table) > MAX_ROWS:
        worst_first = _ranks(analysis).argsort(axis=None, kind="stable")
        table = table.iloc[worst_first[:MAX_ROWS]]
    cells = table.map(lambda cell: _printable(cell) if isinstance(cell, str) else f"{cell:.3g}".replace("nan", "-"))
    rows = [list(table.columns), *cells.to_numpy().tolist()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    if len(table) < len(analysis.progress):
        lines.append(f"... and {len(analysis.progress) - len(table)} more in the report")
    return "\n".join([headline(analysis), "", *lines, "", *cautions(analysis), *findings(analysis)])


def headline(analysis: FleetAnalysis) -> str:
    """Return one sentence that counts the machines by the state of their worst output."""
    worst = _ranks(analysis).min(axis=1)
    states = ", ".join(f"{count} {STATES[rank]}" for rank, count in enumerate(np.bincount(worst)) if count)
    return f"Of {len(worst)} machine(s): {states}. Errors are RMS, and include the noise."


def progress_table(analysis: FleetAnalysis) -> pd.DataFrame:
    """Return each machine's first, best, last and predicted error beside the noise, and its state."""
    table = pd.DataFrame(analysis.progress)
    return table.drop(columns="output") if len(analysis.trials.output_names) == 1 else table


def findings(analysis: FleetAnalysis) -> list[str]:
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
    verdicts = [
        f"{name}: {verdict(analysis.held_out, analysis.learned, output)}"
        for output, name in enumerate(trials.output_names)
    ]
    return [read, *verdicts]


def cautions(analysis: FleetAnalysis) -> list[str]:
    """Return the inputs that were held back, the new tasks, and all that was left out."""
    trials = analysis.trials
    learned = analysis.learned
    new_tasks = np.argwhere((trials.tasks == 0) & (np.diff(trials.tasks, prepend=0) > 0))
    unlike = [trials.agents[agent] for agent in learned.team.flagged_agents]
    limited = [
        f"{trials.agents[agent]} ({share:.0%} of samples)"
        for agent, share in enumerate(analysis.binding.get("input_limits", ()))
        if share > MUCH and agent not in analysis.holds
    ]
    return [
        *_held_back(analysis),
        *_naming(
            _runs(trials, new_tasks, "from trial"),
            "The reference changed, so this is a new task: {}. "
            "The error is learned anew, and what is known of the machines is kept.",
        ),
        *trials.notes,
        *_naming(_runs(trials, np.argwhere(learned.runaway)), "Left out as runaway trials: {}."),
        *_naming(unlike, "Unlike the rest of the fleet, and not pooled: {}. Check before the next run."),
        *_naming(_runs(trials, learned.restarts.items(), "from trial"), "Changed for good, and learned anew: {}."),
        *_naming(
            limited,
            "Much of the next input sits on a limit: {}. "
            "Before you send it, check the limits, and that the model has the log's units.",
        ),
    ]


def logged_runs(trials: Trials) -> np.ndarray:
    """Return how many trials each machine logged, faulty ones included."""
    return np.sum(~np.isnan(trials.readings).all(axis=(2, 3)), axis=1)


def _ranks(analysis: FleetAnalysis) -> np.ndarray:
    """Return the index of each state in `STATES`, `(agent, output)`."""
    return np.reshape([STATES.index(row.state) for row in analysis.progress], (analysis.fleet.n_agents, -1))


def _held_back(analysis: FleetAnalysis) -> list[str]:
    """Return which machines get their best trial's input again, and why."""
    runs = defaultdict(list)
    for agent, hold in analysis.holds.items():
        runs[hold.reason].append((agent, hold.trial))
    lines = [
        f"The best trial's input again for {_listed(_runs(analysis.trials, held))}: {reason}"
        for reason, held in runs.items()
    ]
    if len(lines) > MAX_NAMES:
        lines[MAX_NAMES:] = [f"In all, {len(analysis.holds)} machines get it again; the report gives each reason."]
    return lines


def _runs(trials: Trials, runs: Iterable[Sequence[int]], word: str = "trial") -> Iterator[str]:
    return (f"{trials.agents[agent]} ({word} {trials.numbers[trial]})" for agent, trial in runs)


def _naming(names: Iterable[str], sentence: str) -> list[str]:
    """Return the sentence with these names in it, or nothing if there are none."""
    listed = _listed(names)
    return [sentence.format(listed)] if listed else []


def _listed(names: Iterable[str]) -> str:
    names = list(names)
    shown = ", ".join(map(_printable, names[:MAX_NAMES]))
    return f"{shown} and {len(names) - MAX_NAMES} more" if len(names) > MAX_NAMES else shown


def _printable(name: str) -> str:
    return name if name.isprintable() else repr(name)
