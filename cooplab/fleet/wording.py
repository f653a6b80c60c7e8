"""An analysis in plain words, for the terminal and the report alike."""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy.special import stdtrit

from cooplab.fleet.analysis import Analysis
from ilc_env import Fleet, oracle

MAX_NAMES = 10
NEGLIGIBLE = 1e-3
MUCH = 0.2  # of an input's samples


def findings(analysis: Analysis) -> list[str]:
    """Return what was read, and whether pooling helps with each output."""
    trials, runs = analysis.trials, runs_by_machine(analysis)
    inputs = _listed(trials.input_names) or "none logged, so taken as zero"
    reference = _listed(trials.reference_names) or "none, so the outputs are taken as errors"
    unused = f" Not used: {_listed(trials.unused_names)}." if trials.unused_names else ""
    lines = [
        f"Read {runs.sum()} trials of {len(runs)} machine(s), with {len(trials.time)} samples each. "
        f"Outputs: {_listed(trials.output_names)}. Reference: {reference}. Inputs: {inputs}.{unused}"
    ]
    if analysis.refused.all():
        return [*lines, "The model does not fit the logs, so the estimates cannot be trusted."]
    if len(runs) == 1:
        return [*lines, "With one machine there is nothing to pool."]
    for channel, name in enumerate(trials.output_names):
        share = f"{name}: the machines share {analysis.team.similarity[channel]:.0%} of their repeating error."
        lines.append(f"{share} {_verdict(analysis, channel)}")
    return lines


def warnings(analysis: Analysis) -> list[str]:
    """Return the trials and the machines that were left out, and the inputs that their limits hold back."""
    trials, team, lines = analysis.trials, analysis.team, list(_screened_out(analysis))
    if team.flagged_trials:
        names = (f"{trials.agents[agent]} (trial {trials.numbers[trial]})" for agent, trial in team.flagged_trials)
        lines.append(f"Left out as runaway trials: {_listed(names)}.")
    if team.flagged_agents:
        names = (trials.agents[agent] for agent in team.flagged_agents)
        lines.append(f"Unlike the rest of the fleet, and not pooled: {_listed(names)}. Check before the next run.")
    if team.restarts:
        names = (f"{trials.agents[agent]} (from trial {trials.numbers[k]})" for agent, k in team.restarts.items())
        lines.append(f"Changed for good, and learned anew: {_listed(names)}.")
    if analysis.next_inputs is not None:
        held = team.on_limits(analysis.next_inputs.reshape(len(trials.agents), -1))
        shares = held.reshape(analysis.next_inputs.shape).mean(axis=1).max(axis=1)
        if len(agents := np.flatnonzero((shares > MUCH) & ~analysis.refused)):
            names = (f"{trials.agents[agent]} ({shares[agent]:.0%} of samples)" for agent in agents)
            lines.append(
                f"Much of the next input sits on a limit: {_listed(names)}. "
                "Before you send it, check the limits, and that the model has the log's units."
            )
    return lines


def refusals(analysis: Analysis) -> list[str]:
    """Return why some machines got no input."""
    agents, lines = np.array(analysis.trials.agents, dtype=object), []
    if analysis.opposite.any():
        lines.append(
            f"The logs of {_listed(agents[analysis.opposite])} respond opposite to the model, so they got no next "
            "input. Check the sign: an output is measured minus desired, and an input must act in the model's "
            "direction."
        )
    for name, gains in zip(analysis.trials.output_names, analysis.wrong_gain.T, strict=True):
        for wrong in (gains > 1, gains < 1):
            if wrong.any():
                lines.append(
                    f"In the logs of {_listed(agents[wrong])}, {name} responds about {np.median(gains[wrong]):.4g} "
                    "times as much as in the model, so they got no next input. Check the units of the model and the "
                    "log, and that the logged input was applied."
                )
    return lines


def runs_by_machine(analysis: Analysis) -> np.ndarray:
    """Return how many trials each machine ran."""
    return np.sum(~np.isnan(analysis.trials.outputs).all(axis=(2, 3)), axis=1)


def _screened_out(analysis: Analysis) -> Iterator[str]:
    trials, (_, stuck, resting, glitches, after_gaps) = analysis.trials, analysis.screened

    def signal(agent: int, trial: int, output: int, moment: str = "") -> str:
        return f"{trials.output_names[output]} of {trials.agents[agent]} (trial {trials.numbers[trial]}{moment})"

    if stuck.any():
        yield f"Left out because they never move: {_listed(signal(*x) for x in np.argwhere(stuck))}. Check the sensor."
    if resting.any():
        yield (
            f"Still, though the reference moves: {_listed(signal(*x) for x in np.argwhere(resting))}. "
            "If the machine has feedback, check the sensor before you send any input."
        )
    if glitches.any():
        names = (signal(a, j, output, f", time {trials.time[k]:g}") for a, j, k, output in np.argwhere(glitches))
        yield f"Left out as glitches: {_listed(names)}."
    if after_gaps.any():
        yield (
            f"{after_gaps.sum()} samples were not used, since they follow an absent row or an empty input cell. "
            "If a cell is empty because no input was applied, write 0."
        )


def _verdict(analysis: Analysis, channel: int) -> str:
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
