"""The HTML report, from results alone."""

import itertools
from collections.abc import Iterator
from os import PathLike

import xarray as xr
from matplotlib.figure import Figure

from cooplab.reporting import compare, figures
from cooplab.reporting.page import Section, write_page

MAX_SETTINGS = 6  # problems of a sweep whose learning curves are drawn
BANDS = "Mean over seeds, with a 95% confidence band."

Captioned = tuple[Figure, str]


def report(results: xr.Dataset, path: str | PathLike[str], title: str = "cooplab results") -> None:
    """Write the tables, the notes and the figures as one HTML file that needs no other."""
    write_page(path, title, list(sections(results, "Errors")))


def tuned(results: xr.Dataset) -> xr.Dataset:
    """Return the results with each learner's settings tuned, if there are seeds to spare for that."""
    return compare.best(results) if results.sizes.get("seed", 0) > 1 else results


def notes(results: xr.Dataset) -> list[str]:
    """Return the notes on the tuned learners, and one on any other settings that diverged."""
    found = compare.notes(tuned(results))
    if compare.swept(results, "learners.") and results["diverged"].any():
        failed = [
            compare.labelled(name, settings)
            for name, settings, case in compare.cases(results[["diverged"]])
            if case["diverged"].any()
        ]
        found.append(f"{len(failed)} swept setting(s) diverged: {'; '.join(failed[:5])}{' ...' * (len(failed) > 5)}")
    return found


def paired(results: xr.Dataset) -> bool:
    """Whether there are differences to show."""
    return results.sizes.get("learner", 0) > 1 and results.sizes.get("seed", 0) > 1


def sections(results: xr.Dataset, title: str) -> Iterator[Section]:
    shown, steps = tuned(results), results["step"][compare.size_of(results, "step") - 1].item()
    text, tables = [f"{results.attrs.get('problem', 'Results')}; errors after {steps:,} steps."], [compare.table(shown)]
    if "tuning_seeds" in shown.attrs:
        text.append(f"Settings were tuned on the first {shown.attrs['tuning_seeds']} seeds; these are the other seeds.")
    if paired(shown):
        text.append("The second table gives the differences from the best learner, paired seed by seed.")
        tables.append(compare.differences(shown))
    drawn = []
    for settings, part in itertools.islice(compare.problems(shown), MAX_SETTINGS):
        curves = _td_curves if "value_error" in part else _fleet_curves
        where = f" With {settings}." if settings else ""
        drawn += [(figure, caption + where) for figure, caption in curves(part)] if figures.drawable(part) else []
    warnings = [*results.attrs.get("failures", "").splitlines(), *notes(results)]
    yield Section(title, text, warnings, tables, [*drawn, *_team(shown)])
    if compare.swept(results, "problem.", "learners."):
        text = ["The table has every setting, on all seeds."]
        yield Section("The whole sweep", text, (), [compare.table(results)], list(_sensitivities(results, shown)))


def _td_curves(results: xr.Dataset) -> Iterator[Captioned]:
    overlays = {"predicted_error": " Circles are exact.", "ode_error": " Dashes follow the ODE, which has no noise."}
    drawn = "".join(words for name, words in overlays.items() if name in results and results[name].notnull().any())
    yield figures.plot(results), f"Value error. {BANDS}{drawn}"
    if (results["floats_sent"] > 0).any():
        yield figures.plot(results, against="floats_sent"), "The same against communication."


def _fleet_curves(results: xr.Dataset) -> Iterator[Captioned]:
    points = " Points are simulated, and their lines are closed forms." if "predicted_error" in results else ""
    yield figures.plot(results, "disturbance_error"), f"Mean square error of the estimated disturbance.{points}"
    alone = results["learner"].values[results["kind"].values == "IndependentKalman"]
    if len(alone) and results.sizes["learner"] > 1 and not compare.swept(results, "learners."):
        caption = "Independent estimation's error over each learner's: without process noise, the performance index R."
        yield figures.performance_index(results, alone[0]), f"{caption} Above 1, pooling pays.{points}"
    yield figures.plot(results), f"Mean square of the true deviation from the task. {BANDS}"


def _team(results: xr.Dataset) -> Iterator[Captioned]:
    if "trajectory" in results and "target" in results and "seed" in results.dims:
        sound = ((name, case) for name, _, case in compare.cases(results) if not case["diverged"][0])
        for name, case in itertools.islice(((name, case) for name, case in sound if case["floats_sent"].any()), 3):
            yield figures.agreement(case), f"{name}: each line is one agent's estimate, in the first seed."
    if "links" in results and 1 < results.sizes["agent"] <= figures.MAX_DRAWN_AGENTS:
        yield figures.network(results), "The network."


def _sensitivities(results: xr.Dataset, shown: xr.Dataset) -> Iterator[Captioned]:
    for key in compare.swept(results, "problem."):
        if figures.drawable(shown, key):
            yield figures.plot(shown, against=key), f"Final error against {key}."
    for key in compare.swept(results, "learners."):
        for settings, part in itertools.islice(compare.problems(results), MAX_SETTINGS):
            if figures.drawable(part, key):
                where = f" With {settings}." if settings else ""
                yield figures.plot(part, against=key), f"Final error against {key}.{where}"
