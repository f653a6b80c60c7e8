"""The notes that hold on any task: what the teams said, a rule that is slow, and divergence."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from cooplab.arguments import log_grid
from cooplab.running.cases import Case
from cooplab.running.jobs import Job, choose_engine
from cooplab.tasks import Result
from learners.rules.rule import Rule

MAX_TEAM_NOTES = 3
TRIAL_STEPS = 5000


def notes_on(case: Case, result: Result) -> list[str]:
    """Return what the user should know about this result, the task's own diagnosis included."""
    rule = case.rule
    diagnosis = list(case.task.diagnose(case.learner, result))
    notes = list(_from_teams(result, diagnosis))[:MAX_TEAM_NOTES]
    if rule and rule.obstacle:
        notes.append(f"It runs slowly, agent by agent, because its rule does not trace: {rule.obstacle}.")
    if rule and rule.mixings and (beyond := result.checkpoints[-1] % rule.network.period):
        notes.append(
            f"The run stops {beyond} of {rule.network.period} steps into a round, when the agents have drifted apart. "
            "Let `steps` be a multiple of the period."
        )
    notes += diagnosis
    if result.diverged.any():
        advice = _stable_step(case, rule, result) if rule and not diagnosis else ""
        notes.append(f"It diverged in {result.diverged.sum()} of {len(result.seeds)} seeds.{advice}")
    return notes


def _from_teams(result: Result, diagnosis: list[str]) -> Iterator[str]:
    """Yield what the teams said, with the seeds in which they did, unless the diagnosis says it too."""
    seeds_of = defaultdict(list)
    for seed, lines in zip(result.seeds, result.notes, strict=True):
        for note in lines.splitlines():
            if note not in diagnosis:
                seeds_of[note].append(seed)
    for note, seeds in seeds_of.items():
        where = f"seed {seeds[0]}" if len(seeds) == 1 else f"{len(seeds)} of {len(result.seeds)} seeds"
        yield f"In {where}: {note}"


def _stable_step(case: Case, rule: Rule, result: Result) -> str:
    """Try constant steps from the default down. The limit of the mean dynamics is no guide: paths diverge below it."""
    seeds = (int(result.seeds[result.diverged.argmax()]),)
    # A recorded task has no further samples, and a rule that does not trace is too slow for a longer trial.
    open_ended = rule.update and case.task.reference == "exact"
    steps = TRIAL_STEPS if open_ended else min(result.checkpoints[-1], TRIAL_STEPS)
    engine = choose_engine("auto", rule, steps, 1)
    [first_step] = rule.step_sizes(np.arange(1))
    largest = min(rule.first_default_step(case.task.briefing), first_step / 2 or np.inf)
    for cut in range(6):
        step_size = float(f"{0.95 * largest / 4**cut:.2g}")
        try:
            learner = dataclasses.replace(case.learner, step_size=step_size)  # type: ignore[type-var]
            [errors] = Job(case.task, learner, engine, seeds, log_grid(steps)).run().error
        except Exception:  # it takes no step size, or fails with this one
            return ""
        if errors.max() <= np.maximum(case.task.scorer(learner, seeds, steps).scale, errors[0]):
            return f" Try step_size={step_size:g}, which was stable in a trial of {steps:,} steps."
    return " Far smaller steps diverged too, so look at the rule and its other settings."
