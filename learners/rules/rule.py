"""A learner applied to one briefing: its settings resolved, and its methods traced."""

import contextlib
import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from learners.rules import analysis, assumptions
from learners.rules.inputs import (
    MATRIX,
    MIXINGS,
    PEERS,
    Input,
    Peers,
    Read,
    Sample,
    Value,
    Variables,
    sample_inputs,
    variables_from,
)
from learners.rules.schedules import PerAgent, Schedule, is_closed_form, values_of, varying_settings, with_setting
from learners.rules.tape import Tape
from learners.rules.tracing import trace
from mamdp_env.briefing import Briefing
from mamdp_env.network import Network

MAX_STATE = 10**8  # numbers in one team's variables
HASHED_STEPS = 2**16  # at a time


class Rule:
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
        The variables that are sent. Without a tape, they are found as the rule runs.
    traces : tuple of str
        The variables that belong to one episode, such as an eligibility trace.
    untolerated : set of str
        The network's flaws that the learner does not cope with.
    """

    def __init__(self, learner: Any, briefing: Briefing, traced: bool = True) -> None:
        if not isinstance(briefing, Briefing):
            raise TypeError(f"briefing: a TD learner needs a mamdp_env.Briefing, got {type(briefing).__name__}")
        self.learner = learner = learner.configure(briefing)
        self.briefing = briefing
        self.name = type(learner).__name__
        self.n_features = briefing.n_features
        self.feature_norm = briefing.feature_norm or 1.0
        assumptions.check_declarations(learner)

        self.network = briefing.network
        if learner.centralized:  # with several trajectories, one copy steps on each, and all start from their mean
            self.network = Network([[0]]) if briefing.shared_state else Network.server(int(self.network.honest.sum()))
        self.names: tuple[str, ...] = tuple(learner.variables)
        self.initial = self._initial()
        self.ranks = {name: value.ndim for name, value in self.initial.items()}
        self.size = self.network.n_agents * sum(value.size for value in self.initial.values())
        held = self.size * (1 + self.network.delay)
        if held > MAX_STATE:
            raise ValueError(f"{self.name}: its variables hold {held:,} numbers, past the limit of 1e8")

        self._settings = varying_settings(learner)
        self.schedules: dict[str, Schedule] = {"step_size": learner.step_size or learner.default_step(briefing)}
        self.per_agent: dict[str, np.ndarray] = {}
        for name, value in self._settings.items():
            self._add_setting(name, value)

        self.update: Tape | None = None
        self.readout: Tape | None = None
        self.obstacle: str | None = None
        self.traces: tuple[str, ...] = ()
        self.shared: set[str] = set()
        if traced:
            self._trace()
            self.check_traces(self.network.n_agents if learner.centralized else 1)
        self.untolerated = assumptions.untolerated(learner.tolerates, self.network, self.mixings)
        self._refuse_graph()

    def __repr__(self) -> str:
        return f"Rule({self.learner!r}, {self.network.n_agents} agents, {self.n_features} features)"

    @property
    def mixings(self) -> list[str]:
        """The ways in which the rule may combine its neighbours."""
        return [way for way in (PEERS if self.update else MIXINGS) if self.reads(way)]

    @cached_property
    def caveat(self) -> str | None:
        """A sentence on the network's flaws that the learner may not survive, which names learners that do."""
        if not self.untolerated:
            trims = [wanted.trim for wanted in self.update.inputs("trimmed")] if self.update else []
            return assumptions.trim_caveat(self.network, max(trims, default=0))
        flaws = " and ".join(map(assumptions.in_words, sorted(self.untolerated)))
        return (
            f"{self.name}'s assumptions do not hold under {flaws}, so it may settle on a wrong value. {self._advice()}."
        )

    @property
    def compiles(self) -> bool:
        """Whether `update` can be turned into machine code."""
        return self.update is not None and all(node.op != "ridge_solve" for node in self.update.nodes)

    @property
    def local_statistics(self) -> set[str]:
        """The variables that keep features and rewards apart, which is sound only if agents share a trajectory."""
        found = analysis.find_separated(self.update, self.names) if self.update else set()
        return found - set(self.traces)

    def reads(self, name: str) -> bool:
        """Whether the rule may read this field of `sample`, this schedule or this member of `peers`."""
        return self.update is None or name in self._read_names

    def floats_sent(self, steps: int) -> float:
        """Return the numbers that an average agent has sent after these steps, whether or not they arrived."""
        return self._sent(steps, [value.size for value in self.initial.values()])

    def bits_sent(self, steps: int) -> float:
        """Return the bits likewise. A variable costs what the operation that made it costs."""
        return self._sent(steps, self._bits)

    def timed(self, steps: np.ndarray) -> dict[str, np.ndarray]:
        """Return each schedule's values at these steps."""
        return {name: values_of(name, schedule, steps) for name, schedule in self.schedules.items()}

    def step_sizes(self, steps: np.ndarray) -> np.ndarray:
        """Return α at these steps."""
        return values_of("step_size", self.schedules["step_size"], steps)

    def first_default_step(self, briefing: Briefing) -> float:
        """Return the first step size that the learner would choose by itself."""
        return float(values_of("step_size", self.learner.default_step(briefing), np.arange(1))[0])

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
        digest = hashlib.sha256(repr((structure, list(self._settings))).encode())
        for array in (
            *self.update.constants,
            *self.readout.constants,
            *self.initial.values(),
            *self.per_agent.values(),
        ):
            digest.update(array.tobytes())
        for name, schedule in self.schedules.items():
            if is_closed_form(schedule):
                digest.update(repr(schedule).encode())
                continue
            count = steps + (Input("schedule", name) in self.readout.inputs("schedule"))
            for first in range(0, count, HASHED_STEPS):
                digest.update(values_of(name, schedule, np.arange(first, min(first + HASHED_STEPS, count))).tobytes())
        return digest.hexdigest()

    def check_traces(self, n_trajectories: int) -> None:
        """Refuse declared traces that the tape does not show, if one set of variables follows several trajectories."""
        if n_trajectories > 1 and self.learner.target.trace_decay and not self.traces:
            remedy = self.obstacle or "start them afresh with np.where(sample.first, 0.0, own.trace)"
            raise ValueError(f"{self.name}'s traces cannot be kept apart for {n_trajectories} trajectories: {remedy}")

    def register_message(self, wanted: Input) -> None:
        """Note that the rule reads a variable from its peers, and refuse a trimmed mean that cannot be taken."""
        self.shared.add(wanted.name)
        assumptions.check_trim(self.network, wanted.trim)

    def call_update(self, read: Read) -> Sequence[Value]:
        """Call the learner's `update` for the one agent whose inputs `read` gives, and check what it returns."""
        own = variables_from("own", self.ranks, read)
        peers = Peers(self.ranks, read)
        if self.learner.centralized and not self.briefing.shared_state:
            own = peers.mixed._replace(**{name: getattr(own, name) for name in self.traces})
        sample = Sample(*map(read, sample_inputs(self.briefing.shared_state)))
        alpha = read(Input("schedule", "step_size"))
        new = self._one_for_each("update", self._bound(read).update(own, peers, sample, alpha))
        for name, value in new.items():
            if value is None or np.shape(value) != self.initial[name].shape:
                got = "None" if value is None else f"shape {np.shape(value)}"
                raise ValueError(
                    f"{self.name}.update returned {got} for {name!r}, which has shape {self.initial[name].shape}; "
                    "return that shape, or give the variable another in `initial`"
                )
        return list(new.values())

    def call_estimate(self, read: Read) -> Sequence[Value]:
        """Call its `estimate` in the same way."""
        estimate = self._bound(read).estimate(variables_from("own", self.ranks, read))
        if np.shape(estimate) != (self.n_features,):
            raise ValueError(f"{self.name}.estimate has shape {np.shape(estimate)}; return one entry for each feature")
        return [estimate]

    @cached_property
    def _read_names(self) -> set[str]:
        inputs = self.update.inputs("sample", "schedule", *PEERS) if self.update else []
        return {wanted.source if wanted.source in PEERS else wanted.name for wanted in inputs}

    @cached_property
    def _bits(self) -> list[int]:
        if self.update is None:
            return [analysis.FLOAT_BITS * value.size for value in self.initial.values()]
        return analysis.output_bits(self.update, self.n_features)

    def _sent(self, steps: int, costs: Sequence[int]) -> float:
        message = sum(cost for name, cost in zip(self.names, costs, strict=True) if name in self.shared)
        return 0.0 if self.learner.centralized else message * self.network.messages_sent(steps)

    def _refuse_graph(self) -> None:
        if "directed" in self.untolerated:
            raise ValueError(
                f"network: it is directed, and {self.name} needs links that work both ways. {self._advice()}"
            )
        if "disconnected" in self.untolerated:
            raise ValueError(
                f"network: it is disconnected, so {self.name} cannot learn the whole team's mean; "
                "add links until a path leads from every agent to every other"
            )

    def _advice(self) -> str:
        """Name the built-in learners that cope with this network, or else one for each of its flaws."""
        coping = []
        declared: dict[str, str] = {}
        for kind in assumptions.built_ins(self.learner):
            declared = dict.fromkeys(kind().tolerates, kind.__name__) | declared
            with contextlib.suppress(ValueError):  # it cannot run here at all
                rule = _Candidate(kind(), self.briefing)
                if rule.mixings and not (rule.untolerated or rule.learner.centralized):
                    coping.append(rule)
        names = [rule.name for rule in coping if not rule.learner.needs_equal_samples]
        if names:
            return f"Built-in learners that cope: {', '.join(names)}"
        if coping:
            return f"Built-in learners that cope: {coping[0].name}, but only where the honest agents' samples are equal"
        flaws = sorted(self.untolerated & declared.keys())
        each = [f"; for {assumptions.in_words(flaw)} alone, see {declared[flaw]}" for flaw in flaws]
        return f"No built-in learner copes with this very network{''.join(each)}"

    def _trace(self) -> None:
        self.readout, _ = trace(self.call_estimate, self.n_features)
        self.update, self.obstacle = trace(self.call_update, self.n_features)
        if self.update is None:
            return
        self.traces = tuple(filter(analysis.find_traces(self.update).__contains__, self.names))
        if self.traces and self.learner.centralized:  # each trajectory keeps its own
            self.update, self.obstacle = trace(self.call_update, self.n_features)
        for wanted in self.update.inputs(*PEERS) if self.update else ():
            self.register_message(wanted)

    def _bound(self, read: Read) -> Any:
        """Return the learner as its rule sees it, with the current value of each schedule and per-agent setting."""
        learner = self.learner
        for name in self._settings:
            wanted = Input("schedule", name) if name in self.schedules else Input("per_agent", name, per_agent=True)
            learner = with_setting(learner, name, read(wanted))
        return learner

    def _add_setting(self, name: str, value: Schedule | PerAgent) -> None:
        if not isinstance(value, PerAgent):
            self.schedules[name] = value
        elif len(value) != self.network.n_agents:
            raise ValueError(f"{name}: expected a number for each of {self.network.n_agents} agents, got {len(value)}")
        else:
            self.per_agent[name] = np.array(value)

    def _one_for_each(self, method: str, returned: Value | Sequence[Value]) -> dict[str, Value]:
        values = returned if isinstance(returned, tuple | list | Variables) else (returned,)
        if len(values) != len(self.names):
            raise ValueError(f"{self.name}.{method} returned {len(values)} values; return one for each of {self.names}")
        return dict(zip(self.names, values, strict=True))

    def _initial(self) -> dict[str, np.ndarray]:
        given = self.learner.initial(self.n_features)
        initial = {name: np.zeros(self.n_features) for name in self.names}
        for name, value in (given if isinstance(given, Mapping) else self._one_for_each("initial", given)).items():
            if name not in initial or np.ndim(value) > MATRIX or set(np.shape(value)) - {self.n_features}:
                raise ValueError(
                    f"{self.name}.initial gives {name!r} the shape {np.shape(value)}; each of {self.names} must be "
                    "a scalar, (n_features,) or (n_features, n_features)"
                )
            initial[name] = np.asarray(value, dtype=np.float64)
        return initial


class _Candidate(Rule):
    """A rule that is only asked whether it would cope."""

    def _refuse_graph(self) -> None:
        pass
