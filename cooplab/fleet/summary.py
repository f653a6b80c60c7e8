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
from ilc_env.screening.dead_sensors import constant_readings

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
        *_faults(trials),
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


def _faults(trials: Trials) -> Iterator[str]:
    def sensors(mask: np.ndarray) -> Iterator[str]:
        """Name the places in a mask `(agent, trial, output)`, or in one with time as its third axis."""
        for agent, trial, *sample, output in np.argwhere(mask):
            moment = f", time {trials.time[sample[0]]:g}" if sample else ""
            yield f"{trials.output_names[output]} of {trials.agents[agent]} (trial {trials.numbers[trial]}{moment})"

    dead = np.any(trials.faults["dead sensor"], axis=2)
    yield from _naming(sensors(dead), "Left out because they never move: {}. Check the sensor.")
    yield from _naming(
        sensors(constant_readings(trials) & ~dead),
        "The sensor reads one value although the reference moves: {}. "
        "If the machine has feedback, check the sensor before you send any input.",
    )
    for kind, words in {"glitch": "as glitches", "input glitch": "since a spike in the input did not show"}.items():
        if np.any(mask := trials.faults.get(kind, False)):
            onsets = np.diff(mask, axis=2, prepend=False) & mask
            yield f"Left out {words}: {_listed(sensors(onsets))}."
    if trials.reference is not None:
        unaimed = np.isnan(trials.reference) & ~np.isnan(trials.readings) & ~trials.faults["glitch"]
        if unaimed.any():
            yield f"{unaimed.sum()} samples were not used, since their reference is empty. Fill it in on every row."
    if lost := np.count_nonzero(trials.faults.get("input gap", 0)):
        yield (
            f"{lost} samples were not used, since they follow an absent row or an empty input cell. "
            "If a cell is empty because no input was applied, write 0."
        )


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
