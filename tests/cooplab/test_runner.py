import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import networkx as nx
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import cooplab
import ilc_env
import learners
from cooplab.running.plan import Plan
from learners import DistributedTDv1, DistributedTDv2, LearnerWarning, RobbinsMonro
from learners.rules.compiler import kernel
from mamdp_env import Network, Problem, oracle, problems

GRAPH = nx.lollipop_graph(3, 2)
GARNET = problems.garnet(12, 3, GRAPH)
FAULTY = Network(GRAPH, link_failure=0.2, message_loss=0.1, period=2)

pytestmark = pytest.mark.filterwarnings("ignore::learners.LearnerWarning")


def every_rule(example):
    more = example("more_rules")
    return [
        DistributedTDv1(coupling=lambda step: 1 / (1 + step / 50)),
        DistributedTDv2(bound=[0.1, 1, 1, 2, 1]),
        *(
            getattr(learners, f"{name}TD")()
            for name in ("Centralized", "Independent", "Consensus", "Tracking", "PushSum")
        ),
        *(learners.CentralizedLSTD(), learners.ConsensusLSTD()),
        *(
            more.ExactDiffusion(),
            more.AdamTD(),
            more.GTD2(),
            learners.Averaged(DistributedTDv1(coupling=RobbinsMonro(1))),
        ),
    ]


@pytest.mark.parametrize(
    ("problem", "sampling", "some"),
    [
        (problems.boyan_chain(FAULTY), "markov", slice(None)),
        (problems.boyan_chain(GRAPH), "iid", slice(None)),
        (problems.server_farm(nx.cycle_graph(5)), "markov", slice(3)),
        (problems.garnet(40, 37, FAULTY), "iid", slice(1, 9, 7)),
    ],
    ids=["episodes under faults", "independent samples", "actions", "wide features"],
)
def test_the_three_engines_agree(example, problem, sampling, some):
    team = every_rule(example)[some]
    runs = [
        cooplab.run(problem, team, 30, [7], sampling=sampling, engine=name) for name in ("numpy", "compiled", "env")
    ]
    for other in runs[1:]:
        for name in ("estimate", "value_error", "floats_sent"):
            assert_allclose(other[name], runs[0][name], rtol=1e-9, atol=1e-9)
    assert (runs[1]["engine"] == "compiled").all()


@pytest.mark.parametrize("graph", [nx.cycle_graph(1000), nx.wheel_graph(1000)], ids=["regular", "with a hub"])
def test_compiled_code_agrees_with_numpy_on_a_thousand_agents(graph):
    problem = problems.garnet(40, 18, graph)
    assert_allclose(
        *(cooplab.run(problem, DistributedTDv2(), 9, 1, engine=name)["estimate"] for name in ("compiled", "numpy")),
        atol=1e-12,
    )


def test_a_seed_gives_the_same_numbers_whatever_else_is_in_the_run():
    problem, v2 = problems.boyan_chain(FAULTY), {"v2": DistributedTDv2()}
    settings = {"steps": 3000, "sampling": "markov", "engine": "compiled"}
    alone = cooplab.run(problem, v2, seeds=[5], threads=1, **settings)
    with ThreadPoolExecutor(2) as executor:
        for how in ({"threads": 2}, {"executor": executor}):
            crowd = cooplab.run(problem, {"other": DistributedTDv1()} | v2, seeds=20, **settings, **how)
            xr.testing.assert_equal(crowd.sel(learner=["v2"], seed=[5]).drop_vars("kind"), alone.drop_vars("kind"))


def test_the_errors_are_as_defined():
    results = cooplab.run(GARNET, DistributedTDv2(), steps=100, seeds=1, record=("theta", "estimate"))
    last = results.isel(learner=0, seed=0, step=-1)
    w, d = last["estimate"].values, oracle.stationary_distribution(GARNET)
    miss = w - oracle.fixed_point(GARNET)
    assert last["value_error"] == pytest.approx(np.mean((miss @ GARNET.features.T) ** 2 @ d))
    assert last["parameter_error"] == pytest.approx(np.sum(miss**2) / 5)
    assert last["consensus_error"] == pytest.approx(w.var(axis=0).sum())
    assert last["mspbe"] == pytest.approx(oracle.mspbe(GARNET, w).mean())
    assert last["floats_sent"] == 100 * 9 * 2  # steps, numbers in a message, mean degree
    assert_array_equal(last["trajectory"], w)
    assert results["theta"].dims == ("learner", "seed", "step", "agent", "feature")
    assert {0, 1, 10, 100} <= set(results["step"].values)


