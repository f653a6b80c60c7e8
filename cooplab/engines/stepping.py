"""The loop that takes a rule from one checkpoint to the next, over a sampler's transitions."""

from collections.abc import Callable, Iterator, Sequence

from cooplab.tasks import Snapshot
from cooplab.tasks.task import SampleSource
from learners.rules.feeds import sample_feeds
from learners.rules.stepper import Stepper

#: Called with each batch of steps, over all seeds.
Progress = Callable[[int], None]


def step_rule(
    stepper: Stepper, sampler: SampleSource, checkpoints: Sequence[int], record: Sequence[str], progress: Progress
) -> Iterator[Snapshot]:
    """Step a rule over all the stepper's seeds at once, and yield it at each checkpoint."""
    block = stepper.most_steps(sampler.floats_per_step)
    supplied_until = 0
    for checkpoint in checkpoints:
        while stepper.step < checkpoint:
            if stepper.step == supplied_until:
                steps = min(block, checkpoints[-1] - stepper.step)
                stepper.supply(sample_feeds(sampler.draw(steps)))
                supplied_until += steps
                progress(steps * len(stepper.seeds))
            stepper.advance(min(checkpoint, supplied_until) - stepper.step)
        variables = stepper.variables() if record else {}
        recorded = {name: variables[name] for name in record if name in variables}
        yield Snapshot(stepper.estimate(), recorded, *stepper.sent())
