"""The learners' scores as curves, from results alone."""

import itertools
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cooplab.messages import unknown
from cooplab.reporting.canvas import COLOURS, GREY, literal, new_axes, new_panels, with_legend
from cooplab.reporting.compare import interval
from cooplab.reporting.metrics import RETURNS, by_metric, in_words, rounding_of, unit_of
from cooplab.reporting.selection import (
    by_case,
    keeping,
    last_step,
    n_problems,
    owners_of,
    problems,
    size_of,
    swept,
)

MAX_LINES = 24  # in one panel
MAX_PANELS = 12
COST_LABELS = {"floats_sent": "numbers sent by an average agent", "bits_sent": "bits sent by an average agent"}

Style = dict[str, Any]  # keywords of Matplotlib's `plot`

BAND_STYLE: Style = {"alpha": 0.2, "linewidth": 0}
EXACT_STYLES: dict[str, Style] = {
    "predicted_error": {"linestyle": "", "marker": "o", "markersize": 3.5, "markerfacecolor": "white", "markevery": 2},
    "ode_error": {"linestyle": "--", "linewidth": 1},
}
EXACT_LABELS = {"predicted_error": "exact expectation", "ode_error": "ODE"}


def plot(
    results: xr.Dataset, metric: str | None = None, against: str = "step", *, ax: Axes | Sequence[Axes] | None = None
) -> Figure:
    """Draw each learner's mean score, with its 95% confidence band, and the exact curves where there are any.

    Parameters
    ----------
    results
        What `run` or `best` returned. Each swept problem gets a panel.
    metric
        By default the main one. Learners that evaluate and learners that control get panels of their own.
    against
        "step", "floats_sent", "bits_sent", or a swept key, against which the last scores are drawn.
    ax
        Your own axes to draw in, one for each panel. By default there is a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        A notebook shows it, and ``figure.savefig("errors.pdf")`` saves it.

    Examples
    --------
    >>> import cooplab, learners
    >>> from mamdp_env import problems
    >>> results = cooplab.run(problems.boyan_chain([[0, 1], [1, 0]]), learners.ConsensusTD(), steps=100, seeds=4)
    >>> plot(results, against="floats_sent").axes[0].get_xlabel()
    'numbers sent by an average agent'
    """
    xlabels = {"step": unit_of(results)} | {name: label for name, label in COST_LABELS.items() if name in results}
    keys = swept(results, "problem.", "learners.")
    if against not in [*xlabels, *keys]:
        raise unknown("against", against, [*xlabels, *keys])
    if not is_drawable(results, against):
        raise ValueError(f"results: more than {MAX_LINES} curves or {MAX_PANELS} panels; narrow them with best or .sel")

    groups = by_metric(results, metric)
    contents = list(itertools.product(groups, problems(_along(results, against), MAX_PANELS)))
    panels = new_panels(len(contents))[1] if ax is None else np.array(ax).ravel().tolist()
    if len(panels) != len(contents):
        raise ValueError(f"ax: these results need {len(contents)} axes, and got {len(panels)}; or select with .sel")
    xlabel = xlabels.get(against) or literal(against.rpartition(".")[2])
    reference = " (against an estimate)" if results.attrs.get("reference") == "estimate" else ""
    draw = _draw_sweep if against in keys else _draw_progress
    for axes, ((name, group), (settings, part)) in zip(panels, contents, strict=True):
        axes.set(xlabel=xlabel, ylabel=in_words(name) + reference)
        if settings:
            axes.set_title(literal(textwrap.fill(settings, 50)), fontsize=10)
        in_view = []
        for case, style in _styled(part):  # of all learners, so that no two panels use one colour for two of them
            if case["learner"].item() in group["learner"]:
                in_view += draw(axes, case, style, name, against)
        _fit_scale(axes, np.array(in_view), name)
        least_span = 8 if against in keys else 20  # over a shorter range, a log axis's labels collide
        if not axes.xaxis.have_units():  # categories place their own ticks
            axes.locator_params("x", integer=True)
        if axes.dataLim.xmax > least_span * axes.dataLim.xmin > 0:
            axes.set_xscale("log")
    return with_legend(panels, is_ours=ax is None)


def is_drawable(results: xr.Dataset, against: str = "step") -> bool:
    """Return whether `plot` would have few enough panels and curves to read."""
    along = _along(results, against)
    panels = n_problems(along)
    return panels <= MAX_PANELS and by_case(along).sizes["case"] <= panels * MAX_LINES


def pooling_gain(results: xr.Dataset, baseline: str) -> Figure:
    """Draw the baseline's error in the disturbance over each other learner's."""
    _, axes = new_axes("trial", "gain from pooling")
    results = results.isel(step=slice(1, None))
    alone = results.sel(learner=baseline)
    for case, style in _styled(results):
        simulated = alone["disturbance_error"].mean("seed") / case["disturbance_error"].mean("seed")
        exact = alone["predicted_error"] / case["predicted_error"] if "predicted_error" in case else simulated * np.nan
        axes.plot(case["step"], exact.fillna(simulated), **style)
        axes.plot(case["step"], simulated.where(exact.notnull()), "o", color=style["color"], markersize=3.5)
    axes.set(xscale="log")
    return with_legend([axes])


