"""Which columns of a log are outputs, inputs and references, as their names tell."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ilc_env.logs.headings import UNIT, key

INPUT = re.compile(r"(?<![a-z])(u|ff|inputs?|feed[ _-]?forward)(?![a-z])")
FEEDBACK = re.compile(
    r"(?<![a-z])(fb|feed[ _-]?back|pid|total)(?![a-z])"
)  # an input with this word is not the learned one
REFERENCE = re.compile(r"(?<![a-z])(ref|reference|desired|set[ _-]?point|target|goal)(?![a-z])")
COMMAND = re.compile(r"(?<![a-z])(cmd|command(ed)?|demand)(?![a-z])")  # said of references and of inputs alike
ERROR = re.compile(r"error|deviation|(?<![a-z])err|err(?![a-z])")  # also within a name such as FollowingError


class Roles(NamedTuple):
    """The headings of the columns in each role. There is a reference for each output, or none at all."""

    outputs: list[str]
    inputs: list[str]
    reference: list[str]


def assign_roles(
    names: list[str],
    units: Mapping[str, str],
    outputs: Sequence[str] | None,
    inputs: Sequence[str] | None,
    reference: Sequence[str] | None,
) -> Roles:
    """Keep the roles that are given, and tell the others from the `names` of the signals and their `units` by key."""
    outputs, inputs, reference = (_as_headed(given, names) for given in (outputs, inputs, reference))
    taken = [*(outputs or ()), *(inputs or ()), *(reference or ())]
    free = [name for name in names if name not in taken]
    candidates = _matching(REFERENCE, free) if reference is None else []
    feedback = _matching(FEEDBACK, _matching(INPUT, free))
    if inputs is None:
        inputs = [name for name in _matching(INPUT, free) if name not in candidates + feedback]
    free = [name for name in free if name not in inputs + candidates + feedback]

    if reference is None and not candidates:
        # A command is a reference if it names an output, or has an output's unit while the input is another column.
        commands = _matching(COMMAND, free)
        measured = [name for name in outputs or free if name not in commands]
        output_units = {units[key(name)] for name in measured if key(name) in units and inputs}
        named = [name for name in commands if _output_of(name) in map(_words, measured)]
        candidates = [name for name in commands if name in named or units.get(key(name)) in output_units]
    outputs = outputs or [name for name in free if name not in candidates]
    if not outputs:
        raise ValueError(f"none of the columns {names} looks like an output; name them with --outputs")

    if reference is None:
        reference = _paired(outputs, candidates, units)
    if (reference or candidates) and len(reference) != len(outputs):
        raise ValueError(
            f"the outputs {outputs} need one reference each, but there are {candidates or reference}. "
            "Say what each column is with --outputs, --reference and --inputs"
        )
    return Roles(outputs, inputs, reference)


def references_among(names: list[str]) -> list[str]:
    """Return the headings that are taken for references by default."""
    return _matching(REFERENCE, names)


def _as_headed(given: Sequence[str] | None, names: list[str]) -> list[str] | None:
    """Return the user's names as the log spells them."""
    if given is None:
        return None
    headings = {key(name): name for name in names}
    return [headings.get(key(name), name) for name in ([given] if isinstance(given, str) else given)]


def _matching(pattern: re.Pattern[str], names: list[str]) -> list[str]:
    return [name for name in names if pattern.search(_words(name))]


def _words(heading: str) -> str:
    """Return a heading's key, with the words of a name such as `TargetPos` apart."""
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", UNIT.sub("", heading)).casefold().strip("#% ")


def _paired(outputs: list[str], candidates: list[str], units: Mapping[str, str]) -> list[str]:
    """Return the references in the order of their outputs, and refuse one that it would be wrong to subtract."""
    by_output = {_output_of(name): name for name in candidates}
    reference = [by_output[_words(name)] for name in outputs if _words(name) in by_output]
    if len(candidates) == len(outputs) == 1:
        reference = candidates
    if len(reference) != len(outputs):
        return reference
    for output, name in zip(outputs, reference, strict=True):
        stated = {units[column] for column in (key(output), key(name)) if column in units}
        if ERROR.search(key(output)) or len(stated) > 1:
            raise ValueError(
                f"{name!r} looks like a reference, but {output!r} has another unit or is an error already. "
                "To subtract it all the same, name it with --reference; if not, give --outputs and --reference none"
            )
    return reference


def _output_of(reference: str) -> str:
    """Return the key of the output that a name such as `ref_y` points to."""
    return COMMAND.sub("", REFERENCE.sub("", _words(reference))).strip("_-. ")
