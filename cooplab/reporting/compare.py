"""Tuning, tables and paired differences, from results alone."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from cooplab.messages import unknown
from cooplab.reporting.metrics import COSTS, RETURNS, by_metric
from cooplab.reporting.selection import by_case, last_step, size_of, swept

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
    frame = pd.concat([_scores(by_case(group), name) for name, group in groups], ignore_index=True)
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
        `low` and `high` are Student's 95% interval for the `difference`. For an error, `ratio` is the geometric mean of
        its ratios to the baseline's, within `ratio_low` and `ratio_high`. The `verdict` is "better" or "worse" if
        either interval shows the difference's sign, and else "unclear" or "diverged". Equal learners are told apart
        by chance about 6 times in 100.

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
    frames = [_paired(group, name, baseline or _leader(group, name)) for name, group in groups]
    return _without_blank_columns(pd.concat(frames, ignore_index=True))


def interval(scores: np.ndarray, metric: str) -> np.ndarray:
    """Return the mean over the first axis, and the two ends of Student's interval for it, stacked.

    An error's interval is taken on a log scale, so that it stays positive.
    """
    with np.errstate(all="ignore"):
        if metric in RETURNS or (scores < 0).any():
            return _linear_interval(scores)
        mean = scores.mean(axis=0)
        factor = np.exp(_margin(scores / np.where(mean > 0, mean, 1)))
        return np.array([mean, mean / factor, mean * factor])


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


def _leader(last: xr.Dataset, metric: str) -> str:
    """Return the learner with the best mean over any settings, and if possible with no divergence."""
    losses = mean_loss(last, metric).mean(swept(last, "problem.", "learners."))
    return losses.idxmin("learner").item()


def _scores(flat: xr.Dataset, metric: str) -> pd.DataFrame:
    """Return the rows of `table` for some cases."""
    mean, low, high = interval(np.atleast_2d(flat[metric].values.T), metric)
    columns = {"learner": flat["learner"], "settings": flat["settings"], metric: mean}
    if "seed" in flat.dims:
        columns |= {"low": low, "high": high}
        if "diverged" in flat:
            columns["diverged"] = flat["diverged"].sum("seed")
        columns["seeds"] = flat.sizes["seed"]
    return pd.DataFrame(columns | {name: flat[name].values.ravel() for name in (*COSTS, "engine") if name in flat})


def _paired(last: xr.Dataset, metric: str, baseline: str) -> pd.DataFrame:
    """Return the rows of `differences`: each case against the baseline's cases on the same problem."""
    common = swept(last, "problem.", "learners.*.")
    flat = by_case(last[[metric, "diverged"]])
    rivals = by_case(last[[metric, "diverged"]].sel(learner=[baseline]), unsaid=common)
    left, right = (
        pd.DataFrame({"place": part["case"], "all": 0, **{axis: part[axis] for axis in common}})
        for part in (flat, rivals)
    )
    pairs = left[flat["learner"].values != baseline].merge(right, on=["all", *common])
    ours = flat.isel(case=pairs["place_x"].values)
    theirs = rivals.isel(case=pairs["place_y"].values)

    scores = ours[metric].values.T
    rival_scores = theirs[metric].values.T
    with np.errstate(all="ignore"):
        mean, low, high = _linear_interval(scores - rival_scores)
        # Errors scatter in proportion to their size, so with few seeds only their ratio shows even a huge gap.
        log_ratios = np.nan * scores if metric in RETURNS else np.log(scores) - np.log(rival_scores)
        ratio, ratio_low, ratio_high = np.exp(_linear_interval(log_ratios))
    is_clear = np.where(mean > 0, (low > 0) | (ratio_low > 1), (high < 0) | (ratio_high < 1))
    is_better = (mean > 0) == (metric in RETURNS)
    diverged = (ours["diverged"].values | theirs["diverged"].values).any(axis=1)
    return pd.DataFrame(
        {
            "learner": ours["learner"],
            "settings": ours["settings"],
            "baseline": theirs["label"],
            "difference": mean,
            "low": low,
            "high": high,
            "ratio": ratio,
            "ratio_low": ratio_low,
            "ratio_high": ratio_high,
            "verdict": np.select([diverged, ~is_clear, is_better], ["diverged", "unclear", "better"], "worse"),
        }
    )


def _linear_interval(values: np.ndarray) -> np.ndarray:
    mean = values.mean(axis=0)
    margin = _margin(values)
    return np.array([mean, mean - margin, mean + margin])


def _margin(values: np.ndarray) -> np.ndarray:
    """Return half the width of Student's interval for the mean over the first axis. For one value it is NaN."""
    freedom = len(values) - 1
    standard_error = values.std(axis=0) / np.sqrt(freedom)
    return special.stdtrit(freedom, (1 + CONFIDENCE) / 2) * standard_error


def _without_blank_columns(frame: pd.DataFrame) -> pd.DataFrame:
    blank = [name for name in ("settings", *COSTS) if name in frame and frame[name].isin(["", np.nan]).all()]
    return frame.drop(columns=blank)
