"""What a learner declares about itself, and whether a network meets it."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from mamdp_env.network import FLAWS, Network

#: What `tolerates` may name besides the network's flaws.
DATA_FLAWS = ("own_trajectories", "unlike_chains", "client_drift", "off_policy")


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


def untolerated(tolerates: Collection[str], network: Network, mixings: Sequence[str]) -> set[str]:
    """Return the network's flaws that a rule does not cope with, given how it combines its neighbours."""
    flaws = set(network.flaws_for(mixings)) - set(tolerates) if mixings else set()
    # Two delays defeat any declaration. A server's late mean overwrites all that was learned meanwhile, and a pushed
    # share that leaves in one exchange is not the one that arrives in another, whose links differ.
    overwritten = network.is_server and set(mixings) - {"laplacian"}
    if network.delay and (overwritten or ("pushed" in mixings and not network.steady)):
        flaws.add("delay")
    return flaws


def in_words(flaw: str) -> str:
    """Return a flaw as a noun. Most are the names of a network's settings already."""
    nouns = {"byzantine": "Byzantine attacks", "switching": "switching graphs", "unbalanced": "an unbalanced mixing"}
    return nouns.get(flaw, flaw)


def check_trim(network: Network, trim: int) -> None:
    """Refuse to drop more values than an agent hears."""
    heard = np.array([network.n_agents - 1]) if network.is_server else network.degrees
    if 2 * trim > heard.min():
        raise ValueError(
            f"trim: dropping the {trim} largest and the {trim} smallest needs {2 * trim} neighbours, but agent "
            f"{heard.argmin()} hears {heard.min()}; trim at most {heard.min() // 2}, or use a denser graph"
        )


def trim_caveat(network: Network, trim: int) -> str | None:
    """Return a sentence on an agent that drops all that it hears, and so learns alone."""
    alone = np.flatnonzero(network.degrees == 2 * trim)
    if not (trim and len(alone)):
        return None
    return (
        f"Agent {alone[0]} has {2 * trim} neighbours, so trimming {trim} from each end drops all that it hears, and it "
        "learns alone; trim fewer, or use a denser graph."
    )


def built_ins(learner: object) -> list[type]:
    """Return the algorithms that come with this package, found from the base class that they share with `learner`."""

    def is_ours(kind: type) -> bool:
        return kind.__module__.startswith("learners.td.")

    def leaves(kind: type) -> list[type]:
        children: list[type] = kind.__subclasses__()
        return [leaf for child in children if is_ours(child) for leaf in leaves(child)] or [kind]

    base = next(filter(is_ours, reversed(type(learner).__mro__)))
    return sorted(set(leaves(base)), key=lambda kind: kind.__name__)
