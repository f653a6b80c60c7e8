"""The figures of a fleet's report."""

import math

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy import fft

from cooplab.fleet.analysis import FleetAnalysis
from cooplab.reporting.canvas import COLOURS, literal, new_axes, thin_ticks
from ilc_env import Trials
from ilc_env.logs.roles import ERROR
from ilc_env.statistics import mean

MAX_CURVES = 40
MAX_SPECTRA = 6
MAX_POINTS = 1000  # of a curve
N_FREQUENCIES = 120
MAX_NAMED = 6  # machines with a colour of their own
MAX_LABEL = 24  # letters of a name in a legend


def error_label(output: str) -> str:
    """Return the label of an axis that shows this output's error."""
    return literal(output if ERROR.search(output.casefold()) else f"error in {output}")


def history(analysis: FleetAnalysis, output: int) -> Figure:
    """Plot each machine's RMS error by trial, against the noise."""
    trials = analysis.trials
    figure, axes = new_axes("trial", f"{error_label(trials.output_names[output])}, RMS")
    errors = np.sqrt(mean(trials.outputs[..., output] ** 2, axis=2))
    _plot_machines(axes, trials, np.array(trials.numbers), errors, ".")
    agent, trial = np.nonzero(analysis.learned.runaway)
    if len(agent):
        axes.plot(np.take(trials.numbers, trial), errors[agent, trial], "kx", label="left out")
    noise = np.sqrt(np.mean(analysis.learned.team.noise[:, output] ** 2))
    axes.axhline(noise, color="k", linestyle="--", linewidth=1.2, label="noise")
    if np.nanmax(errors) > 10 * noise > 0:
        axes.set_yscale("log")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return _with_legend(figure)


def spectrum(analysis: FleetAnalysis, output: int) -> Figure:
    """Plot the error's spectrum in some of the trials, averaged over the machines, against the noise's."""
    trials = analysis.trials
    period, label = _period(analysis)
    figure, axes = new_axes(label, f"{error_label(trials.output_names[output])}, spectrum")
    hertz = fft.rfftfreq(len(trials.time), period)
    bands = np.unique(np.geomspace(1, len(hertz) - 1, N_FREQUENCIES, endpoint=False).astype(int))
    widths = np.diff(bands, append=len(hertz))
    centres = np.add.reduceat(hertz, bands) / widths

    window = np.hanning(len(trials.time) + 2)[1:-1]
    ran = np.flatnonzero(~np.isnan(trials.outputs[..., output]).all(axis=(0, 2)))
    ordinals = np.geomspace(1, len(ran), MAX_SPECTRA).round().astype(int)
    shown = np.unique(ran[ordinals - 1])
    colours = colormaps["viridis"](np.linspace(0.85, 0, len(shown)))
    for trial, colour in zip(shown, colours, strict=True):
        errors = trials.outputs[:, trial, :, output]
        power = np.sum(np.abs(fft.rfft(np.nan_to_num(errors) * window)) ** 2, axis=0)
        power /= np.sum(~np.isnan(errors) @ window**2)
        level = np.sqrt(np.add.reduceat(power, bands) / widths)
        axes.plot(centres, level, color=colour, linewidth=1.2, label=f"trial {trials.numbers[trial]}")

    noise = analysis.learned.team.noise_spectrum[:, output].mean(axis=0)
    level = np.sqrt(np.interp(2 * period * len(noise) * centres, np.arange(len(noise)), noise))
    axes.plot(centres, level, "k--", linewidth=1.2, label="noise")
    axes.set(xscale="log", yscale="log")
    return _with_legend(figure)


def response(analysis: FleetAnalysis, output: int, inputs: list[str]) -> Figure:
    """Plot the measured gain from each input to an output, in a band as wide as its uncertainty."""
    plant = analysis.learned.team.briefing.plant
    assert plant and plant.measurement
    hertz, gains, deviations, _ = plant.measurement
    gains = abs(gains[:, output])
    margins = np.fmin(2 * deviations[:, output], 2 * gains.max())
    figure, axes = new_axes(_period(analysis)[1], f"gain to {literal(analysis.trials.output_names[output])}")
    for name, gain, margin in zip(inputs, gains.T, margins.T, strict=True):
        [line] = axes.loglog(hertz, gain, linewidth=1.2, label=f"from {literal(name)}")
        axes.fill_between(hertz, gain - margin, gain + margin, color=line.get_color(), alpha=0.2, linewidth=0)
    axes.set_ylim(bottom=np.min(gains, where=plant.measurement.known[:, output], initial=gains.max()) / 10)
    return _with_legend(figure)


def model_error(analysis: FleetAnalysis, output: int) -> Figure:
    """Plot by how much each machine's response is learned to differ from the model's."""
    period, label = _period(analysis)
    figure, axes = new_axes(label, "model error, |real / model − 1|")
    hertz = np.geomspace(1 / len(analysis.trials.time), 0.5, N_FREQUENCIES) / period
    sizes = np.linalg.norm(analysis.learned.team.model_error(hertz)[:, :, output], axis=-1)
    _plot_machines(axes, analysis.trials, hertz, sizes, "")
    margins = 2 * analysis.learned.team.model_uncertainty(hertz)[..., output]
    for line, size, margin in zip(axes.lines[:MAX_NAMED], sizes, margins, strict=False):
        axes.fill_between(hertz, size - margin, size + margin, color=line.get_color(), alpha=0.15, linewidth=0)
    axes.set(xscale="log", ylim=(0, max(1.2, 1.5 * sizes.max())))
    return _with_legend(figure)


