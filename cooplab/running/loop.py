"""The standard loop, in which any team plays an environment."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from cooplab.tasks import Snapshot, Task
from learners import Learner

RUNAWAY = 1e100  # a cost past this ends the run, before an overflow is refused as bad input


def play(
    task: Task,
    learner: Learner,
    seed: int,
    checkpoints: Sequence[int],
    record: Sequence[str],
    progress: Callable[[int], None],
) -> Iterator[Snapshot]:
    """Yield the team at each checkpoint, after it has acted and before it learns from the outcome."""
    env = task.environment(checkpoints[-1])
    team = learner.start(getattr(env, "briefing", task.briefing), seed=seed)
    has_estimate = hasattr(type(team), "estimate") or hasattr(team, "estimate")  # a broken property must raise
    observations, _ = env.reset(seed=seed)
    wanted = set(checkpoints)
    for step in range(checkpoints[-1] + 1):
        actions = team.act(observations)
        following, rewards, terminations, truncations, _ = env.step(actions)
        ran_away = min(rewards.values()) < -RUNAWAY
        if step in wanted or ran_away:
            state = team.state if set(record) - {"estimate"} else {}
            yield Snapshot(
                estimate=np.array([team.estimate], np.float64) if has_estimate else None,
                variables={name: np.array([state[name]]) for name in record if name in state},
                floats_sent=getattr(team, "floats_sent", math.nan),
                bits_sent=getattr(team, "bits_sent", math.nan),
                team=team,
                env=env,
            )
        if step == checkpoints[-1] or ran_away:
            return
        team.observe(observations, actions, rewards, following, terminations, truncations)
        observations = following if env.agents else env.reset()[0]
        progress(1)
