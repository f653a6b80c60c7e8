"""The results of a run, as one xarray Dataset."""

import json
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr

from cooplab.messages import unknown
from cooplab.running.cases import Case
from cooplab.running.grid import Grid
from cooplab.running.jobs import RECORDED
from cooplab.tasks import ForeignTask, estimate_shape
from mamdp_env import inputs

FORMAT_VERSION = 1
MAX_LINKS = 20_000  # a larger graph is left out of the results
PACKAGES = ("cooplab", "numpy", "scipy", "networkx", "numba", "llvmlite", "gymnasium", "pettingzoo", "xarray")
VERSIONS = json.dumps({package: version(package) for package in PACKAGES})

_DIMENSIONS = {
    "estimate": ("seed", "agent", "feature"),
    "diverged": ("seed",),
    "floats_sent": ("step",),
    "predicted_error": ("step",),
    "ode_error": ("step",),
    "target": ("feature",),
    "engine": (),
    "notes": (),
}


def assemble(cases: Sequence[Case], grid: Grid, seeds: Sequence[int], checkpoints: Sequence[int]) -> xr.Dataset:
    """Lay every case's arrays into the grid. Where sizes differ, or a learner lacks a variable, the rest is NaN."""
    names, filled = list(dict.fromkeys(case.name for case in cases)), [_variables(case, seeds) for case in cases]
    sizes: dict[str, int] = {}
    for variables in filled:
        for dims, x in variables.values():
            sizes.update({dim: max(size, sizes.get(dim, 0)) for dim, size in zip(dims, x.shape, strict=True)})
    data: dict[str, Any] = {}
    for case, variables in zip(cases, filled, strict=True):
        place = (names.index(case.name), *(slice(None) if at is None else at for at in case.point))
        for name, (dims, x) in variables.items():
            if name not in data:
                shape = (len(names), *grid.shape, *(sizes[dim] for dim in dims))
                blank = np.full(shape, np.nan) if x.dtype.kind in "fi" else np.zeros(shape, x.dtype)
                data[name] = (("learner", *grid.axes, *dims), blank)
            if data[name][0][len(place) :] != dims:
                raise ValueError(f"record: {name!r} has another shape in {case.name} than in an earlier learner")
            data[name][1][(*place, *map(slice, x.shape))] = x if dims else x.item()

    task = cases[0].task
    one_task = all(case.task is task for case in cases)
    if one_task and task.family == "td" and len((network := task.briefing.network).senders) <= MAX_LINKS:
        data["links"] = (("link", "end"), np.column_stack([network.senders, network.receivers]))
    coordinates: dict[str, Any] = {
        "learner": names,
        **{key: grid.labels(key) for key in grid.axes},
        "seed": list(seeds),
    }
    kinds = {case.name: type(case.learner).__name__ for case in cases}
    coordinates["kind"] = ("learner", list(kinds.values()))
    attributes = {"format_version": FORMAT_VERSION, "versions": VERSIONS, "problem": str(task)}
    if not one_task:
        attributes["problem"] = f"A sweep over problems, which began with: {task}"
    attributes["reference"] = "estimate" if isinstance(task, ForeignTask) else "exact"
    return xr.Dataset(data, {**coordinates, "step": list(checkpoints)}, attributes)


def _variables(case: Case, seeds: Sequence[int]) -> dict[str, tuple[tuple[str, ...], np.ndarray]]:
    arrays = {**case.outcome(seeds), **case.exact}
    arrays.update(
        floats_sent=arrays["floats_sent"].mean(axis=0),
        engine=np.array(case.engine, object),
        notes=np.array("\n".join(case.notes), object),
    )
    variables = {}
    for name, x in arrays.items():
        if not name.startswith(RECORDED):
            variables[name] = (_DIMENSIONS.get(name, ("seed", "step")), x)
            continue
        name, axes = name.removeprefix(RECORDED), ("agent", "feature", "column")[: x.ndim - 2]
        if case.rule is None and x.shape[2:3] != arrays["estimate"].shape[1:2]:
            axes = tuple(f"{name}_axis_{axis}" for axis in range(x.ndim - 2))
        elif case.rule and case.learner.centralized:
            x = np.repeat(x[:, :, :1], case.task.briefing.n_agents, axis=2)
        taken = name in arrays or name in ("learner", "seed", "step", "agent", "feature", "column", "links")
        variables["trajectory" if name == "estimate" else f"recorded_{name}" if taken else name] = (
            ("seed", "step", *axes),
            x,
        )
    return variables


def refuse_huge(cases: Sequence[Case], grid: Grid, n_seeds: int, n_checkpoints: int, record: Sequence[str]) -> None:
    """Refuse results that would not fit, and a variable to record that no learner has."""
    if all(case.rule for case in cases):
        known = {"estimate", *(name for case in cases if case.rule for name in case.rule.names)}
        for name in sorted(set(record) - known)[:1]:
            raise unknown("record: the variable", name, sorted(known))
    n_learners = len({case.name for case in cases})
    for case in cases:
        n_agents, width = estimate_shape(case.task)
        widths = [case.rule.initial[name].size if case.rule and name in case.rule.names else width for name in record]
        per_seed = n_agents * (width + n_checkpoints * sum(widths)) + 4 * n_checkpoints
        shape = (n_learners, *grid.shape, n_seeds, per_seed)
        inputs.refuse_huge("results", shape, "use fewer seeds or swept values, or record less")
