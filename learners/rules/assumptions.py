"""What a learner declares about itself, and whether a network meets it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mamdp_env.network import FLAWS, Network

#: What `tolerates` may name besides the network's flaws.
DATA_FLAWS = ("own_trajectories", "unlike_chains", "client_drift", "off_policy")
#: The built-in learners to suggest. A test holds this table to what they declare.
COPING = {
    **dict.fromkeys(FLAWS, ("PushSumTD", "ConsensusLSTD")),
    "delay": ("ConsensusTD", "ConsensusLSTD"),
    "byzantine": ("TrimmedTD",),
}


def check_declarations(learner: Any) -> None:
    """Refuse the slips that are easily made in the body of a learner's class."""
    name, variables = type(learner).__name__, learner.variables
    if isinstance(variables, str) or not variables or len(set(variables)) < len(variables):
        raise ValueError(f"{name}.variables: expected a tuple of different names, such as ('theta',)")
    if not all(isinstance(each, str) and each.isidentifier() and not each.startswith("_") for each in variables):
        raise ValueError(f"{name}.variables: each must be an identifier that starts with a letter, got {variables}")
    if callable(learner.target):
        raise ValueError(f"{name}.target: it is a method; put @property above it")
    known = (*FLAWS, *DATA_FLAWS)
    if not set(learner.tolerates) <= set(known):
        raise ValueError(f"{name}.tolerates: expected a tuple of some of {known}, got {learner.tolerates!r}")


def check_network(learner: Any, network: Network, mixings: Sequence[str]) -> tuple[set[str], str | None]:
    """Refuse a graph on which the learner cannot work. Return the other flaws that it may not survive, and a caveat."""
    name = type(learner).__name__
    flaws = set(network.flaws_for(mixings)) - set(learner.tolerates) if mixings else set()
    if "pushed" in mixings and network.delay and not network.steady and not network.is_server:
        flaws.add("delay")  # a share is taken off in one exchange and added in another, whose links differ
    if "directed" in flaws:
        raise ValueError(
            f"network: it is directed, and {name} needs links that work both ways; {_coping(['directed'])}"
        )
    if "disconnected" in flaws:
        raise ValueError(
            f"network: it is disconnected, so {name} cannot learn the whole team's mean; "
            "add links until a path leads from every agent to every other"
        )
    if not flaws:
        return flaws, None
    listed = sorted(flaws)
    return flaws, (
        f"{name}'s assumptions do not hold under {' and '.join(listed)}, so it may settle on a wrong value; "
        f"{_coping(listed, but=name)}."
    )


def check_trim(network: Network, trim: int) -> None:
    """Refuse to drop more values than an agent hears."""
    heard = np.array([network.n_agents - 1]) if network.is_server else network.degrees
    if 2 * trim > heard.min():
        raise ValueError(
            f"trim: dropping the {trim} largest and the {trim} smallest needs {2 * trim} neighbours, but agent "
            f"{heard.argmin()} hears {heard.min()}; trim at most {heard.min() // 2}, or use a denser graph"
        )


def _coping(flaws: Sequence[str], but: str = "") -> str:
    """Name the learners that cope with all these flaws, or else those for each."""
    names = [name for name in COPING[flaws[0]] if name != but and all(name in COPING[flaw] for flaw in flaws)]
    if names:
        return f"{' and '.join(names)} cope{'s' * (len(names) == 1)}"
    return ", and ".join(f"{COPING[flaw][0]} copes with {flaw}" for flaw in flaws)
