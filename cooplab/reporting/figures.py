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
from cooplab.reporting.compare import cases, interval, metric_of
from cooplab.reporting.page import COLOURS, literal, new_axes

MAX_LINES = 24
MAX_DRAWN_AGENTS = 300


def plot(results: xr.Dataset, metric: str | None = None, against: str = "step") -> Figure:
    """Draw each learner's mean error, with its 95% confidence band, against "step", "floats_sent" or a swept key.

    The exact curves are laid over it where the results have them. `figure.savefig("errors.pdf")` saves it.
    """
    metric = metric_of(results, metric)
    choices = ["step", "floats_sent", *(str(dim) for dim in results.dims if "." in str(dim))]
    if against not in choices:
        raise unknown("against", against, choices)
    fleet = "tracking_error" in results
    xlabel = {"step": "trial" if fleet else "step", "floats_sent": "numbers sent by an average agent"}
    estimated = " (against an estimate)" * (results.attrs.get("reference") == "estimate")
    figure, axes = new_axes(
        literal(xlabel.get(against, against.rpartition(".")[2])), metric.replace("_", " ") + estimated
    )
    if against in ("step", "floats_sent"):
        _curves(axes, results, metric, against, fleet)
    else:
        _sweep(axes, results.isel(step=-1), metric, against)
    _legend(figure, axes)
    return figure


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
    _legend(figure, axes)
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
    _legend(figure, axes)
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


def _curves(axes: Axes, results: xr.Dataset, metric: str, against: str, fleet: bool) -> None:
    exact: list[tuple[Any, Any, str, str]] = []
    sound: list[np.ndarray] = []
    for label, case, style in _styled(results.sel(step=slice(1, None))):
        x, colour = case[against].values, style["color"]
        if not (x > 0).any():
            continue
        errors = np.atleast_2d(case[metric].values)
        mean, low, high = (np.minimum(y, 1e150) for y in interval(errors))
        diverged = int(case["diverged"].sum()) if "diverged" in case else 0
        label += f" ({diverged} of {len(errors)} seeds diverged)" if diverged else ""
        sound.append(mean[:1] * [1, 1e3] if diverged else mean)
        names = {"value_error": ("predicted_error", "ode_error"), "disturbance_error": ("predicted_error",)}.get(
            metric, ()
        )
        known = [name for name in names if name in case and case[name].notnull().any() and against == "step"]
        if fleet and known:
            axes.plot(x, case["predicted_error"], label=label, **style)
            axes.plot(x, mean, "o", color=colour, markersize=3.5)
            continue
        axes.plot(x, mean, label=label, **style)
        axes.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)
        exact += [(x, case[name].values, name, colour) for name in known]
    looks: dict[str, dict[str, Any]] = {
        "predicted_error": {
            "linestyle": "",
            "marker": "o",
            "markersize": 3.5,
            "markerfacecolor": "white",
            "markevery": 2,
        },
        "ode_error": {"linestyle": "--", "linewidth": 1},
    }
    for x, y, name, colour in exact:
        axes.plot(x, y, color=colour, **looks[name])
    for name in dict.fromkeys(name for _, _, name, _ in exact):
        axes.plot(
            [], [], color="0.3", label={"predicted_error": "exact expectation", "ode_error": "ODE"}[name], **looks[name]
        )
    _log_scale(axes, np.concatenate([[], *sound]))
    if sound:
        axes.set_xscale("log")


def _sweep(axes: Axes, last: xr.Dataset, metric: str, key: str) -> None:
    values, sound = last[key].values, []
    x = values if values.dtype.kind in "iuf" else np.array([literal(textwrap.fill(str(value), 18)) for value in values])
    order = np.argsort(x) if values.dtype.kind in "iuf" else np.arange(len(x))
    others = [name for name in last.coords if "." in str(name) and key in last[name].dims]
    for label, case, style in _styled(last.drop_vars(others).rename_dims({key: "value"}).isel(value=order)):
        if key.startswith(("problem.", "learners.*.", f"learners.{case['learner'].item()}.")):
            mean, low, high = interval(case[metric].transpose("seed", ...).values)
            diverged = case["diverged"].any("seed").values
            sound.append(mean[~diverged])
            mean = np.where(diverged, np.nan, mean)
            axes.errorbar(x[order], mean, [mean - low, high - mean], marker="o", markersize=4, label=label, **style)
            top = axes.get_xaxis_transform()
            axes.plot(x[order][diverged], [1] * diverged.sum(), "x", color=style["color"], transform=top, clip_on=False)
    if last["diverged"].any():
        axes.plot([], [], "x", color="0.3", label="diverged")
    _log_scale(axes, np.concatenate(sound), margin=2)
    if values.dtype.kind in "iuf" and values.min() > 0 and values.max() > 8 * values.min():
        axes.set_xscale("log")


def _log_scale(axes: Axes, errors: np.ndarray, margin: float = 1.5) -> None:
    """Fit the axis to these errors, so that neither a diverged run nor an ODE that falls for ever flattens the rest."""
    errors = errors[np.isfinite(errors) & (errors > 0)]
    if len(errors):
        axes.set(ylim=(max(errors.min(), errors.max() * 1e-16) / margin, errors.max() * margin), yscale="log")


def _styled(results: xr.Dataset) -> Iterator[tuple[str, xr.Dataset, dict[str, Any]]]:
    found = list(cases(results))
    if len(found) > MAX_LINES:
        raise ValueError(f"results: {len(found)} curves are too many to read; narrow them with cooplab.best or .sel")
    repeated = len({name for name, _, _ in found}) < len(found)
    for (name, settings, case), (line, colour) in zip(
        found, itertools.product(["-", "-.", ":"], COLOURS), strict=False
    ):
        yield (
            literal(f"{name} ({settings})" if repeated and settings else name),
            case,
            {"color": colour, "linestyle": line},
        )


def _legend(figure: Figure, axes: Axes) -> None:
    """Put the legend below the axes, where it hides no curve, and make room for it."""
    handles, labels = axes.get_legend_handles_labels()
    if labels:
        labels = [textwrap.fill(label, 70) for label in labels]
        columns = min(max(1, 76 // (max(map(len, labels)) + 7)), len(labels))
        figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False, fontsize=9)
        figure.set_figheight(3.6 + 0.2 * -(-len(labels) // columns))
