"""A rule's recorded operations, and their meaning in NumPy over all seeds and agents at once.

Every value is an array `(seeds, agents, rows, columns)`, in which a scalar is 1 × 1 and a vector 1 × features. No
operation touches the first two axes, so none can read across seeds or agents.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

SCALAR, VECTOR, MATRIX = range(3)
MIXINGS = ("laplacian", "mixed", "pushed")

ARITHMETIC = ("add", "subtract", "multiply", "divide", "negative", "absolute", "maximum", "minimum", "sqrt", "power")
FUNCTIONS = (
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt", "hypot", "copysign", "fmod", "fmax", "fmin"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "arcsin", "arccos", "arctan", "arctan2", "arcsinh", "arctanh"),
    *("floor", "ceil", "trunc", "rint"),
)
BILINEAR = ("multiply", "dot", "vector_matrix", "outer")
COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")


def _as_number(compare: np.ufunc) -> Callable:
    return lambda left, right: compare(left, right).astype(np.float64)


def _ridge_solve(matrix: np.ndarray, vector: np.ndarray, ridge: np.ndarray) -> np.ndarray:
    normal = matrix.mT @ matrix + ridge**2 * np.eye(matrix.shape[-1])
    return np.linalg.solve(normal, (vector @ matrix).mT).mT


OPERATIONS: dict[str, Callable] = {
    **{name: getattr(np, name) for name in (*ARITHMETIC, *FUNCTIONS, "where")},
    **{name: _as_number(getattr(np, name)) for name in COMPARISONS},
    "dot": lambda left, right: np.vecdot(left, right)[..., None, :],  # a vector or a matrix, times a vector
    "vector_matrix": np.matmul,
    "outer": lambda left, right: left.mT * right,
    "ridge_solve": _ridge_solve,
}


class Node(NamedTuple):
    """An operation on earlier nodes, or an input.

    An input's `op` is its source: "own", a mixing, "sample", "timed", "per_agent" or "constant", and `key` names it.
    """

    op: str
    rank: int
    args: tuple[int, ...] = ()
    key: Any = None

    @property
    def carries_state(self) -> bool:
        """Whether it is a variable or the reward: what differs between agents, and what a linear rule is linear in."""
        return self.op in ("own", *MIXINGS) or (self.op, self.key) == ("sample", "reward")


@dataclass(frozen=True)
class Tape:
    """Straight-line code. Tapes that differ only in their constants are equal, and so share one compiled kernel."""

    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]
    constants: tuple[np.ndarray, ...] = field(compare=False)

    @classmethod
    def pruned(cls, nodes: Sequence[Node], outputs: Sequence[int], constants: Sequence[np.ndarray]) -> "Tape":
        """Keep only what the outputs need, so that what a rule never uses is neither computed nor counted as sent."""
        needed = set(outputs)
        for index in reversed(range(len(nodes))):
            if index in needed:
                needed.update(nodes[index].args)
        place = {old: new for new, old in enumerate(sorted(needed))}
        kept = (nodes[old]._replace(args=tuple(place[arg] for arg in nodes[old].args)) for old in place)
        return cls(tuple(kept), tuple(place[output] for output in outputs), tuple(map(np.atleast_2d, constants)))

    def reads(self, *sources: str) -> list[Node]:
        """Return the inputs that come from these sources."""
        return [node for node in self.nodes if node.op in sources]

    def values(self, read: Callable[[str, Any], np.ndarray]) -> list[np.ndarray]:
        """Return the value of every node, given `read(source, key)` for the inputs."""
        values: list[np.ndarray] = []
        for operation, (op, _, args, key) in zip(self._operations, self.nodes, strict=True):
            if operation is not None:
                values.append(operation(*[values[arg] for arg in args]))
            else:
                values.append(self.constants[key] if op == "constant" else read(op, key))
        return values

    def run(self, read: Callable[[str, Any], np.ndarray]) -> list[np.ndarray]:
        """Return the outputs."""
        values = self.values(read)
        return [values[output] for output in self.outputs]

    @cached_property
    def _operations(self) -> list[Callable | None]:
        return [OPERATIONS.get(node.op) for node in self.nodes]
