"""Which columns of a log are outputs, inputs and references. A name gives a role only if it is plain."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

import numpy as np

from ilc_env.logs.columns import has_numbers, has_words
from ilc_env.logs.headings import key
from ilc_env.logs.log import Log

INPUT = r"\b(u|ff|inputs?|feed ?forward)\b"
FEEDBACK = r"\b(fb|feed ?back|pid|total)\b"  # an input with this word is not the learned one
# A command may be a reference or an input, so it is plain only with its output's name.
COMMAND = r"\b(cmd|command(ed)?|demand)\b"
REFERENCE = r"\b(ref|reference|desired|set ?point|target|goal)\b|(?!^\w+$)" + COMMAND
MEASURED = r"\b(actual|measured)\b"
CHANNEL = r"[a-z]?\d*"
ERROR = re.compile(r"error|deviation|(?<![a-z])err|err(?![a-z])")  # also within a name such as FollowingError


class UnclearColumns(ValueError):
    """The names do not say what the columns are. `roles` holds a proposal, with None for a role that is open."""

    def __init__(self, cause: str, columns: list[str], roles: Mapping[str, Sequence[str] | None]) -> None:
        super().__init__(f"{cause}. Say which of {columns} are the outputs, the reference and the inputs")
        self.roles = roles


def assign_roles(
    log: Log, outputs: Sequence[str] | None, inputs: Sequence[str] | None, reference: Sequence[str] | None
) -> tuple[list[str], list[str], list[str], list[str]]:
    """Return the headings of the outputs, the inputs, the references and the unused signals.

    The roles that are given stay, and the others are told from the names. Each output has a reference, or none has.
    """
    outputs, inputs, reference = (_as_headed(log, given) for given in (outputs, inputs, reference))
    # An empty column is a candidate too: it would be wrong to take an input that cannot be read for zero.
    candidates = [name for name, cells in log.others.items() if not has_words(cells)]
    signals = [name for name in candidates if has_numbers(log.others[name])]
    free = _without(candidates, outputs, inputs, reference)
    like_references = _matching(f"{REFERENCE}|{COMMAND}", free) if reference is None else []
    like_inputs = _matching(INPUT, free)
    outputs = outputs or _without(signals, inputs, reference, like_references, like_inputs)

    def unclear(cause: str) -> UnclearColumns:
        return UnclearColumns(cause, signals, {"outputs": outputs or None, "reference": reference, "inputs": inputs})

    if not outputs:
        raise unclear("the log has no measurements below its header, or none that can be an output")
    stems = [stem_of(name, MEASURED) for name in outputs]
    # A reference that names no output can only be that of the one output.
    named = {stem_of(name, REFERENCE) or " ".join(stems): name for name in like_references}
    pairs = reference or [named[stem] for stem in stems if stem in named]
    offered = reference or like_references
    if offered and (len(pairs) != len(outputs) or len(named) < len(like_references)):
        raise unclear(f"it is not plain which of {offered}, if any, to subtract from each of {outputs}")
    if reference is None:
        for output, name in zip(outputs, pairs, strict=False):
            if ERROR.search(key(output)) or len({log.column(output).unit, log.column(name).unit} - {""}) > 1:
                raise unclear(
                    f"{name!r} looks like a reference, but {output!r} has another unit or is an error already"
                )
        reference = pairs

    if inputs is None:
        learned = _without(like_inputs, reference, _matching(FEEDBACK, free))
        for name in learned:
            if not is_plain(name, INPUT, stems):
                raise unclear(f"{name!r} may be the learned input, but its name is not plain")
        inputs = learned
    return outputs, inputs, reference, _without(signals, outputs, inputs, reference)


def is_plain(heading: str, role: str, channels: Sequence[str]) -> bool:
    """Tell whether a name has, besides the words of this role, at most a letter, a number or one of `channels`."""
    stem = stem_of(heading, role)
    return stem in channels or re.fullmatch(CHANNEL, stem) is not None


def _as_headed(log: Log, given: Sequence[str] | None) -> list[str] | None:
    """Return the user's names as the log spells them."""
    if given is None:
        return None
    return [log.column(name).heading for name in np.atleast_1d(given)]


def _without(names: Iterable[str], *taken: Iterable[str] | None) -> list[str]:
    return [name for name in names if name not in chain(*filter(None, taken))]


def _matching(pattern: str, names: list[str]) -> list[str]:
    return [name for name in names if re.search(pattern, _words(name))]


def _words(heading: str) -> str:
    """Return a heading's key, with the words of a name such as `TargetPos_2` apart."""
    return re.sub(r"[\W_]+|(?<=\D)(?=\d)", " ", key(re.sub("(?<=[a-z])(?=[A-Z])", "_", heading)))


def stem_of(heading: str, role: str) -> str:
    """Return what is left of a name such as `ref_y` without the words for its role."""
    return re.sub(f"{role}| ", "", _words(heading))
