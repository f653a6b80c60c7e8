"""The standard loop, in which any team plays an environment."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from gymnasium.vector import VectorEnv

from cooplab.running.traffic import Traffic
from cooplab.tasks import ControlTask, Snapshot, Task
from learners import Learner

RUNAWAY = 1e100  # a cost past this ends the run, before an overflow is refused as bad input


def standard_loop(
    task: Task,
    learner: Learner,
    seed: int,
    checkpoints: Sequence[int],
    record: Sequence[str],
    progress: Callable[[int], None],
) -> Iterator[Snapshot]:
    """Yield the team at each checkpoint, after it has acted and before it learns from the outcome.

    A team that runs away is stopped, and stands as it is at the remaining checkpoints. In a vector environment
    each copy's transition counts as a step, so that learners compare by the samples that they have used.
    """
    env = task.environment_for(learner) if isinstance(task, ControlTask) else task.environment(checkpoints[-1])
    vector = isinstance(env, VectorEnv)
    n_copies = env.num_envs if vector else 1
    traffic = Traffic(learner, getattr(env, "briefing", task.briefing), seed, env)
    team = traffic.team
    has_estimate = hasattr(type(team), "estimate") or hasattr(team, "estimate")  # a broken property must raise
    observations, _ = env.reset(seed=seed * n_copies)  # so that no two seeds share a copy
    remaining = deque(checkpoints)
    for step in itertools.count():
        actions = team.act(observations)
        following, rewards, terminations, truncations, _ = env.step(actions)
        ran_away = not vector and min(rewards.values()) < -RUNAWAY
        while remaining and (remaining[0] // n_copies == step or ran_away):
            remaining.popleft()
            state = team.state if set(record) - {"estimate"} else {}
            floats_sent, bits_sent = traffic.sent(step)
            yield Snapshot(
                estimate=np.array([team.estimate], np.float64) if has_estimate else None,
                variables={name: np.array([state[name]]) for name in record if name in state},
                floats_sent=floats_sent,
                bits_sent=bits_sent,
                team=team,
                env=env,
                last=not remaining,
            )
        if not remaining:
            traffic.finish(step)
            return
        team.observe(observations, actions, rewards, following, terminations, truncations)
        observations = following if vector or env.agents else env.reset()[0]
        progress(n_copies)
