"""Whether pooling the machines helps, by a test on trials that the filters never saw."""

import numpy as np
from scipy.special import stdtrit

from cooplab.fleet.replay import Replay, replay
from ilc_env import Fleet, Trials, oracle
from ilc_env.logs.fitting import TooFewTrials
from ilc_env.statistics import mean
from ilc_env.validation import PerChannel
from learners.ilc import IndependentKalman, JointKalman

NEGLIGIBLE = 1e-3
MAX_TRIALS = 3  # of each machine. Pooling pays in the first trials, and later a machine's own data outweigh it.


def held_out_errors(trials: Trials, fleet: Fleet, learned: Replay, noise: PerChannel | None) -> dict[str, np.ndarray]:
    """Predict one sound trial of each machine from those before it, and return the mean squares `(tested, output)`."""
    sound = trials.ran & (trials.tasks == 0) & ~learned.runaway
    sound[learned.team.flagged_agents] = False
    so_far = np.cumsum(sound, axis=1)
    held_out = sound & (so_far == np.minimum(so_far[:, -1:], MAX_TRIALS)) & (so_far > 1)
    if not held_out.any() or len(trials.agents) == 1:
        return {}
    seen = sound & (so_far <= MAX_TRIALS) & ~held_out
    earlier = trials.select(seen)
    try:
        fleet = Fleet.fit(earlier, fleet.plant, noise)
    except TooFewTrials:  # with two trials a machine, the noise level is the one thing taken from both
        fleet = Fleet.fit(earlier, fleet.plant, fleet.measurement_variance)

    tested, trial = held_out.any(axis=1), held_out.argmax(axis=1)
    agents = np.arange(len(tested))
    outputs = trials.outputs[agents, trial]
    inputs = np.zeros((len(agents), fleet.briefing.lifted_inputs))
    if trials.inputs is not None and trials.driven:
        inputs = np.nan_to_num(trials.inputs[agents, trial]).reshape(inputs.shape)
    predictions = {"no learning": fleet.briefing.response(inputs)}
    for name, learner in {"each alone": IndependentKalman(robust=True), "pooled": JointKalman()}.items():
        predictions[name] = replay(learner, fleet, earlier).team.predict(inputs)
    return {name: mean((outputs - x.reshape(outputs.shape))[tested] ** 2, axis=1) for name, x in predictions.items()}


def verdict(held_out: dict[str, np.ndarray], fleet: Fleet, learned: Replay, output: int) -> str:
    """Return, for one output, how alike the machines are and whether pooling them helps."""
    similarity = learned.team.similarity[output]
    low, high = similarity_interval(learned, output)
    share = f"the machines share {similarity:.0%} of their repeating error (95% interval: {low:.0%} to {high:.0%})."
    squares = {name: errors[~np.isnan(errors[:, output]), output] for name, errors in held_out.items()}
    if len(squares.get("pooled", ())) < 2:
        signal = np.asarray(fleet.briefing.disturbance_variance)[output]
        noise = np.asarray(fleet.briefing.noise_variance)[output]
        gain = 1 - oracle.performance_index(Fleet(fleet.n_agents, signal, similarity, 0, noise), 1) ** -0.5
        return (
            f"{share} There are no trials to hold out; in theory, pooling cuts a first estimate's error by {gain:.1%}."
        )

    untrained, alone, pooled = (np.sqrt(squares[name].mean()) for name in ("no learning", "each alone", "pooled"))
    if alone <= NEGLIGIBLE * untrained:
        return f"{share} Pooling is not needed: each machine alone predicts a held-out trial all but exactly."
    # A paired t-test over the machines.
    gains = squares["each alone"] - squares["pooled"]
    margin = stdtrit(len(gains) - 1, 0.975) * gains.std(ddof=1) / np.sqrt(len(gains))
    outcome = "helps" if pooled < alone else "does not help"
    if abs(gains.mean()) <= max(margin, NEGLIGIBLE * alone**2):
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
