"""A learner applied to one briefing: its settings resolved, and its methods traced."""

import dataclasses
import hashlib
from functools import cached_property

import numpy as np

from learners.rules.agent import UNDECLARED_TRACES, AgentRule, SampleWithoutFirst
from learners.rules.carrier import check_trim
from learners.rules.costs import FLOAT_BITS, Price, Trigger, prices, with_counts
from learners.rules.inputs import MIXINGS, PEERS, SCALAR, Input, Sample
from learners.rules.schedules import PerAgent, Schedule, is_closed_form, values_of
from learners.rules.tape import Tape
from learners.rules.tracing import trace
from mamdp_env.briefing import Briefing
from mamdp_env.network import Network

MAX_STATE = 10**8  # numbers in one team's variables
HASHED_STEPS = 2**16  # at a time


class Rule(AgentRule):
    """What every engine runs, and the theory reads.

    Parameters
    ----------
    learner : TDLearner
    briefing : Briefing
    traced : bool
        If false, the learner's methods are called for one agent at a time, as they are when they do not trace.

    Attributes
    ----------
    update, readout : Tape or None
        The tapes of the learner's `update` and `estimate`. Where the first is missing, `obstacle` says why.
    shared : set of str
        The variables that it reads from `peers`. Without a tape, they are found as the rule runs.
    triggers : list of Trigger
        Those of them that `send_if` makes. The hidden variables that count their messages follow the learner's own.
    """

    def __init__(self, learner: object, briefing: Briefing, traced: bool = True) -> None:
        super().__init__(learner, briefing)
        self.feature_norm = briefing.feature_norm or 1.0
        self.network = briefing.network
        if self.learner.centralized:  # with several trajectories, one copy steps on each, and all start from their mean
            self.network = Network([[0]]) if briefing.shared_state else Network.server(int(self.network.honest.sum()))
        n_agents = self.network.n_agents
        self.size = n_agents * sum(value.size for value in self.initial.values())
        held = self.size * (1 + self.network.delay)
        if held > MAX_STATE:
            raise ValueError(f"{self.name}: its variables hold {held:,} numbers, past the limit of 1e8")

        step_size = self.learner.step_size or self.learner.default_step(briefing)
        self.schedules: dict[str, Schedule] = {"step_size": step_size}
        self.per_agent: dict[str, np.ndarray] = {}
        for name, setting in self.settings.items():
            if not isinstance(setting, PerAgent):
                self.schedules[name] = setting
            elif len(setting) == n_agents:
                self.per_agent[name] = np.array(setting)
            else:
                raise ValueError(f"{name}: expected a number for each of {n_agents} agents, got {len(setting)}")

        self.update: Tape | None = None
        self.readout: Tape | None = None
        self.obstacle: str | None = None
        self.shared: set[str] = set()
        self.triggers: list[Trigger] = []
        self._prices: list[Price] = []
        if traced:
            self._trace()
        self.check_traces(n_copies=1)

    @property
    def mixings(self) -> list[str]:
        """The ways in which the rule may combine its neighbours."""
        return [way for way in (PEERS if self.update else MIXINGS) if self.reads(way)]

    @property
    def inputs(self) -> list[Input]:
        """What the tape of `update` reads from its sample, its schedules and its peers."""
        return self.update.inputs("sample", "schedule", *PEERS) if self.update else []

    @property
    def compiles(self) -> bool:
        """Whether `update` can be turned into machine code."""
        return self.update is not None and all(node.op != "ridge_solve" for node in self.update.nodes)

    @property
    def message_size(self) -> int:
        """The numbers in all the shared variables."""
        return sum(self.initial[name].size for name in self.shared)

    def reads(self, name: str) -> bool:
        """Whether the rule may read this field of `sample`, this schedule or this member of `peers`."""
        return self.update is None or name in self._read_names

    def sent(self, steps: int) -> np.ndarray:
        """Return the floats and the bits that an average agent sends in these steps, if every `send_if` is silent."""
        if self.update:
            price = np.reshape(self._prices, (-1, 2)).sum(axis=0)
        else:
            price = self.message_size * np.array([1, FLOAT_BITS])
        return price * (0.0 if self.learner.centralized else self.network.messages_sent(steps))

    def timed(self, steps: np.ndarray) -> dict[str, np.ndarray]:
        """Return each schedule's values at these steps."""
        return {name: values_of(name, schedule, steps) for name, schedule in self.schedules.items()}

    def step_sizes(self, steps: np.ndarray) -> np.ndarray:
        """Return α at these steps."""
        return values_of("step_size", self.schedules["step_size"], steps)

    def set_feature_norm(self, feature_norm: float) -> None:
        """Let the default step size respect another bound on ‖φ‖."""
        self.feature_norm = feature_norm
        if self.learner.step_size is None:
            briefing = dataclasses.replace(self.briefing, feature_norm=feature_norm)
            self.schedules["step_size"] = self.learner.default_step(briefing)

    def digest(self, steps: int) -> str | None:
        """Return a hash of all that the rule computes in this many steps, or None if it has no tapes to tell."""
        if self.update is None or self.readout is None:
            return None
        tapes = self.update, self.readout
        structure = [(tape.nodes, tape.outputs) for tape in tapes], self.ranks, bool(self.learner.centralized)
        digest = hashlib.sha256(repr((structure, list(self.settings))).encode())
        constants = (*self.update.constants, *self.readout.constants)
        for array in (*constants, *self.initial.values(), *self.per_agent.values()):
            digest.update(array.tobytes())
        for name, schedule in self.schedules.items():
            if is_closed_form(schedule):
                digest.update(repr(schedule).encode())
                continue
            count = steps + bool(self.readout.inputs("schedule"))  # the last estimate reads those after the last step
            for first in range(0, count, HASHED_STEPS):
                digest.update(values_of(name, schedule, np.arange(first, min(first + HASHED_STEPS, count))).tobytes())
        return digest.hexdigest()

    def check_traces(self, n_copies: int) -> None:
        """Refuse a rule that may have undeclared traces, if one set of variables follows several trajectories."""
        learner = self.learner
        several = n_copies > 1 or (learner.centralized and self.network.n_agents > 1)
        undeclared = several and learner.traces is None
        if undeclared and self.update and self.reads("first"):
            raise ValueError(f"{self.name} reads sample.first, so {UNDECLARED_TRACES}")
        if several and learner.target.trace_decay and not self.traces:
            raise ValueError(f"{self.name}'s target has a trace_decay, so {UNDECLARED_TRACES}")
        self._sample_type = SampleWithoutFirst if undeclared else Sample

    @cached_property
    def _read_names(self) -> set[str]:
        return {wanted.source if wanted.source in PEERS else wanted.name for wanted in self.inputs}

    def _trace(self) -> None:
        self.readout, _ = trace(self.call_estimate, self.n_features)
        tape, self.obstacle = trace(self.call_update, self.n_features)
        if tape is None:
            return
        for wanted in tape.inputs(*PEERS):
            self.shared.add(wanted.name)
            check_trim(self.network, wanted.trim)
        if not self.learner.centralized:
            self._prices, self.triggers = prices(tape, self.names, self.n_features)
        for trigger in self.triggers:
            for name in (trigger.due, trigger.tally):
                self.initial[name] = np.zeros(())
                self.ranks[name] = SCALAR
        self.names = tuple(self.initial)
        self.update = with_counts(tape, self.triggers, self.network, self.n_features)
