"""Tuning, tables and paired differences, from results alone."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from cooplab.messages import unknown

CONFIDENCE = 0.95
METRICS = ("value_error", "tracking_error", "disturbance_error", "parameter_error", "consensus_error", "mspbe")


def best(results: xr.Dataset, metric: str | None = None, tuning_seeds: int | None = None) -> xr.Dataset:
    """Choose each learner's swept settings on the first seeds, and return its results on the *other* seeds.

    The choice has the least mean error at the last step, without a diverged seed. By default half of the seeds tune.
    The chosen values stay as coordinates, and sweeps of the problem stay as dimensions.
    """
    if not (axes := swept(results, "learners.")):
        return results
    n_seeds = size_of(results, "seed")
    n_tuning = n_seeds // 2 if tuning_seeds is None else tuning_seeds
    if not 0 < n_tuning < n_seeds:
        raise ValueError(f"tuning_seeds: tuning and reporting each need a seed of their own, and there are {n_seeds}")
    tuning = last_step(results).isel(seed=slice(n_tuning)).drop_vars("step")
    scores = tuning[metric_of(results, metric)].where(~tuning["diverged"], np.inf).mean("seed", skipna=False)
    chosen: Any = scores.argmin(axes)
    return results.isel(seed=slice(n_tuning, None)).isel(chosen).assign_attrs(tuning_seeds=n_tuning)


def table(results: xr.Dataset, metric: str | None = None) -> pd.DataFrame:
    """Return a row for each learner and setting: its mean error at the last step, with a 95% confidence interval.

    Diverged seeds are counted, and stay in the mean.
    """
    metric, rows = metric_of(results, metric), []
    for name, settings, case in cases(last_step(results)):
        mean, low, high = interval(np.atleast_1d(case[metric].values))
        row = {"learner": name, "settings": settings, metric: mean}
        if "seed" in case.dims:
            diverged = {"diverged": int(case["diverged"].sum())} if "diverged" in case else {}
            row |= {"low": low, "high": high, **diverged, "seeds": case.sizes["seed"]}
        row |= {column: case[column].item() for column in ("floats_sent", "engine") if column in case}
        rows.append(row)
    return _without_blank_columns(pd.DataFrame(rows))


def differences(results: xr.Dataset, baseline: str | None = None, metric: str | None = None) -> pd.DataFrame:
    """Return each learner's last error minus the baseline's on the same seeds, with a 95% confidence interval.

    The default baseline is the learner with the least error. Pass the results through `best` to compare tuned learners.
    """
    for dimension in ("learner", "seed"):
        size_of(results, dimension)
    last = last_step(results)
    error, names = last[metric_of(results, metric)], results["learner"].values.tolist()
    if baseline is None:
        baseline = names[int(error.mean([dim for dim in error.dims if dim != "learner"]).values.argmin())]
    if baseline not in names:
        raise unknown("baseline", baseline, names)
    rows = []
    for name, settings, case in cases(last.drop_sel(learner=baseline)):
        alike = {axis: case[axis].item() for axis in swept(last, "problem.", "learners.*.")}
        for _, its_settings, rival in cases(last.sel({"learner": baseline, **alike}).drop_vars(alike)):
            with np.errstate(all="ignore"):
                gap = case[error.name].values - rival[error.name].values
                mean, low, high = gap.mean() + np.array([0, -_margin(gap), _margin(gap)])
            verdict = "worse" if low > 0 else "better" if high < 0 else "unclear"
            verdict = "diverged" if case["diverged"].any() or rival["diverged"].any() else verdict
            rows.append((name, settings, labelled(baseline, its_settings), mean, low, high, verdict))
    columns = ["learner", "settings", "baseline", "difference", "low", "high", "verdict"]
    return _without_blank_columns(pd.DataFrame(rows, columns=columns))


def interval(errors: np.ndarray) -> tuple[Any, Any, Any]:
    """Return the mean over the first axis, and Student's interval for it on a log scale, which stays positive."""
    with np.errstate(all="ignore"):
        mean = errors.mean(axis=0)
        factor = np.exp(_margin(errors / np.where(mean > 0, mean, 1)))
        return mean, mean / factor, mean * factor


