"""Whether pooling the machines helps, by the forecasts that the team made of trials before it saw them."""

import numpy as np
from scipy.special import stdtrit

from cooplab.fleet.replay import Replay

LEAST_DIFFERENCE = 1e-3  # of an error


def verdict(learned: Replay, output: int) -> str:
    """Return, for one output, how alike the machines are and whether pooling them helps."""
    similarity = learned.team.similarity[output]
    low, high = similarity_interval(learned, output)
    share = f"the machines share {similarity:.0%} of their repeating error (95% interval: {low:.0%} to {high:.0%})."
    held_out = learned.team.held_out
    squares = {name: errors[~np.isnan(errors[:, output]), output] for name, errors in held_out.items()}
    if len(squares["pooled"]) < 2:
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
