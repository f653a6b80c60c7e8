"""Facts that a rule's tape shows: what its messages cost, what its variables depend on, and how it scales."""

import math
from collections.abc import Sequence

import numpy as np

from learners.rules.inputs import PEERS, Input
from learners.rules.tape import BILINEAR, COMPARISONS, Tape

FLOAT_BITS = 64
VARIABLES = ("own", *PEERS)  # the sources that give the rule's own variables
# How an operation's unit follows from its arguments', as powers of each.
_POWERS = {
    **dict.fromkeys(BILINEAR, (1, 1)),
    **dict.fromkeys(("negative", "absolute", "max"), (1,)),
    **dict.fromkeys(("top_k", "quantized"), (1, 0)),
    "divide": (1, -1),
    "sqrt": (0.5,),
    "sign": (0,),
}


def node_bits(tape: Tape, n_features: int) -> list[int]:
    """Return what each node's value costs to send.

    A receiver could repeat any operation, so a value costs no more than its arguments together. Constants and schedules
    are known to everyone.
    """
    costs: list[int] = []
    for op, rank, args, key in tape.nodes:
        entries = n_features**rank
        options = [FLOAT_BITS * entries]
        if op != "input" or key.source == "schedule":
            options.append(sum(costs[arg] for arg in set(args)))
        if op in ("sign", *COMPARISONS):
            options.append(entries)
        if op in ("quantized", "top_k"):
            count = int(tape.constants[tape.nodes[args[1]].key].item())
            position_bits = math.ceil(math.log2(n_features))
            options.append(count * entries + FLOAT_BITS if op == "quantized" else count * (FLOAT_BITS + position_bits))
        costs.append(min(options))
    return costs


def find_separated(tape: Tape, names: Sequence[str]) -> set[str]:
    """Return the variables that hold features but no reward and stay local, or rewards but no features and are sent."""
    reached = dict(zip(names, _dependencies(tape), strict=True))
    for _ in names:  # follow chains of variables, which are no longer than this
        for name, inputs in reached.items():
            reached[name] = inputs.union(*(reached[each.name] for each in inputs if each.source in VARIABLES))
    sent = {wanted.name for wanted in tape.inputs(*PEERS)}
    found = set()
    for name, inputs in reached.items():
        labels = {wanted.label for wanted in inputs}
        is_local = not any(wanted.source in PEERS for wanted in inputs)
        features = "sample.phi" in labels
        rewards = "sample.reward" in labels
        if (features and not rewards and is_local) or (rewards and not features and name in sent):
            found.add(name)
    return found


def is_scale_free(tape: Tape, names: Sequence[str]) -> bool:
    """Whether features c times as long, with a step size c² times smaller, change nothing but the variables' units.

    Each node's value then scales by some power of c, and each operation ties its power to those of its arguments.
    """
    power = np.eye(len(tape.nodes) + 1)  # as combinations of the unknown powers and of the number 1
    one = power[-1]
    of_input = {"sample.phi": one, "sample.next_phi": one, "sample.feature_norm": one, "schedule.step_size": -2 * one}
    zeros = []
    for own, (op, _, indices, key) in zip(power, tape.nodes, strict=False):
        args = power[list(indices)]
        if op == "input":
            is_variable = key.source in VARIABLES
            zeros.append(
                own - (power[tape.outputs[names.index(key.name)]] if is_variable else of_input.get(key.label, 0))
            )
        elif op == "constant":
            zeros.append(own * tape.constants[key].any())  # 0 fits any unit
        elif op in _POWERS:
            zeros.append(own - _POWERS[op] @ args)
        elif op in ("add", "subtract", "maximum", "minimum", "where"):
            zeros.extend(own - args[-2:])
        elif op in COMPARISONS:
            zeros += [own, args[0] - args[1]]
        else:
            zeros += [own, *args]
    system = np.array(zeros)
    return np.linalg.matrix_rank(system) == np.linalg.matrix_rank(system[:, :-1])


def _dependencies(tape: Tape) -> list[frozenset[Input]]:
    """Return the inputs that each output depends on."""
    depends: list[frozenset[Input]] = []
    for op, _, args, key in tape.nodes:
        depends.append(frozenset([key] if op == "input" else ()).union(*(depends[arg] for arg in args)))
    return [depends[output] for output in tape.outputs]
