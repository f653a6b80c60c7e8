"""Tuning, tables and paired differences, from results alone."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from cooplab.messages import unknown
from cooplab.reporting.metrics import COSTS, RETURNS, by_metric
from cooplab.reporting.selection import cases, labelled, last_step, size_of, swept

CONFIDENCE = 0.95


def best(results: xr.Dataset, metric: str | None = None, tuning_seeds: int | None = None) -> xr.Dataset:
    """Choose each learner's swept settings on the first seeds, and return its results on the *other* seeds.

    Parameters
    ----------
    results
        What `run` returned for a sweep over learners' settings.
    metric
        The choice has its best mean at the last step, and no diverged seed. By default each learner's main metric.
    tuning_seeds
        How many seeds choose. By default half of them.

    Returns
    -------
    xarray.Dataset
        The chosen values stay as coordinates, and sweeps of the problem stay as dimensions.

    Examples
    --------
    >>> import cooplab, learners
    >>> from mamdp_env import problems
    >>> problem = problems.boyan_chain([[0, 1], [1, 0]])
    >>> sweep = {"learners.td.step_size": [0.03, 0.2]}
    >>> results = cooplab.run(problem, {"td": learners.ConsensusTD()}, steps=1000, seeds=4, sweep=sweep)
    >>> best(results)["learners.td.step_size"].item()
    0.2
    """
    axes = swept(results, "learners.")
    if not axes:
        return results
    n_seeds = size_of(results, "seed")
    n_tuning = n_seeds // 2 if tuning_seeds is None else tuning_seeds
    if not 0 < n_tuning < n_seeds:
        raise ValueError(f"tuning_seeds: tuning and reporting each need a seed of their own, and there are {n_seeds}")
    tuning = last_step(results).isel(seed=slice(n_tuning)).drop_vars("step")
    losses = xr.concat([_mean_loss(group, name) for name, group in by_metric(tuning, metric)], "learner")
    losses = losses.sel(learner=results["learner"]) if metric is None else losses.reindex(learner=results["learner"])
    chosen = losses.fillna(np.inf).argmin(axes)
    return results.isel(seed=slice(n_tuning, None)).isel(chosen).assign_attrs(tuning_seeds=n_tuning)


def table(results: xr.Dataset, metric: str | None = None) -> pd.DataFrame:
    """Return a row for each learner and setting, with its mean score at the last step.

    Parameters
    ----------
    results
        What `run` or `best` returned. Select a step to see that one.
    metric
        By default the main one. Where learners that evaluate and learners that control share a run, each kind has a
        column for its own.

    Returns
    -------
    pandas.DataFrame
        `low` and `high` bound the mean with 95% confidence. Diverged seeds are counted, and stay in the mean.
        `floats_sent` and `bits_sent` are those of an average agent.

    Examples
    --------
    >>> import cooplab, learners
    >>> from mamdp_env import problems
    >>> results = cooplab.run(problems.boyan_chain([[0, 1], [1, 0]]), learners.ConsensusTD(), steps=100, seeds=4)
    >>> table(results)[["learner", "diverged", "seeds", "floats_sent"]]
           learner  diverged  seeds  floats_sent
    0  ConsensusTD         0      4        400.0
    """
    groups = by_metric(last_step(results), metric)
    rows = [
        {"learner": learner, "settings": settings, **_scores(case, name)}
        for name, group in groups
        for learner, settings, case in cases(group)
    ]
    frame = pd.DataFrame(rows)
    leading = ["learner", "settings", *(name for name, _ in groups)]
    return _without_blank_columns(frame[[*leading, *frame.columns.drop(leading)]])


def differences(results: xr.Dataset, baseline: str | None = None, metric: str | None = None) -> pd.DataFrame:
    """Return each learner's last score minus the baseline's on the same seeds.

    Parameters
    ----------
    results
        What `run` returned. Pass it through `best` to compare tuned learners.
    baseline
        A learner's name. By default the one with the best mean.
    metric
        By default the main one. Learners that evaluate are never compared with learners that control.

    Returns
    -------
    pandas.DataFrame
        `low` and `high` are Student's 95% interval. The `verdict` is "better", "worse", "unclear" or "diverged".

    Examples
    --------
    >>> import cooplab, learners
    >>> from mamdp_env import problems
    >>> team = {"slow": learners.ConsensusTD(step_size=0.03), "fast": learners.ConsensusTD(step_size=0.2)}
    >>> results = cooplab.run(problems.boyan_chain([[0, 1], [1, 0]]), team, steps=1000, seeds=4)
    >>> differences(results)[["learner", "baseline", "verdict"]]
      learner baseline verdict
    0    slow     fast   worse
    """
    size_of(results, "learner")
    size_of(results, "seed")
    groups = by_metric(last_step(results), metric)
    if baseline is not None:
        names = [learner for _, group in groups for learner in group["learner"].values.tolist()]
        if baseline not in names:
            raise unknown("baseline", baseline, names)
        groups = [(name, group) for name, group in groups if baseline in group["learner"]]
    rows = [row for name, group in groups for row in _paired(group, name, baseline or leader(group, name))]
    columns = ["learner", "settings", "baseline", "difference", "low", "high", "verdict"]
    return _without_blank_columns(pd.DataFrame(rows, columns=columns))


def leader(results: xr.Dataset, metric: str) -> str:
    """Return the learner with the best mean at the last step, over any settings, and if possible with no divergence."""
    losses = _mean_loss(last_step(results), metric).fillna(np.inf)
    overall = losses.mean([dimension for dimension in losses.dims if dimension != "learner"])
    return results["learner"].values.tolist()[overall.values.argmin()]


def interval(scores: np.ndarray, metric: str) -> np.ndarray:
    """Return the mean over the first axis, and the two ends of Student's interval for it, stacked.

    An error's interval is taken on a log scale, so that it stays positive.
    """
    if metric in RETURNS or (scores < 0).any():
        return _linear_interval(scores)
    with np.errstate(all="ignore"):
        mean = scores.mean(axis=0)
        factor = np.exp(_margin(scores / np.where(mean > 0, mean, 1)))
        return np.array([mean, mean / factor, mean * factor])


def notes(results: xr.Dataset) -> list[str]:
    """Return each different note once, with its learner's name and, in a sweep, the first settings that gave it."""
    found: dict[tuple[str, str], str] = {}
    if "notes" in results and results["notes"].values.astype(bool).any():
        for name, settings, case in cases(results[["notes"]]):
            for note in case["notes"].item().splitlines():
                found.setdefault((name, note), f"{labelled(name, settings)}: {note}")
    return list(found.values())


