"""All that a rule can read: `own`, `peers` and `sample`, and the one description of an input that every engine uses."""

from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Literal, NamedTuple, get_type_hints

import numpy as np

from mamdp_env import validation

SCALAR, VECTOR, MATRIX = range(3)
MIXINGS = ("laplacian", "mixed", "pushed")
PEERS = (*MIXINGS, "trimmed")
FIRST = "sample.first"  # the only input that is a truth value

#: One agent's scalar, vector or matrix. While a rule is traced, a symbol stands in for it.
Value = np.ndarray


class Input(NamedTuple):
    """One value that a rule reads."""

    source: str  # "own", one of PEERS, "sample", "schedule" or "per_agent"
    name: str
    rank: int = SCALAR
    per_agent: bool = False  # whether it differs between agents
    linear: bool = False  # whether a linear rule is linear in it
    trim: int = 0  # how many of the largest and of the smallest `peers.trimmed` drops

    @property
    def label(self) -> str:
        """The name under which a stepper is given its values, such as "sample.phi"."""
        return f"{self.source}.{self.name}"


Read = Callable[[Input], Value]


class Field(NamedTuple):
    """What the engines need to know about a field of `Sample`."""

    rank: int
    differs_by: Literal["step", "trajectory", "agent"]
    linear: bool = False


class Sample(NamedTuple):
    """One agent's transition, as `update` gets it.

    Attributes
    ----------
    phi, next_phi : (features,)
        The features of the state and of the next state.
    reward : scalar
        This agent's reward.
    discount : scalar
        The discount, or 0 if the transition terminates an episode.
    step : scalar
        The number of earlier updates, as a float.
    first : truth value
        Whether the transition begins an episode. Every independent sample does.
    ratio : scalar
        The importance ratio π/μ of the action taken; 1 on policy.
    uniform : (features,)
        Random numbers in [0, 1), fixed by the seed, the agent and the step.
    feature_norm : scalar
        The bound on ‖φ‖ that the default step size respects at this step.
    exchanged : scalar
        1 if this step ends a round and, on a server, the server's answer reaches this agent; else 0.

    Examples
    --------
    >>> def semi_gradient(theta: Value, sample: Sample) -> Value:
    ...     error = sample.reward + (sample.discount * sample.next_phi - sample.phi) @ theta
    ...     return sample.ratio * error * sample.phi
    """

    # The table of inputs. A new one is a row here, and its values in `learners.rules.feeds`.
    phi: Annotated[Value, Field(VECTOR, "trajectory")]
    next_phi: Annotated[Value, Field(VECTOR, "trajectory")]
    reward: Annotated[Value, Field(SCALAR, "agent", linear=True)]
    discount: Annotated[Value, Field(SCALAR, "trajectory")]
    step: Annotated[Value, Field(SCALAR, "step")]
    first: Annotated[Value, Field(SCALAR, "trajectory")]
    ratio: Annotated[Value, Field(SCALAR, "trajectory")]
    uniform: Annotated[Value, Field(VECTOR, "agent")]
    feature_norm: Annotated[Value, Field(SCALAR, "step")]
    exchanged: Annotated[Value, Field(SCALAR, "agent")] = np.ones(())


FIELDS: dict[str, Field] = {
    name: hint.__metadata__[0] for name, hint in get_type_hints(Sample, include_extras=True).items()
}


def sample_inputs(shared_state: bool) -> list[Input]:
    """Return the inputs behind the fields of `Sample`, in order."""
    alike = ("step", "trajectory") if shared_state else ("step",)
    return [Input("sample", name, row.rank, row.differs_by not in alike, row.linear) for name, row in FIELDS.items()]


class Variables:
    """One agent's variables, by name or by position, as in a named tuple. Each is read when it is first used.

    Parameters
    ----------
    names : tuple of str
    read : callable
        From a name to that variable's value.

    Examples
    --------
    >>> own = Variables(("theta", "w"), {"theta": np.ones(2), "w": np.zeros(2)}.__getitem__)
    >>> own.theta + own[1]
    array([1., 1.])
    """

    def __init__(self, names: tuple[str, ...], read: Callable[[str], Value]) -> None:
        self._fields = names
        self._read = read

    def __getattr__(self, name: str) -> Value:
        names = vars(self).get("_fields", ())
        if name not in names:
            raise AttributeError(f"there is no variable {name!r}; `variables` has {names}")
        value = self._read(name)
        setattr(self, name, value)
        return value

    def __getitem__(self, position: int) -> Value:
        names = self._fields[position]
        return getattr(self, names) if isinstance(names, str) else tuple(self)[position]

    def __iter__(self) -> Iterator[Value]:
        return (getattr(self, name) for name in self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __repr__(self) -> str:
        return f"Variables({', '.join(self._fields)})"

    def _replace(self, **values: Value) -> "Variables":
        """Return a copy with some variables replaced."""
        return Variables(self._fields, lambda name: values[name] if name in values else getattr(self, name))

    def _only(self, names: tuple[str, ...]) -> "Variables":
        """Return some of the variables, as an inner rule knows them."""
        return Variables(names, lambda name: getattr(self, name))


def variables_from(source: str, ranks: Mapping[str, int], read: Read, trim: int = 0) -> Variables:
    """Return an agent's own variables, or their combination with its neighbours'."""
    return Variables(
        tuple(ranks), lambda name: read(Input(source, name, ranks[name], per_agent=True, linear=True, trim=trim))
    )


class Peers:
    """An agent's variables, combined with the messages that it receives. Only what a rule reads here is sent.

    Attributes
    ----------
    laplacian : Variables
        The sum, over the neighbours, of this agent's value minus theirs.
    mixed : Variables
        The weighted average, this agent included. The weights are the network's `mixing`, by default Metropolis's.
    pushed : Variables
        The sum of the equal shares that this agent and its senders split off, for directed graphs.

    Examples
    --------
    >>> def halfway(own: Variables, peers: Peers) -> Value:
    ...     return (own.theta + peers.mixed.theta) / 2
    """

    def __init__(self, ranks: Mapping[str, int], read: Read) -> None:
        self._ranks = ranks
        self._read = read
        self.laplacian = variables_from("laplacian", ranks, read)
        self.mixed = variables_from("mixed", ranks, read)
        self.pushed = variables_from("pushed", ranks, read)

    def trimmed(self, trim: int) -> Variables:
        """Return the trimmed mean, entry by entry, which `trim` attackers cannot pull outside the honest values.

        Parameters
        ----------
        trim : int
            How many of the largest, and of the smallest, received values to drop. NaN counts as the largest.

        Returns
        -------
        Variables
            The mean of the remaining values and this agent's own. A server trims all uploads instead.
        """
        return variables_from("trimmed", self._ranks, self._read, validation.count("trim", trim, least=0))

    def _only(self, names: tuple[str, ...]) -> "Peers":
        """Return the same for some of the variables."""
        return Peers({name: self._ranks[name] for name in names}, self._read)