@pytest.mark.parametrize(
    "problem",
    [
        Problem.from_chain([[0, 1], [1, 0]], [[1, 2], [3, 0]], np.eye(2), 0.5, nx.path_graph(2)),
        Problem.from_chain([[1, 0], [1, 0]], [[1, 2], [3, 0]], np.eye(2), 0.5, nx.path_graph(2)),
        Problem.from_chain([[0.5, 0.5]] * 2, [[1, 2], [3, 0]], [[1, 1, 0], [0, 0, 0.5]], 0.5, nx.path_graph(2)),
        Problem.from_chain([[0.5, 0.5]] * 2, [[1, 2]], np.eye(2), 0.5, nx.empty_graph(1)),
    ],
    ids=["periodic", "unvisited", "dependent features", "a team of one"],
)
def test_awkward_problems_are_ordinary_input(problem):
    team = [DistributedTDv1(), DistributedTDv2(), learners.ConsensusLSTD()]
    error = cooplab.run(problem, team, 20_000, seeds=1, sampling="markov")["value_error"]
    assert (error.isel(step=-1) < 0.02 * error.isel(step=0)).all()


def test_a_sweep_equals_its_separate_runs_and_compiles_once():
    team, sweep = {"v1": DistributedTDv1(), "td": learners.CentralizedTD()}, {"learners.v1.coupling": [0.5, 1, 2]}
    sweep |= {"problem.network.link_failure": [0.1, 0.3], "problem.n_states": [7, 9], "learners.*.step_size": [0.05]}
    kernel.compile_kernel.cache_clear()
    results = cooplab.run(GARNET, team, 20, seeds=2, sweep=sweep, engine="compiled")
    assert kernel.compile_kernel.cache_info().misses == len(team)
    problem = problems.garnet(9, 3, Network(GRAPH, link_failure=0.3))
    single = cooplab.run(problem, DistributedTDv1(coupling=2, step_size=0.05), 20, seeds=2, engine="compiled")
    chosen = results.sel({key: values[-1] for key, values in sweep.items()})
    assert_array_equal(chosen["value_error"][0], single["value_error"][0])


def test_a_diverged_run_says_so():
    problem = GARNET.replace(network=nx.star_graph(19))
    with pytest.warns(LearnerWarning, match="diverged in 4 of 4 seeds"):
        results = cooplab.run(problem, DistributedTDv2(step_size=0.5), 2000, seeds=4)
    assert results["diverged"].all()
    assert np.isposinf(results["value_error"].mean("seed")[0, -1])


@pytest.mark.parametrize(
    ("problem", "learner"),
    [
        (GARNET.replace(network=nx.cycle_graph(400)), DistributedTDv2()),
        (GARNET.replace(network=nx.complete_graph(60)), DistributedTDv1()),
        (GARNET, learners.CentralizedTD(step_size=1e-5)),
    ],
)
def test_a_run_that_was_too_short_says_so(problem, learner):
    with pytest.warns(LearnerWarning, match="too short.*time constants"):
        cooplab.run(problem, learner, 300, seeds=1)


def test_a_box_that_cuts_off_the_equilibrium_is_reported_with_one_that_does_not():
    small = cooplab.run(GARNET, DistributedTDv1(bound=0.2), 20_000, seeds=1)
    bound = float(re.search(r"box cuts off the equilibrium.*bound=([\d.]+)", small["notes"].item())[1])
    results = cooplab.run(GARNET, [DistributedTDv1(bound=bound), DistributedTDv1()], 20_000, seeds=1)
    assert not results["notes"].values.any()
    boxed, free = results["value_error"][:, 0, -1]
    assert boxed < 1.5 * free < small["value_error"][0, 0, -1] / 10


