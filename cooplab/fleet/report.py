"""The report on a fleet's logs."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from cooplab.fleet.analysis import Analysis
from cooplab.fleet.wording import findings, refusals, runs_by_machine, warnings
from cooplab.reporting.page import COLOURS, Section, literal, new_axes
from ilc_env import Trials
from ilc_env.roles import ERROR
from ilc_env.variances import mean

MAX_CURVES, MAX_CHANNELS = 40, 8
MAX_NAMED, MAX_LABEL = 6, 24  # machines with a colour of their own, and letters of a name in a legend


def sections(analysis: Analysis, input_files: dict[int, str]) -> list[Section]:
    """Return the report's parts. `input_files` names the file of each machine that has one."""
    trials, team, fleet = analysis.trials, analysis.team, analysis.fleet
    problems = refusals(analysis) + warnings(analysis)
    errors = {f"held-out RMS, {name}": np.sqrt(mean(x, axis=0)) for name, x in analysis.held_out.items() if len(x)}
    fitted = {
        "repeating error, RMS": np.sqrt(fleet.disturbance_variance),
        "noise, RMS": np.sqrt(fleet.measurement_variance),
        "drift between trials, RMS": np.sqrt(fleet.drift_variance),
        "similarity": team.similarity,
        "correlation of successive samples, repeating error": fleet.disturbance_correlation,
        "correlation of successive samples, noise": fleet.noise_correlation,
    }
    summary = pd.DataFrame(fitted | errors, index=trials.output_names).T.rename_axis("").reset_index()
    parts = [Section("Summary", findings(analysis), problems, [summary])]

    shape = trials.outputs[:, 0].shape
    estimate, deviation, common = team.estimate.reshape(shape), team.uncertainty.reshape(shape), team.state["common"]
    for channel, name in enumerate(trials.output_names[:MAX_CHANNELS]):
        curves = _curves(
            trials, range(shape[0]), estimate[..., channel], _error_label(name), common[channel :: shape[2]]
        )
        figures = [
            (curves, "The error that each machine would repeat with no learned input."),
            (_history(analysis, channel), "The logged error of each trial, noise included."),
        ]
        parts.append(Section(f"Output {name}", figures=figures))
    if analysis.next_inputs is not None and input_files:
        inputs = np.moveaxis(analysis.next_inputs, -1, 0)[:MAX_CHANNELS]
        caption = "Each file holds the whole input: it replaces the last one, and is not added to it."
        pairs = zip(inputs, input_names(analysis), strict=False)
        figures = [(_curves(trials, list(input_files), x, literal(name)), caption) for x, name in pairs]
        parts.append(Section("Next inputs", figures=figures))

    machines = {"machine": trials.agents, "trials": runs_by_machine(analysis)}
    machines["left out"] = np.bincount([agent for agent, _ in team.flagged_trials], minlength=shape[0])
    machines["pooled"] = np.where(np.isin(range(shape[0]), team.flagged_agents) | analysis.refused, "no", "yes")
    if input_files:
        machines["next input"] = [input_files.get(agent, "none") for agent in range(shape[0])]
    # A row for each output keeps the table narrow, whatever the outputs' number and names.
    sizes = pd.MultiIndex.from_product([trials.agents, trials.output_names], names=["machine", "output"]).to_frame()
    for label, values in (("estimate", estimate), ("uncertainty", deviation)):
        sizes[f"{label}, RMS"] = np.sqrt(np.mean(values**2, axis=1)).ravel()
    return [*parts, Section("Machines", tables=[pd.DataFrame(machines), sizes])]


def input_names(analysis: Analysis) -> list[str]:
    """Return the log's names for the plant's inputs, or plain ones."""
    count, logged = analysis.fleet.briefing.n_inputs, analysis.trials.input_names
    return logged if len(logged) == count else ["input"] if count == 1 else [f"input_{k + 1}" for k in range(count)]


def _error_label(output: str) -> str:
    return literal(output if ERROR.search(output.casefold()) else f"error in {output}")


def _plot_machines(axes: Axes, trials: Trials, agents: Sequence[int], x: ArrayLike, y: np.ndarray, marker: str) -> None:
    """Draw the rows of `y` that `agents` picks. In a small fleet each machine has its name, and always one colour."""
    if len(trials.agents) <= MAX_NAMED:
        for agent in agents:
            name = trials.agents[agent]
            label = name if len(name) <= MAX_LABEL else f"{name[: MAX_LABEL // 2]}…{name[1 - MAX_LABEL // 2 :]}"
            axes.plot(x, y[agent], marker=marker, color=COLOURS[agent], linewidth=1.2, label=literal(label))
    else:
        lines = axes.plot(x, y[agents[:MAX_CURVES]].T, marker=marker, color=COLOURS[0], alpha=0.4, linewidth=0.8)
        lines[0].set_label("machines" if len(agents) <= MAX_CURVES else f"the first {MAX_CURVES} machines")


def _curves(
    trials: Trials, agents: Sequence[int], signals: np.ndarray, label: str, common: np.ndarray | None = None
) -> Figure:
    figure, axes = new_axes(literal(trials.time_name), label)
    marker = "o" if len(trials.time) == 1 else ""
    _plot_machines(axes, trials, agents, trials.time, signals, marker)
    if common is not None:
        axes.plot(trials.time, common, "k--", marker=marker, linewidth=1.2, label="their common part")
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    return figure


def _history(analysis: Analysis, channel: int) -> Figure:
    trials = analysis.trials
    figure, axes = new_axes("trial", f"{_error_label(trials.output_names[channel])}, RMS")
    errors = np.sqrt(mean(trials.outputs[..., channel] ** 2, axis=2))
    _plot_machines(axes, trials, range(len(errors)), trials.numbers, errors, ".")
    if analysis.team.flagged_trials:
        agent, trial = np.transpose(analysis.team.flagged_trials)
        axes.plot(np.take(trials.numbers, trial), errors[agent, trial], "kx", label="left out")
    if np.nanmax(errors) > 20 * np.nanmin(errors) > 0:
        axes.set_yscale("log")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    return figure
