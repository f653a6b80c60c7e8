"""Tells from a rule's tape whether the length of the features changes only its units."""

from collections.abc import Sequence

import numpy as np

from learners.rules.inputs import PEERS
from learners.rules.tape import BILINEAR, COMPARISONS, Tape

# How an operation's unit follows from its arguments', as powers of each.
_POWERS = {
    **dict.fromkeys(BILINEAR, (1, 1)),
    **dict.fromkeys(("negative", "absolute", "max"), (1,)),
    **dict.fromkeys(("top_k", "quantized"), (1, 0)),
    "divide": (1, -1),
    "sqrt": (0.5,),
    "sign": (0,),
}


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
            is_variable = key.source in ("own", *PEERS)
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
