"""Which columns of a log are outputs, inputs and references, as their names tell."""

import re
from collections.abc import Sequence
from itertools import chain

from ilc_env.tables import key, unit

INPUT = re.compile(r"(?<![a-z])(u|ff|inputs?|feedforward)(?![a-z])")
REFERENCE = re.compile(r"(?<![a-z])(ref|reference|desired|set[ _-]?point|target|goal)(?![a-z])")
COMMAND = re.compile(r"(?<![a-z])(cmd|command(ed)?|demand)(?![a-z])")  # said of references and of inputs alike
ERROR = re.compile(r"error|deviation|(?<![a-z])err|err(?![a-z])")  # also within a name such as FollowingError


def roles_of(names: list[str], *given: Sequence[str] | None) -> tuple[list[str], list[str], list[str]]:
    """Return the columns of the outputs, the inputs and the references."""
    headings = {key(name): name for name in names}
    outputs, inputs, reference = (
        None if x is None else [headings.get(key(name), name) for name in ([x] if isinstance(x, str) else x)]
        for x in given
    )
    free = [name for name in names if name not in chain(outputs or (), inputs or (), reference or ())]
    found = [name for name in free if REFERENCE.search(key(name))] if reference is None else []
    if inputs is None:
        inputs = [name for name in free if INPUT.search(key(name)) and name not in found]
    free = [name for name in free if name not in inputs + found]
    if reference is None and not found:
        # A command is a reference if it names an output, or has an output's unit while the input is another column.
        measured = outputs or [name for name in free if not COMMAND.search(key(name))]
        units = {*map(unit, measured)} - {""} if inputs else set()
        commands = [name for name in free if COMMAND.search(key(name))]
        found = [name for name in commands if _owner(name) in map(key, measured) or unit(name) in units]
    outputs = outputs or [name for name in free if name not in found]
    if not outputs:
        raise ValueError(f"none of the columns {names} looks like an output; name them with --outputs")
    if reference is None:
        owners = {_owner(name): name for name in found}
        reference = [owners[key(name)] for name in outputs if key(name) in owners]
        if len(found) == len(outputs) == 1:
            reference = found
        for output, name in zip(outputs, reference, strict=False):
            if len(reference) == len(outputs) and (
                ERROR.search(key(output)) or len({unit(output), unit(name)} - {""}) > 1
            ):
                raise ValueError(
                    f"{name!r} looks like a reference, but {output!r} has another unit or is an error already. "
                    "To subtract it all the same, name it with --reference; if not, give --outputs and --reference none"
                )
    if (reference or found) and len(reference) != len(outputs):
        raise ValueError(
            f"the outputs {outputs} need one reference each, but there are {found or reference}. "
            "Say what each column is with --outputs, --reference and --inputs"
        )
    return outputs, inputs, reference


def _owner(reference: str) -> str:
    """Return the key of the output that a name such as `ref_y` points to."""
    return COMMAND.sub("", REFERENCE.sub("", key(reference))).strip("_-. ")
