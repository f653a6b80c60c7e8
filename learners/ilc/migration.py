"""Teams that were saved in format 1, which had no baseline and kept correlated evidence in a dense basis."""

import numpy as np
from numpy.typing import ArrayLike

from ilc_env.models.regression import dct
from learners.ilc.exact.correlated_filter import CorrelatedFilter
from learners.ilc.exact.evidence import Evidence
from learners.ilc.exact.fleet_filter import named_parts, parts_of
from learners.ilc.exact.posterior import Prior

State = dict[str, ArrayLike]

RENAMED = {"carry": "transition", "wander": "process_variance"}
# Such a team counted its inputs from zero, and goes on doing so.
EVERY_TEAM: State = {"baseline": 0, "has_run": True, "surprise": 0, "least_error": np.nan, "has_doubled": False}


def upgraded(state: dict[str, np.ndarray]) -> State:
    """Return a saved state in today's form. The cosine modes are rebuilt from the samples, and keep the estimate."""
    if "baseline" in state:
        return dict(state)
    variables = {name: value for name, value in state.items() if "." not in name}
    new = EVERY_TEAM | variables
    if "model" not in state:
        return new
    n_agents = len(state["inputs"])
    n_outputs = len(state["model"])
    estimates = (state["estimate"] - state["prior_mean"]).reshape(n_agents, -1, n_outputs)
    for index, (variance, noise, *correlations) in enumerate(state["model"]):
        saved = parts_of(state, f"{index}.samples.")
        samples = Evidence(**{RENAMED.get(name, name): part for name, part in saved.items()})
        evidence = {"samples": samples}
        if any(correlations):
            channel = CorrelatedFilter(samples.precision.shape, noise, *correlations)
            common = state["similarity"][index] * variance
            prior = Prior(variance - common, common)
            evidence = _correlated(channel, samples, prior, estimates[..., index])
        new |= named_parts(index, evidence)
    return new


def _correlated(
    channel: CorrelatedFilter, samples: Evidence, prior: Prior, estimate: np.ndarray
) -> dict[str, Evidence]:
    best_seen = samples.precision.argmax(axis=1, keepdims=True)
    precision, transition, process_variance = (
        np.take_along_axis(part + np.zeros_like(estimate), best_seen, axis=1)
        for part in (samples.precision, samples.transition, samples.process_variance)
    )
    first = samples.information / np.where(samples.precision > 0, samples.precision, 1)
    today = np.nan_to_num(samples.alone()[0])
    # The more a mode drifts for its noise, the less of the first trial's disturbance is left in it.
    ratio = channel.spectrum / channel.noise_spectrum
    kept = 1 / (transition + (1 - transition) * ratio)
    mode_precision = precision / channel.noise_spectrum * np.sqrt(kept)
    modes = Evidence(
        precision=mode_precision,
        information=mode_precision * dct(first),
        transition=transition * kept,
        offset=ratio * kept * dct(today - transition * first),
        process_variance=process_variance * channel.spectrum * np.sqrt(kept),
    )
    complete = Evidence(precision, 0 * precision, transition, 0 * precision, process_variance)
    channel.restore({"samples": samples, "modes": modes, "complete": complete})
    channel.modes = modes._replace(offset=modes.offset + dct(estimate - channel.mean(prior)[0]))
    return channel.evidence