def last_error(analysis: FleetAnalysis, output: int) -> Figure:
    """Plot each machine's last error against time, and mark the largest."""
    trials = analysis.trials
    errors = trials.outputs[_last_runs(trials)][..., output]
    figure, axes = _against_time(trials, errors, error_label(trials.output_names[output]))
    agent, sample = np.unravel_index(np.nan_to_num(np.abs(errors)).argmax(), errors.shape)
    peak, moment = errors[agent, sample], trials.time[sample]
    axes.plot(moment, peak, "ko", fillstyle="none", label=f"peak: {peak:.3g} at {moment:g}")
    return _with_legend(figure)


def next_input(analysis: FleetAnalysis, channel: int, label: str) -> Figure:
    """Plot each machine's next input over its last."""
    assert analysis.next_inputs is not None
    trials = analysis.trials
    figure, axes = _against_time(trials, analysis.next_inputs[..., channel], label)
    applied = trials.applied(analysis.next_inputs.shape[2])[_last_runs(trials)][..., channel]
    for line, last in zip(list(axes.lines), applied, strict=False):
        axes.plot(*_thinned(trials.time, last), ":", color=line.get_color(), alpha=line.get_alpha(), linewidth=1)
    return _with_legend(figure)


def estimates(analysis: FleetAnalysis, output: int) -> Figure:
    """Plot each machine's repeating error and, of several, their common part."""
    trials = analysis.trials
    team = analysis.learned.team
    samples = slice(output, None, len(trials.output_names))
    figure, axes = _against_time(trials, team.estimate[:, samples], error_label(trials.output_names[output]))
    if len(trials.agents) > 1:
        common = _thinned(trials.time, team.common[samples])
        axes.plot(*common, "k--", marker=axes.lines[0].get_marker(), linewidth=1.2, label="their common part")
    return _with_legend(figure)


def _last_runs(trials: Trials) -> tuple[np.ndarray, np.ndarray]:
    return np.arange(len(trials.agents)), -1 - trials.ran[:, ::-1].argmax(axis=1)


def _against_time(trials: Trials, signals: np.ndarray, label: str) -> tuple[Figure, Axes]:
    figure, axes = new_axes(literal(trials.time_name), label)
    _plot_machines(axes, trials, trials.time, signals, "o" * (len(trials.time) == 1))
    return figure, axes


def _period(analysis: FleetAnalysis) -> tuple[float, str]:
    plant = analysis.learned.team.briefing.plant
    return (plant.dt, "frequency (Hz)") if plant and plant.dt else (1.0, "frequency (cycles a sample)")


def _plot_machines(axes: Axes, trials: Trials, x: np.ndarray, rows: np.ndarray, marker: str) -> None:
    """Draw a row for each machine. In a small fleet each has its name, and always one colour."""
    for agent, row in enumerate(rows[:MAX_CURVES]):
        [line] = axes.plot(*_thinned(x, row), marker=marker, color=COLOURS[0], alpha=0.4, linewidth=0.8)
        if len(rows) <= MAX_NAMED:
            name = trials.agents[agent]
            label = name if len(name) <= MAX_LABEL else f"{name[: MAX_LABEL // 2]}…{name[1 - MAX_LABEL // 2 :]}"
            line.set(color=COLOURS[agent], alpha=1, linewidth=1.2, label=literal(label))
    if len(rows) > MAX_NAMED:
        line.set_label("machines" if len(rows) <= MAX_CURVES else f"the first {MAX_CURVES} machines")


def _thinned(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Keep the lowest and the highest value of each short stretch, which looks the same and draws much faster."""
    if len(x) <= MAX_POINTS:
        return x, y
    starts = np.linspace(0, len(x), MAX_POINTS // 2, endpoint=False).astype(int)
    extremes = np.column_stack([np.fmin.reduceat(y, starts), np.fmax.reduceat(y, starts)])
    return np.repeat(x[starts], 2), extremes.ravel()


def _with_legend(figure: Figure) -> Figure:
    _, labels = figure.axes[0].get_legend_handles_labels()
    columns = 3 if sum(sorted(map(len, labels))[-3:]) <= 2 * MAX_LABEL else 2
    figure.legend(loc="upper right", ncols=columns, frameon=False, fontsize="small")
    # With fixed margins a figure is drawn once. A layout engine would draw it twice, and measure it in between.
    figure.set_layout_engine(None)
    rows = math.ceil(len(labels) / columns)
    figure.subplots_adjust(left=0.19, right=0.96, bottom=0.14, top=0.93 - 0.05 * rows)
    thin_ticks(figure, span=20)
    return figure
