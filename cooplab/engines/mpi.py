"""Steps a rule with its agents split over MPI ranks. Rank 0 leads, and the others serve its jobs."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import cloudpickle
import numpy as np

from cooplab.engines.stepping import Progress, step_rule
from cooplab.messages import located, optional
from cooplab.tasks import Snapshot
from learners.rules.carrier import Arrays
from learners.rules.rule import Rule
from learners.rules.stepper import Stepper

if TYPE_CHECKING:
    from mpi4py.MPI import Comm, Intracomm

Outcome = TypeVar("Outcome")
Job = Any  # a `cooplab.running.jobs.Job`, which lies above this layer


def world() -> "Intracomm":
    """Return the communicator of all ranks."""
    optional("mpi4py", "mpi")
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise ImportError("mpi4py finds no MPI library; load your cluster's, or run: pip install mpich") from error
    return MPI.COMM_WORLD


class RankStepper(Stepper):
    """Steps one rank's agents, and sends their shared variables to the ranks that hold their neighbours."""

    def __init__(self, rule: Rule, seeds: Sequence[int], ranks: "Comm") -> None:
        network = rule.network
        bounds = np.arange(ranks.size + 1) * network.n_agents // ranks.size
        super().__init__(rule, seeds, slice(*bounds[ranks.rank : ranks.rank + 2].tolist()))
        rank_of = np.repeat(np.arange(ranks.size), np.diff(bounds))

        def needed(source: int, destination: int) -> np.ndarray:
            """Return the agents of one rank whose messages another reads. Each rank plays the server for itself."""
            if network.is_server:
                return np.flatnonzero(rank_of == source)
            crossing = (rank_of[network.senders] == source) & (rank_of[network.receivers] == destination)
            return np.unique(network.senders[crossing])

        others = [rank for rank in range(ranks.size) if rank != ranks.rank]
        self._ranks = ranks
        self._outgoing = {rank: agents for rank in others if len(agents := needed(ranks.rank, rank))}
        self._incoming = {rank: agents for rank in others if len(agents := needed(rank, ranks.rank))}
        self._messages = {
            name: np.zeros((len(seeds), network.n_agents, *x.shape[2:])) for name, x in super().messages().items()
        }

    def messages(self) -> Arrays:
        for name, own in super().messages().items():
            messages = self._messages[name]
            messages[:, self.agents] = own
            outbox = {rank: messages.take(agents, axis=1) for rank, agents in self._outgoing.items()}
            inbox = {rank: messages.take(agents, axis=1) for rank, agents in self._incoming.items()}
            requests = [self._ranks.Irecv(buffer, rank) for rank, buffer in inbox.items()]
            requests += [self._ranks.Isend(buffer, rank) for rank, buffer in outbox.items()]
            for request in requests:
                request.Wait()
            for rank, agents in self._incoming.items():
                messages[:, agents] = inbox[rank]
        return self._messages


def lead(job: Job, progress: Progress) -> Iterator[Snapshot]:
    """Run a job on all ranks, and put their checkpoints together once the learning is over."""
    world().bcast(cloudpickle.dumps(job))
    for parts in zip(*filter(None, _take_part(job, progress)), strict=True):
        variables = {name: np.hstack([part.variables[name] for part in parts]) for name in parts[0].variables}
        sent = np.sum([(part.floats_sent, part.bits_sent) for part in parts], axis=0)
        yield Snapshot(np.hstack([part.estimate for part in parts]), variables, *sent)


def led_by_rank_zero(work: Callable[[], Outcome]) -> Outcome | None:
    """Do the work on rank 0 while the other ranks serve it. They return None."""
    if world().rank == 0:
        try:
            return work()
        finally:
            world().bcast(None)
    while (job := world().bcast(None)) is not None:
        with _all_or_none():
            _take_part(cloudpickle.loads(job), lambda _: None)
    return None


def on_every_rank(work: Callable[[], Outcome]) -> Outcome:
    """As `led_by_rank_zero`, but every rank gets the result, or the error."""

    def attempt() -> tuple[Outcome | None, Exception | None]:
        try:
            return work(), None
        except Exception as error:
            return None, error

    result, error = world().bcast(led_by_rank_zero(attempt))
    if error:
        raise error
    return result


def _take_part(job: Job, progress: Progress) -> list:
    """Step this rank's agents. Rank 0 gets every rank's list of snapshots."""
    with _all_or_none(), np.errstate(all="ignore"):
        rule = Rule(job.learner, job.task.briefing)
        active = world().rank < (1 if rule.learner.centralized else rule.network.n_agents)
        ranks = world().Split(active)
        snapshots = []
        if active:
            stepper = RankStepper(rule, job.seeds, ranks)
            snapshots = list(step_rule(stepper, job.task.sampler(job.seeds), job.checkpoints, job.record, progress))
        ranks.Free()
        return world().gather(snapshots) or []


@contextmanager
def _all_or_none() -> Iterator[None]:
    """The other ranks would wait for ever on one that failed, so end them all."""
    try:
        yield
    except BaseException as error:
        print(f"error: rank {world().rank}: {located(error)}", file=sys.__stderr__, flush=True)
        world().Abort(1)