def test_a_learner_that_raises_is_named_with_its_line_and_the_others_are_kept():
    @dataclass(frozen=True, kw_only=True)
    class Broken(learners.TDLearner):
        def update(self, own, peers, sample, alpha):
            return {}["missing"]

    with pytest.raises(cooplab.LearnerFailed, match=r"Broken failed: .*test_runner.py, line \d+: KeyError") as caught:
        cooplab.run(GARNET, [Broken(), DistributedTDv1()], 10)
    assert caught.value.results["learner"].values.tolist() == ["DistributedTDv1"]


def test_a_fleets_simulated_errors_match_the_closed_form_within_four_standard_errors():
    fleet = ilc_env.Fleet(horizon=50)
    results = cooplab.run(fleet, learners.JointKalman(similarity=0.75), 10, seeds=16, theory=True).isel(learner=0)
    assert_allclose(results["predicted_error"].sel(step=[1, 10]), [0.07988758, 0.04096327], atol=1e-8)
    error = results["disturbance_error"]
    assert (abs(error.mean("seed") - results["predicted_error"]) < 4 * error.std("seed") / 16**0.5).all()
    assert_allclose(results["tracking_error"], error, rtol=0.01)  # the input cancels the estimate


def test_a_fleet_that_runs_away_is_a_diverged_seed():
    fleet = ilc_env.Fleet(n_agents=1, real_plants=[lambda inputs: -1000 * inputs])
    results = cooplab.run(fleet, learners.NormOptimalILC(), 1000, seeds=2)
    assert results["diverged"].all()
    assert results["tracking_error"].isel(step=-1).min() > 1e50


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"engine": "numba"}, "engine 'numba' is unknown; did you mean 'numpy'"),
        ({"sampling": "Markov"}, "did you mean 'markov'"),
        ({"steps": 0}, "steps: expected a whole number"),
        ({"seeds": [1, 1]}, "seeds"),
        ({"record": ["theat"]}, "did you mean 'theta'"),
        ({"sweep": {"learners.DistributedTDv1.copling": [1]}}, "did you mean 'coupling'"),
        ({"sweep": {"learners.v1.coupling": [1]}}, "sweep: the key"),
        ({"sweep": {"learners.*.bound": [1], "learners.DistributedTDv1.bound": [2]}}, "also swept"),
        ({"sweep": {"learners.*.step_size.start": [1]}}, "give it one first"),
        ({"sweep": {"learners.*.coupling": [-1]}}, "coupling: expected a positive"),
        ({"seeds": 10**5, "steps": 10**9, "record": ["theta"]}, "results: .* past the limit"),
        ({"learners": learners.JointKalman()}, "runs on a Fleet"),
        ({"learners": DistributedTDv1}, "pass an instance"),
        ({"problem": GARNET.replace(network=nx.empty_graph(5))}, "disconnected"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        cooplab.run(**{"problem": GARNET, "learners": DistributedTDv1()} | settings)


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ({"learners.*.step_size": range(1, 10**12)}, "more than 100,000 points"),
        ({"problem.seed": range(50_000)}, "results: .* past the limit"),
    ],
)
def test_an_oversized_sweep_is_refused_before_its_problems_are_built(sweep, message):
    built = []

    def build(name, description):
        built.append(name)
        return description

    with pytest.raises(ValueError, match=message):
        Plan(1000, 100, sweep=sweep).run(GARNET, {"v1": DistributedTDv1()}, build=build)
    assert built.count(None) <= 1


def test_a_sweep_over_too_many_large_problems_is_refused():
    large = problems.garnet(2000, 100, GRAPH)
    with pytest.raises(ValueError, match=r"5,000 problems would take about \d+ GB"):
        cooplab.run(large, learners.IndependentTD(), 1, 1, sweep={"problem.seed": range(5000)})


def test_swept_graphs_take_swept_faults():
    sweep = {"problem.network": [nx.path_graph(3)], "problem.network.period": [2]}
    swept = cooplab.run(GARNET, learners.ConsensusTD(), 10, 1, sweep=sweep)
    alone = cooplab.run(GARNET.replace(network=Network(nx.path_graph(3), period=2)), learners.ConsensusTD(), 10, 1)
    np.testing.assert_array_equal(swept["estimate"].squeeze(), alone["estimate"].squeeze())


