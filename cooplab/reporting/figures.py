"""Figures, from results alone."""

import itertools
import math
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import networkx as nx
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from cooplab.messages import unknown
from cooplab.reporting.canvas import COLOURS, literal, new_axes, new_panels, thin_ticks
from cooplab.reporting.compare import interval
from cooplab.reporting.metrics import RETURNS, by_metric, in_words, unit_of
from cooplab.reporting.selection import (
    by_case,
    cases,
    keeping,
    labels,
    last_step,
    n_problems,
    owners_of,
    problems,
    swept,
)

MAX_LINES, MAX_PANELS, MAX_DRAWN_AGENTS = 24, 12, 300
GREY = "0.3"  # of the legend's entries that explain a mark, and stand for no learner
COST_LABELS = {"floats_sent": "numbers sent by an average agent", "bits_sent": "bits sent by an average agent"}

Style = dict[str, Any]  # keywords of Matplotlib's `plot`
Curve = tuple[str, xr.Dataset, Style]  # a label, one case's results, and how to draw them

EXACT_LABELS = {"predicted_error": "exact expectation", "ode_error": "ODE"}
EXACT_STYLES: dict[str, Style] = {
    "predicted_error": {"linestyle": "", "marker": "o", "markersize": 3.5, "markerfacecolor": "white", "markevery": 2},
    "ode_error": {"linestyle": "--", "linewidth": 1},
}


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

    contents = list(itertools.product(by_metric(results, metric), problems(_along(results, against), MAX_PANELS)))
    panels = new_panels(len(contents), "", "")[1] if ax is None else np.ravel(np.array(ax)).tolist()
    if len(panels) != len(contents):
        raise ValueError(f"ax: these results need {len(contents)} axes, and got {len(panels)}; or select with .sel")
    reference = " (against an estimate)" if results.attrs.get("reference") == "estimate" else ""
    for axes, ((name, group), (settings, part)) in zip(panels, contents, strict=True):
        axes.set_xlabel(xlabels.get(against) or literal(against.rpartition(".")[2]))
        axes.set_ylabel(in_words(name) + reference)
        if settings:
            axes.set_title(literal(textwrap.fill(settings, 50)), fontsize=10)
        # Styles are dealt to all learners, so that no two panels use one colour for two of them.
        curves = [curve for curve in _curves(part) if curve[1]["learner"].item() in group["learner"]]
        draw = _draw_sweep if against in keys else _draw_progress
        draw(axes, curves, name, against)
    return _with_legend(panels, is_ours=ax is None)


def is_drawable(results: xr.Dataset, against: str = "step") -> bool:
    """Return whether `plot` would have few enough panels and curves to read."""
    along = _along(results, against)
    panels = n_problems(along)
    return panels <= MAX_PANELS and by_case(along).sizes["case"] <= panels * MAX_LINES


def performance_index(results: xr.Dataset, baseline: str) -> Figure:
    """Draw the baseline's error in the disturbance over each other learner's."""
    _, axes = new_axes("trial", "gain from pooling")
    results = results.isel(step=slice(1, None))
    alone = results.sel(learner=baseline)
    for label, case, style in _curves(results):
        simulated = alone["disturbance_error"].mean("seed") / case["disturbance_error"].mean("seed")
        exact = alone["predicted_error"] / case["predicted_error"] if "predicted_error" in case else simulated * np.nan
        axes.plot(case["step"], exact.fillna(simulated), label=label, **style)
        axes.plot(case["step"], simulated.where(exact.notnull()), "o", color=style["color"], markersize=3.5)
    axes.set(xscale="log")
    return _with_legend([axes])


def agreement(case: xr.Dataset) -> Figure:
    """Draw the agents' estimates in one learner's first seed, a colour for each of the first features, and θ*."""
    _, axes = new_axes("step", "estimate")
    path = case["trajectory"].isel(seed=0, step=slice(1, None), agent=slice(30))
    for feature, colour in enumerate(COLOURS[: min(4, case.sizes["feature"])]):
        axes.plot(path["step"], path.isel(feature=feature), color=colour, linewidth=0.8, alpha=0.6)
        axes.plot([], [], color=colour, label=f"θ[{feature}]")
        axes.axhline(case["target"][feature].item(), color=colour, linestyle="--", linewidth=1.2)
    axes.plot([], [], "--", color=GREY, label="θ*")
    axes.set(xscale="log")
    return _with_legend([axes])


def network(results: xr.Dataset) -> Figure:
    """Draw the agents and their links, and any Byzantine agents in the second colour."""
    figure, axes = new_axes("", "")
    links = results["links"].values.astype(int)
    graph = nx.empty_graph(results.sizes.get("agent", links.max() + 1), nx.DiGraph)
    graph.add_edges_from(links.tolist())
    if nx.reciprocity(graph) == 1:
        graph = graph.to_undirected()
    colours = np.full(len(graph), COLOURS[0])
    if "byzantine" in results:
        colours[results["byzantine"].values.reshape(-1, len(graph)).any(axis=0)] = COLOURS[1]
    few = len(graph) <= 30
    nx.draw_networkx(
        graph,
        nx.kamada_kawai_layout(graph.to_undirected()),
        ax=axes,
        with_labels=few,
        node_size=330 if few else 25,
        node_color=colours,
        edge_color="0.6",
        font_color="white",
        font_size=9,
    )
    axes.set_axis_off()
    axes.set_aspect("equal")
    return figure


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


