"""The report on a fleet's logs."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cooplab.fleet.analysis import Analysis
from cooplab.fleet.wording import findings, runs_by_machine, sign_error, warnings
from cooplab.reporting.page import COLOURS, Section, literal, new_axes
from ilc_env.variances import mean

MAX_CURVES, MAX_CHANNELS = 40, 8


def sections(analysis: Analysis, input_files: dict[int, str]) -> list[Section]:
    """Return the report's parts. `input_files` names the file of each machine that has one."""
    trials, team, fleet = analysis.trials, analysis.team, analysis.fleet
    problems = warnings(analysis) + ([sign_error(analysis)] if analysis.opposite.any() else [])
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
        curves = _curves(trials.time, estimate[..., channel], name, common[channel :: shape[2]])
        figures = [
            (curves, "The error that each machine would repeat with no learned input."),
            (_history(analysis, channel), "The logged error of each trial, noise included."),
        ]
        parts.append(Section(f"Output {name}", figures=figures))
    if analysis.next_inputs is not None and input_files:
        inputs = np.moveaxis(analysis.next_inputs[list(input_files)], -1, 0)[:MAX_CHANNELS]
        caption = "Each file holds the whole input: it replaces the last one, and is not added to it."
        names = input_names(analysis)
        parts.append(
            Section(
                "Next inputs",
                figures=[(_curves(trials.time, x, name), caption) for x, name in zip(inputs, names, strict=False)],
            )
        )

    machines = {"machine": trials.agents, "trials": runs_by_machine(analysis)}
    machines["left out"] = np.bincount([agent for agent, _ in team.flagged_trials], minlength=shape[0])
    machines["pooled"] = np.where(np.isin(range(shape[0]), team.flagged_agents) | analysis.opposite, "no", "yes")
    for label, values in (("estimate", estimate), ("uncertainty", deviation)):
        sizes = np.sqrt(np.mean(values**2, axis=1)).T
        machines |= {f"{name} {label}, RMS": size for name, size in zip(trials.output_names, sizes, strict=True)}
    if input_files:
        machines["next input"] = [input_files.get(agent, "none") for agent in range(shape[0])]
    return [*parts, Section("Machines", tables=[pd.DataFrame(machines)])]


def input_names(analysis: Analysis) -> list[str]:
    """Return the log's names for the plant's inputs, or plain ones."""
    count, logged = analysis.fleet.briefing.n_inputs, analysis.trials.input_names
    return logged if len(logged) == count else ["input"] if count == 1 else [f"input_{k + 1}" for k in range(count)]


def _curves(time: np.ndarray, signals: np.ndarray, name: str, common: np.ndarray | None = None) -> Figure:
    figure, axes = new_axes("time", literal(name))
    marker = "o" if len(time) == 1 else ""
    lines = axes.plot(time, signals[:MAX_CURVES].T, marker=marker, color=COLOURS[0], alpha=0.4, linewidth=0.8)
    lines[0].set_label("machines" if len(signals) <= MAX_CURVES else f"the first {MAX_CURVES} machines")
    if common is not None:
        axes.plot(time, common, marker=marker, color=COLOURS[1], label="their common part")
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    return figure


def _history(analysis: Analysis, channel: int) -> Figure:
    trials = analysis.trials
    figure, axes = new_axes("trial", f"{literal(trials.output_names[channel])}, RMS")
    errors = np.sqrt(mean(trials.outputs[..., channel] ** 2, axis=2))
    lines = axes.plot(trials.numbers, errors[:MAX_CURVES].T, ".-", color=COLOURS[0], alpha=0.4, linewidth=0.8)
    lines[0].set_label("machines" if len(errors) <= MAX_CURVES else f"the first {MAX_CURVES} machines")
    if analysis.team.flagged_trials:
        agent, trial = np.transpose(analysis.team.flagged_trials)
        axes.plot(np.take(trials.numbers, trial), errors[agent, trial], "x", color=COLOURS[1], label="left out")
    if np.nanmax(errors) > 20 * np.nanmin(errors) > 0:
        axes.set_yscale("log")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    return figure
