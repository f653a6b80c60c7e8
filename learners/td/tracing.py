"""Turns a call into a tape, and makes sure that the tape means what the call does."""

import random
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from learners.td.symbols import Recorder
from learners.td.tape import SCALAR, Node, Tape

Input = Callable[..., Any]  # (source, key, rank) gives one agent's value
Call = Callable[[Input], Sequence[Any]]


def trace(call: Call, n_features: int, learner: Any) -> tuple[Tape | None, str | None]:
    """Return the tape of `call(input)`, or else what stands in its way."""
    try:
        tape = _record(call, n_features)
        faithful = _agrees(tape, call, n_features)
        # Another thread may draw from a global generator meanwhile, but not during every one of several calls.
        draws = all(_draws(call, n_features, learner) for _ in range(10))
    except Exception as error:  # a true fault shows again, and plainly, when the rule is run
        return None, f"{_users_line(error)}: {error}"
    if draws:
        return None, "it draws random numbers, which a tape would freeze; take chance from the samples or the network"
    if not faithful:
        return (
            None,
            "it did one thing on symbols and another on numbers; keep all state in `variables`, and test no types",
        )
    return tape, None


def _record(call: Call, n_features: int) -> Tape:
    recorder = Recorder(n_features)

    def symbol(source: str, key: Any, rank: int = SCALAR) -> Any:
        return recorder.add(Node(source, rank, key=key), boolean=(source, key) == ("sample", "first"))

    outputs = [recorder.symbol(value).index for value in call(symbol)]
    return Tape.pruned(list(recorder.nodes), outputs, recorder.constants)


def _agrees(tape: Tape, call: Call, n_features: int) -> bool:
    """Compare the tape with a plain call, on arbitrary numbers."""
    rng = np.random.default_rng(0)
    numbers: dict[tuple[str, Any], Any] = {("sample", "first"): np.False_, ("timed", 0): np.float64(3)}

    def number(source: str, key: Any, rank: int = SCALAR) -> Any:
        if (source, key) not in numbers:
            numbers[source, key] = rng.uniform(0.1, 0.9, (n_features,) * rank)[()]
        return numbers[source, key]

    with np.errstate(all="ignore"):
        plain = call(number)
        taped = tape.run(lambda source, key: np.array(number(source, key), np.float64, ndmin=2))
    return all(np.allclose(a, b, rtol=1e-7, atol=1e-12, equal_nan=True) for a, b in zip(plain, taped, strict=True))


def _draws(call: Call, n_features: int, learner: Any) -> bool:
    before = list(_random_states(learner))
    _record(call, n_features)
    return before != list(_random_states(learner))


def _random_states(learner: Any) -> Iterator[Any]:
    """Yield the states of the global generators, and of those among the learner's attributes and its modules' names."""
    yield random.getstate()
    near = [learner.__dict__, *(vars(kind) for kind in type(learner).__mro__)]
    near += {
        id(scope): scope for space in near for x in space.values() if (scope := getattr(x, "__globals__", None))
    }.values()
    generators = [x.bit_generator for space in near for x in list(space.values()) if isinstance(x, np.random.Generator)]
    for generator in (np.random.get_bit_generator(), *generators):  # type: ignore[attr-defined]
        yield [part.tobytes() if isinstance(part, np.ndarray) else part for part in generator.state["state"].values()]


def _users_line(error: BaseException) -> str:
    """Return the place in the rule's own source that led to an error."""
    ours = {Path(__file__).with_name(name) for name in ("rule.py", "tracing.py", "symbols.py", "operations.py")}
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [f for f in frames if Path(f.filename) not in ours and "numpy" not in Path(f.filename).parts]
    return f"{theirs[-1].filename}, line {theirs[-1].lineno}, `{theirs[-1].line}`" if theirs else "its result"
