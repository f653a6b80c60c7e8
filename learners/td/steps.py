"""The default step size of the rules that add a TD step to a weighted average."""

from learners.rules import RobbinsMonro
from learners.td.learner import feature_energy
from mamdp_env.briefing import Briefing
from mamdp_env.network import Network

LEAST_MARGIN = 1e-3  # given weights may leave none, and then no step is stable


def step_margin(network: Network) -> float:
    """Return how far a TD step may lower the eigenvalues of the mixing before one passes −1."""
    margin = network.mixing_margin
    if network.delay and not network.is_server:  # late messages arrive in any phase, and only the own weight damps them
        matrices = (network.matrix("mixed", turn) for turn in range(network.n_turns))
        own_weight = min(matrix.diagonal().min() for matrix in matrices)
        margin = min(margin, 2 * float(own_weight))
    return max(margin, LEAST_MARGIN)


def averaging_step(briefing: Briefing, trace_length: float = 1.0) -> RobbinsMonro:
    """Return steps at which θ⁺ = Wθ + αρδφ is stable."""
    return RobbinsMonro(step_margin(briefing.network) / (4 * trace_length * feature_energy(briefing)))
