"""A figure of the agents' own estimates."""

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
