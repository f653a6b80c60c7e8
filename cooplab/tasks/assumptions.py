"""Where a problem breaks an assumption of a rule, so that the rule would drift to a wrong answer in silence."""

from collections.abc import Iterator

import numpy as np

from learners.rules.assumptions import SEE_TABLE
from learners.rules.rule import Rule
from mamdp_env import Problem

#: What may go wrong, by the name under which a learner declares in `tolerates` that it copes.
CONSEQUENCES = {
    "off_policy": "Off policy, the agents' mean TD matrix is unstable here, so TD diverges at any step size",
    "own_trajectories": "The agents have their own trajectories, so it is biased if it relies on a shared state",
    "unlike_chains": "The agents' chains differ, so it may be biased however long it runs",
    "client_drift": "The agents' chains differ, so their local steps between exchanges bias it, more with the period",
}


def broken_assumptions(problem: Problem, rule: Rule, unstable: bool) -> Iterator[str]:
    """Yield a note for each. `unstable` is true where TD's mean is."""
    conditions = {
        "off_policy": unstable,
        "own_trajectories": not problem.shared_state,
        "unlike_chains": problem.unlike_chains,
        "client_drift": problem.unlike_chains and problem.network.period > 1,
    }
    harmful = {name for name, holds in conditions.items() if holds} - set(rule.learner.tolerates)
    if not rule.mixings or rule.learner.centralized:
        harmful &= {"off_policy"}  # the others concern what is exchanged
    if _trims_unequal_samples(problem, rule):
        harmful &= {"off_policy"}
        yield (
            "The honest agents' samples differ, so the trimmed mean drops honest values and is biased, badly so under "
            "attack. It is exact where they share a trajectory and a reward."
        )
    for name, consequence in CONSEQUENCES.items():
        if name in harmful:
            yield f"{consequence} ({name!r} is not in its `tolerates`). {SEE_TABLE}"
    if problem.off_policy and not rule.reads("ratio"):
        yield f"It never reads sample.ratio, so it learns the behaviour's values and not the policy's. {SEE_TABLE}"
    elif problem.off_policy and rule.update is None:
        yield "Off policy a rule must weigh its update by sample.ratio. This one does not trace, so that is unchecked."


def _trims_unequal_samples(problem: Problem, rule: Rule) -> bool:
    if not (rule.learner.needs_equal_samples or "trimmed" in rule.mixings):
        return False
    if not problem.shared_state or problem.model.action_rewards is not None:
        return True
    return bool(np.ptp(problem.model.rewards[:, problem.network.honest], axis=1).any())
