"""Runs learners on a problem and scores them."""

import warnings
from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Literal

import xarray as xr
from pettingzoo import ParallelEnv

from cooplab.arguments import Learners, named
from cooplab.engines import mpi
from cooplab.reporting import compare
from cooplab.running.grid import Sweep
from cooplab.running.plan import Plan
from cooplab.tasks import Task
from ilc_env import Fleet
from learners import LearnerWarning
from mamdp_env import Briefing, LocalProblem, Problem


def run(
    problem: Problem | LocalProblem | Fleet | ParallelEnv | Task,
    learners: Learners,
    steps: int = 10_000,
    seeds: int | Sequence[int] = 8,
    *,
    sampling: str = "iid",
    engine: str = "auto",
    threads: int | None = None,
    record: Sequence[str] = (),
    sweep: Sweep | None = None,
    theory: bool | Literal["auto"] = False,
    briefing: Briefing | None = None,
    executor: Executor | None = None,
) -> xr.Dataset:
    """Run each learner on the same samples, and score it against the exact answer.

    Parameters
    ----------
    problem : Problem, Fleet, ParallelEnv or Task
        Another project's PettingZoo environment needs a `briefing`.
    learners : learner, list or dict
        A dict gives their names; otherwise they are named by their classes.
    steps : int
        The number of updates, which for a fleet are trials.
    seeds : int or sequence of int
        A count, or the seeds themselves.
    sampling : {"iid", "markov"}
        Independent samples from the weights `d`, or samples along a trajectory. Control learners always play episodes.
    engine : {"auto", "compiled", "numpy", "env", "mpi"}
        "auto" takes the fastest that can run each learner.
    threads : int, optional
        For compiled rules; by default one for each core.
    record : sequence of str
        Variables to keep at every checkpoint. "estimate" keeps the estimates, as `trajectory`.
    sweep : dict, optional
        Lists of values, by keys such as "learners.mine.gain", "learners.*.step_size" or
        "problem.network.link_failure". Each key becomes a dimension of the results.
    theory : bool or "auto"
        Whether to add the exact curves, `predicted_error` and `ode_error`. Where there is no prediction, True
        says why in a note, and "auto" says nothing.
    briefing : Briefing, optional
        From `Briefing.for_env`, for another project's environment.
    executor : concurrent.futures.Executor, optional
        Runs the jobs in place of the threads.

    Returns
    -------
    xarray.Dataset
        Each metric over `(learner, *swept keys, seed, step)`, with the final estimates, the traffic and the notes.

    Raises
    ------
    LearnerFailed
        If a learner raises an error. The others still run, and it carries their results.

    Warns
    -----
    LearnerWarning
        For each result that needs a second look. The same text is in the results' `notes`.

    Examples
    --------
    >>> import cooplab, learners, mamdp_env
    >>> problem = mamdp_env.problems.boyan_chain([[0, 1], [1, 0]])
    >>> results = cooplab.run(problem, learners.ConsensusLSTD(), steps=1000, seeds=4)
    >>> results["value_error"].dims
    ('learner', 'seed', 'step')
    """
    plan = Plan(steps, seeds, sampling, engine, record, sweep or {}, theory)

    def work() -> xr.Dataset:
        return plan.run(problem, named(learners), briefing=briefing, threads=threads, executor=executor)

    results = mpi.on_every_rank(work) if engine == "mpi" else work()
    for note in compare.notes(results):
        warnings.warn(note, LearnerWarning, stacklevel=2)
    return results