def metric_of(results: xr.Dataset, metric: str | None) -> str:
    """Return the metric that was asked for, or else the main one of these results."""
    present = [name for name in METRICS if name in results]
    if metric is not None and metric not in present:
        raise unknown("metric", metric, present)
    return metric or present[0]


def size_of(results: xr.Dataset, dimension: str) -> int:
    """Return the length of a dimension that the caller cannot do without."""
    if dimension not in results.dims:
        raise ValueError(f"results: this needs the dimension {dimension!r}; to keep it, select with a list")
    return results.sizes[dimension]


def swept(results: xr.Dataset, *owners: str) -> list[str]:
    """Return the dimensions that come from sweeping these owners' settings."""
    return [str(dim) for dim in results.dims if str(dim).startswith(owners)]


def cases(results: xr.Dataset) -> Iterator[tuple[str, str, xr.Dataset]]:
    """Yield each learner's name, its settings in words, and its results, once for each point that matters to it."""
    if "learner" not in results.dims:
        results = results.expand_dims("learner")
    for name in results["learner"].values.tolist():
        owners = ("problem.", "learners.*.", f"learners.{name}.")
        mine = results.sel(learner=name)
        axes = swept(mine, "problem.", "learners.")
        for point in itertools.product(*(range(mine.sizes[axis] if axis.startswith(owners) else 1) for axis in axes)):
            case = mine.isel(dict(zip(axes, point, strict=True)))
            yield name, in_words(case, [str(key) for key in case.coords if str(key).startswith(owners)]), case


def problems(results: xr.Dataset) -> Iterator[tuple[str, xr.Dataset]]:
    """Yield the settings of each swept problem in words, and its results."""
    axes = swept(results, "problem.")
    for point in np.ndindex(*(results.sizes[axis] for axis in axes)):
        part = results.isel(dict(zip(axes, point, strict=True)))
        yield in_words(part, axes), part.drop_vars(axes)


def in_words(case: xr.Dataset, keys: list[str]) -> str:
    """Return these settings' values, each under as much of its key as tells it from the others."""
    words = []
    for key in keys:
        tails = (key.split(".", cut)[-1] for cut in range(key.count("."), 0, -1))
        name = next((tail for tail in tails if sum(other.endswith(f".{tail}") for other in keys) == 1), key)
        if isinstance(value := case[key].item(), float):  # one that was typed keeps all its digits
            value = f"{value:.8g}" if float(f"{value:.8g}") == value else f"{value:.4g}"
        words.append(f"{name}={value}")
    return ", ".join(words)


def labelled(name: str, settings: str) -> str:
    return f"{name} ({settings})" if settings else name


def notes(results: xr.Dataset) -> list[str]:
    """Return each different note once, with its learner's name and, in a sweep, the first settings that gave it."""
    found: dict[tuple[str, str], str] = {}
    if "notes" in results and results["notes"].values.astype(bool).any():
        for name, settings, case in cases(results[["notes"]]):
            for note in case["notes"].item().splitlines():
                found.setdefault((name, note), f"{labelled(name, settings)}: {note}")
    return list(found.values())


def last_step(results: xr.Dataset) -> xr.Dataset:
    """Return the results at their last step, or at the one that the user has picked."""
    return results.isel(step=-1, missing_dims="ignore")


def _margin(values: np.ndarray) -> Any:
    if len(values) < 2:
        return np.full(values.shape[1:], np.nan)
    return special.stdtrit(len(values) - 1, (1 + CONFIDENCE) / 2) * values.std(axis=0, ddof=1) / np.sqrt(len(values))


def _without_blank_columns(frame: pd.DataFrame) -> pd.DataFrame:
    blank = [name for name in ("settings", "floats_sent") if name in frame and frame[name].isin(["", np.nan]).all()]
    return frame.drop(columns=blank)
