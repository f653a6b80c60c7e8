"""Turns a call into a tape, and makes sure that the tape means what the call does."""

import functools
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from learners.rules.inputs import FIRST, Input, Read, Value
from learners.rules.symbols import Recorder
from learners.rules.tape import Node, Tape

Call = Callable[[Read], Sequence[Value]]

UNFAITHFUL = (
    "it did one thing on symbols and another on numbers; keep all state in `variables`, test no types, "
    "and take random numbers from sample.uniform"
)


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
