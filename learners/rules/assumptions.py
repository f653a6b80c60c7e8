"""Whether a network meets a rule's assumptions."""

import numpy as np

from learners.rules.rule import Rule

#: The flaws whose names are no nouns, nor a network's settings.
NOUNS = {"byzantine": "Byzantine attacks", "switching": "switching graphs", "unbalanced": "an unbalanced mixing"}
SEE_TABLE = 'For learners that cope, see "Your paper\'s setting" in the manual.'


def refuse_graph(rule: Rule) -> None:
    """Refuse a graph on which the rule cannot work at all."""
    flaws = _untolerated(rule)
    if "directed" in flaws:
        raise ValueError(f"network: it is directed, and {rule.name} needs links that work both ways. {SEE_TABLE}")
    if "disconnected" in flaws:
        raise ValueError(
            f"network: it is disconnected, so {rule.name} cannot learn the whole team's mean; "
            "add links until a path leads from every agent to every other"
        )


def caveat(rule: Rule) -> str | None:
    """Return a note on the network's flaws that the rule may not survive, or on an agent that trims all it hears."""
    if flaws := _untolerated(rule):
        listed = " and ".join(NOUNS.get(flaw, flaw) for flaw in sorted(flaws))
        return f"{rule.name}'s assumptions do not hold under {listed}, so it may settle on a wrong value. {SEE_TABLE}"
    trim = max((wanted.trim for wanted in rule.inputs), default=0)
    alone = np.flatnonzero(rule.network.degrees == 2 * trim)
    if not (trim and len(alone)):
        return None
    return (
        f"Agent {alone[0]} has {2 * trim} neighbours, so trimming {trim} from each end drops all that it hears, and it "
        "learns alone; trim fewer, or use a denser graph."
    )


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
