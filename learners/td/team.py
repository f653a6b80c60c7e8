"""A team of TD agents, for use in any loop."""

import json
import warnings
from collections.abc import Mapping
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from learners.api import LearnerWarning
from learners.rules.assumptions import caveat, refuse_graph
from learners.rules.feeds import Feeds
from learners.rules.rule import Rule
from learners.rules.stepper import Stepper
from learners.storage import load_arrays, save_arrays
from learners.td.feature_norm import SLACK, WARM_UP, running_norms, set_feature_norm
from learners.td.resets import EndedCopies
from learners.td.rollouts import checked_rollout
from learners.td.step_buffer import StepBuffer
from mamdp_env.briefing import Briefing, Observations


class TDTeam:
    """What a TD learner's agents have learned. Get one from the learner's `start`.

    `act` and `observe` take an environment's dicts or a vector environment's arrays, and `update` takes rollouts. A
    rule that traces runs as machine code, which is compiled at the first update.

    Examples
    --------
    >>> import learners
    >>> team = learners.ConsensusTD().start(Briefing(network=[[0, 1], [1, 0]], n_features=1, discount=0.5))
    >>> phi = np.ones((5000, 1))
    >>> team.update(phi, np.tile([1.0, 1.0], (5000, 1)), phi)
    >>> team.values([1.0]).round(3)
    array([2., 2.])
    """

    def __init__(self, learner: object, briefing: Briefing, seed: int, state: Mapping[str, ArrayLike] | None) -> None:
        self.learner = learner
        self.briefing = briefing
        self._rule = rule = Rule(learner, briefing)
        refuse_graph(rule)
        if note := caveat(rule):
            warnings.warn(note, LearnerWarning, stacklevel=3)
        self._rng = briefing.action_stream(seed)
        self._seeds = [int(seed)]  # the stepper holds this very list, so `load` can change the seed
        self._stepper = _fastest_stepper(rule, self._seeds)
        self._one_step = StepBuffer(briefing)
        self._vector_step = StepBuffer(briefing, n_copies=1)
        # Where the tape cannot tell which variables are traces, each copy's rows must be episodes of their own.
        self._hidden_traces = rule.reads("first") and not rule.traces
        self._estimate: np.ndarray | None = None
        self._longest = briefing.feature_norm or 0.0
        self._ignores_ratio = not rule.reads("ratio")
        # For each copy of the environment: whether its next transition begins an episode.
        self._first = np.ones((1, 1 if briefing.shared_state else briefing.n_agents), bool)
        self._ended = EndedCopies()
        self._following: tuple[Observations | None, bytes] = None, b""
        for name, value in (state or {}).items():
            start = self._starting_value(name, value)
            slots = self._stepper.ring[name]
            slots[:] = start.reshape(-1, *slots.shape[-2:])

    def __repr__(self) -> str:
        sizes = f"{self.briefing.n_agents} agents, {self.briefing.n_features} features, {self.steps:,} steps"
        return f"TDTeam({self._rule.name}, {sizes})"

    def __reduce__(self) -> tuple:
        """A copy needs machine code and memory of its own."""
        return TDTeam, (self.learner, self.briefing, 0, None), self._arrays()

    @property
    def steps(self) -> int:
        """How many transitions the team has learned from."""
        return self._stepper.step

    @property
    def estimate(self) -> np.ndarray:
        """Each agent's estimate of θ*, as `(agents, features)`."""
        return self._current_estimate().copy()

    @property
    def state(self) -> dict[str, np.ndarray]:
        """A copy of each variable, as `(agents, ...)`. A centralised learner has one agent."""
        return {name: value[0] for name, value in self._stepper.variables().items()}

    @property
    def floats_sent(self) -> float:
        """How many numbers an average agent has sent so far."""
        return self._rule.floats_sent(self.steps)

    @property
    def bits_sent(self) -> float:
        """How many bits they took: 64 a number, unless the rule compresses them."""
        return self._rule.bits_sent(self.steps)

    def values(self, phi: ArrayLike) -> np.ndarray:
        """Return each agent's value of the same features.

        Parameters
        ----------
        phi : (..., features)

        Returns
        -------
        (..., agents)
        """
        phi = np.asarray(phi)
        if phi.shape[-1:] != (self.briefing.n_features,):
            raise ValueError(f"phi: expected shape (..., {self.briefing.n_features}), got {phi.shape}")
        return phi @ self._current_estimate().T

    def update(
        self,
        phi: ArrayLike,
        rewards: ArrayLike,
        next_phi: ArrayLike,
        terminated: ArrayLike = False,
        truncated: ArrayLike = False,
        valid: ArrayLike | None = None,
        ratio: ArrayLike | None = None,
    ) -> None:
        """Learn from one transition, or from a rollout. Bad input leaves the team as it was.

        The leading axes, `...`, are none, `(steps,)` or `(steps, envs)`, and `rewards` tells which. Each valid row is
        one step of the rule, and each copy of the environment has traces of its own. If the briefing has
        `shared_state=False`, every argument but `valid` has an axis of agents after the leading ones.

        Parameters
        ----------
        phi, next_phi : (..., features)
            The features of the state and of the next state.
        rewards : (..., agents)
        terminated, truncated : bool or (...)
            Whether the episode ended there. A truncation bootstraps; a termination does not.
        valid : (...), optional
            False for rows to leave out, such as those of an automatic reset. They may hold anything.
        ratio : (...), optional
            Off policy, the importance ratio π/μ of the action taken.
        """
        transition = phi, rewards, next_phi, terminated, truncated, valid, ratio
        if self._learn_step(self._one_step, transition):
            return
        rollout = checked_rollout(self.briefing, *transition)
        n_copies = rollout.valid.shape[1]
        if not rollout.valid.size:
            return
        if n_copies != len(self._first):
            self._rule.check_traces(n_copies)
            self._first = np.ones((n_copies, self._first.shape[1]), bool)
            self._stepper.keep_traces(n_copies)
        self._check_ratio(None if ratio is None else rollout.ratio[rollout.valid])
        by_copy = n_copies > 1 and self._hidden_traces
        first = rollout.first(self._first | by_copy)
        self._learn_rows(rollout.feeds(self.briefing.discount, first[:-1], by_copy))
        self._first = first[-1].copy()

    def act(self, observations: Observations | np.ndarray) -> Any:
        """Draw every agent's action from the briefing's policy.

        Parameters
        ----------
        observations : dict by agent, or (envs, agents, size)

        Returns
        -------
        dict by agent, or (envs, agents)
        """
        if self.briefing.policy is None:
            raise ValueError("this briefing holds no policy; choose the actions yourself, or use Briefing.for_env")
        return self.briefing.policy(observations, self._rng)

    def observe(
        self,
        observations: Observations | np.ndarray,
        actions: Mapping[str, ArrayLike] | np.ndarray,
        rewards: Mapping[str, float] | np.ndarray,
        next_observations: Observations | np.ndarray,
        terminations: Mapping[str, bool] | np.ndarray,
        truncations: Mapping[str, bool] | np.ndarray,
    ) -> None:
        """Learn from one step of an environment. The automatic resets of a vector environment are left out.

        Parameters
        ----------
        observations, next_observations : dict by agent, or (envs, agents, size)
        actions, rewards : dict by agent, or (envs, agents)
        terminations, truncations : dict by agent, or (envs,)
        """
        step: tuple = observations, rewards, next_observations, terminations, truncations
        if type(rewards) is not dict and not isinstance(rewards, Mapping):  # the first test is far faster
            self._observe_copies(step)
            return
        transition = self.briefing.transition(*step)
        following = np.asarray(transition.next_phi).tobytes()
        if observations is self._following[0]:
            self._check_follows(np.asarray(transition.phi).tobytes(), following)
        try:
            self.update(*transition)
        except ValueError:
            if self.briefing.shared_state:
                self.briefing.read(*step)  # which names the fault in terms of the user's `features` and agents
            raise
        self._following = next_observations, following

    def save(self, path: str | PathLike[str]) -> None:
        """Write all that `load` needs to carry on bit for bit."""
        save_arrays(path, f"{self._rule.name} team", self._arrays())

    def load(self, path: str | PathLike[str]) -> None:
        """Take over the variables, the step count and the random state of a saved team. The settings stay."""
        saved = load_arrays(path, f"{self._rule.name} team")
        found, expected = (
            {name: x.shape for name, x in arrays.items() if not name.startswith("__")}
            for arrays in (saved, self._arrays())
        )
        if found != expected:
            raise ValueError(f"{path} holds variables of shapes {found}, but this team's are {expected}")
        self.__setstate__(saved)

    def _current_estimate(self) -> np.ndarray:
        if self._estimate is None:
            estimate = self._stepper.estimate()[0]
            self._estimate = estimate.repeat(self.briefing.n_agents // len(estimate), axis=0)
        return self._estimate

    def _observe_copies(self, step: tuple) -> None:
        observations, rewards, next_observations, terminations, truncations = map(np.asarray, step)
        n_copies = len(observations)
        resetting = self._ended.resetting(observations, rewards, handed_on=step[0] is self._following[0])
        transition = self.briefing.transition(
            observations, rewards, next_observations, terminations, truncations, resetting
        )
        if self._vector_step.n_copies != n_copies:
            self._vector_step = StepBuffer(self.briefing, n_copies)
        if self._hidden_traces or not self._learn_step(self._vector_step, transition):
            self.update(**{name: np.asarray(x)[None] for name, x in transition._asdict().items() if x is not None})
        ended = np.logical_or(terminations, truncations)
        self._ended = EndedCopies(ended, next_observations[ended])
        self._following = step[2], b""

    def _learn_step(self, buffer: StepBuffer, transition: tuple) -> bool:
        """Learn the fast way, if the buffer takes these arguments of `update`."""
        crosses_warm_up = self._stepper.step < WARM_UP < self._stepper.step + buffer.n_copies
        rows = 0 if crosses_warm_up else buffer.fill(transition, self._first, self._longest * (SLACK - 1e-9))
        if rows:
            self._check_ratio(transition[-1])
            self._learn(buffer.feeds, rows)
        return rows > 0

    def _check_ratio(self, ratio: ArrayLike | None) -> None:
        if self._ignores_ratio and ratio is not None and np.any(np.not_equal(ratio, 1)):
            self._ignores_ratio = False  # say it once
            message = f"{self._rule.name} never reads sample.ratio, so off policy it is biased; ConsensusGTD is not."
            warnings.warn(message, LearnerWarning, stacklevel=1)

    def _learn_rows(self, feeds: Feeds) -> None:
        """Learn in stretches, within each of which the default step size respects one bound on the features."""
        records = running_norms(feeds, self.briefing.max_ratio)
        start = 0
        while start < len(records):
            if records[start] > self._longest * SLACK:
                self._longest = float(records[start])
            stop = int(records.searchsorted(self._longest * SLACK, "right"))
            if self.steps < WARM_UP:
                stop = min(stop, start + WARM_UP - self.steps)
            self._learn({label: x[:, start:stop] for label, x in feeds.items()}, stop - start)
            start = stop

    def _learn(self, feeds: Feeds, steps: int) -> None:
        stepper, rule = self._stepper, self._rule
        warming_up = stepper.step < WARM_UP and not self.briefing.feature_norm
        feature_norm = max(self._longest, 1.0) if warming_up or self._longest < 1e-100 else self._longest
        if feature_norm != rule.feature_norm:
            set_feature_norm(rule, feature_norm)
            stepper.refresh()
        stepper.supply(feeds)
        self._estimate = None
        stepper.advance(steps)

    def _check_follows(self, current: bytes, following: bytes) -> None:
        """Refuse a `phi` that has moved on with the environment since it was the last step's `next_phi`."""
        if current == following and current != self._following[1] and not self._first.any():
            raise ValueError(
                "features: its answer for the earlier observations changed with the step. Let it read only its "
                "argument, not env.state(), and copy observations whose arrays the environment reuses"
            )

    def _arrays(self) -> dict[str, np.ndarray]:
        """Return the variables by name, their earlier values that delayed messages hold, and all else."""
        rule, stepper = self._rule, self._stepper
        progress = [self.steps, self._first.tolist(), self._longest, *self._seeds, self._rng.bit_generator.state]
        arrays = {
            "__progress__": np.array(json.dumps(progress)),
            "__ended__": self._ended.mask,
            "__last_seen__": self._ended.observations,
            "__shared__": np.array(sorted(rule.shared), str),
            **{f"__traces__{name}": x.copy() for name, x in stepper.traces.items()},
        }
        current, *earlier = stepper.recent_slots()
        for name, slots in stepper.ring.items():
            arrays[name] = slots[current].reshape(-1, *rule.initial[name].shape).copy()
            if earlier:
                arrays[f"{name}, earlier"] = slots[earlier]
        return arrays

    def __setstate__(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Take over what `_arrays` returned."""
        rule, stepper = self._rule, self._stepper
        progress = json.loads(str(arrays["__progress__"]))
        stepper.step, first, self._longest, self._seeds[0], self._rng.bit_generator.state = progress
        first = np.array(first, bool, ndmin=2)
        self._first = np.resize(first.T, (self._first.shape[1], len(first))).T.copy()  # `shared_state` may differ
        self._ended = EndedCopies(*(arrays[name] for name in ("__ended__", "__last_seen__") if name in arrays))
        self._estimate, self._following = None, (None, b"")
        if rule.update is None:
            rule.shared.update(map(str, arrays.get("__shared__", ())))
        stepper.refresh()
        stepper.keep_traces(len(self._first))
        for name, x in stepper.traces.items():
            x[:] = arrays.get(f"__traces__{name}", 0.0)
        current, *earlier = stepper.recent_slots()
        for name, slots in stepper.ring.items():
            slots[current] = arrays[name].reshape(slots.shape[1:])
            slots[earlier] = arrays.get(f"{name}, earlier", 0.0)

    def _starting_value(self, name: str, value: ArrayLike) -> np.ndarray:
        if name not in self._rule.initial:
            raise ValueError(f"state: {self._rule.name} has no variable {name!r}, only {self._rule.names}")
        shape, array = self.state[name].shape, np.array(value, dtype=np.float64)
        if array.shape not in ((), shape[1:], shape) or not np.isfinite(array).all():
            raise ValueError(
                f"state[{name!r}]: expected finite numbers of shape {shape} or {shape[1:]}, got {array.shape}"
            )
        return np.broadcast_to(array, shape)


def _fastest_stepper(rule: Rule, seeds: list[int]) -> Stepper:
    if not rule.compiles:
        return Stepper(rule, seeds)
    from learners.rules.compiled import CompiledStepper  # importing `learners` must not load LLVM

    return CompiledStepper(rule, seeds)