def exact_curves(results: xr.Dataset, metric: str) -> list[str]:
    """Return the names of the exact curves that the results hold for a metric."""
    if metric not in ("value_error", "disturbance_error"):
        return []
    return [name for name in EXACT_STYLES if name in results and results[name].notnull().any()]


def _along(results: xr.Dataset, against: str) -> xr.Dataset:
    """Set a swept key apart from the others, as the dimension "x", in rising order if it holds numbers."""
    if against not in swept(results, "problem.", "learners."):
        return results
    if results[against].dtype.kind in "iuf":
        results = results.sortby(against)
    varying = [name for name in results.coords if against in results[name].dims]
    return results.drop_vars(varying).rename_dims({against: "x"}).assign_coords(x=results[against].values)


def _styled(results: xr.Dataset) -> Iterator[tuple[xr.Dataset, Style]]:
    """Yield each case's results, with the label, the colour and the dashes of its line."""
    flat = by_case(results)
    labels = flat["learner" if flat.sizes["case"] == results["learner"].size else "label"].values
    looks = itertools.cycle(itertools.product(("-", "-.", ":"), COLOURS))
    for place, label in enumerate(labels):
        dashes, colour = next(looks)
        yield flat.isel(case=place), {"label": literal(label), "color": colour, "linestyle": dashes}


def _draw_progress(axes: Axes, case: xr.Dataset, style: Style, metric: str, against: str) -> list[float]:
    """Draw the scores at every checkpoint, against the steps or the communication. Return those to keep in view."""
    size_of(case, "step")
    case = case.sel(step=slice(1, None))  # a log scale has no place for step 0
    x = case[against].values
    if not (x > 0).any():
        axes.plot([], [], " ", label=f"{style['label']}: {'not counted' if np.isnan(x).any() else 'uses no network'}")
        return []
    x = np.where(x > 0, x, np.nan)
    scores = np.atleast_2d(case[metric].values)
    mean, low, high = np.minimum(interval(scores, metric), 1e150)
    n_diverged = np.count_nonzero(case.get("diverged", 0))
    if n_diverged:
        style["label"] += f" ({n_diverged} of {len(scores)} seeds diverged)"
    axes.plot(x, mean, **style)
    axes.fill_between(x, low, high, color=style["color"], **BAND_STYLE)
    for name in exact_curves(case, metric) if against == "step" else ():
        axes.plot(x, case[name], color=style["color"], **EXACT_STYLES[name])
        axes.plot([], [], color=GREY, label=EXACT_LABELS[name], **EXACT_STYLES[name])
    return [mean[0], 1000 * mean[0]] if n_diverged else mean.tolist()


def _draw_sweep(axes: Axes, case: xr.Dataset, style: Style, metric: str, key: str) -> list[float]:
    """Draw the last scores against a swept key. Return those to keep in view."""
    case = keeping(last_step(case), "seed").transpose("seed", ...)
    x = case["x"].values
    if x.dtype.kind not in "iuf":
        x = np.array([literal(textwrap.fill(str(name), 18)) for name in x])
    diverged = case["diverged"].values.any(axis=0)
    mean, low, high = np.where(diverged, np.nan, interval(case[metric].values, metric))
    marker = "o" if key.startswith(owners_of(case["learner"].item())) else ""
    axes.plot(x, mean, marker=marker, markersize=4, **style)
    axes.fill_between(x, low, high, color=style["color"], **BAND_STYLE)
    if diverged.any():
        top = np.ones(diverged.sum())
        axes.plot(x[diverged], top, "x", color=style["color"], transform=axes.get_xaxis_transform(), clip_on=False)
        axes.plot([], [], "x", color=GREY, label="diverged")
    return [*mean, *low, *high]


def _fit_scale(axes: Axes, scores: np.ndarray, metric: str) -> None:
    """Fit a log scale to errors, so that neither a diverged run nor an ODE that falls for ever flattens the rest.

    If a learner gets to the optimum, the scale turns linear below the least other error, and so reaches down to 0.
    """
    scores = scores[np.isfinite(scores)]
    errors = scores[scores > rounding_of(metric) * scores.max(initial=0)]
    if metric in RETURNS or not len(errors) or scores.min() < 0:
        return
    bottom = errors.min() / 1.5
    axes.set_yscale("log")
    if len(errors) < len(scores):
        threshold = 10 ** np.floor(np.log10(errors.min()))
        axes.set_yscale("symlog", linthresh=threshold)
        axes.locator_params("y", numticks=8)
        bottom = -threshold / 3
    axes.set_ylim(bottom, errors.max() * 1.5)
