"""An exchange in machine code. It means what `learners.rules.carrier` does in NumPy.

After the agents' rows, a buffer has one row for each attacker's forged message, and one for each of a server's means.
The links from an attacker lead to its forged row, so honest messages cost nothing more under attack.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, get_args

import numpy as np

from learners.rules.compiler.lanes import Operand
from learners.rules.compiler.layout import MOST_UNROLLED, Indexer, Place
from learners.rules.feeds import DELIVERED, FORGED
from learners.rules.inputs import MIXINGS, Input
from mamdp_env.network import Network
from mamdp_env.network.weights import Mixing

MOST_UNROLLED_LINKS = 6
AHEAD = 8  # links
FETCHED = 16  # doubles that one prefetch brings in: a pair of cache lines

Locate = Callable[[str, type, Operand | int], Operand]  # the address of a feed, given its label, its type and an agent
Visit = Callable[[Operand], None]


class Wiring(NamedTuple):
    """What a kernel may assume of the network. All else about it is an argument, so that sweeps share a kernel."""

    degree: int | None  # where all agents hear, and tell, the same few
    scattered: bool  # whether the agents' variables outgrow the cache
    lossy: bool
    periodic: bool
    switching: bool
    server: bool
    delay: int
    gain: float | None  # an attacker sends this multiple of its value, plus what the feed FORGED holds

    @classmethod
    def of(cls, network: Network, scattered: bool) -> "Wiring":
        degrees = network.degrees
        switching = network.n_turns > 1
        counts = np.append(degrees, np.bincount(network.senders, minlength=network.n_agents))
        regular = counts.min() == counts.max() <= MOST_UNROLLED_LINKS and not switching
        return cls(
            degree=int(degrees[0]) if regular else None,
            scattered=scattered and not network.is_server,
            lossy=network.lossy,
            periodic=network.period > 1,
            switching=switching,
            server=network.is_server,
            delay=network.delay,
            gain=network.adversary.gain if network.byzantine else None,
        )


class Mean(NamedTuple):
    """One of the means that a server takes."""

    trim: int
    acknowledged: bool  # whether only those take part whose messages pass both ways, which keeps the total

    @classmethod
    def of(cls, wanted: Input) -> "Mean":
        return cls(wanted.trim, wanted.source == "pushed")


def link_tables(network: Network, mixings: Sequence[str]) -> dict[str, np.ndarray]:
    """Return the arrays that the code reads. The links of all turns stand end to end, each turn's by receiver."""
    n_agents = network.n_agents
    attackers = np.array(network.byzantine, np.int64)
    row_of = np.arange(n_agents)
    row_of[attackers] = n_agents + np.arange(len(attackers))
    if network.is_server:
        return {"attackers": attackers, "senders": row_of}

    turns = range(network.n_turns)
    turn, link = np.nonzero([network.weights("laplacian", turn=turn).link for turn in turns])
    by_sender = turn * n_agents + network.senders[link]
    by_receiver = turn * n_agents + network.receivers[link]
    outgoing = np.argsort(by_sender, stable=True)
    boundaries = np.arange(len(turns) * n_agents + 1)
    tables = {
        "attackers": attackers,
        "links": link,
        "senders": np.pad(row_of[network.senders[link]], (0, AHEAD)),
        "incoming starts": np.searchsorted(by_receiver, boundaries),
        "outgoing starts": np.searchsorted(by_sender[outgoing], boundaries),
        "outgoing": link[outgoing],
    }
    for mixing in set(get_args(Mixing)).intersection(mixings):
        own_weights, link_weights = zip(*(network.weights(mixing, turn=turn) for turn in turns), strict=True)
        tables[f"{mixing} own"] = np.array(own_weights, np.float64)
        tables[f"{mixing} link"] = np.array(link_weights, np.float64)[turn, link]
    return tables


