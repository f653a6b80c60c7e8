"""Which columns of a log are outputs, inputs and references, as their names tell."""

import re
from collections.abc import Iterable, Mapping, Sequence

from ilc_env.logs.headings import key
from ilc_env.logs.log import Log

INPUT = r"(?<![a-z])(u|ff|inputs?|feed[ _-]?forward)(?![a-z])"
FEEDBACK = r"(?<![a-z])(fb|feed[ _-]?back|pid|total)(?![a-z])"  # an input with this word is not the learned one
REFERENCE = r"(?<![a-z])(ref|reference|desired|set[ _-]?point|target|goal)(?![a-z])"
COMMAND = r"(?<![a-z])(cmd|command(ed)?|demand)(?![a-z])"  # said of references and of inputs alike
ERROR = re.compile(r"error|deviation|(?<![a-z])err|err(?![a-z])")  # also within a name such as FollowingError


def assign_roles(
    log: Log, outputs: Sequence[str] | None, inputs: Sequence[str] | None, reference: Sequence[str] | None
) -> tuple[list[str], list[str], list[str], list[str]]:
    """Return the headings of the outputs, the inputs, the references and the unused signals.

    The roles that are given stay, and the others are told from the names. Each output has a reference, or none has.
    """
    signals = log.signals()
    outputs, inputs, reference = (_as_headed(given, signals) for given in (outputs, inputs, reference))
    free = _without(signals.values(), outputs, inputs, reference)
    candidates = _matching(REFERENCE, free) if reference is None else []
    like_inputs = _matching(INPUT, free)
    feedback = _matching(FEEDBACK, like_inputs)
    if inputs is None:
        inputs = _without(like_inputs, candidates, feedback)
    free = _without(free, inputs, candidates, feedback)

    if reference is None and not candidates:
        # A command is a reference if it names an output, or has an output's unit while the input is another column.
        commands = _matching(COMMAND, free)
        measured = _without(outputs or free, commands)
        units = _units(log, measured if inputs else [])
        candidates = [name for name in commands if _stem(name) in map(_words, measured) or _units(log, [name]) & units]
    outputs = outputs or _without(free, candidates)
    if not outputs:
        raise ValueError(f"none of the columns {[*signals.values()]} looks like an output; name them with --outputs")

    if reference is None:
        reference = _paired(log, outputs, candidates)
    if (reference or candidates) and len(reference) != len(outputs):
        raise ValueError(
            f"the outputs {outputs} need one reference each, but there are {candidates or reference}. "
            "Say what each column is with --outputs, --reference and --inputs"
        )
    return outputs, inputs, reference, _without(signals.values(), outputs, inputs, reference)


def _paired(log: Log, outputs: list[str], candidates: list[str]) -> list[str]:
    """Return the references in the order of their outputs. Refuse an empty one, and one that is wrong to subtract."""
    for column in log.tables[0].values():
        if not candidates and _matching(REFERENCE, [column.heading]) and column.cells.isna().all():
            raise ValueError(
                f"{column.path}: the column {column.heading!r} is empty; fill it in, or say --reference none"
            )
    by_stem = {_stem(name): name for name in candidates}
    pairs = {name: by_stem[_words(name)] for name in outputs if _words(name) in by_stem}
    if len(candidates) == len(outputs) == 1:
        pairs = {outputs[0]: candidates[0]}
    for output, name in pairs.items():
        if ERROR.search(key(output)) or len(_units(log, [output, name])) > 1:
            raise ValueError(
                f"{name!r} looks like a reference, but {output!r} has another unit or is an error already. "
                "To subtract it all the same, name it with --reference; if not, give --outputs and --reference none"
            )
    return list(pairs.values())


def _as_headed(given: Sequence[str] | None, headings: Mapping[str, str]) -> list[str] | None:
    """Return the user's names as the log spells them."""
    if given is None:
        return None
    return [headings.get(key(name), name) for name in ([given] if isinstance(given, str) else given)]


def _without(names: Iterable[str], *taken: list[str] | None) -> list[str]:
    return [name for name in names if not any(name in group for group in taken if group)]


def _matching(pattern: str, names: list[str]) -> list[str]:
    return [name for name in names if re.search(pattern, _words(name))]


def _units(log: Log, names: list[str]) -> set[str]:
    """Return the units that these columns state."""
    return {log.units[name] for name in map(key, names) if name in log.units}


def _words(heading: str) -> str:
    """Return a heading's key, with the words of a name such as `TargetPos` apart."""
    return key(re.sub("(?<=[a-z])(?=[A-Z])", "_", heading))


def _stem(reference: str) -> str:
    """Return the output that a name such as `ref_y` points to."""
    return re.sub(f"{COMMAND}|{REFERENCE}", "", _words(reference)).strip("_-. ")
