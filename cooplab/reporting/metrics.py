"""Which metric judges which learner."""

import xarray as xr

from cooplab.messages import unknown
from cooplab.reporting.selection import keeping

# What each metric measures, from the one that is most preferred for ranking. A task's own metrics follow these.
MEANINGS = {
    "optimality_gap": "how far the value of the learned policy lies below that of the best one",
    "value_error": "the mean square distance of the agents' values from the exact answer, at which TD should settle",
    "true_value_error": "the mean square distance of the agents' values from the true ones",
    "tracking_error": "the mean square of the machines' true deviation from the task",
    "disturbance_error": "the mean square error of the estimated disturbance",
    "policy_value": "the discounted reward that the learned policy can expect",
    "parameter_error": "the mean square distance of the agents' parameters from the exact ones",
    "consensus_error": "the mean square distance of the agents' estimates from their own mean",
    "mspbe": "half the mean square projected Bellman error",
}
# Higher is better for these, and they may have any sign. All other metrics are errors.
RETURNS = ("policy_value",)
CONTROL = ("optimality_gap", "policy_value")
MARGIN = "policy_value_margin"  # 0 where the value is exact
COSTS = ("floats_sent", "bits_sent")


def metrics_in(results: xr.Dataset) -> list[str]:
    """Return the names of the results' metrics, from the most preferred."""
    names = [
        str(name)
        for name, variable in results.data_vars.items()
        if variable.dtype.kind == "f"
        and name not in (*COSTS, MARGIN, "predicted_error", "ode_error")
        and all(str(dimension).startswith(("learner", "problem.", "seed", "step")) for dimension in variable.dims)
    ]
    order = [results.attrs.get("metric"), *MEANINGS, *names]
    return sorted(names, key=order.index)


def by_metric(results: xr.Dataset, metric: str | None = None) -> list[tuple[str, xr.Dataset]]:
    """Return each group of learners that can be compared, with the metric that judges it.

    A metric that is asked for makes one group, of the learners that have it. By default the learners that improve a
    policy are one group, and the others are judged by the most preferred metric that they share.
    """
    results = keeping(results, "learner")
    names = metrics_in(results)
    if not names:
        raise ValueError("results: they hold no metric, such as value_error")
    if metric is not None:
        if metric not in names:
            raise unknown("metric", metric, names)
        return [(metric, results.isel(learner=_scored(results, metric)))]
    if "policy_value" in names:
        controls = _scored(results, "policy_value")
        if controls.any() and not controls.all():
            return [*by_metric(results.isel(learner=~controls)), *by_metric(results.isel(learner=controls))]
    shared = max(names, key=lambda name: results.variables[name].count())
    return [(shared, results)]


def rounding_of(metric: str) -> float:
    """Return the share of its starting value below which a score is rounding. Most metrics are squares."""
    return 1e-8 if metric in CONTROL else 1e-20


def in_words(metric: str) -> str:
    """Return a variable's name as it is written in a sentence."""
    return "MSPBE" if metric == "mspbe" else metric.replace("_", " ")


def unit_of(results: xr.Dataset) -> str:
    """Return what the results count along `step`: "step", or for a fleet "trial"."""
    return results.attrs.get("unit", "trial" if "tracking_error" in results else "step")


def _scored(results: xr.Dataset, metric: str) -> xr.Variable:
    """Return the mask of the learners that have a metric."""
    known = results.variables[metric].notnull()
    return known.any([dimension for dimension in known.dims if dimension != "learner"])