class Exchange:
    """Writes the code of one step's exchange, for the inputs `wanted` from `peers`."""

    def __init__(self, indexer: Indexer, wiring: Wiring, wanted: Sequence[Input], locate: Locate) -> None:
        self.indexer = indexer
        self.code = indexer.code
        self.wiring = wiring
        self.wanted = wanted
        self.locate = locate
        self.names = [name for name in indexer.ranks if any(each.name == name for each in wanted)]
        self.means = sorted(set(map(Mean.of, wanted)))

    def send(self, step: Operand, messages: Operand) -> None:
        """Prepare what all agents will hear, given the buffer that holds the variables whose messages are due."""
        code = self.code
        self.messages = messages
        self.turn_start: Operand | int = 0
        if self.wiring.switching:
            turn = code.integer("urem", code.integer("udiv", step, code.argument("period")), code.argument("turns"))
            self.turn_start = code.integer("mul", turn, code.argument("agents"))
        if self.wiring.gain is not None:
            self._forge(self.wiring.gain)
        if self.wiring.server:
            self._serve()

    def listen(self, agent: Operand, own: Operand) -> None:
        """Turn to one agent, whose current variables are at `own`."""
        code = self.code
        self.agent = agent
        self.own = own
        self.position = code.integer("add", self.turn_start, agent)
        if self.wiring.server:
            return
        if self.wiring.scattered and self.indexer.layout.padded <= MOST_UNROLLED:
            self._for_each_link(self._fetch_ahead)
        mixings = [mixing for mixing in MIXINGS if any(each.source == mixing for each in self.wanted)]
        self.own_weights = {mixing: self._table(f"{mixing} own", self.position, float) for mixing in mixings}
        if self.wiring.lossy and "pushed" in mixings:
            self.own_weights["pushed"] = self._kept(self.own_weights["pushed"])

    def combine(self, wanted: Sequence[Input], place: Place) -> list[Operand]:
        """Return these members of `peers` at one place. The weighted sums share one pass over the links."""
        if self.wiring.server:
            return [self._download(each, place) for each in wanted]
        weighted = [each for each in wanted if each.source in MIXINGS]
        sums = dict(zip(weighted, self._weighted_sums(weighted, place), strict=True)) if weighted else {}
        return [sums[each] if each in sums else self._trimmed_mean(each, place) for each in wanted]

    def _table(self, name: str, index: Operand, kind: type = int) -> Operand:
        return self.code.look_up(self.code.at(self.code.argument(name, kind), index))

    def _arrived(self, link: Operand) -> Operand | None:
        """Return the condition that a message arrives, or None if all do."""
        if not self.wiring.lossy:
            return None
        return self.code.is_set(self._delivered(self._table("links", link) if self.wiring.switching else link))

    def _delivered(self, column: Operand) -> Operand:
        return self.code.look_up(self.code.at(self.locate(DELIVERED, bool, 0), column))

    def _message(self, link: Operand) -> Operand:
        return self.indexer.agent(self.messages, self._table("senders", link))

    def _for_each_link(self, visit: Visit, starts: str = "incoming starts") -> None:
        code = self.code
        degree = self.wiring.degree
        if degree is not None:
            for slot in range(degree):
                visit(code.integer("add", code.integer("mul", self.agent, degree), slot))
            return
        following = code.integer("add", self.position, 1)
        with code.loop(self._table(starts, self.position), self._table(starts, following)) as link:
            visit(link)

    def _for_each_upload(self, visit: Visit) -> None:
        with self.code.loop(0, self.code.argument("agents")) as link:
            visit(link)

    def _fetch_ahead(self, link: Operand) -> None:
        message = self._message(self.code.integer("add", link, AHEAD))
        for name in self.names:
            for column in range(0, self.indexer.layout.padded, FETCHED):
                self.code.prefetch(self.code.at(message, self.indexer.offsets[name] + column))

    def _kept(self, share: Operand) -> Operand:
        """Return what is left of an agent's value when it has given up this share for each message that arrives."""
        code = self.code
        given = code.cell(code.whole(0))

        def add_link(index: Operand) -> None:
            delivered = code.whole(self._delivered(self._table("outgoing", index)))
            code.write(given, code.integer("add", code.read(given), delivered))

        self._for_each_link(add_link, "outgoing starts")
        return code.apply("subtract", code.number(1.0), code.apply("multiply", share, code.as_number(code.read(given))))

    def _count(self, link: Operand, both_ways: bool = False) -> Operand:
        """Return 1 if a message arrives, and else 0. For an upload, the download may have to arrive as well."""
        code = self.code
        arrived = self._arrived(link)
        if arrived is None:
            return code.number(1.0)
        back = self._arrived(code.integer("add", code.argument("agents"), link)) if both_ways else None
        return code.select(back, code.as_number(arrived), code.number(0.0))

    def _weighted_sums(self, wanted: Sequence[Input], place: Place) -> list[Operand]:
        code = self.code
        indexer = self.indexer
        totals = [
            code.cell(code.apply("multiply", self.own_weights[each.source], indexer.read(self.own, each.name, place)))
            for each in wanted
        ]

        def add_link(link: Operand) -> None:
            for each, total in zip(wanted, totals, strict=True):
                # A lost share stays with its sender. Otherwise the receiver takes the weight back for its own value.
                stand_in = code.argument("zeros", float) if each.source == "pushed" else self.own
                value = indexer.read(code.select(self._arrived(link), self._message(link), stand_in), each.name, place)
                if each.source == "laplacian":
                    code.accumulate(total, value, "subtract")
                else:
                    weight = self._table(f"{each.source} link", link, float)
                    code.accumulate(total, code.apply("multiply", weight, value))

        self._for_each_link(add_link)
        return [code.read(total) for total in totals]

    def _trimmed_mean(self, wanted: Input, place: Place) -> Operand:
        code = self.code
        total, count = self._trimmed_sum(wanted.name, Mean.of(wanted), place, self._for_each_link)
        total = code.apply("add", self.indexer.read(self.own, wanted.name, place), total)
        return code.apply("divide", total, code.apply("add", count, code.number(1.0)))

    def _trimmed_sum(
        self, name: str, mean: Mean, place: Place, for_each: Callable[[Visit], None]
    ) -> tuple[Operand, Operand]:
        """Return the sum and the count of the values that are left.

        Each value passes a sorted list of the largest so far, then one of the smallest, and what drops out of both is
        added. So an extreme value never enters the sum, where it would swamp the others even if subtracted again.
        """
        code = self.code
        trim = mean.trim
        lanes = bool(self.indexer.ranks[name])
        zero, infinity, minus_infinity = (code.number(number, lanes) for number in (0.0, math.inf, -math.inf))
        largest = [code.cell(minus_infinity) for _ in range(trim)]
        smallest = [code.cell(infinity) for _ in range(trim)]
        total = code.cell(zero)
        count = code.cell(code.number(0.0))

        def add_link(link: Operand) -> None:
            value = self.indexer.read(self._message(link), name, place)
            if trim:
                value = code.apply("where", code.apply("equal", value, value), value, infinity)
            arrived = self._count(link, mean.acknowledged)
            code.accumulate(count, arrived)
            rank = code.apply("multiply", code.read(count), arrived)  # 0 for a lost message
            value = code.select(code.exceeds(rank, 0), value, minus_infinity)
            for cell in largest:
                value, kept = code.ordered(value, code.read(cell))
                code.write(cell, kept)
            value = code.select(code.exceeds(rank, trim), value, infinity)
            for cell in smallest:
                kept, value = code.ordered(value, code.read(cell))
                code.write(cell, kept)
            code.accumulate(total, code.select(code.exceeds(rank, 2 * trim), value, zero))

        for_each(add_link)
        left = code.apply("subtract", code.read(count), code.number(2.0 * trim))
        return code.read(total), code.apply("maximum", left, code.number(0.0))

    def _forge(self, gain: float) -> None:
        code = self.code
        indexer = self.indexer
        with code.loop(0, code.argument("n_attackers")) as number:
            attacker = indexer.agent(self.messages, self._table("attackers", number))
            forged = indexer.agent(self.messages, code.integer("add", code.argument("agents"), number))
            offsets = self.locate(FORGED, float, number)
            for name in self.names:
                rank = indexer.ranks[name]
                with indexer.entries(rank, Place()) as place:
                    message = indexer.read_value(offsets, rank, place, padded=False)
                    if gain:
                        scaled = code.apply("multiply", code.number(gain), indexer.read(attacker, name, place))
                        message = code.apply("add", scaled, message)
                    indexer.write(forged, name, place, message)
                offsets = code.at(offsets, indexer.layout.n_features**rank)

    def _server_row(self, mean: Mean) -> Operand:
        first = self.code.integer("add", self.code.argument("agents"), self.code.argument("n_attackers"))
        return self.indexer.agent(self.messages, self.code.integer("add", first, self.means.index(mean)))

    def _serve(self) -> None:
        code = self.code
        self.averaged = {mean: code.cell(code.number(0.0)) for mean in self.means}  # how many uploads each holds
        for name, mean in sorted({(each.name, Mean.of(each)) for each in self.wanted}):
            with self.indexer.entries(self.indexer.ranks[name], Place()) as place:
                total, count = self._trimmed_sum(name, mean, place, self._for_each_upload)
                self.indexer.write(self._server_row(mean), name, place, code.apply("divide", total, count))
                code.write(self.averaged[mean], count)

    def _download(self, wanted: Input, place: Place) -> Operand:
        code = self.code
        mean = Mean.of(wanted)
        download = code.integer("add", code.argument("agents"), self.agent)
        arrived = self._count(self.agent, both_ways=True) if mean.acknowledged else self._count(download)
        uploads = code.apply("multiply", code.read(self.averaged[mean]), arrived)
        source = code.select(code.exceeds(uploads, 0), self._server_row(mean), self.own)
        value = self.indexer.read(source, wanted.name, place)
        if wanted.source == "laplacian":
            return code.apply("subtract", self.indexer.read(self.own, wanted.name, place), value)
        return value
