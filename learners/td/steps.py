"""The default step size of the rules that add a TD step to a weighted average."""

from learners.rules import RobbinsMonro
from learners.td.learner import feature_energy
from mamdp_env.briefing import Briefing

LEAST_MARGIN = 1e-3  # so that given weights with an empty diagonal still leave a step


def averaging_step(briefing: Briefing, trace_length: float = 1.0) -> RobbinsMonro:
    """Return steps at which θ⁺ = Wθ + αρδφ is stable: a TD step must not push an eigenvalue of W below −1."""
    network = briefing.network
    margin = network.mixing_margin
    if network.delay:  # late messages can arrive in any phase, and only an agent's own weight damps them
        own_weight = min(network.matrix("mixed", turn).diagonal().min() for turn in range(network.n_turns))
        margin = min(margin, max(2 * own_weight, LEAST_MARGIN))
    return RobbinsMonro(margin / (4 * trace_length * feature_energy(briefing)))
