"""The picture that the environment renders."""

from collections.abc import Sequence

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

BLUE = "#0072B2"
ORANGE = "#D55E00"
SIZE = (9.6, 4.0)
MAX_AGENTS = 50
MAX_CHANNELS = 4


def as_array(deviations: np.ndarray, errors: Sequence[float]) -> np.ndarray:
    """Return the picture as bytes `(height, width, 3)`."""
    canvas = FigureCanvasAgg(_draw(Figure(SIZE, dpi=100, layout="constrained"), deviations, errors))
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3].copy()


def show(deviations: np.ndarray, errors: Sequence[float], window: Figure | None, seconds: float) -> Figure:
    """Show the picture in `window`, or in a new one, and return the window."""
    from matplotlib import pyplot

    window = _draw(window or pyplot.figure(figsize=SIZE, layout="constrained"), deviations, errors)
    if window.canvas.required_interactive_framework:
        pyplot.pause(seconds)
    return window


def _draw(figure: Figure, deviations: np.ndarray, errors: Sequence[float]) -> Figure:
    """Draw `deviations` `(agents, time, channels)` beside the root mean square error of each trial."""
    figure.clear()
    n_agents, horizon, n_channels = deviations.shape
    channels = range(min(n_channels, MAX_CHANNELS))
    panels = figure.subplot_mosaic([[str(channel), "curve"] for channel in channels], width_ratios=[3, 2])
    for channel in channels:
        axes = panels[str(channel)]
        values = deviations[..., channel]
        axes.axhline(0, color="0.3", linewidth=0.8)
        if horizon == 1:
            axes.bar(range(min(n_agents, MAX_AGENTS)), values[:MAX_AGENTS, 0], color=BLUE)
        else:
            axes.plot(values[:MAX_AGENTS].T, color=BLUE, alpha=0.35, linewidth=0.9)[0].set_label("agents")
            axes.plot(values.mean(axis=0), color=ORANGE, linewidth=1.6, label="their mean")
        axes.set_ylabel("measured − desired" if n_channels == 1 else f"output {channel}")
    axes.set_xlabel("agent" if horizon == 1 else "sample")
    panels["0"].set_title(f"True deviation in trial {len(errors)}" if errors else "Before the first trial", loc="left")
    if horizon > 1:
        panels["0"].legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, borderaxespad=0)
    curve = panels["curve"]
    curve.plot(range(1, len(errors) + 1), errors, "o-", color=BLUE, markersize=4)
    curve.set(xlabel="trial", xlim=(0, max(len(errors), 9) + 1))
    if errors and max(errors) > 10 * min(errors) > 0:
        curve.set_yscale("log")
    else:
        curve.set_ylim(0, 1.1 * max(errors, default=0) or 1)
    curve.set_title("Root mean square over the fleet", loc="left")
    for axes in panels.values():
        axes.spines[["top", "right"]].set_visible(False)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure
