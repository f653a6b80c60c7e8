"""The HTML report, from results alone."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from os import PathLike

import xarray as xr
from matplotlib.figure import Figure

from cooplab.reporting import compare, figures, summary
from cooplab.reporting.formats import for_reading
from cooplab.reporting.metrics import COSTS, MEANINGS, by_metric, in_words
from cooplab.reporting.page import Section, render
from cooplab.reporting.paired import differences
from cooplab.reporting.selection import problems, swept
from learners.storage import atomic

MAX_PROBLEMS = 4  # of a sweep, that get figures of their own
ABOUT_BANDS = "Lines are means over the seeds, and bands their 95% confidence intervals."
ABOUT_VERDICTS = (
    "Each learner is compared with the baseline, which has the best mean, on the same seeds. A ratio is its "
    'error over the baseline\'s on a typical seed. "Unclear" means that chance could explain the gap.'
)
OVERLAYS = {"predicted_error": "Circles are the exact expectation.", "ode_error": "Dashes show learning without noise."}
FLEET_METRICS = ("tracking_error", "disturbance_error")  # which are always drawn together

Captioned = tuple[Figure, str]


def report(results: xr.Dataset, path: str | PathLike[str], title: str = "cooplab results") -> None:
    """Write what was found, the tables, the notes and the figures as one HTML file that needs no other.

    Parameters
    ----------
    results
        What `run` returned. Swept learners are tuned as by `best`, and the whole sweep follows.
    path
        The file to write. It is replaced whole, or not at all.
    title
        The page's heading.

    Examples
    --------
    >>> import tempfile, cooplab, learners
    >>> from mamdp_env import problems
    >>> results = cooplab.run(problems.boyan_chain([[0, 1], [1, 0]]), learners.ConsensusLSTD(), steps=100, seeds=2)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     report(results, f"{folder}/report.html", "Boyan's chain")
    """
    with atomic(path) as draft:
        draft.write_text(as_html(title, {"Scores": results}), "utf-8")


def as_html(title: str, runs: Mapping[str, xr.Dataset], findings: Sequence[str] = ()) -> str:
    """Return one page for several runs, each under its own heading. It opens with what was found in each."""
    findings = findings or [summary.finding(summary.tuned(results)) for results in runs.values()]
    sections = [section for heading, results in runs.items() for section in _sections(results, heading)]
    return render(title, sections, "\n".join(findings))


def _sections(results: xr.Dataset, title: str) -> Iterator[Section]:
    """Yield the parts of a report, of which the first has this title."""
    shown = summary.tuned(results)
    text = [summary.setting(shown), *(_meaning(shown, metric) for metric, _ in by_metric(shown))]
    warnings = [*results.attrs.get("failures", "").splitlines(), *summary.all_notes(results)]
    drawn = [*_sweeps(shown, "problem."), *_on_some_problems(shown, _learning_curves)]
    yield Section(title, text, warnings, [for_reading(compare.table(shown))], drawn)

    if summary.can_be_paired(shown):
        yield Section(f"{title}: is the lead real?", [ABOUT_VERDICTS], (), [for_reading(differences(shown))])
    if swept(results, "learners."):
        drawn = list(_on_some_problems(results, lambda part: _sweeps(part, "learners.")))
        tables = [for_reading(compare.table(results))]
        yield Section(f"{title}: the whole sweep", ["Every setting, on all seeds."], (), tables, drawn)


def _meaning(results: xr.Dataset, metric: str) -> str:
    meaning = MEANINGS.get(metric, "the task's own metric")
    if results.attrs.get("reference") == "estimate":
        meaning = "measured from an estimate, centralised LSTD on all transitions, since there is no exact answer"
    return f"The {in_words(metric)} is {meaning}. The table gives its mean over the seeds, at the end."


def _on_some_problems(results: xr.Dataset, draw: Callable[[xr.Dataset], Iterator[Captioned]]) -> Iterator[Captioned]:
    """Draw figures for a few problems of a sweep, spread from its first to its last."""
    for settings, part in problems(results, MAX_PROBLEMS):
        for figure, caption in draw(part):
            yield figure, f"With {settings}. {caption}" if settings else caption


def _learning_curves(part: xr.Dataset) -> Iterator[Captioned]:
    if not figures.is_drawable(part):
        return
    for main, group in by_metric(part):
        for metric in dict.fromkeys((main, *FLEET_METRICS)):
            if metric in group:
                overlays = [OVERLAYS[name] for name in figures.exact_curves(group, metric)]
                yield figures.plot(part, metric), " ".join([f"The {in_words(metric)}.", ABOUT_BANDS, *overlays])
        if cost := communication(group):
            yield figures.plot(part, main, cost), f"The {in_words(main)} against communication. {ABOUT_BANDS}"
    if "disturbance_error" in part and part["learner"].size > 1 and not swept(part, "learners."):
        independent = part["learner"].values[part["kind"].values == "IndependentKalman"]
        if len(independent):
            caption = (
                "How many times smaller the disturbance error is than that of a machine that learns alone. Above 1, "
                "pooling pays. Where there are points, they are simulated and the line is exact."
            )
            yield figures.pooling_gain(part, independent[0]), caption


def communication(results: xr.Dataset) -> str | None:
    """Return the finest measure of communication that the results hold, or None if nothing was sent."""
    counted = [cost for cost in COSTS if cost in results and (results[cost] > 0).any()]
    return counted[-1] if counted else None


def _sweeps(results: xr.Dataset, owner: str) -> Iterator[Captioned]:
    for key in swept(results, owner):
        if figures.is_drawable(results, key):
            yield figures.plot(results, against=key), f"The last score against {key}. {ABOUT_BANDS}"
