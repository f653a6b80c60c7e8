"""Steps a rule on transitions as a training loop brings them, from one copy of an environment or from several."""

import warnings
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from learners.api import LearnerWarning
from learners.rules.feeds import Feeds, Rows
from learners.rules.rule import Rule
from learners.rules.stepper import Stepper
from learners.td.teams.feature_norm import SLACK, WARM_UP, running_norms, set_feature_norm
from learners.td.teams.step_buffer import StepBuffer
from mamdp_env.rollouts import Batch, checked_rollout

BLOCK = 2**19  # features that are gathered or made dense at once, so that a rollout is never copied whole
LISTENED_ROWS = 1024  # at least, for the sake of matrix products


class OnlineLearning:
    """One seed's stepper, and what must be carried from one update to the next.

    Attributes
    ----------
    first : (copies, trajectories)
        Whether the next transition begins an episode.
    longest : float
        The length of the longest feature vector so far, or the briefing's bound.
    listener : callable, optional
        It is shown all the rows that are learned from.
    """

    def __init__(self, rule: Rule, seed: int, state: Mapping[str, ArrayLike]) -> None:
        self.rule = rule
        self.briefing = briefing = rule.briefing
        self.stepper = _fastest_stepper(rule, seed)
        self.first = np.ones((1, 1 if briefing.shared_state else briefing.n_agents), bool)
        self.longest = briefing.feature_norm or 0.0
        self._one_step = StepBuffer(briefing)
        self._vector_step = StepBuffer(briefing, n_copies=1)
        self.listener: Callable[[Rows], None] | None = None
        self._ignores_ratio = not rule.reads("ratio")
        for name, value in state.items():
            self._start_at(name, value)

    def learn(self, arguments: tuple) -> None:
        """Take the arguments of a team's `update`. Bad input changes nothing."""
        if self._learn_buffered(self._one_step, arguments):
            return
        briefing = self.briefing
        batch = Batch(*arguments)
        rollout = checked_rollout(batch, briefing.agents, briefing.n_features, briefing.discount, briefing.shared_state)
        if not rollout.valid.size:
            return
        n_steps, n_copies = rollout.valid.shape
        if n_copies != len(self.first):
            self.stepper.keep_traces(n_copies)
            self.first = np.ones((n_copies, self.first.shape[1]), bool)
        valid = np.flatnonzero(rollout.valid)
        if batch.ratio is not None:
            self._check_ratio(rollout.ratio[valid])
        first = np.concatenate([self.first, rollout.ended[:-n_copies]], dtype=np.float64)
        copies = np.tile(np.arange(n_copies), n_steps)
        rows = Rows(rollout.phi, rollout.next_phi, rollout.rewards, rollout.discount, first, rollout.ratio, copies)
        self._learn_rows(rows, valid, running_norms(rollout, valid, briefing.max_ratio))
        self.first = rollout.ended[-n_copies:].copy()

    def learn_copies(self, batch: Batch, n_copies: int) -> None:
        """Take one step of a vector environment."""
        if self._vector_step.n_copies != n_copies:
            self._vector_step = StepBuffer(self.briefing, n_copies)
        if not self._learn_buffered(self._vector_step, batch):
            self.learn(tuple(x if x is None or sparse.issparse(x) else np.asarray(x)[None] for x in batch))

    def _learn_buffered(self, buffer: StepBuffer, arguments: tuple) -> bool:
        """Learn the fast way, if the buffer takes these arguments."""
        if self.stepper.step < WARM_UP < self.stepper.step + buffer.n_copies:
            return False
        count = buffer.fill(arguments, self.first, self.longest * (SLACK - 1e-3))
        if count:
            self._check_ratio(arguments[-1])
            self._advance(buffer.feeds, count)
            if self.listener:
                self.listener(buffer.rows.take(np.arange(count)))
        return count > 0

    def _learn_rows(self, rows: Rows, valid: np.ndarray, norms: np.ndarray) -> None:
        """Learn in stretches, within each of which the default step size respects one bound on the features."""
        n_trajectories = self.first.shape[1]
        block = max(1, BLOCK // (n_trajectories * self.briefing.n_features))
        if self.listener:
            shown = max(block, LISTENED_ROWS // n_trajectories)
            for start in range(0, len(valid), shown):
                self.listener(rows.take(valid[start : start + shown]))
        start = 0
        while start < len(valid):
            if norms[start] > self.longest * SLACK:
                self.longest = float(norms[start])
            stop = min(start + block, int(norms.searchsorted(self.longest * SLACK, "right")))
            if self.stepper.step < WARM_UP:
                stop = min(stop, start + WARM_UP - self.stepper.step)
            self._advance(rows.take(valid[start:stop]).feeds(), stop - start)
            start = stop

    def _advance(self, feeds: Feeds, steps: int) -> None:
        stepper = self.stepper
        warming_up = stepper.step < WARM_UP and not self.briefing.feature_norm
        feature_norm = max(self.longest, 1.0) if warming_up or self.longest < 1e-100 else self.longest
        if feature_norm != self.rule.feature_norm:
            set_feature_norm(self.rule, feature_norm)
            stepper.refresh()
        stepper.supply(feeds)
        stepper.advance(steps)

    def _check_ratio(self, ratio: ArrayLike | None) -> None:
        if self._ignores_ratio and ratio is not None and np.any(np.not_equal(ratio, 1)):
            self._ignores_ratio = False  # say it once
            message = f"{self.rule.name} never reads sample.ratio, so off policy it is biased; ConsensusGTD is not."
            warnings.warn(message, LearnerWarning, stacklevel=1)

    def _start_at(self, name: str, value: ArrayLike) -> None:
        rule = self.rule
        if name not in rule.names:
            raise ValueError(f"state: {rule.name} has no variable {name!r}, only {rule.names}")
        shape = self.stepper.variables()[name].shape[1:]
        array = np.array(value, dtype=np.float64)
        if array.shape not in ((), shape[1:], shape) or not np.isfinite(array).all():
            raise ValueError(
                f"state[{name!r}]: expected finite numbers of shape {shape} or {shape[1:]}, got {array.shape}"
            )
        slots = self.stepper.ring[name]
        slots[:] = np.broadcast_to(array, shape).reshape(-1, *slots.shape[-2:])


def _fastest_stepper(rule: Rule, seed: int) -> Stepper:
    if not rule.compiles:
        return Stepper(rule, [seed])
    from learners.rules.compiler.stepper import CompiledStepper  # importing `learners` must not load LLVM

    return CompiledStepper(rule, [seed])
