"""Runs jobs, on threads or on any executor, and yields each outcome as soon as it is there."""

import logging
import threading
import uuid
from collections.abc import Callable, Container, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, as_completed

import cloudpickle

from cooplab.engines.stepping import Progress
from cooplab.running.cases import Case
from cooplab.running.jobs import Job, JobFailure
from cooplab.tasks import Result

PATIENCE = 10  # seconds between two looks at a Dask cluster's workers
NO_WORKER = "The Dask cluster has no worker, so this run is waiting for one. Start one, or press Ctrl-C to stop."

ProgressCallback = Callable[[int, int], None]  # (steps done, steps in all)
Work = Sequence[tuple[Case, Job]]
Attempts = Generator[tuple[Case, Result | JobFailure], None, None]


def counter(work: Work, callback: ProgressCallback | None) -> Progress:
    """Return a function by which any thread counts the steps that it has done."""
    total = sum(job.size for _, job in work)
    done = 0
    lock = threading.Lock()

    def count(steps: int) -> None:
        nonlocal done
        if callback:
            with lock:
                done += steps
                callback(done, total)

    return count


def on_threads(work: Work, failed: Container[str], count: Progress, threads: int) -> Attempts:
    """Run compiled jobs on a pool, and the others here, since the interpreter's lock leaves them nothing to gain.

    The jobs of a learner whose name has entered `failed` are skipped. Closing the iterator stops the threads.
    """
    stopping = threading.Event()

    def progress(steps: int) -> None:
        if stopping.is_set():
            raise KeyboardInterrupt
        count(steps)

    def attempt(case: Case, job: Job) -> tuple[Case, Result | JobFailure]:
        return case, JobFailure("an earlier job failed") if case.name in failed else job.attempt(progress)

    pool = ThreadPoolExecutor(threads)
    try:
        running = {pool.submit(attempt, case, job) for case, job in work if job.engine == "compiled"}
        for case, job in work:
            if job.engine != "compiled":
                yield attempt(case, job)
                finished = {future for future in running if future.done()}
                yield from (future.result() for future in finished)
                running -= finished
        yield from (future.result() for future in as_completed(running))
    finally:
        stopping.set()
        pool.shutdown(cancel_futures=True)


def on_executor(work: Work, failed: Container[str], count: Progress, executor: Executor) -> Attempts:
    """Run every job on the executor.

    A job that kills its worker takes others with it, and the executor cannot tell which was to blame. So each job that
    was lost runs once more, alone, and only then counts as its learner's failure.
    """
    running: dict[Future, tuple[Case, Job]] = {}
    lost = []

    def submit(case: Case, job: Job) -> Future:
        pickled = cloudpickle.dumps(job)  # with the user's classes, by value
        future = executor.submit(_attempt_pickled, pickled, uuid.uuid4())
        running[future] = case, job
        return future

    try:
        for case, job in work:
            try:
                submit(case, job)
            except Exception:  # as from a broken pool
                lost.append((case, job))
        for future in _watched(running, executor):
            case, job = running[future]
            if future.cancelled() or future.exception():
                lost.append((case, job))
            else:
                count(job.size)
                yield case, future.result()
        for case, job in lost:
            if case.name not in failed:
                try:
                    [future] = _watched([submit(case, job)], executor)
                    outcome = future.result()
                except Exception as error:
                    outcome = JobFailure(f"the executor lost its job twice: {type(error).__name__}: {error}")
                count(job.size)
                yield case, outcome
    finally:
        for future in running:
            future.cancel()


def _watched(futures: Iterable[Future], executor: Executor) -> Iterator[Future]:
    """Yield the futures as they end, and say so whenever a Dask cluster is left without workers.

    That is no error, since a cluster that scales, or waits in a batch queue, may take hours to get one.
    """
    pending = set(futures)
    workers = getattr(
        getattr(executor, "_client", None), "nthreads", None
    )  # Dask's executor has no public way to its client
    was_idle = False
    while pending:
        try:
            for future in as_completed(pending, PATIENCE):
                pending.remove(future)
                yield future
        except TimeoutError:
            is_idle = workers is not None and not workers()
            if is_idle and not was_idle:
                logging.getLogger(__name__).warning(NO_WORKER)
            was_idle = is_idle


def _attempt_pickled(job: bytes, _call: uuid.UUID) -> Result | JobFailure:
    """Each call has an argument of its own, or Dask would answer a second attempt with the first one's error."""
    return cloudpickle.loads(job).attempt()
