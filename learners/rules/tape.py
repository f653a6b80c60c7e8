"""A rule's recorded operations, and their meaning in NumPy over all seeds and agents at once.

Every value is an array `(seeds, agents, rows, columns)`, in which a scalar is 1 × 1 and a vector 1 × features. No
operation touches the first two axes, so none can read across seeds or agents.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from learners.rules.inputs import PEERS, Input, Read

ARITHMETIC = ("add", "subtract", "multiply", "divide", "negative", "absolute", "maximum", "minimum", "sqrt", "power")
FUNCTIONS = (
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt", "hypot", "copysign", "fmod", "fmax", "fmin"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "arcsin", "arccos", "arctan", "arctan2", "arcsinh", "arctanh"),
    *("floor", "ceil", "trunc", "rint", "sign"),
)
BILINEAR = ("multiply", "dot", "vector_matrix", "outer")
COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")


def _as_number(compare: np.ufunc) -> Callable:
    return lambda left, right: compare(left, right).astype(np.float64)


def _ridge_solve(matrix: np.ndarray, vector: np.ndarray, ridge: np.ndarray) -> np.ndarray:
    """Solve the augmented system for the scaled residual and x. The normal equations would square the conditioning."""
    if not np.any(ridge):  # an eighth of the work
        return np.linalg.solve(matrix, vector.mT).mT
    size = matrix.shape[-1]
    system = np.zeros((*np.broadcast(matrix, ridge).shape[:-2], 2 * size, 2 * size))
    system[..., :size, size:] = matrix
    system[..., size:, :size] = matrix.mT
    np.einsum("...ii->...i", system)[:] = ridge[..., 0] * np.repeat([1, -1], size)
    right_side = np.concatenate([vector, np.zeros(vector.shape)], axis=-1)
    return np.linalg.solve(system, right_side.mT).mT[..., size:]


def _top_k(x: np.ndarray, k: np.ndarray) -> np.ndarray:
    rank = np.argsort(-np.abs(x), stable=True).argsort()
    return np.where((rank < k) | np.isnan(x), x, 0.0)


OPERATIONS: dict[str, Callable] = {
    **{name: getattr(np, name) for name in (*ARITHMETIC, *FUNCTIONS, "where")},
    **{name: _as_number(getattr(np, name)) for name in COMPARISONS},
    "dot": lambda left, right: np.vecdot(left, right)[..., None, :],  # a vector or a matrix, times a vector
    "vector_matrix": np.matmul,
    "outer": lambda left, right: left.mT * right,
    "max": lambda x: x.max(axis=-1, keepdims=True),
    "ridge_solve": _ridge_solve,
    "top_k": _top_k,
    "send_if": np.where,
    "quantized": lambda x, bits: x,  # only marks what the value costs to send
}


class Node(NamedTuple):
    """An operation on earlier nodes, an "input" whose `key` is an `Input`, or the "constant" number `key`."""

    op: str
    rank: int
    args: tuple[int, ...] = ()
    key: Any = None


@dataclass(frozen=True)
class Tape:
    """Straight-line code. Tapes that differ only in their constants are equal, and so share one compiled kernel."""

    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]
    constants: tuple[np.ndarray, ...] = field(compare=False)

    @classmethod
    def pruned(cls, nodes: Sequence[Node], outputs: Sequence[int], constants: Sequence[np.ndarray]) -> "Tape":
        """Keep what the outputs need, and all that was read from peers, which travels whether or not it is used."""
        needed = {*outputs, *(i for i, node in enumerate(nodes) if node.op == "input" and node.key.source in PEERS)}
        for index in reversed(range(len(nodes))):
            if index in needed:
                needed.update(nodes[index].args)
        position = {old: new for new, old in enumerate(sorted(needed))}
        kept = (nodes[old]._replace(args=tuple(position[arg] for arg in nodes[old].args)) for old in position)
        renumbered = tuple(position[output] for output in outputs)
        return cls(tuple(kept), renumbered, tuple(map(np.atleast_2d, constants)))

    def inputs(self, *sources: str) -> list[Input]:
        """Return the inputs that come from these sources."""
        return [node.key for node in self.nodes if node.op == "input" and node.key.source in sources]

    def values(self, read: Read) -> list[np.ndarray]:
        """Return the value of every node, given `read(input)`."""
        values: list[np.ndarray] = []
        for op, _, args, key in self.nodes:
            if args:
                values.append(OPERATIONS[op](*[values[arg] for arg in args]))
            else:
                values.append(self.constants[key] if op == "constant" else read(key))
        return values

    def run(self, read: Read) -> list[np.ndarray]:
        """Return the outputs."""
        values = self.values(read)
        return [values[output] for output in self.outputs]

    @property
    def is_affine(self) -> bool:
        """Whether the outputs are linear in the variables and the reward, but for a constant."""
        varies: list[bool] = []
        for node in self.nodes:
            args = [varies[arg] for arg in node.args]
            allowed = {"add": True, "subtract": True, "negative": True, **dict.fromkeys(BILINEAR, not all(args))}
            allowed.update(divide=args[1:] != [True], where=args[:1] != [True])
            if any(args) and not allowed.get(node.op, False):
                return False
            varies.append(any(args) or (node.op == "input" and node.key.linear))
        return not self.inputs("trimmed")