def _mean_loss(results: xr.Dataset, metric: str) -> xr.DataArray:
    """Return the mean over the seeds of a number for which less is better, and infinity after a divergence."""
    loss = -results[metric] if metric in RETURNS else results[metric]
    return loss.where(~results["diverged"], np.inf).mean("seed", skipna=False)


def _scores(case: xr.Dataset, metric: str) -> dict[str, object]:
    """Return the numbers in one row of `table`."""
    arrays = {name: variable.values for name, variable in case.variables.items()}
    mean, low, high = interval(np.atleast_1d(arrays[metric]), metric)
    row = {metric: mean}
    if "seed" in case.dims:
        row |= {"low": low, "high": high}
        if "diverged" in arrays:
            row["diverged"] = arrays["diverged"].sum()
        row["seeds"] = case.sizes["seed"]
    return row | {name: arrays[name].item() for name in (*COSTS, "engine") if name in arrays}


def _paired(results: xr.Dataset, metric: str, baseline: str) -> Iterator[tuple[object, ...]]:
    """Yield the rows of `differences`: each case against the baseline's cases on the same problem."""
    results = results[[metric, "diverged"]]
    common_axes = swept(results, "problem.", "learners.*.")
    for name, settings, case in cases(results.drop_sel(learner=baseline)):
        point = {axis: case[axis].item() for axis in common_axes}
        rivals = results.sel({"learner": [baseline], **point}).drop_vars(point)
        for _, rival_settings, rival in cases(rivals):
            with np.errstate(all="ignore"):
                mean, low, high = _linear_interval(case[metric].values - rival[metric].values)
            if case["diverged"].values.any() or rival["diverged"].values.any():
                verdict = "diverged"
            elif low > 0 or high < 0:
                verdict = "better" if (mean > 0) == (metric in RETURNS) else "worse"
            else:
                verdict = "unclear"
            yield name, settings, labelled(baseline, rival_settings), mean, low, high, verdict


def _linear_interval(values: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        mean, margin = values.mean(axis=0), _margin(values)
        return np.array([mean, mean - margin, mean + margin])


def _margin(values: np.ndarray) -> np.ndarray:
    """Return half the width of Student's interval for the mean over the first axis."""
    count = len(values)
    if count < 2:
        return np.full(values.shape[1:], np.nan)
    standard_error = values.std(axis=0, ddof=1) / np.sqrt(count)
    return special.stdtrit(count - 1, (1 + CONFIDENCE) / 2) * standard_error


def _without_blank_columns(frame: pd.DataFrame) -> pd.DataFrame:
    blank = [name for name in ("settings", *COSTS) if name in frame and frame[name].isin(["", np.nan]).all()]
    return frame.drop(columns=blank)
