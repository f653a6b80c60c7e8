"""A learner under test, and the runs that the checks look at."""

import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from cooplab.arguments import log_grid
from cooplab.running import loop
from cooplab.running.jobs import Job, choose_engine
from cooplab.tasks import ControlTask, ProblemTask, Result, Task
from learners import Learner, Team
from learners.rules.rule import Rule

SHORT_RUN = 12  # steps, in the checks of the contract
LONG_RUN = {"compiled": 200_000, "step": 5_000, "trial": 50}  # in the checks of learning
TAIL = 100  # checkpoints in the second half of the long run
BONUS_STEP = 2


@dataclass(frozen=True)
class Subject:
    """One learner on one task."""

    learner: Learner
    task: Task
    multiple: int = 1  # of the long run's usual length

    @property
    def is_networked(self) -> bool:
        """Whether its agents may learn of each other's rewards only along the links."""
        return self.task.family == "td" and not getattr(self.learner, "centralized", False)

    @cached_property
    def rule(self) -> Rule | None:
        return self.task.rule(self.learner)

    @property
    def engine(self) -> str:
        """The fastest engine that can run it."""
        return choose_engine("auto", self.rule, LONG_RUN["compiled"], 1)

    @property
    def checkpoints(self) -> tuple[int, ...]:
        """Those of the long run. In its second half they are evenly spaced."""
        steps = self.multiple * LONG_RUN.get(self.engine, LONG_RUN[self.task.unit])
        tail = np.unique(np.linspace(steps // 2, steps, TAIL).astype(int)).tolist()
        return *(step for step in log_grid(steps) if step < tail[0]), *tail

    @cached_property
    def long_run(self) -> Result:
        """One seed, with every variable and the estimate recorded."""
        names = (*self.start().state, "estimate")
        return Job(self.task, self.learner, self.engine, (0,), self.checkpoints, names).run()

    def long_answers(self) -> np.ndarray:
        """Return the team's answer at each checkpoint of the long run, as `(checkpoints, agents, ...)`."""
        snapshots = loop.standard_loop(self.task, self.learner, 0, self.checkpoints, (), lambda _: None)
        return np.array([self.answer(snapshot.team) for snapshot in snapshots])

    def start(self) -> Team:
        return self.learner.start(self.task.environment(SHORT_RUN).briefing, seed=0)

    def answer(self, team: Any) -> np.ndarray:
        """Return what a team is scored by, with a row for each agent: its policy, its estimate or its values."""
        if isinstance(self.task, ControlTask):
            played: Any = self.task.problem.with_policy(team.policy, show_actions=False, dtype=np.float64)
            return played.policies
        if isinstance(self.task, ProblemTask) and "estimate" not in dir(team):
            return np.atleast_2d(np.array(team.values(self.task.problem.features.copy())).T)
        return np.array(team.estimate)

    @cached_property
    def answers(self) -> np.ndarray:
        """What `play` gives when nothing disturbs the team."""
        return self.play()

    def play(self, bonus: float = 0, reload_at: int | None = None) -> np.ndarray:
        """Return a new team's answer after each step of a short run.

        Agent 0's reward gets a `bonus` at `BONUS_STEP`. At the step `reload_at`, a saved copy takes the team's place.
        """
        env = self.task.environment(SHORT_RUN)
        team = self.start()
        answers = []
        observations, _ = env.reset(seed=0)
        for step in range(SHORT_RUN):
            if step == reload_at:
                with tempfile.TemporaryDirectory() as folder:
                    path = Path(folder, "team.npz")
                    team.save(path)
                    team = self.start()
                    team.load(path)
            actions = team.act(observations)
            following, rewards, terminations, truncations, _ = env.step(actions)
            rewards["agent_0"] += bonus * (step == BONUS_STEP)
            team.observe(observations, actions, rewards, following, terminations, truncations)
            answers.append(self.answer(team))
            observations = following if env.agents else env.reset()[0]
        return np.array(answers)
