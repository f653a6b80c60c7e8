"""Whether pooling the machines helps, by a test on trials that the filters never saw."""

import numpy as np
from scipy.special import stdtrit

from cooplab.fleet.replay import Replay, replay
from ilc_env import Fleet
from ilc_env.fitting.variances import TooFewTrials
from ilc_env.statistics import mean
from ilc_env.validation import PerChannel
from learners.ilc import IndependentKalman, JointKalman

LEAST_DIFFERENCE = 1e-3  # of an error
MAX_TRIALS = 3  # of each machine. Pooling pays in the first trials, and later a machine's own data outweigh it.


def held_out_errors(learned: Replay, noise: PerChannel | None) -> dict[str, np.ndarray]:
    """Predict one sound trial of each machine from those before it, and return the mean squares `(tested, output)`."""
    trials = learned.trials
    briefing = learned.team.briefing
    sound = trials.ran & (trials.tasks == 0) & ~learned.runaway
    sound[learned.team.flagged_agents] = False
    so_far = sound.cumsum(axis=1)
    early = sound & (so_far <= MAX_TRIALS)
    held_out = early & (so_far == early.sum(axis=1, keepdims=True)) & (so_far > 1)
    tested = held_out.any(axis=1)
    if not tested.any() or len(tested) == 1:
        return {}
    earlier = trials.select(early & ~held_out)
    try:
        fleet = Fleet.fit(earlier, briefing.plant, noise)
    except TooFewTrials:  # with two trials a machine, the noise level is the one thing taken from both
        fleet = Fleet.fit(earlier, briefing.plant, briefing.noise_variance)

    runs = np.arange(len(tested)), held_out.argmax(axis=1)
    outputs = trials.outputs[runs]
    inputs = np.nan_to_num(trials.applied(briefing.n_inputs)[runs]).reshape(len(tested), -1)
    predictions = {
        "no learning": briefing.response(inputs),
        "each alone": replay(IndependentKalman(robust=True), fleet, earlier).team.predict(inputs),
        "pooled": replay(JointKalman(), fleet, earlier).team.predict(inputs),
    }
    return {name: mean((outputs - x.reshape(outputs.shape))[tested] ** 2, axis=1) for name, x in predictions.items()}


def verdict(held_out: dict[str, np.ndarray], learned: Replay, output: int) -> str:
    """Return, for one output, how alike the machines are and whether pooling them helps."""
    similarity = learned.team.similarity[output]
    low, high = similarity_interval(learned, output)
    share = f"the machines share {similarity:.0%} of their repeating error (95% interval: {low:.0%} to {high:.0%})."
    squares = {name: errors[~np.isnan(errors[:, output]), output] for name, errors in held_out.items()}
    if len(squares.get("pooled", ())) < 2:
        return f"{share} There are no trials to hold out yet."

    untrained, alone, pooled = (np.sqrt(squares[name].mean()) for name in ("no learning", "each alone", "pooled"))
    if alone <= LEAST_DIFFERENCE * untrained:
        return f"{share} Pooling is not needed: each machine alone predicts a held-out trial all but exactly."
    # A paired t-test over the machines.
    gains = squares["each alone"] - squares["pooled"]
    margin = stdtrit(len(gains) - 1, 0.975) * gains.std(ddof=1) / np.sqrt(len(gains))
    outcome = "helps" if pooled < alone else "does not help"
    if abs(gains.mean()) <= max(margin, LEAST_DIFFERENCE * alone**2):
        outcome = "makes no clear difference"
    return (
        f"{share} Pooling {outcome}: it misses a held-out trial by {pooled:.4g} RMS, "
        f"against {alone:.4g} for each machine alone ({pooled / alone - 1:+.1%})."
    )


def similarity_interval(learned: Replay, output: int) -> tuple[float, float]:
    """Return the shortest range of similarities that holds 95% of the team's belief."""
    grid, beliefs = learned.team.similarity_belief
    edges = np.r_[0, (grid[1:] + grid[:-1]) / 2, 1]
    belief = beliefs[output]
    densest = np.argsort(-belief / np.diff(edges))
    cells = densest[: np.searchsorted(np.cumsum(belief[densest]), 0.95) + 1]
    return edges[cells.min()], edges[cells.max() + 1]
