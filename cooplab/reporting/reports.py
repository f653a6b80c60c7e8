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


def sections(results: xr.Dataset, title: str) -> Iterator[Section]:
    shown = tuned(results)
    text = [
        f"{results.attrs.get('problem', 'Results')}. The errors are those after {results['step'][-1].item():,} steps."
    ]
    if "tuning_seeds" in shown.attrs:
        text.append(f"Settings were tuned on the first {shown.attrs['tuning_seeds']} seeds; these are the other seeds.")
    warnings = [*results.attrs.get("failures", "").splitlines(), *compare.notes(shown)]
    tables = [compare.table(shown)]
    if shown.sizes.get("learner", 0) > 1 and shown.sizes.get("seed", 0) > 1:
        text.append("The second table gives the differences from the best learner, paired seed by seed.")
        tables.append(compare.differences(shown))
    yield Section(title, text, warnings, tables, [*_curves(shown), *_team(shown)])
    if axes := compare.swept(results, "problem.", "learners."):
        drawn = [
            (figure, f"Final error against {key}.") for key in axes if (figure := _sensitivity(results, shown, key))
        ]
        yield Section("The whole sweep", ["Every setting, on all seeds."], (), [compare.table(results)], drawn)


def problems_of(results: xr.Dataset) -> Iterator[tuple[str, xr.Dataset]]:
    """Yield the results for each of the first swept problems, with its settings in words."""
    axes = compare.swept(results, "problem.")
    for point in itertools.islice(itertools.product(*(results[axis].values for axis in axes)), MAX_SETTINGS):
        chosen = dict(zip(axes, point, strict=True))
        part = results.sel(chosen, drop=True)
        if drawable(part):
            yield ", ".join(f"{key.rpartition('.')[2]}={value}" for key, value in chosen.items()), part


def drawable(results: xr.Dataset) -> bool:
    return len(list(itertools.islice(compare.cases(results), figures.MAX_LINES + 1))) <= figures.MAX_LINES


def _curves(results: xr.Dataset) -> Iterator[Captioned]:
    for settings, part in problems_of(results):
        where = f" With {settings}." if settings else ""
        if "value_error" in part:
            overlaid = " Circles are exact; dashes follow the ODE, which has no noise." * ("ode_error" in part)
            yield figures.plot(part), f"Value error. {BANDS}{overlaid}{where}"
            if (part["floats_sent"] > 0).any():
                yield (
                    figures.plot(part, against="floats_sent"),
                    f"The same against communication, for those that talk.{where}",
                )
            continue
        exact = " Where there are points, they are simulated and their line is the closed form." * (
            "predicted_error" in part
        )
        yield figures.plot(part, "disturbance_error"), f"Mean square error of the estimated disturbance.{exact}{where}"
        alone = part["learner"].values[part["kind"].values == "IndependentKalman"]
        if len(alone) and part.sizes["learner"] > 1 and not compare.swept(part, "learners."):
            caption = "Independent estimation's error over each learner's: without process noise, the performance "
            caption += f"index R. Above 1, pooling pays.{exact}{where}"
            yield figures.performance_index(part, alone[0]), caption
        yield figures.plot(part), f"Mean square of the true deviation from the task. {BANDS}{where}"


def _team(results: xr.Dataset) -> Iterator[Captioned]:
    if "trajectory" in results and "target" in results:
        talking = (
            found for found in compare.cases(results) if found[2]["floats_sent"].any() and not found[2]["diverged"][0]
        )
        for name, _, case in itertools.islice(talking, 3):
            yield figures.agreement(case), f"{name}: each line is one agent's estimate, in the first seed."
    if "links" in results and 1 < results.sizes["agent"] <= figures.MAX_DRAWN_AGENTS:
        yield figures.network(results), "The network."


def _sensitivity(results: xr.Dataset, shown: xr.Dataset, key: str) -> Figure | None:
    """Against a problem's setting the learners are tuned; against a learner's, only its owner is drawn."""
    if key.startswith("problem."):
        results = shown
    elif not key.startswith("learners.*."):
        results = results.sel(
            learner=[name for name in results["learner"].values if key.startswith(f"learners.{name}.")]
        )
    return figures.plot(results, against=key) if results.sizes["learner"] and drawable(results.isel({key: 0})) else None
