"""The one test by which a learner is called better than another."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from cooplab.messages import unknown
from cooplab.reporting.compare import RISK, mean_loss, standard_error, without_blank_columns
from cooplab.reporting.metrics import RETURNS, by_metric, rounding_of
from cooplab.reporting.selection import by_case, last_step, size_of, swept

# The size of the simulation that finds a critical value. More seeds or contenders are reached by extrapolation.
DRAWS = 10_000
MOST_SIMULATED = 16


def differences(results: xr.Dataset, baseline: str | None = None, metric: str | None = None) -> pd.DataFrame:
    """Compare each learner's last score with the baseline's, on the same seeds.

    Parameters
    ----------
    results
        What `run` returned. Pass it through `best` to compare tuned learners.
    baseline
        A learner's name. By default the one with the best mean on each problem. That one may lead by luck, so the
        intervals are then widened until all of a problem's rows together hold at 95%.
    metric
        By default the main one. Learners that evaluate are never compared with learners that control.

    Returns
    -------
    pandas.DataFrame
        The `verdict` is "better", "worse", "unclear", "tie" if the scores differ only by rounding, or "diverged".
        It comes from a paired t-test. Errors are tested on a log scale: `ratio` is the geometric mean of their ratios
        to the baseline's, with the 95% interval `ratio_low` to `ratio_high`. Scores that are zero or negative, and a
        policy's value, are tested by their mean `difference`, with the interval `low` to `high`.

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
    groups = by_metric(results, metric)
    if baseline is not None:
        names = [learner for _, group in groups for learner in group["learner"].values.tolist()]
        if baseline not in names:
            raise unknown("baseline", baseline, names)
        groups = [(name, group) for name, group in groups if baseline in group["learner"]]
    frames = [paired(group, name, baseline) for name, group in groups]
    return without_blank_columns(pd.concat(frames, ignore_index=True))


def paired(results: xr.Dataset, metric: str, baseline: str | None = None, risk: float = RISK) -> pd.DataFrame:
    """Return the rows of `differences` for one metric, with this risk of a false winner on each problem.

    The index numbers each `contest` against one baseline, and has that baseline's name, as `leader`, and `loss`.
    """
    common = swept(results, "problem.", "learners.*.")
    start = results[metric].isel(step=0, drop=True, missing_dims="ignore")
    last = last_step(results[[metric, "diverged"]]).assign(start=start)
    flat = by_case(last)
    cases = pd.DataFrame({axis: flat[axis] for axis in ["learner", *common]})
    cases = cases.assign(all=0, place=cases.index, loss=mean_loss(flat, metric))
    contests = cases.groupby(["all", *common], dropna=False)
    rivals = cases[cases["learner"] == baseline] if baseline else cases.loc[contests["loss"].idxmin()]
    n_contenders = 2 if baseline else len(cases) // len(contests)
    pairs = cases.merge(rivals, on=["all", *common]).query("learner_x != learner_y")
    ours = flat.isel(case=pairs["place_x"].values)
    theirs = by_case(last, unsaid=common).isel(case=pairs["place_y"].values)

    scores = ours[metric].values.T
    rival_scores = theirs[metric].values.T
    rounding = rounding_of(metric) * abs(ours["start"].values.T)
    # A gap at the level of rounding is the optimum itself, which many seeds may reach. No ratio describes those.
    zero = rounding if metric == "optimality_gap" else 0
    has_ratio = (np.minimum(scores, rival_scores) > zero).all(axis=0) & (metric not in RETURNS)
    with np.errstate(all="ignore"):
        critical = _critical_value(len(scores), n_contenders, risk)
        is_tie = np.isclose(scores, rival_scores, rtol=1e-6, atol=rounding).all(axis=0)
        mean, low, high = linear = _interval(scores - rival_scores, critical)
        logs = _interval(np.where(has_ratio, np.log(scores / rival_scores), np.nan), critical)
        ratio, ratio_low, ratio_high = np.exp(logs)
    # A learner that usually wins, but has the worse mean, is no winner.
    is_clear = (np.sign(np.where(has_ratio, logs, linear)) == np.sign(mean)).all(axis=0)
    verdicts = {
        "diverged": (ours["diverged"].values | theirs["diverged"].values).any(axis=1),
        "tie": is_tie,
        "unclear": ~is_clear,
        "better": (mean > 0) == (metric in RETURNS),
    }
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
            "verdict": np.select([*verdicts.values()], [*verdicts], "worse"),
        },
        pd.MultiIndex.from_frame(pairs[["place_y", "learner_y", "loss_y"]], names=["contest", "leader", "loss"]),
    )


def _interval(gaps: np.ndarray, critical: float) -> np.ndarray:
    """Return the mean over the first axis, and the two ends of its interval."""
    mean = gaps.mean(axis=0)
    margin = critical * standard_error(gaps)
    return np.array([mean, mean - margin, mean + margin])


def _critical_value(n_seeds: int, n_contenders: int, risk: float) -> float:
    """Return by how many standard errors the luckiest of equal contenders beats another, with this probability."""
    tail = risk / 2
    if n_contenders > 2:
        n, k = min(n_seeds, MOST_SIMULATED), min(n_contenders, MOST_SIMULATED)
        scores = np.random.default_rng(0).normal(size=(n, DRAWS, k))
        ranked = np.take_along_axis(scores, scores.mean(axis=0, keepdims=True).argsort(), axis=2)
        gaps = ranked[..., 1:] - ranked[..., :1]
        leads = np.max(gaps.mean(axis=0) / standard_error(gaps), axis=1)
        tail = special.stdtr(n - 1, -np.quantile(leads, 1 - RISK)) * (k / n_contenders) ** 2 * risk / RISK
    return -special.stdtrit(n_seeds - 1, tail)
