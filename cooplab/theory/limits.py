"""What the theory refuses."""

from cooplab.tasks import ProblemTask
from learners import Learner
from learners.rules.rule import Rule
from learners.rules.tape import Tape
from mamdp_env.oracle.odes import MAX_AGENTS

MAX_ARRAY = 3 * 10**7  # numbers in one array
MAX_WORK = 1e13  # arithmetic operations: some minutes


class NotExact(ValueError):
    """The rule, the problem or the network is outside what can be computed exactly. The message says why.

    Examples
    --------
    >>> import cooplab, learners, mamdp_env
    >>> try:
    ...     cooplab.analyze(mamdp_env.problems.boyan_chain([[0]]), learners.CentralizedLSTD())
    ... except NotExact as reason:
    ...     print(reason)
    CentralizedLSTD is not linear in its variables and its reward
    """


def require_small(size: int) -> None:
    """Refuse to build an array with this number of entries, if it is too large."""
    if size > MAX_ARRAY:
        raise NotExact(
            f"the theory would need {size:,} numbers, past its limit of {MAX_ARRAY:,}; "
            "use fewer agents, features or states"
        )


def linear_tapes(task: ProblemTask, learner: Learner) -> tuple[Rule, Tape, Tape]:
    """Return the rule, its update and its estimate, or say why the theory does not cover them."""
    rule = task.rule(learner)
    if rule is None:
        raise NotExact(f"{type(learner).__name__} is not a rule; the theory takes subclasses of TDLearner")
    name = rule.name
    update = rule.update
    readout = rule.readout
    if update is None:
        raise NotExact(f"{name} is not a rule that traces: {rule.obstacle}")
    if rule.learner.target.trace_decay:
        raise NotExact(f"{name} uses traces, which need one trajectory; the theory takes independent samples")
    if readout is None or not (update.is_affine and readout.is_affine):
        raise NotExact(f"{name} is not linear in its variables and its reward")
    if rule.triggers:
        raise NotExact(f"{name} uses send_if, whose messages only a run can count")
    if update.inputs("per_agent") or readout.inputs("per_agent", "schedule"):
        raise NotExact(f"{name} has settings that differ between agents, or an estimate that varies in time")
    if task.problem.model.action_rewards is not None:
        raise NotExact("this problem's rewards depend on each agent's own action, which the modes do not separate")
    flaws = task.problem.network.flaws & {"byzantine"}
    if rule.mixings:
        flaws |= rule.network.flaws - {"period"}
    if flaws:
        raise NotExact(f"the theory needs a fixed, undirected network; this has: {', '.join(sorted(flaws))}")
    if rule.network.n_agents > MAX_AGENTS:  # the network's eigendecomposition is dense
        raise NotExact(f"{rule.network.n_agents} agents are past the theory's limit of {MAX_AGENTS}")
    return rule, update, readout
