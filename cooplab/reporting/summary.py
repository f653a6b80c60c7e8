"""What the terminal and the page both say about some results, so that the two always agree."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from cooplab.reporting import compare
from cooplab.reporting.formats import as_text
from cooplab.reporting.metrics import by_metric, in_words, unit_of
from cooplab.reporting.paired import paired
from cooplab.reporting.selection import by_case, keeping, last_step, n_problems, problems, size_of, swept
from mamdp_env.validation import counted

MAX_NAMES = 5  # in one list, within a sentence
# What the best learner did, by the metric that judges it.
FEATS = {
    "optimality_gap": "came closest to the best policy",
    "policy_value": "learned the most rewarding policy",
    "value_error": "came closest to the exact answer",
    "true_value_error": "came closest to the true values",
    "tracking_error": "followed the task most closely",
}


def tuned(results: xr.Dataset) -> xr.Dataset:
    """Return the results with each learner's settings tuned, if there are seeds to spare for that."""
    return compare.best(results) if results.sizes.get("seed", 0) > 1 else results


def can_be_paired(results: xr.Dataset) -> bool:
    """Return whether there are several seeds, and learners to compare on them."""
    several_seeds = results.sizes.get("seed", 0) > 1
    return several_seeds and any(group.sizes["learner"] > 1 for _, group in by_metric(results))


def setting(shown: xr.Dataset) -> str:
    """Say what was run, for how long, and on which seeds."""
    seeds = counted(shown.sizes.get("seed", 1), "seed")
    text = f"{shown.attrs.get('problem', 'Results')}: {_duration(shown)}, {seeds}."
    if "tuning_seeds" in shown.attrs:
        text += f" Settings were tuned on {counted(shown.attrs['tuning_seeds'], 'other seed')}."
    return text


def finding(shown: xr.Dataset) -> str:
    """Say which learner did best and how well, for each group of learners that can be compared."""
    sentences = []
    for metric, group in by_metric(keeping(shown, "seed")):
        if group.sizes["learner"] > 1:
            sentences.append(f"After {_duration(shown)}, {_winners(group, metric)}.")
        targets = group["target"].values if metric == "value_error" and "target" in group else [0]
        if not np.allclose(targets, targets[0], equal_nan=True):
            sentences.append("These learners aim at different answers, and each is scored against its own.")
        for settings, part in problems(group, 2):
            where = f"With {settings}" if settings else "At the end"
            sentences.append(f"{where}, the mean {in_words(metric)} is {_means(part, metric)}.")
    return " ".join(sentences)


def all_notes(results: xr.Dataset) -> list[str]:
    """Return the notes on the tuned learners, and one on any other settings that diverged."""
    found = compare.notes(tuned(results))
    if swept(results, "learners.") and results["diverged"].any():
        flat = by_case(results[["diverged"]])
        has_diverged = keeping(flat, "seed")["diverged"].any("seed")
        diverged = flat["label"].values[has_diverged].tolist()
        found.append(f"{counted(len(diverged), 'swept setting')} diverged: {_listed(diverged)}")
    return found


def _winners(group: xr.Dataset, metric: str) -> str:
    """Name those that no learner clearly beat. In a sweep, count the problems that each one clearly won."""
    if group["diverged"].any("seed").all():
        return "every learner has diverged"
    if group.sizes["seed"] == 1:
        return "there is no clear winner, since one seed cannot tell a better learner from a lucky one"
    feat = FEATS.get(metric, f"had the lowest {in_words(metric)}")
    count = n_problems(group)
    rows = paired(group, metric, risk=compare.RISK / count)  # since each problem is another chance of a false winner
    rows = rows.query("loss < inf")  # else the leader has diverged too
    level = rows[rows["verdict"].isin(["tie", "unclear"])]
    if count > 1:
        won = rows.index.unique().difference(level.index)
        wins = won.get_level_values("leader").value_counts()
        if wins.empty:
            return f"none of the {count} problems has a clear winner"
        first = f"{_quoted(wins.index[0])} clearly {feat} on {wins.iloc[0]} of the {count} problems"
        return ", and ".join([first, *(f"{_quoted(name)} on {n_won}" for name, n_won in wins.iloc[1:].items())])
    names = _listed([_quoted(name) for name in [*rows.index.unique("leader"), *level["learner"]]])
    if level.empty:
        return f"{names} clearly {feat}"
    doubt = "they are tied" if (level["verdict"] == "tie").all() else "these seeds cannot tell them apart"
    if len(level) == len(rows):
        return f"there is no clear winner among {names}: {doubt}"
    return f"{names} {feat}, and {doubt}"


def _means(part: xr.Dataset, metric: str) -> str:
    """List the learners' mean scores on one problem, from the best."""
    flat = by_case(last_step(part[[metric, "diverged"]]))
    flat = flat.sortby(compare.mean_loss(flat, metric))
    means = flat[metric].mean("seed").values
    scores = zip(flat["label"].values, means, flat["diverged"].any("seed").values, strict=True)
    said = [f"{'divergent' if lost else as_text(mean)} for {_quoted(name)}" for name, mean, lost in scores]
    return _listed(said, "worse for {} others")


def _duration(results: xr.Dataset) -> str:
    size_of(results, "step")
    return counted(results["step"].values[-1], unit_of(results))


def _quoted(name: str) -> str:
    """Set a name off from the sentence around it."""
    return f'"{name}"'


def _listed(names: Sequence[str], rest: str = "{} others") -> str:
    if len(names) > MAX_NAMES:
        names = [*names[: MAX_NAMES - 1], rest.format(len(names) - MAX_NAMES + 1)]
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"
