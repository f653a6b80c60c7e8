"""Which columns of a log are outputs, inputs and references. A name gives a role only if it is plain."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import NoReturn

from ilc_env.logs.headings import key
from ilc_env.logs.log import Log

INPUT = r"\b(u|ff|inputs?|feed ?forward)\b"
FEEDBACK = r"\b(fb|feed ?back|pid|total)\b"  # an input with this word is not the learned one
REFERENCE = r"\b(ref|reference|desired|set ?point|target|goal)\b"
COMMAND = r"\b(cmd|command(ed)?|demand)\b"  # said of references and of inputs alike
MEASURED = r"\b(actual|measured)\b"
CHANNEL = r"[a-z]?\d*"
ERROR = re.compile(r"error|deviation|(?<![a-z])err|err(?![a-z])")  # also within a name such as FollowingError


def assign_roles(
    log: Log, outputs: Sequence[str] | None, inputs: Sequence[str] | None, reference: Sequence[str] | None
) -> tuple[list[str], list[str], list[str], list[str]]:
    """Return the headings of the outputs, the inputs, the references and the unused signals.

    The roles that are given stay, and the others are told from the names. Each output has a reference, or none has.
    """
    signals = log.signals()
    outputs, inputs, reference = (_as_headed(given, signals) for given in (outputs, inputs, reference))
    # An empty column is a candidate too: it would be wrong to take it for zero.
    empty = {column.heading for name, column in log.all_columns() if name not in signals and column.cells.isna().all()}
    free = _without([*signals.values(), *empty], outputs, inputs, reference)
    like_references = _matching(f"{REFERENCE}|{COMMAND}", free) if reference is None else []
    like_inputs = _without(_matching(INPUT, free), _matching(REFERENCE, free))
    outputs = outputs or _without(free, like_references, like_inputs, empty)

    def stop(cause: str) -> NoReturn:
        roles = {"--outputs": outputs, "--reference": reference, "--inputs": inputs}
        words = ["cooplab", "fleet", log.pattern]
        for option, names in roles.items():
            for name in ["NAME"] if names is None else names or ["none"]:
                words += [option, name]
        raise ValueError(
            f"{cause}. The columns of numbers are {[*signals.values()]}. Say what each is, with an option for each "
            f"column, or 'none' for a role that the log lacks. With your other options, run:\n  {shlex.join(words)}"
        )

    if not outputs:
        raise ValueError(f"none of the columns {[*signals.values()]} looks like an output; name them with --outputs")
    stems = [_stem(name, MEASURED) for name in outputs]
    if reference is None:
        named = {_stem(name, f"{REFERENCE}|{COMMAND}"): name for name in like_references}
        if len(outputs) == 1 and _matching(REFERENCE, [named.get("", "")]):
            named[stems[0]] = named.pop("")
        pairs = [named[stem] for stem in stems if stem in named]
        if like_references and (len(pairs) < len(outputs) or len(named) < len(like_references)):
            stop(f"it is not plain which of {like_references}, if any, to subtract from each of {outputs}")
        for output, name in zip(outputs, pairs, strict=False):
            if ERROR.search(key(output)) or len({log.units.get(key(each)) for each in (output, name)} - {None}) > 1:
                stop(f"{name!r} looks like a reference, but {output!r} has another unit or is an error already")
        reference = pairs
    if reference and len(reference) != len(outputs):
        stop(f"the outputs {outputs} need one reference each, but there are {reference}")

    if inputs is None:
        learned = _without(like_inputs, reference, _matching(FEEDBACK, like_inputs))
        for name in learned:
            if not re.fullmatch(CHANNEL, _stem(name, INPUT)) and _stem(name, INPUT) not in stems:
                stop(f"{name!r} may be the learned input, but its name is not plain")
        inputs = learned
    if unfilled := empty & {*inputs, *reference}:
        raise ValueError(
            f"the column {unfilled.pop()!r} is empty, or too short; fill it in, or say 'none' for its role"
        )
    return outputs, inputs, reference, _without(signals.values(), outputs, inputs, reference)


def _as_headed(given: Sequence[str] | None, headings: Mapping[str, str]) -> list[str] | None:
    """Return the user's names as the log spells them."""
    if given is None:
        return None
    return [headings.get(key(name), name) for name in ([given] if isinstance(given, str) else given)]


def _without(names: Iterable[str], *taken: Iterable[str] | None) -> list[str]:
    return [name for name in names if not any(name in group for group in taken if group)]


def _matching(pattern: str, names: list[str]) -> list[str]:
    return [name for name in names if re.search(pattern, _words(name))]


def _words(heading: str) -> str:
    """Return a heading's key, with the words of a name such as `TargetPos_2` apart."""
    return re.sub(r"[\W_]+|(?<=\D)(?=\d)", " ", key(re.sub("(?<=[a-z])(?=[A-Z])", "_", heading)))


def _stem(heading: str, role: str) -> str:
    """Return what is left of a name such as `ref_y` without the words for its role."""
    return re.sub(f"{role}| ", "", _words(heading))
