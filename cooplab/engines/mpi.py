"""Steps a rule with its agents split over MPI ranks. Rank 0 leads, and the others serve its jobs."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import cloudpickle
import numpy as np

from cooplab.engines.stepping import Progress, Snapshot, step_rule
from cooplab.messages import located, optional
from learners.td.rule import Rule
from learners.td.stepper import Stepper


def world() -> Any:
    optional("mpi4py", "mpi")
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise ImportError("mpi4py finds no MPI library; load your cluster's, or run: pip install mpich") from error
    return MPI.COMM_WORLD


class RankStepper(Stepper):
    """Steps one rank's agents. In each step it sends their shared variables to the ranks that hold their neighbours."""

    def __init__(self, rule: Rule, n_seeds: int, ranks: Any) -> None:
        network = rule.network
        bounds = np.arange(ranks.size + 1) * network.n_agents // ranks.size
        super().__init__(rule, n_seeds, slice(*bounds[ranks.rank : ranks.rank + 2].tolist()))
        owner = np.repeat(np.arange(ranks.size), np.diff(bounds))
        source, destination = owner[network.senders], owner[network.receivers]

        def senders_by_rank(here: np.ndarray, there: np.ndarray) -> dict[int, np.ndarray]:
            crossing = (here == ranks.rank) & (there != ranks.rank)
            return {int(rank): np.unique(network.senders[crossing & (there == rank)]) for rank in set(there[crossing])}

        self._ranks = ranks
        self._outgoing, self._incoming = senders_by_rank(source, destination), senders_by_rank(destination, source)
        shared = [name for name in rule.names if name in self.shared]
        self._heard = {name: np.zeros((n_seeds, network.n_agents, *self.values[name].shape[2:])) for name in shared}

    def exchange(self) -> Mapping[str, np.ndarray]:
        for name, heard in self._heard.items():
            heard[:, self.agents] = self.values[name]
            outbox = {rank: heard.take(agents, axis=1) for rank, agents in self._outgoing.items()}
            inbox = {rank: heard.take(agents, axis=1) for rank, agents in self._incoming.items()}
            requests = [self._ranks.Irecv(buffer, rank) for rank, buffer in inbox.items()]
            requests += [self._ranks.Isend(buffer, rank) for rank, buffer in outbox.items()]
            for request in requests:
                request.Wait()
            for rank, agents in self._incoming.items():
                heard[:, agents] = inbox[rank]
        return self._heard


def lead(job: Any, progress: Progress) -> Iterator[Snapshot]:
    """Run a job on all ranks, and put their checkpoints together once the learning is over."""
    world().bcast(cloudpickle.dumps(job))
    for parts in zip(*filter(None, _take_part(job, progress)), strict=True):
        variables = {name: np.hstack([part.variables[name] for part in parts]) for name in parts[0].variables}
        yield parts[0]._replace(estimate=np.hstack([part.estimate for part in parts]), variables=variables)


def led_by_rank_zero(work: Callable[[], Any]) -> Any:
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


def on_every_rank(work: Callable[[], Any]) -> Any:
    """As `led_by_rank_zero`, but every rank gets the result, or the error."""

    def outcome() -> tuple[Any, Exception | None]:
        try:
            return work(), None
        except Exception as error:
            return None, error

    result, error = world().bcast(led_by_rank_zero(outcome))
    if error:
        raise error
    return result


def _take_part(job: Any, progress: Progress) -> list[list[Snapshot]]:
    with _all_or_none(), np.errstate(all="ignore"):
        rule, snapshots = Rule(job.learner, job.task.briefing), []
        ranks = world().Split(world().rank < rule.network.n_agents)  # ranks beyond the agents sit out
        if world().rank < rule.network.n_agents:
            stepper, sampler = RankStepper(rule, len(job.seeds), ranks), job.task.sampler(job.seeds)
            snapshots = list(step_rule(stepper, sampler, job.seeds, job.checkpoints, job.record, progress))
        ranks.Free()
        return world().gather(snapshots)


@contextmanager
def _all_or_none() -> Iterator[None]:
    """The other ranks would wait for ever on one that failed, so end them all."""
    try:
        yield
    except BaseException as error:
        print(f"error: rank {world().rank}: {located(error)}", file=sys.__stderr__, flush=True)
        world().Abort(1)
