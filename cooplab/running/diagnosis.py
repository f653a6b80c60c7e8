"""The notes that hold on any task: what the teams said, a rule that is slow, and divergence."""

from collections import defaultdict
from collections.abc import Iterator

from cooplab.running.cases import Case
from cooplab.tasks import Result

MAX_TEAM_NOTES = 3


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
        notes.append(f"It diverged in {result.diverged.sum()} of {len(result.seeds)} seeds.")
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
