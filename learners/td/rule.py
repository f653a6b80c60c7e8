"""A learner applied to one briefing: its settings resolved, and its methods traced."""

import copy
import dataclasses
import re
import traceback
from collections import namedtuple
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from learners.td.schedules import PerAgent, RobbinsMonro, Schedule, values_of
from learners.td.symbols import Recorder, Symbol
from learners.td.tape import MATRIX, MIXINGS, SCALAR, VECTOR, Node, Tape
from mamdp_env.briefing import Briefing, Samples
from mamdp_env.network import FLAWS, Network, Weights

MAX_STATE = 10**8  # numbers in one team's variables
COPING = "PushSumTD and ConsensusLSTD cope"

Sample = namedtuple("Sample", "phi next_phi reward discount step first")
Peers = namedtuple("Peers", "laplacian mixed pushed")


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
        self.names: tuple[str, ...] = tuple(learner.variables)
        self.Variables: Any = namedtuple("Variables", self.names)  # type: ignore[misc]
        self.initial = self._initial()
        self.size = self.network.n_agents * sum(value.size for value in self.initial.values())
        if self.size > MAX_STATE:
            raise ValueError(f"{self.name}: its variables hold {self.size:,} numbers, past the limit of 1e8")
        default = learner.step_size is None
        self.schedules: dict[str, Schedule] = {
            "step_size": learner.default_step(briefing) if default else learner.step_size
        }
        self.per_agent: dict[str, np.ndarray] = {}
        with_settings(learner, self._register)
        self.update, self.obstacle = self._trace(self._call_update)
        self.readout, _ = self._trace(lambda learner, symbols: [self.checked_estimate(learner, symbols("own"))])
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

    def timed(self, steps: np.ndarray) -> np.ndarray:
        """Return the step's number and each schedule's value, as `(steps, 1 + schedules)`."""
        return np.column_stack(
            [steps, *(values_of(name, schedule, steps) for name, schedule in self.schedules.items())]
        )

    def settled(self, read: Callable[[str, Any], Any]) -> Any:
        """Return the learner as its rule sees it, with `read(source, key)` for each schedule and per-agent setting."""
        columns = {name: column for column, name in enumerate(self.schedules, start=1)}
        return with_settings(
            self.learner, lambda name, _: read("timed", columns[name]) if name in columns else read("per_agent", name)
        )

    def checked_update(self, learner: Any, own: Any, peers: Any, sample: Sample, alpha: Any) -> Sequence[Any]:
        """Call the learner's `update`, and check what it returns."""
        new = learner.update(own, peers, sample, alpha)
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

    def checked_estimate(self, learner: Any, own: Any) -> Any:
        """Call the learner's `estimate`, and check what it returns."""
        estimate = learner.estimate(own)
        if np.shape(estimate) != (self.n_features,):
            raise ValueError(f"{self.name}.estimate has shape {np.shape(estimate)}; return one entry for each feature")
        return estimate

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

    def _call_update(self, learner: Any, symbols: Callable) -> Sequence[Any]:
        sample = Sample(
            **{name: symbols("sample", name, VECTOR) for name in ("phi", "next_phi")},
            **{name: symbols("sample", name) for name in ("reward", "discount", "first")},
            step=symbols("timed", 0),
        )
        return self.checked_update(learner, symbols("own"), Peers(*map(symbols, MIXINGS)), sample, symbols("timed", 1))

    def _trace(self, call: Callable[[Any, Callable], Sequence[Any]]) -> tuple[Tape | None, str | None]:
        """Trace twice: a rule that draws random numbers or counts its calls would otherwise be frozen unnoticed."""
        try:
            tape, again = self._record(call), self._record(call)
        except Exception as error:  # a true fault shows again, and plainly, when the rule is called on numbers
            return None, f"{users_line(error)}: {error}"
        if tape != again or not all(
            a.tobytes() == b.tobytes() for a, b in zip(tape.constants, again.constants, strict=True)
        ):
            return None, "two calls did different things; draw no random numbers, and keep all state in `variables`"
        return tape, None

    def _record(self, call: Callable[[Any, Callable], Sequence[Any]]) -> Tape:
        recorder = Recorder(self.n_features)

        def symbols(source: str, key: Any = None, rank: int = SCALAR) -> Any:
            if key is None:
                return self.Variables(*(symbols(source, name, value.ndim) for name, value in self.initial.items()))
            return recorder.add(Node(source, rank, key=key), boolean=(source, key) == ("sample", "first"))

        outputs: list[Symbol] = [recorder.symbol(value) for value in call(self.settled(symbols), symbols)]
        return Tape.pruned(list(recorder.nodes), [output.index for output in outputs], recorder.constants)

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
        helper = re.match(r"(<class ')?[\w.]*Callable", str(field.type)) and not isinstance(value, RobbinsMonro)
        if dataclasses.is_dataclass(value) and hasattr(value, "update"):
            object.__setattr__(converted, field.name, with_settings(value, convert, f"{name}."))
        elif isinstance(value, PerAgent) or (callable(value) and not helper):
            object.__setattr__(converted, field.name, convert(name, value))
    return converted


def users_line(error: BaseException) -> str:
    """Return the place in the rule's own source that led to an error in tracing."""
    ours = {Path(__file__).with_name(name) for name in ("rule.py", "symbols.py", "operations.py")}
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [f for f in frames if Path(f.filename) not in ours and "numpy" not in Path(f.filename).parts]
    return f"{theirs[-1].filename}, line {theirs[-1].lineno}, `{theirs[-1].line}`" if theirs else "its result"
