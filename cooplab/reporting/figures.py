"""Figures, from results alone."""

import itertools
import textwrap
from collections.abc import Iterator
from typing import Any

import networkx as nx
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cooplab.messages import unknown
from cooplab.reporting.canvas import COLOURS, literal, new_axes, new_panels
from cooplab.reporting.compare import cases, interval, labelled, last_step, metric_of, problems, swept

MAX_LINES, MAX_PANELS, MAX_DRAWN_AGENTS = 24, 12, 300
AXIS_LABELS = {"step": "step", "floats_sent": "numbers sent by an average agent"}
EXACT_LABELS = {"predicted_error": "exact expectation", "ode_error": "ODE"}
EXACT: dict[str, dict[str, Any]] = {
    "predicted_error": {"linestyle": "", "marker": "o", "markersize": 3.5, "markerfacecolor": "white", "markevery": 2},
    "ode_error": {"linestyle": "--", "linewidth": 1},
}


def plot(results: xr.Dataset, metric: str | None = None, against: str = "step") -> Figure:
    """Draw each learner's mean error, with its 95% confidence band, against "step", "floats_sent" or a swept key.

    Each swept problem gets a panel, and the exact curves are laid over them where the results have them.
    `figure.savefig("errors.pdf")` saves the figure.
    """
    metric, choices = metric_of(results, metric), [*AXIS_LABELS, *swept(results, "problem.", "learners.")]
    if against not in choices:
        raise unknown("against", against, choices)
    if not drawable(results, against):
        raise ValueError(f"results: more than {MAX_LINES} curves or {MAX_PANELS} panels; narrow them with best or .sel")
    xlabel = AXIS_LABELS.get(against, against.rpartition(".")[2])
    xlabel = "trial" if against == "step" and "tracking_error" in results else xlabel
    ylabel = metric.replace("_", " ") + " (against an estimate)" * (results.attrs.get("reference") == "estimate")
    parts = list(problems(_along(results, against)))
    figure, panels = new_panels(len(parts), literal(xlabel), ylabel)
    for axes, (settings, part) in zip(panels, parts, strict=True):
        axes.set_title(literal(settings), fontsize=10)
        (_curves if against in AXIS_LABELS else _sweep)(axes, part, metric, against)
    _legend(figure)
    return figure


def drawable(results: xr.Dataset, against: str = "step") -> bool:
    """Whether `plot` would have few enough panels and curves to read."""
    parts = list(itertools.islice(problems(_along(results, against)), MAX_PANELS + 1))
    return len(parts) <= MAX_PANELS and next(itertools.islice(cases(parts[0][1]), MAX_LINES, None), None) is None


def performance_index(results: xr.Dataset, baseline: str) -> Figure:
    """Draw the baseline's error in the disturbance over each other learner's."""
    figure, axes = new_axes("trial", "gain from pooling")
    results = results.isel(step=slice(1, None))
    alone = results.sel(learner=baseline)
    for label, case, style in _styled(results):
        ratio = alone["disturbance_error"].mean("seed") / case["disturbance_error"].mean("seed")
        exact = alone["predicted_error"] / case["predicted_error"] if "predicted_error" in case else ratio * np.nan
        axes.plot(case["step"], exact.fillna(ratio), label=label, **style)
        axes.plot(case["step"], ratio.where(exact.notnull()), "o", color=style["color"], markersize=3.5)
    axes.set(xscale="log")
    _legend(figure)
    return figure


def agreement(case: xr.Dataset) -> Figure:
    """Draw the agents' estimates in one learner's first seed, a colour for each of the first features, and θ*."""
    figure, axes = new_axes("step", "estimate")
    path = case["trajectory"].isel(seed=0, step=slice(1, None), agent=slice(30))
    for feature, colour in enumerate(COLOURS[: min(4, case.sizes["feature"])]):
        axes.plot(path["step"], path.isel(feature=feature), color=colour, linewidth=0.8, alpha=0.6)
        axes.plot([], [], color=colour, label=f"θ[{feature}]")
        axes.axhline(case["target"][feature].item(), color=colour, linestyle="--", linewidth=1.2)
    axes.plot([], [], "--", color="0.3", label="θ*")
    axes.set(xscale="log")
    _legend(figure)
    return figure


def network(results: xr.Dataset) -> Figure:
    """Draw the agents and their links."""
    figure, axes = new_axes("", "")
    graph = nx.empty_graph(results.sizes["agent"], nx.DiGraph)
    graph.add_edges_from(results["links"].values.astype(int).tolist())
    both_ways = all(graph.has_edge(receiver, sender) for sender, receiver in graph.edges)
    places, few = nx.kamada_kawai_layout(graph.to_undirected()), len(graph) <= 30
    nx.draw_networkx(
        graph.to_undirected() if both_ways else graph,
        places,
        ax=axes,
        with_labels=few,
        node_size=330 if few else 25,
        node_color=COLOURS[0],
        edge_color="0.6",
        font_color="white",
        font_size=9,
    )
    axes.set_axis_off()
    axes.set_aspect("equal")
    return figure


