"""Turns a call into a tape: symbols stand in for one agent's values, and record what the rule does to them."""

import functools
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from learners.rules.inputs import FIRST, MATRIX, SCALAR, VECTOR, Input, Read, Value
from learners.rules.tape import ARITHMETIC, COMPARISONS, FUNCTIONS, Node, Tape

Call = Callable[[Read], Sequence[Value]]

UNFAITHFUL = (
    "it did one thing on symbols and another on numbers; keep all state in `variables`, test no types, "
    "and take random numbers from sample.uniform"
)
_TOTAL = "write learners.dot(x, x) for a sum of squares, or learners.dot(x, 1 + 0 * x) for a sum"
REMEDIES = {
    "norm": "write np.sqrt(learners.dot(x, x))",
    "mean": f"a rule sees one agent, so use peers.mixed to average over agents; over features, {_TOTAL}",
    "sum": _TOTAL,
    "max": "write np.max(x)",
    "round": "write np.round(x)",
    "copy": "leave it out, since a rule changes nothing in place",
}


class Untraceable(TypeError):
    """The rule did something that cannot be recorded. The message says what to write instead."""


def trace(call: Call, n_features: int) -> tuple[Tape | None, str | None]:
    """Return the tape of `call(read)`, or else what stands in its way."""
    recorder = Recorder(n_features)
    try:
        results = call(lambda wanted: recorder.add(Node("input", wanted.rank, key=wanted), wanted.label == FIRST))
        outputs = [recorder.symbol(value).index for value in results]
        tape = Tape.pruned(list(recorder.nodes), outputs, recorder.constants)
        return (tape, None) if _agrees(tape, call, n_features) else (None, UNFAITHFUL)
    except Exception as error:  # a true fault shows again, and plainly, when the rule is run
        return None, f"{_users_line(error)}: {error}"


def _agrees(tape: Tape, call: Call, n_features: int) -> bool:
    """Compare the tape with a plain call, on arbitrary numbers."""
    rng = np.random.default_rng(0)

    @functools.cache
    def number(wanted: Input) -> Value:
        special = {FIRST: False, "sample.step": 3.0}
        return np.array(special.get(wanted.label, rng.uniform(0.1, 0.9, (n_features,) * wanted.rank)))[()]

    with np.errstate(all="ignore"):
        plain = call(number)
        taped = tape.run(lambda wanted: np.array(number(wanted), np.float64, ndmin=2))
    return all(np.allclose(a, b, rtol=1e-7, atol=1e-12, equal_nan=True) for a, b in zip(plain, taped, strict=True))


def _users_line(error: BaseException) -> str:
    """Return the place in the rule's own source that led to an error."""
    libraries = Path(__file__).parent, Path(np.__file__).parent
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not any(map(Path(frame.filename).is_relative_to, libraries)):
            return f"{frame.filename}, line {frame.lineno}, `{frame.line}`"
    return "its result"


class Recorder:
    """The growing list of nodes. A repeated operation gives the same node, but each constant is a node of its own."""

    def __init__(self, n_features: int) -> None:
        self.n_features = n_features
        self.nodes: dict[Node, int] = {}
        self.constants: list[np.ndarray] = []

    def add(self, node: Node, boolean: bool = False) -> Value:
        """Return the node's symbol, which a rule takes for an array."""
        index = self.nodes.setdefault(node, len(self.nodes))
        return cast(Value, Symbol(self, index, node.rank, boolean))

    def symbol(self, value: object) -> "Symbol":
        """Return a symbol as it is, and a number or an array as a constant."""
        if isinstance(value, Symbol):
            if value.recorder is not self:
                raise Untraceable("a value was kept from an earlier call; keep it in one of the `variables` instead")
            return value
        array = np.asarray(value)
        if array.ndim > MATRIX or set(array.shape) - {self.n_features} or array.dtype.kind not in "biuf":
            raise Untraceable(f"a constant must be a number, or have one entry for each feature; got {value!r:.60}")
        self.constants.append(array.astype(np.float64))
        node = Node("constant", array.ndim, key=len(self.constants) - 1)
        return cast(Symbol, self.add(node, array.dtype == bool))


def record(op: str, *values: object, boolean: bool = False) -> Value:
    """Record one operation, of whose arguments at least one is a symbol."""
    recorder = next(value.recorder for value in values if isinstance(value, Symbol))
    args = [recorder.symbol(value) for value in values]
    ranks = tuple(arg.rank for arg in args)
    rank = max(ranks)
    if op in _SIGNATURES:
        if ranks not in _SIGNATURES[op]:
            kinds = " and a ".join(("scalar", "vector", "matrix")[rank] for rank in ranks)
            remedy = "use * to scale, and apply matrices to vectors one by one" if op == "dot" else "give it vectors"
            raise Untraceable(f"{op} does not take a {kinds}; {remedy}")
        op, rank = _SIGNATURES[op][ranks]
    return recorder.add(Node(op, rank, tuple(arg.index for arg in args)), boolean)


# For each operation that is not element-wise: the ranks that it takes, and the node and the rank that it then gives.
_SIGNATURES: dict[str, dict[tuple[int, ...], tuple[str, int]]] = {
    "dot": {
        (VECTOR, VECTOR): ("dot", SCALAR),
        (MATRIX, VECTOR): ("dot", VECTOR),
        (VECTOR, MATRIX): ("vector_matrix", VECTOR),
    },
    "outer": {(VECTOR, VECTOR): ("outer", MATRIX)},
    "ridge_solve": {(MATRIX, VECTOR, SCALAR): ("ridge_solve", VECTOR)},
    "max": {(VECTOR,): ("max", SCALAR)},
    "top_k": {(VECTOR, SCALAR): ("top_k", VECTOR)},
}


