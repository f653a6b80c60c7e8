"""Figures of the agents themselves: their estimates, and their network."""

import networkx as nx
import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from cooplab.reporting.canvas import COLOURS, GREY, new_axes, with_legend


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
    return with_legend([axes])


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