def _along(results: xr.Dataset, against: str) -> xr.Dataset:
    """Set a swept key apart from the others, as the dimension "x"."""
    if against in AXIS_LABELS:
        return results
    varying = [name for name in results.coords if against in results[name].dims]
    return results.drop_vars(varying).rename_dims({against: "x"}).assign_coords(x=results[against].values)


def _curves(axes: Axes, results: xr.Dataset, metric: str, against: str) -> None:
    sound: list[np.ndarray] = []
    for label, case, style in _styled(results.sel(step=slice(1, None))):
        x, errors, colour = case[against].values, np.atleast_2d(case[metric].values), style["color"]
        if not (x > 0).any():
            axes.plot([], [], " ", label=f"{label}: {'not counted' if np.isnan(x).any() else 'uses no network'}")
            continue
        mean, low, high = (np.minimum(y, 1e150) for y in interval(errors))
        diverged = int(case["diverged"].sum()) if "diverged" in case else 0
        label += f" ({diverged} of {len(errors)} seeds diverged)" if diverged else ""
        sound.append(mean[:1] * [1, 1e3] if diverged else mean)
        predictable = against == "step" and metric in ("value_error", "disturbance_error")
        exact = [name for name in EXACT if predictable and name in case and case[name].notnull().any()]
        if exact and metric == "disturbance_error":
            axes.plot(x, case["predicted_error"], label=label, **style)
            axes.plot(x, mean, "o", color=colour, markersize=3.5)
            continue
        axes.plot(x, mean, label=label, **style)
        axes.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)
        for name in exact:
            axes.plot(x, case[name], color=colour, **EXACT[name])
            axes.plot([], [], color="0.3", label=EXACT_LABELS[name], **EXACT[name])
    _log_scale(axes, np.concatenate([[], *sound]))
    if sound:
        axes.set_xscale("log")


def _sweep(axes: Axes, results: xr.Dataset, metric: str, key: str) -> None:
    numeric = results["x"].dtype.kind in "iuf"
    last, sound = last_step(results.sortby("x") if numeric else results), []
    x = last["x"].values if numeric else np.array([literal(textwrap.fill(str(x), 18)) for x in last["x"].values])
    for label, case, style in _styled(last):
        diverged = case["diverged"].any("seed").values
        mean, low, high = np.where(diverged, np.nan, interval(case[metric].transpose("seed", ...).values))
        sound += [mean, low, high]
        marker = "o" if key.startswith(("problem.", "learners.*.", f"learners.{case['learner'].item()}.")) else ""
        axes.plot(x, mean, marker=marker, markersize=4, label=label, **style)
        axes.fill_between(x, low, high, color=style["color"], alpha=0.2, linewidth=0)
        top = axes.get_xaxis_transform()
        axes.plot(x[diverged], [1] * diverged.sum(), "x", color=style["color"], transform=top, clip_on=False)
    if last["diverged"].any():
        axes.plot([], [], "x", color="0.3", label="diverged")
    _log_scale(axes, np.concatenate(sound))
    if numeric and x[0] > 0 and x[-1] > 8 * x[0]:
        axes.set_xscale("log")


def _log_scale(axes: Axes, errors: np.ndarray) -> None:
    """Fit the axis to these errors, so that neither a diverged run nor an ODE that falls for ever flattens the rest."""
    errors = errors[np.isfinite(errors) & (errors > 0)]
    if len(errors):
        axes.set(ylim=(max(errors.min(), errors.max() * 1e-16) / 1.5, errors.max() * 1.5), yscale="log")


def _styled(results: xr.Dataset) -> Iterator[tuple[str, xr.Dataset, dict[str, Any]]]:
    found = list(cases(results))
    repeated = len({name for name, _, _ in found}) < len(found)
    for place, (name, settings, case) in enumerate(found):
        line, colour = divmod(place, len(COLOURS))
        style = {"color": COLOURS[colour], "linestyle": ("-", "-.", ":")[line % 3]}
        yield literal(labelled(name, settings * repeated)), case, style


def _legend(figure: Figure) -> None:
    """Put one legend below the panels, where it hides no curve, and make room for it."""
    lines = {str(line.get_label()): line for axes in figure.axes for line in axes.lines}
    labels = sorted(
        (label for label in lines if not label.startswith("_")), key=lambda x: lines[x].get_color() == "0.3"
    )
    texts = [textwrap.fill(label, 70) for label in labels]
    columns = max(1, int(13.5 * figure.get_figwidth()) // (max(map(len, texts)) + 7))
    figure.legend(
        [lines[x] for x in labels], texts, loc="outside lower center", ncols=columns, frameon=False, fontsize=9
    )
    figure.set_figheight(figure.get_figheight() + 0.2 * -(-len(labels) // columns))
