"""Kalman teams that were saved in format 1, which kept correlated evidence in a dense basis."""

import numpy as np

from learners.ilc.correlated_channel import CorrelatedChannel
from learners.ilc.correlation import to_modes
from learners.ilc.evidence import Evidence
from learners.ilc.posterior import Prior

PARTS = {
    "precision": "precision",
    "information": "information",
    "carry": "transition",
    "offset": "offset",
    "wander": "process_variance",
}


def from_format_1(state: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the state in today's form. The cosine modes are rebuilt from the samples, and keep the saved estimate."""
    upgraded = {name: value for name, value in state.items() if "." not in name}
    n_agents, n_outputs = len(state["inputs"]), len(state["model"])
    estimates = (state["estimate"] - state["prior_mean"]).reshape(n_agents, -1, n_outputs)
    for index, (variance, noise, *correlations) in enumerate(state["model"]):
        saved = {new: state.get(f"{index}.samples.{old}") for old, new in PARTS.items()}
        samples = Evidence(**{name: part for name, part in saved.items() if part is not None})
        evidence = {"samples": samples}
        if any(correlations):
            channel = CorrelatedChannel(samples.precision.shape, noise, *correlations)
            common = state["similarity"][index] * variance
            prior = Prior(np.full((n_agents, 1), variance - common), common, np.ones(n_agents, dtype=bool))
            evidence = _correlated(channel, samples, prior, estimates[..., index])
        for name, parts in evidence.items():
            upgraded |= {f"{index}.{name}.{part}": value for part, value in parts.parts.items()}
    return upgraded


def _correlated(
    channel: CorrelatedChannel, samples: Evidence, prior: Prior, estimate: np.ndarray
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
    modes = {
        "precision": precision / channel.noise_spectrum * np.sqrt(kept),
        "information": precision / channel.noise_spectrum * np.sqrt(kept) * to_modes(first),
        "transition": transition * kept,
        "offset": ratio * kept * to_modes(today - transition * first),
        "process_variance": process_variance * channel.spectrum * np.sqrt(kept),
    }
    complete = Evidence(precision, 0 * precision, transition, 0 * precision, process_variance)
    channel.restore({"samples": samples, "modes": Evidence(**modes), "complete": complete})
    modes["offset"] = modes["offset"] + to_modes(estimate - channel.mean(prior)[0])
    return channel.evidence | {"modes": Evidence(**modes)}
