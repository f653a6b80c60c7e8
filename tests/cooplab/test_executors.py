"""Executors that lose jobs. Real clusters are in test_clusters.py."""

import threading
from concurrent.futures import BrokenExecutor, Executor, Future

import cloudpickle
import pytest
import xarray as xr

import cooplab
import learners
from mamdp_env import problems

PROBLEM = problems.boyan_chain([[0, 1], [1, 0]])
TEAM = {"before": learners.ConsensusLSTD(), "fatal": learners.IndependentTD(), "after": learners.CentralizedLSTD()}


class Fragile(Executor):
    """IndependentTD kills the worker, which loses the next job too; or, if `breaks`, refuses all further jobs."""

    def __init__(self, breaks=False):
        self.breaks, self.deaths, self.collateral = breaks, 0, False

    def submit(self, function, job, *others):
        if self.breaks and self.deaths:
            raise BrokenExecutor("the pool is not usable any more")
        future, fatal = Future(), isinstance(cloudpickle.loads(job).learner, learners.IndependentTD)
        if fatal or self.collateral:
            self.deaths += fatal
            self.collateral = fatal and self.deaths == 1
            future.set_exception(RuntimeError("the worker died"))
        else:
            future.set_result(function(job, *others))
        return future


def test_a_job_that_keeps_killing_workers_fails_its_learner_alone():
    with pytest.raises(cooplab.LearnerFailed, match=r"^fatal failed: .*the worker died$") as caught:
        cooplab.run(PROBLEM, TEAM, 100, 2, executor=Fragile())
    others = {name: TEAM[name] for name in ("before", "after")}
    xr.testing.assert_identical(caught.value.results, cooplab.run(PROBLEM, others, 100, 2))


def test_a_pool_that_breaks_for_good_keeps_what_was_finished():
    with pytest.raises(cooplab.LearnerFailed, match=r"after failed: .*not usable") as caught:
        cooplab.run(PROBLEM, TEAM, 100, 2, executor=Fragile(breaks=True))
    assert caught.value.results["learner"].values.tolist() == ["before"]


def test_a_learner_that_cannot_be_sent_fails_alone():
    class Locked:
        lock = threading.Lock()
        start = learners.ConsensusTD().start

    with pytest.raises(cooplab.LearnerFailed, match=r"Locked failed: .*pickle") as caught:
        cooplab.run(PROBLEM, [Locked(), learners.ConsensusLSTD()], 100, 1, executor=Fragile())
    assert caught.value.results["learner"].values.tolist() == ["ConsensusLSTD"]
