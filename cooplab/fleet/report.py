"""The report on a fleet's logs."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cooplab.fleet import figures, summary
from cooplab.fleet.analysis import FleetAnalysis
from cooplab.reporting.canvas import literal
from cooplab.reporting.page import Section

MAX_CHANNELS = 8
LEAST_FOR_SPECTRUM = 8  # samples


def sections(analysis: FleetAnalysis, input_files: list[str]) -> list[Section]:
    """Return the report's parts. `input_files` names each machine's file, if there are any."""
    trials = analysis.trials
    progress = summary.progress_table(analysis)
    parts = [Section("How learning is going", warnings=summary.cautions(analysis), tables=[progress])]
    for output, name in enumerate(trials.output_names[:MAX_CHANNELS]):
        parts.append(Section(f"Output {name}", figures=_output_figures(analysis, output)))
    if analysis.next_inputs is not None:
        caption = "The next input over the last, which is dotted. Each file holds the whole input, and is not added."
        channels = enumerate(input_names(analysis)[:MAX_CHANNELS])
        plots = [(figures.next_input(analysis, channel, literal(name)), caption) for channel, name in channels]
        parts.append(Section("Next inputs", figures=plots))
    parts.append(Section("The log", summary.findings(analysis)))
    parts.append(Section("Machines", tables=[_machines_table(analysis, input_files)]))
    return parts


def input_names(analysis: FleetAnalysis) -> list[str]:
    """Return the log's names for the plant's inputs, or plain ones."""
    assert analysis.next_inputs is not None
    count = analysis.next_inputs.shape[2]
    logged = analysis.trials.input_names
    if len(logged) == count:
        return logged
    return ["input"] if count == 1 else [f"input_{number + 1}" for number in range(count)]


def _output_figures(analysis: FleetAnalysis, output: int) -> list[tuple[Figure, str]]:
    trials = analysis.trials
    plots = [(figures.history(analysis, output), "The logged error of each trial.")]
    plots.append((figures.last_error(analysis, output), "The error in each machine's last trial."))
    if len(trials.time) >= LEAST_FOR_SPECTRUM:
        caption = "The error's spectrum by trial, over all machines. On this scale, white noise lies level at its RMS."
        plots.append((figures.spectrum(analysis, output), caption))
        plant = analysis.learned.team.briefing.plant
        if plant and plant.measurement:
            caption = "The response that was measured or identified, with two standard deviations."
            plots.append((figures.response(analysis, output, input_names(analysis)), caption))
        elif plant and trials.driven:
            caption = "The learned model error, with two standard deviations. Above 1, the model alone can diverge."
            plots.append((figures.model_error(analysis, output), caption))
    if not trials.driven:  # or the estimate is of a run with no input, which may be far from any that was made
        plots.append((figures.estimates(analysis, output), "Each machine's repeating error."))
    return plots


def _machines_table(analysis: FleetAnalysis, input_files: list[str]) -> pd.DataFrame:
    trials = analysis.trials
    learned = analysis.learned
    table = pd.DataFrame({"machine": trials.agents, "trials": summary.logged_runs(trials)})
    table["left out"] = learned.runaway.sum(axis=1)
    if len(table) > 1:
        table["pooled"] = np.where(table.index.isin(learned.team.flagged_agents), "no", "yes")
    if input_files:
        table["next input"] = input_files
    table[["state", "reason"]] = analysis.verdicts
    return table