def _curves(results: xr.Dataset) -> Iterator[Curve]:
    found = list(cases(results))
    one_each = len(found) == results["learner"].size
    for place, case in enumerate(found):
        line, colour = divmod(place, len(COLOURS))
        style = {"color": COLOURS[colour], "linestyle": ("-", "-.", ":")[line % 3]}
        yield literal(case["learner"].item() if one_each else labels(case)[0]), case, style


def _draw_progress(axes: Axes, curves: list[Curve], metric: str, against: str) -> None:
    """Draw the scores at every checkpoint, against the steps or the communication."""
    in_view = []
    for label, whole, style in curves:
        case = whole.sel(step=slice(1, None))  # a log scale has no place for step 0
        x, colour = case[against].values, style["color"]
        if not (x > 0).any():
            axes.plot([], [], " ", label=f"{label}: {'not counted' if np.isnan(x).any() else 'uses no network'}")
            continue
        x = np.where(x > 0, x, np.nan)
        scores = np.atleast_2d(case[metric].values)
        mean, low, high = np.minimum(interval(scores, metric), 1e150)
        if "diverged" in case and case["diverged"].any():
            label += f" ({case['diverged'].values.sum()} of {len(scores)} seeds diverged)"
            in_view += [mean[0], 1000 * mean[0]]
        else:
            in_view += mean.tolist()
        axes.plot(x, mean, label=label, **style)
        axes.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)
        for name in exact_curves(case, metric) if against == "step" else ():
            axes.plot(x, case[name], color=colour, **EXACT_STYLES[name])
            axes.plot([], [], color=GREY, label=EXACT_LABELS[name], **EXACT_STYLES[name])
    _fit_scale(axes, np.array(in_view), metric)
    if axes.dataLim.xmax > 20 * axes.dataLim.xmin > 0:  # over a shorter range, a log axis's labels collide
        axes.set_xscale("log")


def _draw_sweep(axes: Axes, curves: list[Curve], metric: str, key: str) -> None:
    """Draw the last scores against a swept key."""
    in_view = []
    for label, whole, style in curves:
        case = keeping(last_step(whole), "seed")
        x, colour = case["x"].values, style["color"]
        if x.dtype.kind not in "iuf":
            x = np.array([literal(textwrap.fill(str(name), 18)) for name in x])
        elif x[-1] > 8 * x[0] > 0:
            axes.set_xscale("log")
        diverged = case["diverged"].any("seed").values
        bounds = interval(case[metric].transpose("seed", ...).values, metric)
        mean, low, high = np.where(diverged, np.nan, bounds)
        in_view += [mean, low, high]
        marker = "o" if key.startswith(owners_of(case["learner"].item())) else ""
        axes.plot(x, mean, marker=marker, markersize=4, label=label, **style)
        axes.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)
        if diverged.any():
            top = np.ones(diverged.sum())
            axes.plot(x[diverged], top, "x", color=colour, transform=axes.get_xaxis_transform(), clip_on=False)
            axes.plot([], [], "x", color=GREY, label="diverged")
    _fit_scale(axes, np.ravel(in_view), metric)


def _fit_scale(axes: Axes, scores: np.ndarray, metric: str) -> None:
    """Fit a log scale to errors, so that neither a diverged run nor an ODE that falls for ever flattens the rest."""
    errors = scores[np.isfinite(scores) & (scores > 0)]
    if len(errors) and metric not in RETURNS:
        least = max(errors.min(), errors.max() * 1e-16)
        axes.set(yscale="log", ylim=(least / 1.5, errors.max() * 1.5))


def _with_legend(panels: Sequence[Axes], is_ours: bool = True) -> Figure:
    """Return the panels' figure with one legend: in our own figure below the panels, and else in the last of them."""
    figure = panels[0].figure.figure  # the user's axes may lie in a subfigure
    labelled_lines: dict[str, Line2D] = {
        textwrap.fill(label, 70): line
        for axes in panels
        for line in axes.lines
        if not (label := str(line.get_label())).startswith("_")
    }
    names = sorted(labelled_lines, key=lambda label: labelled_lines[label].get_color() == GREY)
    lines = [labelled_lines[label] for label in names]
    if not is_ours:
        panels[-1].legend(lines, names, frameon=False, fontsize=9)
        return figure
    thin_ticks(figure)
    characters_across = int(13.5 * figure.get_figwidth())
    columns = max(1, characters_across // (max(map(len, names)) + 7))
    figure.legend(lines, names, loc="outside lower center", ncols=columns, frameon=False, fontsize=9)
    figure.set_figheight(figure.get_figheight() + 0.2 * math.ceil(len(names) / columns))
    return figure
