"""The rules' exchange for a learner that is no rule, and a register of the channels that a team opens."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from learners.rules.carrier import Carrier, exchanged
from learners.rules.inputs import Input
from mamdp_env import validation
from mamdp_env.briefing import Briefing

#: An array `(agents, ...)`, or a dict of them.
Messages = Any

_OPENED: ContextVar[list[Any]] = ContextVar("opened")


class Channel:
    """Carries a team's messages as a rule's are carried: with the network's faults and attacks, and a count of bits.

    Open it in the learner's `start`, and call `exchange` once in each step. `cooplab.run` then reports what it sent.

    Parameters
    ----------
    briefing : Briefing
    seed : int
        The team's seed, which decides the faults.

    Attributes
    ----------
    steps : int
        The calls of `exchange` so far. The network's period and delay are counted in these.
    floats_sent, bits_sent : float
        What an average agent has sent so far.

    Examples
    --------
    >>> channel = Channel(Briefing(network=[[0, 1], [1, 0]], n_features=1, discount=0.9), seed=0)
    >>> channel.exchange([0.0, 4.0]).mixed
    array([2., 2.])
    >>> channel.bits_sent
    64.0
    """

    def __init__(self, briefing: Briefing, seed: int) -> None:
        self.briefing = briefing
        self.seed = validation.count("seed", seed, least=0)
        self.steps = 0
        self.floats_sent = 0.0
        self.bits_sent = 0.0
        self._carrier = Carrier(briefing.network, 1, slice(None))
        self._under_way: list[np.ndarray] = []  # the messages that a delay holds back, oldest first
        register(self)

    def exchange(self, values: Messages, bits: ArrayLike | None = None) -> "Heard":
        """Send each agent's values to its neighbours, and return what each makes of those that arrive.

        Parameters
        ----------
        values : (agents, ...), or a dict of such arrays
            All that the agents send in this step.
        bits : float or (agents,), optional
            What an agent's message costs, if you compress it. By default it is the size of its arrays.

        Returns
        -------
        Heard
            Its `mixed`, `laplacian`, `pushed` and `trimmed(b)` are those of `Peers`, in the form of `values`.
            Its `exchanged`, `(agents,)`, is that of `Sample`.
        """
        network = self.briefing.network
        named = values if isinstance(values, Mapping) else {None: values}
        arrays = {name: _for_each_agent(value, network.n_agents) for name, value in named.items()}
        rows = [x.reshape(network.n_agents, -1) for x in arrays.values()]
        own = np.hstack(rows, dtype=np.float64)[None, :, None]
        if bits is None:
            bits = 8 * sum(x[0].nbytes for x in rows)
        elif np.shape(bits) not in ((), (network.n_agents,)):
            raise ValueError(f"bits: expected a number, or one for each of {network.n_agents} agents")

        step = self.steps
        messages = self._delayed(own)
        turn = self._carrier.turn(step)
        delivered = network.delivered(self.seed, step, 1) if network.lossy else None
        if turn is not None:
            messages = self._carrier.corrupt({"all": messages}, [self.seed], step)["all"]
            copies = network.listeners[turn] / network.n_agents
            self.floats_sent += float(copies.sum() * own.shape[-1])
            self.bits_sent += float((copies * np.asarray(bits)).sum())
        self.steps += 1

        def combine(way: str, trim: int) -> Messages:
            [combined] = self._carrier.combine(Input(way, "all", trim=trim), own, messages, delivered, turn)
            parts = np.split(combined.copy(), np.cumsum([x.shape[1] for x in rows[:-1]], dtype=int), axis=-1)
            named = {name: part.reshape(x.shape) for part, (name, x) in zip(parts, arrays.items(), strict=True)}
            return named.get(None, named)

        [answered] = exchanged(network, np.array([step]), delivered)
        return Heard(np.broadcast_to(answered, network.n_agents), combine)

    @property
    def state(self) -> dict[str, np.ndarray]:
        """The arrays to save with the team, so that `restore` can carry on bit for bit."""
        return {
            "channel_position": np.array([self.seed, self.steps]),
            "channel_sent": np.array([self.floats_sent, self.bits_sent]),
            "channel_under_way": np.array(self._under_way),
        }

    def restore(self, saved: Mapping[str, np.ndarray]) -> None:
        """Carry on from a saved `state`. Other keys are ignored."""
        self.seed, self.steps = saved["channel_position"].tolist()
        self.floats_sent, self.bits_sent = saved["channel_sent"].tolist()
        self._under_way = list(saved["channel_under_way"])

    def _delayed(self, messages: np.ndarray) -> np.ndarray:
        """Return the messages that are due. Until the delay has passed, those are the first ones."""
        under_way = self._under_way
        if under_way and under_way[0].shape != messages.shape:
            raise ValueError("values: under a delay, every exchange needs the same shapes; send all in one dict")
        under_way.append(messages)
        return under_way.pop(0) if len(under_way) > self.briefing.network.delay else under_way[0]


@dataclass
class Heard:
    """One exchange of a `Channel`. Each way to combine it is worked out when it is first read."""

    #: For each agent, whether a round ends and, on a server, its answer arrives.
    exchanged: np.ndarray
    _combine: Callable[[str, int], Messages]

    @cached_property
    def mixed(self) -> Messages:
        """The weighted average, this agent included."""
        return self._combine("mixed", 0)

    @cached_property
    def laplacian(self) -> Messages:
        """The sum, over the neighbours, of this agent's value minus theirs."""
        return self._combine("laplacian", 0)

    @cached_property
    def pushed(self) -> Messages:
        """The sum of the equal shares that this agent and its senders split off."""
        return self._combine("pushed", 0)

    def trimmed(self, trim: int) -> Messages:
        """Return the mean of the own value and those received, without their `trim` largest and smallest."""
        return self._combine("trimmed", validation.count("trim", trim, least=0))


def register(channel: object) -> None:
    """Tell whoever is starting a team that it talks through this: a `Channel`, or a team of a rule."""
    _OPENED.get([]).append(channel)


@contextmanager
def opened_channels() -> Iterator[list[Any]]:
    """Yield a list that receives what is registered. Each has `briefing`, `steps`, `floats_sent` and `bits_sent`."""
    token = _OPENED.set([])
    try:
        yield _OPENED.get()
    finally:
        _OPENED.reset(token)


def _for_each_agent(values: ArrayLike, n_agents: int) -> np.ndarray:
    array = np.asarray(values)
    if array.shape[:1] != (n_agents,) or array.dtype.kind not in "biuf":
        raise ValueError(f"values: expected numbers of shape ({n_agents} agents, ...), got {array.dtype} {array.shape}")
    return array
