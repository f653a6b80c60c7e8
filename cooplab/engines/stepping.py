"""The two loops from one checkpoint to the next: a rule's over samples, and a team's over an environment."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from learners.td.stepper import Stepper

BLOCK_FLOATS = 2**18  # the samples held at once stay in the cache, and memory does not grow with the steps
BLOCK_WORK = 2**28  # numbers updated between two looks at the progress, and so at Ctrl-C
RUNAWAY = 1e100

Progress = Callable[[int], None]


class Snapshot(NamedTuple):
    """A learner at one checkpoint. Arrays begin with the axes `(seeds, agents)`."""

    estimate: np.ndarray
    variables: dict[str, np.ndarray]
    floats_sent: float
    env: Any = None
    notes: Sequence[str] = ()


def step_rule(
    stepper: Stepper,
    sampler: Any,
    seeds: Sequence[int],
    checkpoints: Sequence[int],
    record: Sequence[str],
    progress: Progress,
) -> Iterator[Snapshot]:
    """Step a rule over all these seeds at once."""
    rule = stepper.rule
    by_memory = BLOCK_FLOATS // (len(seeds) * (sampler.floats_a_step + rule.floats_a_step))
    most = max(1, min(by_memory, BLOCK_WORK // (len(seeds) * rule.size)) if rule.update else 1)
    done = first = end = 0
    for checkpoint in checkpoints:
        while done < checkpoint:
            if done == end:
                first, end = done, min(done + most, checkpoints[-1])
                block = rule.block(sampler.draw(end - first), seeds, first)
                progress((end - first) * len(seeds))
            stop = min(checkpoint, end)
            stepper.advance(block, done - first, stop - first)
            done = stop
        sent = rule.floats_sent(done, stepper.shared)
        yield Snapshot(stepper.estimate(done), _recorded(stepper.variables(), record) if record else {}, sent)


def step_team(
    learner: Any,
    env: Any,
    briefing: Any,
    seed: int,
    checkpoints: Sequence[int],
    record: Sequence[str],
    progress: Progress,
) -> Iterator[Snapshot]:
    """Run the standard loop. A fleet is scored on the trial that follows each checkpoint, so a step is taken ahead."""
    team = learner.start(briefing, seed=seed)
    observations, _ = env.reset(seed=seed)
    wanted = set(checkpoints)
    for done in range(checkpoints[-1] + 1):
        actions = team.act(observations)
        following, rewards, terminations, truncations, _ = env.step(actions)
        ran_away = min(rewards.values()) < -RUNAWAY  # stop before an overflow is refused as bad input
        if done in wanted or ran_away:
            variables = _recorded({name: np.array([x]) for name, x in team.state.items()}, record) if record else {}
            sent, notes = getattr(team, "floats_sent", np.nan), getattr(team, "notes", ())
            yield Snapshot(np.array([team.estimate], np.float64), variables, sent, env, notes)
        if done == checkpoints[-1] or ran_away:
            return
        team.observe(observations, actions, rewards, following, terminations, truncations)
        observations = following if env.agents else env.reset()[0]
        progress(1)


def _recorded(variables: dict[str, np.ndarray], record: Sequence[str]) -> dict[str, np.ndarray]:
    return {name: variables[name] for name in record if name in variables}
