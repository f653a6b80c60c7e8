"""Tuning and tables, from results alone."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from cooplab.reporting.metrics import CONTROL, COSTS, MARGIN, RETURNS, by_metric
from cooplab.reporting.selection import by_case, last_step, size_of, swept

RISK = 0.05  # that an interval misses, or that a winner is named among equals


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
    losses = xr.concat([mean_loss(group, name) for name, group in by_metric(tuning, metric)], "learner")
    losses = losses.reindex_like(results["learner"], fill_value=np.inf)  # for learners without the metric
    chosen = losses.sel(learner=results["learner"]).argmin(axes)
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
        `floats_sent` and `bits_sent` are those of an average agent. For a control learner, `scored` says whether its
        policies were valued exactly or from episodes, and then the widest of the seeds' own 95% margins.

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
    frame = pd.concat([_scores(by_case(group), name) for name, group in groups], ignore_index=True)
    leading = ["learner", "settings", *(name for name, _ in groups)]
    return without_blank_columns(frame[[*leading, *frame.columns.drop(leading)]])


def interval(scores: np.ndarray, metric: str) -> np.ndarray:
    """Return the mean over the first axis, and the two ends of Student's interval for it, stacked.

    An error's interval is taken on a log scale, so that it stays positive.
    """
    with np.errstate(all="ignore"):
        mean = scores.mean(axis=0)
        margin = special.stdtrit(len(scores) - 1, 1 - RISK / 2) * standard_error(scores)
        if metric in RETURNS or (scores < 0).any():
            return np.array([mean, mean - margin, mean + margin])
        factor = np.exp(margin / np.where(mean > 0, mean, 1))
        return np.array([mean, mean / factor, mean * factor])


def standard_error(scores: np.ndarray) -> np.ndarray:
    """Return the standard error of the mean over the first axis. For one value it is NaN."""
    return scores.std(axis=0) / np.sqrt(len(scores) - 1)


def notes(results: xr.Dataset) -> list[str]:
    """Return each different note once, with its learner's name and, in a sweep, the first settings that gave it."""
    found: dict[tuple[str, str], str] = {}
    if "notes" in results:
        flat = by_case(results[["notes"]])
        for name, label, text in zip(flat["learner"].values, flat["label"].values, flat["notes"].values, strict=True):
            for note in text.splitlines():
                found.setdefault((name, note), f"{label}: {note}")
    return list(found.values())


def mean_loss(results: xr.Dataset, metric: str) -> xr.DataArray:
    """Return the mean over the seeds of a number for which less is better, and infinity if there is no sound one."""
    loss = -results[metric] if metric in RETURNS else results[metric]
    return loss.where(~results["diverged"]).mean("seed", skipna=False).fillna(np.inf)


def _scores(flat: xr.Dataset, metric: str) -> pd.DataFrame:
    """Return the rows of `table` for some cases."""
    mean, low, high = interval(np.atleast_2d(flat[metric].values.T), metric)
    columns = {"learner": flat["learner"], "settings": flat["settings"], metric: mean}
    if "seed" in flat.dims:
        columns |= {"low": low, "high": high}
        if "diverged" in flat:
            columns["diverged"] = flat["diverged"].sum("seed")
        columns["seeds"] = flat.sizes["seed"]
    if metric in CONTROL and MARGIN in flat:
        margins = np.atleast_2d(flat[MARGIN].values.T).max(axis=0)
        columns["scored"] = [f"from episodes, ±{margin:.2g}" if margin > 0 else "exactly" for margin in margins]
    return pd.DataFrame(columns | {name: flat[name].values.ravel() for name in (*COSTS, "engine") if name in flat})


def without_blank_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Drop the settings where nothing was swept, and the costs that nobody counted."""
    blank = [name for name in ("settings", *COSTS) if name in frame and frame[name].isin(["", np.nan]).all()]
    return frame.drop(columns=blank)
