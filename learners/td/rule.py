"""A learner applied to one briefing: its settings resolved, and its methods traced."""

import copy
import dataclasses
import re
from collections import namedtuple
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from learners.td.schedules import PerAgent, RobbinsMonro, Schedule, values_of
from learners.td.tape import MATRIX, MIXINGS, VECTOR
from learners.td.tracing import Input, trace
from mamdp_env.briefing import Briefing, Samples
from mamdp_env.network import FLAWS, Network, Weights

MAX_STATE = 10**8  # numbers in one team's variables
COPING = "PushSumTD and ConsensusLSTD cope"

Sample = namedtuple("Sample", "phi next_phi reward discount step first")
Peers = namedtuple("Peers", "laplacian mixed pushed")
_CALLABLE = re.compile(r"(<class '|<built-in function |(typing\.)?Optional\[|None \| )?[\w.]*[Cc]allable")


class Block(NamedTuple):
    """All that a rule reads during some steps, apart from the variables."""

    samples: Samples
    timed: np.ndarray  # (steps, 1 + schedules): the step's number, then each schedule's value
    weights: Mapping[str, Weights]  # (seeds, steps, ...) under faults, and else without those two axes


class Rule:
    """What every engine runs. `update` and `readout` are tapes, or None where the method does not trace."""

    def __init__(self, learner: Any, briefing: Briefing) -> None:
        if not isinstance(briefing, Briefing):
            raise TypeError(f"briefing: a TD learner needs a mamdp_env.Briefing, got {type(briefing).__name__}")
        self.learner = learner = learner.configure(briefing)
        self.name, self.n_features = type(learner).__name__, briefing.n_features
        self.network = Network([[0]]) if learner.centralized else briefing.network
        if isinstance(learner.variables, str) or not learner.variables:
            raise ValueError(f"{self.name}.variables: expected a tuple of names, such as ('theta',)")
        if callable(learner.target):
            raise ValueError(f"{self.name}.target: it is a method; put @property above it")
        self.names: tuple[str, ...] = tuple(learner.variables)
        self.Variables: Any = namedtuple("Variables", self.names)  # type: ignore[misc]
        self.initial = self._initial()
        self.size = self.network.n_agents * sum(value.size for value in self.initial.values())
        if self.size > MAX_STATE:
            raise ValueError(f"{self.name}: its variables hold {self.size:,} numbers, past the limit of 1e8")
        self.schedules: dict[str, Schedule] = {"step_size": learner.step_size or learner.default_step(briefing)}
        self.per_agent: dict[str, np.ndarray] = {}
        with_settings(learner, self._register)
        self.update, self.obstacle = trace(self._traced_update, self.n_features, learner)
        self.readout, _ = trace(self.call_estimate, self.n_features, learner)
        self._steady_weights = {mixing: self.network.weights(mixing) for mixing in self.mixings}
        self.caveat = self._check_network()

    @property
    def mixings(self) -> list[Any]:
        """The ways in which the rule may combine its neighbours."""
        return [mixing for mixing in MIXINGS if self.update is None or self.update.reads(mixing)]

    @property
    def floats_a_step(self) -> int:
        """The memory that one seed's link weights take."""
        return (
            0 if self.network.steady else (3 + len(self.mixings)) * (len(self.network.senders) + self.network.n_agents)
        )

    def floats_sent(self, steps: int, shared: Iterable[str]) -> float:
        """Return the numbers that an average agent has sent after these steps, whether or not they arrived."""
        exchanges, message = -(-steps // self.network.period), sum(self.initial[name].size for name in shared)
        return exchanges * message * len(self.network.senders) / self.network.n_agents

    def block(self, samples: Samples, seeds: Sequence[int], first_step: int) -> Block:
        """Add the schedules' values and each seed's link weights to the samples from this step on."""
        steps = np.arange(first_step, first_step + samples.state.shape[1])
        if self.learner.centralized:
            samples = samples._replace(rewards=samples.rewards.mean(axis=1, keepdims=True))
        weights = self._steady_weights
        if weights and not self.network.steady:
            delivered = np.concatenate([self.network.delivered(seed, first_step, len(steps)) for seed in seeds])
            weights = {
                mixing: Weights(
                    *(x.reshape(len(seeds), len(steps), -1) for x in self.network.weights(mixing, delivered))
                )
                for mixing in weights
            }
        return Block(samples, self.timed(steps), weights)

    def first_default_step(self, briefing: Briefing) -> float:
        return float(values_of("step_size", self.learner.default_step(briefing), np.arange(1))[0])

    def timed(self, steps: np.ndarray) -> np.ndarray:
        """Return the step's number and each schedule's value, as `(steps, 1 + schedules)`."""
        return np.column_stack(
            [steps, *(values_of(name, schedule, steps) for name, schedule in self.schedules.items())]
        )

    def call_update(self, read: Input, peers: Peers) -> Sequence[Any]:
        """Call the learner's `update` for the one agent whose inputs `read` gives, and check what it returns."""
        sample = Sample(
            **{name: read("sample", name, VECTOR) for name in ("phi", "next_phi")},
            **{name: read("sample", name) for name in ("reward", "discount", "first")},
            step=read("timed", 0),
        )
        new = self._settled(read).update(self._variables(read), peers, sample, read("timed", 1))
        new = new if isinstance(new, tuple | list) else (new,)
        if len(new) != len(self.names):
            raise ValueError(f"{self.name}.update returned {len(new)} values; return one for each of {self.names}")
        for name, value in zip(self.names, new, strict=True):
            if value is None or np.shape(value) != self.initial[name].shape:
                got = "None" if value is None else f"shape {np.shape(value)}"
                raise ValueError(
                    f"{self.name}.update returned {got} for {name!r}, which has shape {self.initial[name].shape}; "
                    "return that shape, or give the variable another in `initial`"
                )
        return new

    def call_estimate(self, read: Input) -> Sequence[Any]:
        """Call its `estimate` in the same way."""
        estimate = self._settled(read).estimate(self._variables(read))
        if np.shape(estimate) != (self.n_features,):
            raise ValueError(f"{self.name}.estimate has shape {np.shape(estimate)}; return one entry for each feature")
        return [estimate]

    def _settled(self, read: Input) -> Any:
        """Return the learner as its rule sees it, with the current value of each schedule and per-agent setting."""
        columns = {name: column for column, name in enumerate(self.schedules, start=1)}
        return with_settings(
            self.learner, lambda name, _: read("timed", columns[name]) if name in columns else read("per_agent", name)
        )

    def _initial(self) -> dict[str, np.ndarray]:
        given = self.learner.initial(self.n_features)
        if not isinstance(given, Mapping):
            given = given if isinstance(given, tuple | list) else (given,)
            if len(given) != len(self.names):
                raise ValueError(
                    f"{self.name}.initial returned {len(given)} values; return one for each of {self.names}"
                )
            given = dict(zip(self.names, given, strict=True))
        initial = {name: np.zeros(self.n_features) for name in self.names}
        for name, value in given.items():
            if name not in initial or np.ndim(value) > MATRIX or set(np.shape(value)) - {self.n_features}:
                raise ValueError(
                    f"{self.name}.initial gives {name!r} the shape {np.shape(value)}; each of {self.names} must be "
                    "a scalar, (n_features,) or (n_features, n_features)"
                )
            initial[name] = np.asarray(value, dtype=np.float64)
        return initial

    def _register(self, name: str, value: Any) -> Any:
        if not isinstance(value, PerAgent):
            self.schedules[name] = value
        elif len(value) != self.network.n_agents:
            raise ValueError(f"{name}: expected a number for each of {self.network.n_agents} agents, got {len(value)}")
        else:
            self.per_agent[name] = np.array(value)
        return value

    def _variables(self, read: Input, source: str = "own") -> Any:
        return self.Variables(*(read(source, name, value.ndim) for name, value in self.initial.items()))

    def _traced_update(self, read: Input) -> Sequence[Any]:
        return self.call_update(read, Peers(*(self._variables(read, mixing) for mixing in MIXINGS)))

    def _check_network(self) -> str | None:
        """Refuse a graph on which the learner cannot work, and return a caveat about faults that it may not survive."""
        if not set(self.learner.tolerates) <= set(FLAWS):
            raise ValueError(
                f"{self.name}.tolerates: expected a tuple of some of {FLAWS}, got {self.learner.tolerates!r}"
            )
        flaws = sorted(self.network.flaws - set(self.learner.tolerates)) if self.mixings else []
        if "directed" in flaws:
            raise ValueError(f"network: it is directed, and {self.name} needs links that work both ways; {COPING}")
        if "disconnected" in flaws:
            raise ValueError(
                f"network: it is disconnected, so {self.name} cannot learn the whole team's mean; "
                "add links until a path leads from every agent to every other"
            )
        if flaws:
            faults = " and ".join(flaws)
            return f"{self.name}'s assumptions do not hold under {faults}, so it may settle on a wrong value; {COPING}."
        return None


def with_settings(learner: Any, convert: Callable[[str, Any], Any], prefix: str = "") -> Any:
    """Return a copy in which each schedule and per-agent setting is converted, in inner learners too."""
    converted = copy.copy(learner)
    for field in dataclasses.fields(learner):
        name, value = prefix + field.name, getattr(learner, field.name)
        helper = _CALLABLE.match(str(field.type)) and not isinstance(value, RobbinsMonro)
        if dataclasses.is_dataclass(value) and hasattr(value, "update"):
            object.__setattr__(converted, field.name, with_settings(value, convert, f"{name}."))
        elif isinstance(value, PerAgent) or (callable(value) and not helper):
            object.__setattr__(converted, field.name, convert(name, value))
    return converted
