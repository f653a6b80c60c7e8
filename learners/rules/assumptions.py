"""Whether a network meets a rule's assumptions, and which built-in learners would cope where it does not."""

import contextlib
import dataclasses
from collections.abc import Collection

import numpy as np

from learners.rules.rule import Rule

#: The flaws whose names are no nouns, nor a network's settings.
NOUNS = {"byzantine": "Byzantine attacks", "switching": "switching graphs", "unbalanced": "an unbalanced mixing"}


def refuse_graph(rule: Rule) -> None:
    """Refuse a graph on which the rule cannot work at all."""
    flaws = _untolerated(rule)
    if "directed" in flaws:
        raise ValueError(f"network: it is directed, and {rule.name} needs links that work both ways. {advice(rule)}")
    if "disconnected" in flaws:
        raise ValueError(
            f"network: it is disconnected, so {rule.name} cannot learn the whole team's mean; "
            "add links until a path leads from every agent to every other"
        )


def caveat(rule: Rule) -> str | None:
    """Return a note on the network's flaws that the rule may not survive, or on an agent that trims all it hears."""
    if flaws := _untolerated(rule):
        listed = " and ".join(NOUNS.get(flaw, flaw) for flaw in sorted(flaws))
        remedy = advice(rule)
        return f"{rule.name}'s assumptions do not hold under {listed}, so it may settle on a wrong value. {remedy}"
    trim = max((wanted.trim for wanted in rule.inputs), default=0)
    alone = np.flatnonzero(rule.network.degrees == 2 * trim)
    if not (trim and len(alone)):
        return None
    return (
        f"Agent {alone[0]} has {2 * trim} neighbours, so trimming {trim} from each end drops all that it hears, and it "
        "learns alone; trim fewer, or use a denser graph."
    )


def advice(rule: Rule, conditions: Collection[str] = ()) -> str:
    """Return a sentence that names the built-in learners which cope with the network and these flaws of the data."""
    briefing = dataclasses.replace(rule.briefing, n_features=1)  # their number plays no part, and slows the tracing
    base = next(filter(_is_built_in, reversed(type(rule.learner).__mro__)))
    coping = []
    remedies: dict[str, str] = {}
    for kind in sorted(_algorithms(base), key=lambda kind: kind.__name__):
        tolerated = set(kind().tolerates)
        remedies = dict.fromkeys(tolerated, kind.__name__) | remedies
        with contextlib.suppress(ValueError):  # it cannot run here at all
            other = Rule(kind(), briefing)
            communicates = other.mixings and not other.learner.centralized
            if communicates and tolerated.issuperset(conditions) and not _untolerated(other):
                coping.append(other)
    if names := [other.name for other in coping if not other.learner.needs_equal_samples]:
        return f"Built-in learners that cope: {', '.join(names)}."
    if coping:
        return f"Built-in learners that cope: {coping[0].name}, but only where the honest agents' samples are equal."
    flaws = sorted(_untolerated(rule) & remedies.keys())
    each = "".join(f"; for {NOUNS.get(flaw, flaw)} alone, see {remedies[flaw]}" for flaw in flaws)
    return f"No built-in learner copes with all of these conditions{each}."


def _untolerated(rule: Rule) -> set[str]:
    """Return the network's flaws that a rule does not cope with, given how it combines its neighbours."""
    network = rule.network
    mixings = set(rule.mixings)
    if not mixings:
        return set()
    flaws = set(network.flaws_for(mixings)) - set(rule.learner.tolerates)
    # Two delays defeat any declaration. A server's late mean overwrites all that was learned meanwhile, and a pushed
    # share that leaves in one exchange is not the one that arrives in another, whose links differ.
    overwritten = network.is_server and mixings != {"laplacian"}
    mismatched = "pushed" in mixings and not network.steady
    if network.delay and (overwritten or mismatched):
        flaws.add("delay")
    return flaws


def _is_built_in(kind: type) -> bool:
    return kind.__module__.startswith("learners.td.")


def _algorithms(base: type) -> set[type]:
    """Return the built-in subclasses that have none themselves. They lie above this layer, so it cannot list them."""
    children: list[type] = base.__subclasses__()
    return {kind for child in children if _is_built_in(child) for kind in _algorithms(child)} or {base}
