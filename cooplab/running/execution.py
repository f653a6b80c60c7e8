"""Runs the jobs of some cases on threads or on any executor, and keeps each outcome as soon as it is there."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, as_completed

import cloudpickle

from cooplab.running.cases import Case
from cooplab.running.jobs import Job, Outcome, attempt_pickled

Report = Callable[[int, int], None]  # (steps done, steps in all)


def execute(
    jobs: Sequence[tuple[Case, Job]],
    keep: Callable[[Case, Outcome], None],
    threads: int,
    executor: Executor | None,
    report: Report | None,
) -> None:
    """Add each job's outcome to its case, or note the case's failure."""
    total, done = sum(_size(job) for _, job in jobs), 0
    lock, stopping = threading.Lock(), threading.Event()

    def progress(steps: int) -> None:
        nonlocal done
        if stopping.is_set():
            raise KeyboardInterrupt
        if report:
            with lock:
                done += steps
                report(done, total)

    def attempt(case: Case, job: Job) -> Outcome | str:
        return case.failure or job.attempt(progress)

    def finish(case: Case, outcome: Outcome | str) -> None:
        if isinstance(outcome, str):
            case.failure = outcome
        else:
            keep(case, outcome)
            case.outcomes.append(outcome)

    futures: dict[Future, tuple[Case, Job]] = {}
    pool = ThreadPoolExecutor(threads)
    try:
        for case, job in jobs:
            if executor:
                futures[executor.submit(attempt_pickled, cloudpickle.dumps(job))] = case, job
            elif job.engine == "compiled":
                futures[pool.submit(attempt, case, job)] = case, job
        for case, job in jobs if not executor else ():
            if job.engine != "compiled":  # the interpreter's lock leaves these nothing to gain from threads
                finish(case, attempt(case, job))
                for future in [future for future in futures if future.done()]:
                    finish(futures.pop(future)[0], future.result())
        for future in as_completed(futures):
            case, job = futures.pop(future)
            finish(case, future.result())
            progress(_size(job) if executor else 0)
    finally:
        stopping.set()
        for future in futures:
            future.cancel()
        pool.shutdown()


def _size(job: Job) -> int:
    return len(job.seeds) * job.checkpoints[-1]
