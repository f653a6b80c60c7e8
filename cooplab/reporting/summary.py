"""What the terminal and the page both say about some results, so that the two always agree."""

from collections.abc import Sequence

import pandas as pd
import xarray as xr

from cooplab.reporting import compare
from cooplab.reporting.metrics import COSTS, RETURNS, by_metric, in_words, unit_of
from cooplab.reporting.selection import by_case, keeping, labelled, last_step, n_problems, size_of, swept
from mamdp_env.validation import counted

MAX_NAMES = 4  # in one list, within a sentence
HEADINGS = {"diverged": "diverged seeds", "low": "95% interval", "ratio_low": "its 95% interval"}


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
    """Say which learner did best, in one sentence for each group of learners that can be compared."""
    sentences = []
    for metric, group in by_metric(shown):
        last = keeping(last_step(group), "seed")
        if last["diverged"].any("seed").all():
            found = "every learner has diverged"
        elif swept(last, "problem."):
            found = f"the table gives the {in_words(metric)} on each of {counted(n_problems(last), 'problem')}"
        else:
            found = _leader_and_rivals(last, metric)
        sentences.append(f"After {_duration(shown)}, {found}.")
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


def for_reading(table: pd.DataFrame) -> pd.DataFrame:
    """Return a table as text: plain headings, three digits, labelled intervals, and no column that says nothing."""
    silent = ["seeds", "engine", *(name for name in ("diverged", *COSTS) if name in table and not table[name].any())]
    if "bits_sent" in table and "floats_sent" in table and table["bits_sent"].count() >= table["floats_sent"].count():
        silent.append("floats_sent")  # the bits say more
    shown = table.drop(columns=silent, errors="ignore").dropna(axis="columns", how="all")
    shown = shown.map(_as_text, na_action="ignore")
    for low, high in (("low", "high"), ("ratio_low", "ratio_high")):
        if low in shown and high in shown:
            shown[low] += " to " + shown.pop(high)
    return shown.fillna("–").rename(columns=HEADINGS).rename(columns=in_words)


def _as_text(cell: object) -> str:
    return f"{float(f'{cell:.3g}'):g}" if isinstance(cell, float) else str(cell)  # 4140, and not 4.14e+03


def _leader_and_rivals(last: xr.Dataset, metric: str) -> str:
    """Name the best learner on one problem, and say whether the seeds tell it from the others."""
    rows = compare.table(last, metric).query("diverged == 0").sort_values(metric, ascending=metric not in RETURNS)
    row = rows.iloc[0]
    name = labelled(_quoted(row["learner"]), row.get("settings", ""))
    if last.sizes["learner"] == 1:
        return f"the {in_words(metric)} of {name} is {row[metric]:.3g}"
    text = f"{name} has the {_superlative(metric)}, {row[metric]:.3g}"
    if len(rows) > 1:
        text += f" against {rows[metric].iloc[1]:.3g} for the next"
    if last.sizes["seed"] == 1:
        return f"{text}, but one seed cannot show whether that is chance"
    pairs = compare.differences(last, row["learner"], metric)
    rivals = pairs["learner"].map(_quoted).groupby(pairs["verdict"]).agg(list).map(_listed)
    clauses = {
        "worse": "it is clearly ahead of {}",
        "unclear": "these seeds do not confirm its lead over {}",
        "diverged": "{} diverged",
    }
    said = [clause.format(rivals[verdict]) for verdict, clause in clauses.items() if verdict in rivals]
    return "; ".join([text, *said])


def _superlative(metric: str) -> str:
    return f"{'highest' if metric in RETURNS else 'least'} mean {in_words(metric)}"


def _duration(results: xr.Dataset) -> str:
    size_of(results, "step")
    return counted(results["step"].values[-1], unit_of(results))


def _quoted(name: str) -> str:
    """Set a name off from the sentence around it, if it is more than one word."""
    return f'"{name}"' if " " in name else name


def _listed(names: Sequence[str]) -> str:
    if len(names) > MAX_NAMES:
        names = [*names[: MAX_NAMES - 1], f"{len(names) - MAX_NAMES + 1} others"]
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"
