"""Steps a rule in NumPy: over all seeds and agents at once where it traces, and else agent by agent."""

import functools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from learners.rules import feeds
from learners.rules.carrier import Arrays, Carrier
from learners.rules.inputs import FIRST, PEERS, Input, Read, Value
from learners.rules.rule import Rule
from learners.rules.schedules import is_closed_form
from learners.rules.tracing import Call

BLOCK_FLOATS = 2**18  # the feeds held at once stay in the cache, and memory does not grow with the steps
BLOCK_WORK = 2**28  # numbers updated between two returns to Python, and so two chances for Ctrl-C
LOOK_AHEAD = 1024  # steps whose seeded feeds are made together, even if they are taken one at a time


class Stepper:
    """Holds the variables of some seeds, for all agents or a slice of them, and steps them on the samples supplied.

    Attributes
    ----------
    step : int
        The number of steps taken.
    ring : dict of (delay + 2, seeds, agents, rows, columns)
        Each variable's value before step `t` is in slot `t % (delay + 2)`, until no delayed message can need it.
    traces : dict of (copies, agents, rows, columns)
        Where one seed learns from several copies of an environment, each copy's traces.
    """

    def __init__(self, rule: Rule, seeds: Sequence[int], agents: slice = slice(None)) -> None:
        self.rule = rule
        self.seeds = seeds
        self.agents = agents
        self.step = 0
        self._batch = len(seeds), len(range(rule.network.n_agents)[agents])
        self._slots = rule.network.delay + 2
        self._carrier = Carrier(rule.network, len(seeds), agents)
        self._feeds: dict[str, tuple[np.ndarray, str]] = {}  # each with its kind
        self._first_steps = {feeds.SUPPLIED: 0, feeds.SEEDED: 0}
        self._samples: feeds.Feeds = {}
        self._seeded_until = 0
        self.traces: Arrays = {}
        self.ring = self._allocate("ring", rule.names, (self._slots, *self._batch))
        for name, slots in self.ring.items():
            slots[:] = rule.initial[name]

    def most_steps(self, floats_per_step: int) -> int:
        """Return how many steps to prepare at once, if each takes this much memory for a seed."""
        if self.rule.update is None:
            return 1
        return max(1, min(BLOCK_FLOATS // floats_per_step, BLOCK_WORK // self.rule.size) // len(self.seeds))

    def supply(self, samples: feeds.Feeds) -> None:
        """Take the samples of the coming steps. They may be the same contiguous arrays as before, filled anew."""
        self._first_steps[feeds.SUPPLIED] = self.step
        if self.rule.learner.centralized:
            samples = feeds.centralized_feeds(self.rule, samples)
        if samples is not self._samples:
            self._samples = samples
            self._store(samples, feeds.SUPPLIED)

    def advance(self, steps: int) -> None:
        """Take this many steps."""
        stop = self.step + steps
        while self.step < stop:
            if self.step >= self._seeded_until:
                self._look_ahead(stop - self.step)
            self._run(min(stop, self._seeded_until))

    def refresh(self) -> None:
        """Drop the feeds that were made ahead, since the seeds, the step or a schedule have changed."""
        self._seeded_until = 0

    def keep_traces(self, n_copies: int) -> None:
        """From now on, give each of several copies traces of its own. The feed `COPY` tells each step's copy."""
        self.rule.check_traces(n_copies)
        names = self.rule.traces if n_copies > 1 else ()
        self.traces = self._allocate("traces", names, (n_copies, self._batch[1]))

    def slot(self, age: int) -> int:
        """Return the ring's slot that holds the variables as they were this many steps ago."""
        return (self.step - age) % self._slots

    def held(self, age: int = 0) -> Arrays:
        """Return those variables, as views `(seeds, agents, rows, columns)`."""
        slot = self.slot(age)
        return {name: slots[slot] for name, slots in self.ring.items()}

    def variables(self) -> dict[str, np.ndarray]:
        """Return a copy of each variable, as `(seeds, agents, *its own shape)`."""
        initial = self.rule.initial
        own = {name: x for name, x in self._own().items() if not name.startswith("_")}
        return {name: x.reshape(x.shape[:2] + initial[name].shape).copy() for name, x in own.items()}

    def sent(self) -> np.ndarray:
        """Return the floats and the bits that an average agent has sent, `(2, seeds)`. The slices' parts add up."""
        rule = self.rule
        total = np.zeros((2, len(self.seeds)))
        if not self.agents.start:
            total.T[:] = rule.sent(self.step)
        for trigger in rule.triggers:
            counts = self.held()[trigger.tally][..., 0, 0]
            messages = counts @ rule.network.listeners[0, self.agents] / rule.network.n_agents
            total += np.outer(trigger.price, messages)
        return total

    def estimate(self) -> np.ndarray:
        """Return the estimates, as `(seeds, agents, features)`."""
        rule = self.rule
        own = self._own()
        batch = own[rule.names[0]].shape[:2]

        def read(wanted: Input) -> np.ndarray:
            if wanted.source == "own":
                return own[wanted.name]
            if wanted.source == "per_agent":
                return rule.per_agent[wanted.name][self.agents, None, None]
            return rule.timed(np.array([self.step]))[wanted.name][:, None]

        estimate = np.empty((*batch, 1, rule.n_features))
        [estimate[:]] = rule.readout.run(read) if rule.readout else self._each_agent(rule.call_estimate, read, batch)
        return estimate[:, :, 0]

    def messages(self) -> Arrays:
        """Return the messages that are due, from all agents; only the neighbours' are read."""
        held = self.held(self.rule.network.delay)
        return {name: held[name] for name in self.rule.names if name in self.rule.shared}

    def _own(self) -> Arrays:
        """A centralised learner's copies, one for each trajectory, stand for their mean."""
        if self.rule.learner.centralized and self._batch[1] > 1:
            return {name: x.mean(axis=1, keepdims=True) for name, x in self.held().items()}
        return self.held()

    def _allocate(self, purpose: str, names: Iterable[str], batch: tuple[int, ...]) -> Arrays:
        return {name: np.zeros(batch + np.atleast_2d(self.rule.initial[name]).shape) for name in names}

    def _store(self, new: feeds.Feeds, kind: str) -> None:
        self._feeds.update({label: (values, kind) for label, values in new.items()})

    def _look_ahead(self, needed: int) -> None:
        ahead = LOOK_AHEAD if all(map(is_closed_form, self.rule.schedules.values())) else 0
        count = min(max(needed, ahead), self.most_steps(feeds.seeded_floats(self.rule)))
        self._store(feeds.seeded_feeds(self.rule, self.seeds, self.step, count), feeds.SEEDED)
        self._first_steps[feeds.SEEDED] = self.step
        self._seeded_until = self.step + count

    def _run(self, stop: int) -> None:
        rule = self.rule
        while self.step < stop:
            own = self.held()
            copy = int(self._fed(feeds.COPY).item()) if self.traces else 0
            for name, store in self.traces.items():
                own[name][:] = store[copy]
            n_shared = len(rule.shared)
            read = self._reader(own)
            new = rule.update.run(read) if rule.update else self._each_agent(rule.call_update, read, self._batch)
            if rule.network.byzantine and len(rule.shared) > n_shared:
                continue  # without a tape, only this step has shown what the attackers must forge
            self.step += 1
            for slot, value in zip(self.held().values(), new, strict=True):
                slot[:] = value
            for name, store in self.traces.items():
                store[copy] = self.held()[name][0]

    def _reader(self, own: Mapping[str, np.ndarray]) -> Read:
        """Exchange this step's messages, and return the function that gives the rule's inputs."""
        turn = self._carrier.turn(self.step)
        messages = dict(self.held(self.rule.network.delay))
        if turn is not None:
            messages |= self._carrier.corrupt(self.messages(), self.seeds, self.step)
        delivered = self._fed(feeds.DELIVERED)[:, 0] if feeds.DELIVERED in self._feeds else None

        def read(wanted: Input) -> np.ndarray:
            if wanted.source == "own":
                return own[wanted.name]
            if wanted.source not in PEERS:
                return self._fed(wanted.label)[:, :, None].astype(np.float64, copy=False)
            self.rule.shared.add(wanted.name)  # without a tape, this is how it is found
            return self._carrier.combine(wanted, own[wanted.name], messages[wanted.name], delivered, turn)

        return read

    def _fed(self, label: str) -> np.ndarray:
        """Return this step's part of a feed, as `(seeds, agents, size)`."""
        values, kind = self._feeds[label]
        if values.shape[2] > 1:
            values = values[:, :, self.agents]
        if f"{label} rows" in self._feeds:
            return values[0, self._fed(f"{label} rows")[..., 0], np.arange(values.shape[2])]
        return values[:, self.step - self._first_steps[kind] if values.shape[1] > 1 else 0]

    def _each_agent(self, call: Call, read: Read, batch: tuple[int, ...]) -> list[np.ndarray]:
        """Show the learner one agent's values at a time, as copies that lead to no other agent's."""

        @functools.cache
        def read_all(wanted: Input) -> np.ndarray:
            values = np.atleast_2d(read(wanted))
            return np.broadcast_to(values, batch + values.shape[-2:])

        def read_one(position: tuple[int, ...], wanted: Input) -> Value:
            value = read_all(wanted)[position].reshape((self.rule.n_features,) * wanted.rank).copy()
            return value > 0 if wanted.label == FIRST else value[()]

        results = [call(functools.partial(read_one, position)) for position in np.ndindex(batch)]
        by_variable = zip(*results, strict=True)
        return [np.reshape(parts, batch + np.atleast_2d(parts[0]).shape) for parts in by_variable]
