"""A learner's methods, called for one agent, with a check of all that its author declares and returns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from learners.rules.inputs import MATRIX, Input, Peers, Read, Sample, Value, Variables, sample_inputs, variables_from
from learners.rules.schedules import PerAgent, varying_settings, with_setting
from learners.settings import name_of
from mamdp_env.briefing import Briefing
from mamdp_env.network import FLAWS

#: What a learner's `tolerates` may name: the network's flaws, and those of the data.
CONDITIONS = (*FLAWS, "own_trajectories", "unlike_chains", "client_drift", "off_policy")

UNDECLARED_TRACES = (
    "`traces` must name the variables that belong to one episode, so that each copy of the environment can keep its "
    'own; write traces = ("z",) in the class, or traces = () if there are none'
)


class SampleWithoutFirst(Sample):
    """What several copies give to a rule that declares no traces, and has no tape to show whether it reads `first`."""

    @property
    def first(self) -> Value:
        raise ValueError(f"the rule reads sample.first, so {UNDECLARED_TRACES}")


class AgentRule:
    """A learner as one agent runs it. `read` gives that agent's inputs, as numbers or as the tracer's symbols.

    Attributes
    ----------
    names : tuple of str
        The variables. `initial` has their starting values, and `ranks` their numbers of axes.
    settings : dict
        The learner's schedules and per-agent settings.
    traces : tuple of str
        The variables that belong to one episode, such as an eligibility trace.
    """

    def __init__(self, learner: Any, briefing: Briefing) -> None:
        if not isinstance(briefing, Briefing):
            raise TypeError(f"briefing: a TD learner needs a mamdp_env.Briefing, got {type(briefing).__name__}")
        self.learner = learner.configure(briefing)
        self.briefing = briefing
        self.name = name_of(self.learner)
        self.n_features = briefing.n_features
        self._check_declarations()
        self.names: tuple[str, ...] = tuple(self.learner.variables)
        self.traces: tuple[str, ...] = tuple(self.learner.traces or ())
        self.initial = self._initial()
        self.ranks = {name: value.ndim for name, value in self.initial.items()}
        self.settings = varying_settings(self.learner)
        self._sample_type = Sample

    def call_update(self, read: Read) -> Sequence[Value]:
        """Return the agent's new variables."""
        own = variables_from("own", self.ranks, read)
        peers = Peers(self.ranks, read)
        if self.learner.centralized and not self.briefing.shared_state:
            own = peers.mixed._replace(**{name: getattr(own, name) for name in self.traces})
        sample = self._sample_type(*map(read, sample_inputs(self.briefing.shared_state)))
        alpha = read(Input("schedule", "step_size"))
        returned = self._with_current_settings(read).update(own, peers, sample, alpha)
        new = by_name(self.learner, "update", returned)
        for name, value in new.items():
            if value is None or np.shape(value) != self.initial[name].shape:
                got = "None" if value is None else f"shape {np.shape(value)}"
                raise ValueError(
                    f"{self.name}.update returned {got} for {name!r}, which has shape {self.initial[name].shape}; "
                    "return that shape, or give the variable another in `initial`"
                )
        return list(new.values())

    def call_estimate(self, read: Read) -> Sequence[Value]:
        """Return its estimate, as a list of one."""
        own = variables_from("own", self.ranks, read)._only(tuple(self.learner.variables))
        estimate = self._with_current_settings(read).estimate(own)
        if np.shape(estimate) != (self.n_features,):
            raise ValueError(f"{self.name}.estimate has shape {np.shape(estimate)}; return one entry for each feature")
        return [estimate]

    def _with_current_settings(self, read: Read) -> Any:
        """Return the learner with this step's and this agent's value in place of each setting that varies."""
        learner = self.learner
        for name, setting in self.settings.items():
            per_agent = isinstance(setting, PerAgent)
            wanted = Input("per_agent" if per_agent else "schedule", name, per_agent=per_agent)
            learner = with_setting(learner, name, read(wanted))
        return learner

    def _initial(self) -> dict[str, np.ndarray]:
        given = self.learner.initial(self.n_features)
        if not isinstance(given, Mapping):
            given = by_name(self.learner, "initial", given)
        initial = {name: np.zeros(self.n_features) for name in self.names}
        for name, value in given.items():
            if name not in initial or np.ndim(value) > MATRIX or set(np.shape(value)) - {self.n_features}:
                raise ValueError(
                    f"{self.name}.initial gives {name!r} the shape {np.shape(value)}; each of {self.names} must be "
                    "a scalar, (n_features,) or (n_features, n_features)"
                )
            initial[name] = np.asarray(value, dtype=np.float64)
        return initial

    def _check_declarations(self) -> None:
        """Refuse the mistakes that are easily made in the body of a learner's class."""
        name = self.name
        variables = self.learner.variables
        traces = self.learner.traces or ()
        tolerates = self.learner.tolerates
        if isinstance(variables, str) or not variables or len(set(variables)) < len(variables):
            raise ValueError(f"{name}.variables: expected a tuple of different names, such as ('theta',)")
        if not all(isinstance(each, str) and each.isidentifier() and not each.startswith("_") for each in variables):
            raise ValueError(f"{name}.variables: each must be an identifier that starts with a letter, got {variables}")
        if isinstance(traces, str) or not set(traces) <= set(variables):
            raise ValueError(f"{name}.traces: expected a tuple of some of {variables}, got {traces!r}")
        if not hasattr(self.learner.target, "solve"):
            raise ValueError(f"{name}.target: expected a learners.Target; if it is a method, put @property above it")
        if not set(tolerates) <= set(CONDITIONS):
            raise ValueError(f"{name}.tolerates: expected a tuple of some of {CONDITIONS}, got {tolerates!r}")


def by_name(learner: Any, method: str, returned: Any) -> dict[str, Value]:
    """Return what one of a learner's methods gave for its variables, which is one value or a sequence, as a dict."""
    names = tuple(learner.variables)
    values = returned if isinstance(returned, tuple | list | Variables) else (returned,)
    if len(values) != len(names):
        raise ValueError(f"{name_of(learner)}.{method} returned {len(values)} values; return one for each of {names}")
    return dict(zip(names, values, strict=True))