class Symbol(NDArrayOperatorsMixin):
    """A scalar, vector or matrix of one agent. Truth values are recorded as 0 and 1."""

    def __init__(self, recorder: Recorder, index: int, rank: int, boolean: bool) -> None:
        self.recorder = recorder
        self.index = index
        self.rank = rank
        self.boolean = boolean

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.recorder.n_features,) * self.rank

    def __len__(self) -> int:
        return self.shape[0]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *values: Value, **options: tuple) -> Value:
        name = ufunc.__name__
        # `x += y` on a scalar only rebinds the name, as it does on a float.
        if "out" in options and any(np.ndim(value) for value in (*values, *options.pop("out"))):
            _refuse_in_place()
        if method != "__call__" or options:
            raise Untraceable(f"np.{name} with options or as a reduction cannot be recorded; {_TOTAL}")
        if name in _ON_TRUTH_VALUES and all(map(_is_truth, values)):
            return _ON_TRUTH_VALUES[name](*values)
        if name == "power" and isinstance(values[1], int | float) and values[1] in (2, 0.5):
            return np.square(values[0]) if values[1] == 2 else np.sqrt(values[0])
        if name in (*ARITHMETIC, *FUNCTIONS, *COMPARISONS):
            return record(name, *values, boolean=name in COMPARISONS)
        return _rewrite(name, *values)

    def __array_function__(self, function: Callable, types: object, values: tuple, options: dict) -> Value:
        return _rewrite(function.__name__, *values, **options)

    def __bool__(self) -> NoReturn:
        raise Untraceable(
            "`if`, `and`, `or`, min() and max() need a value that differs between agents or steps; "
            "write np.where(condition, a, b), &, |, np.minimum or np.maximum"
        )

    def __float__(self) -> NoReturn:
        raise Untraceable("float() and the math module need a plain number; write np.sqrt, np.exp and so on")

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise Untraceable("np.array and np.asarray cannot be recorded; use the value as it is")

    def __getitem__(self, _: object) -> NoReturn:
        raise Untraceable("indexing cannot be recorded; write learners.dot(x, np.eye(len(x))[i]), or use two variables")

    def __setitem__(self, *_: object) -> NoReturn:
        _refuse_in_place()

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        raise Untraceable(f".{name} cannot be recorded; {REMEDIES.get(name, _USE_OTHERS)}")


def _refuse_in_place() -> NoReturn:
    raise Untraceable("a change in place, such as x += y, cannot be recorded; write x = x + y")


def _refuse_sum_of_truths(*_: object) -> NoReturn:
    raise Untraceable("True + True is 2 in Python and True in NumPy; write a | b, or 1.0 * a + b")


def _is_truth(value: object) -> bool:
    return value.boolean if isinstance(value, Symbol) else np.asarray(value).dtype == bool


def _rewrite(name: str, *values: object, **options: object) -> Value:
    if name not in _REWRITES:
        raise Untraceable(f"np.{name} cannot be recorded; {REMEDIES.get(name, _USE_OTHERS)}")
    return _REWRITES[name](*values, **options)


def _truth(value: Value) -> Value:
    """Return whether a value is other than 0, as a number."""
    return np.not_equal(value, 0) * 1.0


def _clip(x: Value, a_min: Value | None = None, a_max: Value | None = None) -> Value:
    x = x if a_min is None else np.maximum(x, a_min)
    return x if a_max is None else np.minimum(x, a_max)


def _round(x: Value, decimals: int = 0) -> Value:
    factor = 10.0 ** abs(decimals)  # exact, which its inverse is not
    return np.rint(x * factor) / factor if decimals >= 0 else np.rint(x / factor) * factor


def _remainder(x: Value, y: Value) -> Value:
    rest = np.fmod(x, y)
    return np.where(rest * y < 0, rest + y, rest)


_USE_OTHERS = "use arithmetic, NumPy's element-wise functions, learners.dot and learners.outer"
_REWRITES: dict[str, Callable] = {
    "where": lambda condition, a, b: record("where", condition, a, b, boolean=_is_truth(a) and _is_truth(b)),
    "clip": _clip,
    **dict.fromkeys(("dot", "matmul"), lambda a, b: record("dot", a, b)),
    "outer": lambda a, b: record("outer", a, b),
    "ndim": lambda x: x.rank,
    "shape": lambda x: x.shape,
    "zeros_like": lambda x: np.zeros(x.shape),
    "ones_like": lambda x: np.ones(x.shape),
    "positive": lambda x: x,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "fabs": np.absolute,
    **dict.fromkeys(("max", "amax"), lambda x: record("max", x)),
    **dict.fromkeys(("round", "around"), _round),
    "remainder": _remainder,
    "floor_divide": lambda x, y: np.rint((x - _remainder(x, y)) / y),
    "isnan": lambda x: x != x,
    "isfinite": lambda x: abs(x) < np.inf,
    "logical_not": lambda x: x == 0,
    "logical_and": lambda a, b: _truth(a) * _truth(b) > 0,
    "logical_or": lambda a, b: _truth(a) + _truth(b) > 0,
    "logical_xor": lambda a, b: _truth(a) != _truth(b),
}
_ON_TRUTH_VALUES: dict[str, Callable] = {
    "invert": np.logical_not,
    "bitwise_xor": np.logical_xor,
    **dict.fromkeys(("bitwise_and", "multiply"), np.logical_and),
    "bitwise_or": np.logical_or,
    "add": _refuse_sum_of_truths,
}