def test_a_sweep_over_periods_shows_each_ones_last_finished_round():
    problem, learner = GARNET.replace(network=nx.complete_graph(5)), learners.ConsensusTD(step_size=0.05)
    sweep = {"problem.network.period": [7, 11]}
    results = cooplab.run(problem, learner, 154, 1, sweep=sweep, theory=True, record=["theta"])
    assert results.sizes["step"] > 20
    for period, step, end in [(7, 100, 98), (11, 100, 99), (11, 13, 11), (7, 154, 154)]:
        rounds = problem.replace(network=Network(nx.complete_graph(5), period=period))
        alone = cooplab.run(rounds, learner, end, 1, theory=True, record=["theta"]).sel(step=end)
        swept = results.sel({"problem.network.period": period, "step": step})
        for name in ("value_error", "predicted_error", "bits_sent", "theta"):
            np.testing.assert_allclose(swept[name], alone[name])
    assert not any("into a round" in note for note in results["notes"].values.ravel())
    cut_short = cooplab.run(problem, learner, 603, 1, sweep={"problem.network.period": [4]})
    assert cut_short["step"][-1] == 603 and "stops 3 of 4 steps into a round" in cut_short["notes"].item()


def test_the_standard_loop_holds_a_round_as_the_other_engines_do():
    sweep = {"problem.network.period": [3, 7]}
    runs = [cooplab.run(GARNET, learners.ConsensusTD(), 21, 1, sweep=sweep, engine=name) for name in ("numpy", "env")]
    np.testing.assert_allclose(runs[1]["value_error"], runs[0]["value_error"])
    held = runs[1]["value_error"].sel({"problem.network.period": 7, "step": slice(7, 13)})
    assert held.size > 2 and np.ptp(held.values) == 0


def test_a_subclass_gets_its_parents_diagnosis_and_curve_unless_it_has_another_update():
    class Heir(DistributedTDv1):
        pass

    class Rebel(DistributedTDv1):
        def update(self, own, peers, sample, alpha):
            return super().update(own, peers, sample, 2 * alpha)

    problem = Problem.from_chain(np.full((2, 2), 0.5), [[1, 2], [3, 4]], np.eye(2), 0.9, nx.path_graph(2))
    parent, heir = cooplab.run(problem, [DistributedTDv1(bound=4), Heir(bound=4)], 500, 1)["notes"].values
    assert "box" in parent and heir == parent
    parent, heir, rebel = cooplab.run(problem, [DistributedTDv1(), Heir(), Rebel()], 10, 1, theory=True)["ode_error"]
    assert_array_equal(heir, parent)
    assert parent.notnull().all() and rebel.isnull().all()


def test_theory_with_a_drift_for_each_channel():
    learner = learners.JointKalman(similarity=0.5, drift_variance=np.array([0.01, 0.02]))
    results = cooplab.run(ilc_env.Fleet(disturbance_variance=[0.1, 0.2]), learner, 5, 2, theory=True)
    assert results["disturbance_error"].notnull().all()
    assert "predicted_error" not in results  # the closed form is for a filter without drift
    assert results.attrs["unit"] == "trial"


def test_one_trajectory_is_not_scored_against_a_class_that_it_cannot_reach():
    chain, rewards = np.kron(np.eye(2), np.full((2, 2), 0.5)), [[0, 0, 1, 1]]
    problem = Problem.from_chain(chain, rewards, np.ones((4, 1)), 0.9, [[0]])
    learner = learners.CentralizedLSTD()
    with pytest.raises(ValueError, match="start"):
        cooplab.run(problem, learner, 1000, 2, sampling="markov")
    assert cooplab.run(problem, learner, 10, 1, sampling="iid")["target"].item() == pytest.approx(5)
    assert cooplab.run(problem.replace(start=2), learner, 10, 1, sampling="markov")["target"].item() == pytest.approx(
        10
    )


def test_tiny_features_keep_their_diagnosis_and_their_curve():
    problem = Problem.from_chain([[1]], [[1], [2]], [[0.01]], 0.9, nx.path_graph(2))  # no noise, and θ* = 1500
    results = cooplab.run(problem, [DistributedTDv1(), DistributedTDv1(bound=1000)], 1000, 1, theory=True)
    assert_allclose(np.log(results["ode_error"][0]), np.log(results["value_error"][0, 0]), atol=0.05)
    assert "Use bound=1.58e+03" in results["notes"][1].item()
