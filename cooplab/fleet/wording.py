"""An analysis in plain words, for the terminal and the report alike."""

from collections.abc import Iterable

import numpy as np
from scipy.special import stdtrit

from cooplab.fleet.analysis import Analysis
from ilc_env import Fleet, oracle
from ilc_env.fitting import residuals

MAX_NAMES = 10
NEGLIGIBLE = 1e-3


def findings(analysis: Analysis) -> list[str]:
    """Return what was read, and whether pooling helps with each output."""
    trials, runs = analysis.trials, runs_by_machine(analysis)
    inputs = _listed(trials.input_names) or "none logged, so taken as zero"
    lines = [
        f"Read {runs.sum()} trials of {len(runs)} machine(s), with {len(trials.time)} samples each. "
        f"Outputs: {_listed(trials.output_names)}. Inputs: {inputs}."
    ]
    if len(runs) == 1:
        return [*lines, "With one machine there is nothing to pool."]
    for channel, name in enumerate(trials.output_names):
        share = f"{name}: the machines share {analysis.team.similarity[channel]:.0%} of their repeating error."
        lines.append(f"{share} {_verdict(analysis, channel)}")
    return lines


def warnings(analysis: Analysis) -> list[str]:
    """Return the trials and the machines that were left out."""
    trials, team, lines = analysis.trials, analysis.team, []
    if team.flagged_trials:
        names = (f"{trials.agents[agent]} (trial {trials.numbers[trial]})" for agent, trial in team.flagged_trials)
        lines.append(f"Left out as runaway trials: {_listed(names)}.")
    if team.flagged_agents:
        names = (trials.agents[agent] for agent in team.flagged_agents)
        lines.append(f"Unlike the rest of the fleet, and not pooled: {_listed(names)}. Check before the next run.")
    if team.restarts:
        names = (f"{trials.agents[agent]} (from trial {trials.numbers[k]})" for agent, k in team.restarts.items())
        lines.append(f"Changed for good, and learned anew: {_listed(names)}.")
    if lost := np.sum(np.isnan(residuals(trials, analysis.fleet.plant)) & ~np.isnan(trials.outputs)):
        lines.append(
            f"{lost} samples follow an empty input cell, and were not used. Write 0 where no input was applied."
        )
    return lines


def sign_error(analysis: Analysis) -> str:
    """Return why some machines got no input."""
    names = _listed(analysis.trials.agents[agent] for agent in np.flatnonzero(analysis.opposite))
    return (
        f"The logs of {names} respond opposite to the model, so they got no next input. Check the sign: "
        "an output is measured minus desired, and an input must act in the model's direction."
    )


def runs_by_machine(analysis: Analysis) -> np.ndarray:
    """Return how many trials each machine ran."""
    return np.sum(~np.isnan(analysis.trials.outputs).all(axis=(2, 3)), axis=1)


def _verdict(analysis: Analysis, channel: int) -> str:
    if analysis.opposite.all():
        return "That figure and the estimates rest on a wrong sign."
    alone, pooled = (analysis.held_out[name][:, channel] for name in ("each alone", "pooled"))
    gaps = (alone - pooled)[~np.isnan(alone)]
    if len(gaps) < 2:
        known = analysis.fleet.briefing
        signal, noise = (np.asarray(x)[channel] for x in (known.disturbance_variance, known.noise_variance))
        plain = Fleet(known.n_agents, signal, analysis.team.similarity[channel], measurement_variance=noise)
        gain = 1 - oracle.performance_index(plain, 1) ** -0.5
        return f"There are no trials to hold out; in theory, pooling cuts a first estimate's error by {gain:.1%}."
    before, after = np.sqrt(np.nanmean(alone)), np.sqrt(np.nanmean(pooled))
    if before <= NEGLIGIBLE * np.sqrt(np.nanmean(analysis.held_out["no learning"][:, channel])):
        return "Pooling is not needed: each machine alone predicts a held-out trial all but exactly."
    doubt = stdtrit(len(gaps) - 1, 0.975) * gaps.std(ddof=1) / np.sqrt(len(gaps))
    clear = abs(gaps.mean()) > max(doubt, NEGLIGIBLE * before**2)
    verdict = ("helps" if after < before else "does not help") if clear else "makes no clear difference"
    return (
        f"Pooling {verdict}: it misses a held-out trial by {after:.4g} RMS, "
        f"against {before:.4g} for each machine alone ({after / before - 1:+.1%})."
    )


def _listed(names: Iterable[str]) -> str:
    printable = [name if name.isprintable() else repr(name) for name in names]
    more = f" and {len(printable) - MAX_NAMES} more" if len(printable) > MAX_NAMES else ""
    return ", ".join(printable[:MAX_NAMES]) + more
