"""What the terminal and the page both say about some results, so that the two always agree."""

from collections import Counter
from collections.abc import Sequence

import pandas as pd
import xarray as xr

from cooplab.reporting import compare
from cooplab.reporting.metrics import COSTS, RETURNS, by_metric, in_words, unit_of
from cooplab.reporting.selection import cases, keeping, labelled, last_step, problems, size_of, swept

MAX_NAMES = 4  # in one list, within a sentence


def tuned(results: xr.Dataset) -> xr.Dataset:
    """Return the results with each learner's settings tuned, if there are seeds to spare for that."""
    return compare.best(results) if results.sizes.get("seed", 0) > 1 else results


def can_be_paired(results: xr.Dataset) -> bool:
    """Return whether there are several seeds, and learners to compare on them."""
    return results.sizes.get("seed", 0) > 1 and any(group.sizes["learner"] > 1 for _, group in by_metric(results))


def setting(shown: xr.Dataset) -> str:
    """Say what was run, for how long, and on which seeds."""
    seeds = _counted(shown.sizes.get("seed", 1), "seed")
    text = f"{shown.attrs.get('problem', 'Results')}: {_duration(shown)}, {seeds}."
    if "tuning_seeds" in shown.attrs:
        text += f" Settings were tuned on {_counted(shown.attrs['tuning_seeds'], 'other seed')}."
    return text


def finding(shown: xr.Dataset) -> str:
    """Say which learner did best, in one sentence for each group of learners that can be compared."""
    sentences = []
    for metric, group in by_metric(shown):
        last = keeping(last_step(group), "seed")
        found = _leaders(last, metric) if swept(last, "problem.") else _leader_and_rivals(last, metric)
        sentences.append(f"After {_duration(shown)}, {found}.")
    return " ".join(sentences)


def warnings(results: xr.Dataset) -> list[str]:
    """Return the notes on the tuned learners, and one on any other settings that diverged."""
    found = compare.notes(tuned(results))
    if swept(results, "learners.") and results["diverged"].any():
        everything = cases(results[["diverged"]])
        diverged = [labelled(name, settings) for name, settings, case in everything if case["diverged"].any()]
        found.append(f"{_counted(len(diverged), 'swept setting')} diverged: {_listed(diverged)}")
    return found


def for_reading(table: pd.DataFrame) -> pd.DataFrame:
    """Return a table with plain headings, three digits, a labelled interval, and no column that says nothing."""
    shown = table.drop(columns=["low", "high", "seeds", "engine"], errors="ignore")
    shown = shown.map(lambda cell: float(f"{cell:.3g}") if isinstance(cell, float) else cell)
    if "low" in table and table["low"].notna().any():
        ends = zip(table["low"], table["high"], strict=True)
        intervals = ["–" if pd.isna(low) else f"{low:.3g} to {high:.3g}" for low, high in ends]
        shown.insert(list(table).index("low"), f"{compare.CONFIDENCE:.0%} interval", intervals)
    silent = [name for name in ("diverged", *COSTS) if name in shown and not shown[name].any()]
    if "bits_sent" in shown and "floats_sent" in shown and shown["bits_sent"].count() >= shown["floats_sent"].count():
        silent.append("floats_sent")  # the bits say more
    return shown.drop(columns=silent).rename(columns={"diverged": "diverged seeds"}).rename(columns=in_words)


def _leader_and_rivals(last: xr.Dataset, metric: str) -> str:
    """Name the best learner on one problem, and say whether the seeds tell it from the others."""
    if last["diverged"].any("seed").all():
        return "every learner has diverged"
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
    rivals = pairs["learner"].map(_quoted).groupby(pairs["verdict"]).agg(list)
    if list(rivals.index) == ["worse"] and len(pairs) > 1:
        return f"{text}; it is clearly ahead of all the others"
    clauses = {
        "worse": "it is clearly ahead of {}",
        "unclear": "these seeds do not confirm its lead over {}",
        "diverged": "{} diverged",
    }
    said = [clause.format(_listed(rivals[verdict])) for verdict, clause in clauses.items() if verdict in rivals]
    return "; ".join([text, *said])


def _leaders(last: xr.Dataset, metric: str) -> str:
    """Count the problems of a sweep on which each learner is best."""
    parts = [part for _, part in problems(last[[metric, "diverged"]])]
    sound = [part for part in parts if not part["diverged"].any("seed").all()]
    if not sound:
        return "every learner has diverged on every problem"
    if last.sizes["learner"] == 1:
        means = compare.table(last, metric).query("diverged == 0")[metric]
        extent = f"runs from {means.min():.3g} to {means.max():.3g}"
        name = _quoted(last["learner"].item())
        text = f"the {in_words(metric)} of {name} {extent} over {_counted(len(sound), 'problem')}"
    else:
        (first, most), *others = Counter(_quoted(compare.leader(part, metric)) for part in sound).most_common()
        text = f"{first} has the {_superlative(metric)} on {most} of {_counted(len(parts), 'problem')}"
        text = _listed([text, *(f"{name} on {wins}" for name, wins in others)])
    return text if len(sound) == len(parts) else f"{text}; on the other {len(parts) - len(sound)} all runs diverged"


def _superlative(metric: str) -> str:
    return f"{'highest' if metric in RETURNS else 'least'} mean {in_words(metric)}"


def _duration(results: xr.Dataset) -> str:
    size_of(results, "step")
    return _counted(results["step"].values[-1], unit_of(results))


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def _quoted(name: str) -> str:
    """Set a name off from the sentence around it, if it is more than one word."""
    return f'"{name}"' if " " in name else name


def _listed(names: Sequence[str]) -> str:
    if len(names) > MAX_NAMES:
        names = [*names[: MAX_NAMES - 1], f"{len(names) - MAX_NAMES + 1} others"]
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"
