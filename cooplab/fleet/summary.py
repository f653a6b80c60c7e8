"""An analysis in plain words, for the terminal and the report alike."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from cooplab.fleet.analysis import FleetAnalysis
from cooplab.fleet.pooling import verdict
from ilc_env import Trials
from ilc_env.trials import MAX_NAMES, listed, printable
from learners.ilc.adaptive.verdicts import STATES

MAX_ROWS = 24


def for_terminal(analysis: FleetAnalysis) -> str:
    """Return the whole summary, which opens with how learning is going."""
    table = progress_table(analysis)
    if len(table) > MAX_ROWS:
        table = table.sort_values("state", key=lambda states: states.map(STATES.index), kind="stable")[:MAX_ROWS]
    cells = table.map(lambda cell: printable(cell) if isinstance(cell, str) else f"{cell:.3g}".replace("nan", "-"))
    rows = [list(table.columns), *cells.to_numpy().tolist()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    if len(table) < len(analysis.progress):
        lines.append(f"... and {len(analysis.progress) - len(table)} more in the report")
    return "\n".join([headline(analysis), "", *lines, "", *cautions(analysis), *findings(analysis)])


def headline(analysis: FleetAnalysis) -> str:
    """Return one sentence that counts the machines by their state."""
    counts = Counter(said.state for said in analysis.verdicts)
    states = ", ".join(f"{counts[state]} {state}" for state in STATES if counts[state])
    return f"Of {counts.total()} machine(s): {states}. Errors are RMS, and include the noise."


def progress_table(analysis: FleetAnalysis) -> pd.DataFrame:
    """Return each machine's first, best, last and predicted error beside the noise, and its state."""
    table = pd.DataFrame(analysis.progress)
    return table.drop(columns="output") if len(analysis.trials.output_names) == 1 else table


def findings(analysis: FleetAnalysis) -> list[str]:
    """Return what was read, and whether pooling helps with each output."""
    trials = analysis.trials
    inputs = listed(trials.input_names) or "none logged, so taken as zero"
    reference = listed(trials.reference_names) or "none, so the outputs are taken as errors"
    unused = f" Not used: {listed(trials.unused_names)}." if trials.unused_names else ""
    read = (
        f"Read {logged_runs(trials).sum()} trials of {len(trials.agents)} machine(s), with {len(trials.time)} samples "
        f"each. Outputs: {listed(trials.output_names)}. Reference: {reference}. Inputs: {inputs}.{unused}"
    )
    if any(verdict.state == "misfit" for verdict in analysis.verdicts):
        return [read, "The model does not fit the logs, so the estimates cannot be trusted."]
    if len(trials.agents) == 1:
        return [read]
    verdicts = [f"{name}: {verdict(analysis.learned, output)}" for output, name in enumerate(trials.output_names)]
    return [read, *verdicts]


def cautions(analysis: FleetAnalysis) -> list[str]:
    """Return why machines are not converging, the new tasks, and all that was left out."""
    trials = analysis.trials
    learned = analysis.learned
    new_tasks = np.argwhere((trials.tasks == 0) & (np.diff(trials.tasks, prepend=0) > 0))
    unlike = [trials.agents[agent] for agent in learned.team.flagged_agents]
    return [
        *_reasons(analysis),
        *_naming(
            _runs(trials, new_tasks, "from trial"),
            "The reference changed, so this is a new task: {}. "
            "The error is learned anew, and what is known of the machines is kept.",
        ),
        *_naming(analysis.starting, "Given feedforward for the new move, whose error is not predicted: {}."),
        *trials.notes,
        *_naming(_runs(trials, np.argwhere(learned.runaway)), "Left out as runaway trials: {}."),
        *_naming(unlike, "Unlike the rest of the fleet, and not pooled: {}. Check before the next run."),
        *_naming(_runs(trials, learned.restarts.items(), "from trial"), "Changed for good, and learned anew: {}."),
    ]


def logged_runs(trials: Trials) -> np.ndarray:
    """Return how many trials each machine logged, faulty ones included."""
    return np.sum(~np.isnan(trials.readings).all(axis=(2, 3)), axis=1)


def _reasons(analysis: FleetAnalysis) -> list[str]:
    """Return the team's reason for each verdict that calls for attention, with the machines that have it."""
    machines = defaultdict(list)
    for name, said in zip(analysis.trials.agents, analysis.verdicts, strict=True):
        if said.state not in ("converging", "at the noise"):
            machines[said].append(name)
    lines = [f"{state.capitalize()}: {listed(names)}. {reason}" for (state, reason), names in machines.items()]
    if len(lines) > MAX_NAMES:
        lines[MAX_NAMES:] = ["The report gives the reasons for the other machines."]
    return lines


def _runs(trials: Trials, runs: Iterable[Sequence[int]], word: str = "trial") -> Iterator[str]:
    return (f"{trials.agents[agent]} ({word} {trials.numbers[trial]})" for agent, trial in runs)


def _naming(names: Iterable[str], sentence: str) -> list[str]:
    """Return the sentence with these names in it, or nothing if there are none."""
    names = list(names)
    return [sentence.format(listed(names))] if names else []
