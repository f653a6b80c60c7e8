"""The picture that the environment renders."""

from collections.abc import Sequence

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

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
    channels = [f"output {channel}" for channel in range(deviations.shape[2])][:MAX_CHANNELS]
    panels = figure.subplot_mosaic([[channel, "curve"] for channel in channels])
    marker = "o" if deviations.shape[1] == 1 else ""
    for channel, values in zip(channels, deviations.T, strict=False):
        axes = panels[channel]
        axes.plot(values[:, :MAX_AGENTS], color="lightsteelblue", marker=marker)
        axes.plot(values.mean(axis=1), color="black", marker=marker)
        axes.set(xlabel="sample", ylabel=channel)
    panels["output 0"].set_title(f"True deviations and their mean, after {len(errors)} trial(s)")
    panels["curve"].plot(range(1, len(errors) + 1), errors, "o-")
    panels["curve"].set(xlabel="trial", yscale="log" if any(errors) else "linear", title="RMS over the fleet")
    panels["curve"].locator_params("x", integer=True)
    return figure
