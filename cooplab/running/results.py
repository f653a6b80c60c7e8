"""The results of a run, as one xarray Dataset."""

import json
from collections.abc import Sequence
from importlib.metadata import version

import numpy as np
import xarray as xr

from cooplab.running.cases import Case, Finding
from cooplab.running.grid import Grid
from mamdp_env import validation

FORMAT_VERSION = 1
DISTRIBUTIONS = ("cooplab", "numpy", "scipy", "networkx", "numba", "llvmlite", "gymnasium", "pettingzoo", "xarray")
VERSIONS = json.dumps({package: version(package) for package in DISTRIBUTIONS})
RESERVED = (
    "learner",
    "kind",
    "seed",
    "step",
    "agent",
    "feature",
    "column",
    "links",
    "byzantine",
    "target",
    "predicted_error",
)

DataVariables = dict[str, tuple[tuple[str, ...], np.ndarray]]  # each with its dimensions


def assemble(findings: Sequence[Finding], grid: Grid, checkpoints: Sequence[int]) -> xr.Dataset:
    """Lay every case's arrays into the grid. Where sizes differ, or a learner lacks a variable, the rest is NaN."""
    kinds = {finding.case.name: type(finding.case.learner).__name__ for finding in findings}
    rows = {name: row for row, name in enumerate(kinds)}
    own_targets = any(np.asarray(finding.case.target).ndim == 2 for finding in findings)
    tables = [_variables(finding, own_targets) for finding in findings]
    sizes: dict[str, int] = {}
    for variables in tables:
        for dims, x in variables.values():
            sizes |= {dim: max(size, sizes.get(dim, 0)) for dim, size in zip(dims, x.shape, strict=True)}

    data: DataVariables = {}
    for finding, variables in zip(findings, tables, strict=True):
        case = finding.case
        place = (rows[case.name], *(case.point.get(key, slice(None)) for key in grid.axes))
        for name, (dims, x) in variables.items():
            if name not in data:
                shape = (len(rows), *grid.shape, *(sizes[dim] for dim in dims))
                blank = np.full(shape, np.nan) if x.dtype.kind in "fi" else np.zeros(shape, x.dtype)
                data[name] = ("learner", *grid.axes, *dims), blank
            all_dims, array = data[name]
            if all_dims[len(place) :] != dims:
                raise ValueError(f"record: {name!r} has another shape in {case.name} than in an earlier learner")
            array[*place, *map(slice, x.shape), ...] = x

    task = findings[0].case.task
    result = findings[0].result
    problem = f"A sweep over problems, which began with: {task}"
    if grid.n_problems == 1:
        problem = str(task)
        data |= task.describe()
    coordinates = {
        "learner": list(kinds),
        **grid.labels,
        "seed": result.seeds,
        "kind": ("learner", list(kinds.values())),
        "step": list(checkpoints),
    }
    common = [name for name in result.metrics if all(name in finding.result.metrics for finding in findings)]
    attributes = {
        "format_version": FORMAT_VERSION,
        "versions": VERSIONS,
        "problem": problem,
        "reference": task.reference,
        "unit": task.unit,
        "metric": next(iter(common or result.metrics)),
    }
    return xr.Dataset(data, coordinates, attributes)


def _variables(finding: Finding, own_targets: bool) -> DataVariables:
    """If `own_targets`, some learner has a target for each agent, so all are laid out in that way."""
    case = finding.case
    result = finding.result
    variables: DataVariables = {name: (("seed", "step"), x) for name, x in result.metrics.items()}
    # This mean leaves a cost exactly as it is, if all seeds have the same.
    variables |= {name: (("step",), x[0] + (x - x[0]).mean(axis=0)) for name, x in result.costs.items()}
    variables |= {name: (("step",), x) for name, x in finding.curves.items()}
    variables["diverged"] = ("seed",), result.diverged
    variables["engine"] = (), np.array(case.engine, object)
    variables["notes"] = (), np.array("\n".join(finding.notes), object)
    if result.estimate is not None:
        variables["estimate"] = ("seed", "agent", "feature"), result.estimate
        if case.target is not None and own_targets:
            variables["target"] = ("agent", "feature"), np.broadcast_to(case.target, case.task.estimate_shape)
        elif case.target is not None:
            variables["target"] = ("feature",), case.target

    n_agents, _ = case.task.estimate_shape
    for name, x in result.recorded.items():
        if case.rule and case.rule.learner.centralized:
            x = np.repeat(x[:, :, :1], n_agents, axis=2)
        if x.shape[2:3] == (n_agents,) and x.ndim <= 5:
            axes = ("agent", "feature", "column")[: x.ndim - 2]
        else:
            axes = tuple(f"{name}_axis_{axis}" for axis in range(x.ndim - 2))
        if name == "estimate":
            name = "trajectory"
        elif name in variables or name in RESERVED:
            name = f"recorded_{name}"
        variables[name] = ("seed", "step", *axes), x
    return variables


def refuse_oversized(case: Case, outer_shape: tuple[int, ...], n_checkpoints: int, record: Sequence[str]) -> None:
    """Refuse results that would not fit, given this case and the numbers of learners, swept values and seeds."""
    n_agents, width = case.task.estimate_shape
    initial = case.rule.initial if case.rule else {}
    recorded = sum(initial[name].size if name in initial else width for name in record)
    per_seed = n_agents * width + n_checkpoints * (n_agents * recorded + 5)
    validation.refuse_huge("results", (*outer_shape, per_seed), "use fewer seeds or swept values, or record less")
