from dataclasses import replace

import numpy as np
import piqp
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import LinearConstraint, lsq_linear, minimize

import ilc_env
from ilc_env import Briefing, Fleet, Plant, plants
from learners import LearnerWarning
from learners.ilc import IndependentKalman, JointKalman, NormOptimalILC


def closed_loop(fleet, learner, trials):
    """The root mean square of the true error in each trial, the last inputs, and the team."""
    env = ilc_env.parallel_env(fleet, max_cycles=trials, dtype=np.float64)
    team, errors = learner.start(env.briefing), []
    env.reset(seed=0)
    while env.agents:
        inputs = team.next_inputs()
        team.record(inputs, list(env.step(dict(zip(env.agents, inputs, strict=True)))[0].values()))
        errors.append(np.sqrt(np.mean(env.deviations**2)))
    return np.array(errors), inputs, team


def test_norm_optimal_ilc_reproduces_the_servo_of_iterative_learning_control_2_jl():
    loads = plants.servo_fleet(n_agents=2, spread=0.5, noise=0)
    heavy = replace(loads, n_agents=1, real_plants=loads.real_plants[1:])
    norms = closed_loop(heavy, NormOptimalILC(input_penalty=1e-5, change_penalty=1e-4), 5)[0] * np.sqrt(472)
    assert_allclose(norms[:4], [2.633374, 0.920083, 0.698158, 0.610696], rtol=0, atol=5e-7)
    assert_allclose(norms[4], 0.5615131021548, rtol=0, atol=1e-8)


@pytest.mark.parametrize("matrix", [None, np.tril(np.random.default_rng(0).standard_normal((12, 12)))])
@pytest.mark.parametrize(("limits", "rate"), [(None, None), ((-0.3, [0.2, 0.5]), None), ((0.1, None), [0.1, 0.3])])
def test_the_input_is_the_optimum_that_another_solver_finds(matrix, limits, rate):
    disturbance, last = np.random.default_rng(1).standard_normal((2, 12))
    fleet = Fleet(1, [1, 1], horizon=6, plant=None if matrix is None else Plant(matrix, 2, 2))
    settings = {"input_penalty": 0.1, "change_penalty": 0.2, "output_weights": [1, 3]}
    learner = NormOptimalILC(input_limits=limits, rate_limit=rate, **settings)
    found = learner.start(fleet.briefing, state={"estimate": disturbance, "inputs": last}).next_inputs()[0]

    def cost(u):
        error = (u if matrix is None else matrix @ u) + disturbance
        return np.tile([1, 3], 6) @ error**2 + 0.1 * u @ u + 0.2 * np.sum((u - last) ** 2)

    bounds, constraints = None, []
    if limits:
        bounds = [(limits[0], high) for high in np.resize(np.array(limits[1], object), 12)]
        assert all(low <= u <= (high or np.inf) for u, (low, high) in zip(found, bounds, strict=True))
    if rate:
        rest, steps = np.r_[0.1, 0.1, np.zeros(10)], np.eye(12) - np.eye(12, k=-2)
        constraints = LinearConstraint(steps, rest - np.tile(rate, 6), rest + np.tile(rate, 6))
        assert np.all(np.abs(steps @ found - rest) <= np.tile(rate, 6) + 1e-15)
    best = minimize(cost, np.full(12, 0.1), method="SLSQP", bounds=bounds, constraints=constraints, tol=1e-13)
    assert_allclose(found, best.x, atol=1e-5)


@pytest.mark.parametrize(
    "plant",
    [
        plants.precision_stage(0.3, horizon=150),
        Plant.from_system(([-1, 3], [1, 3, 2]), 150, dt=0.1),
        Plant.from_system(([1], [1, 1]), 150, dt=0.1, delay=5),
    ],
)
def test_the_default_input_stays_bounded_where_the_plant_has_no_inverse(plant):
    fleet = Fleet(3, 1.0, measurement_variance=1e-4, plant=plant, disturbance_correlation=0.999)
    errors, inputs, team = closed_loop(fleet, JointKalman(), 10)
    # No gain s/(s² + p) exceeds 1/(2√p). Here a p below 1e-4 of the largest s² would not clearly pay.
    assert np.linalg.norm(inputs) <= 50 * np.linalg.norm(team.estimate) / np.linalg.norm(plant.matrix, 2)
    assert np.linalg.cond(plant.matrix) > 1e12
    assert errors[-1] < errors[0] / 2


def test_a_state_space_needs_a_penalty_only_on_an_input_without_feedthrough():
    briefing = Fleet(plant=Plant.from_system(([[0.5]], [[1, 1]], [[1], [2]], [[1, 0], [0, 0]]), 5)).briefing
    NormOptimalILC(input_penalty=[0, 0.1]).start(briefing)
    with pytest.raises(ValueError, match="input_penalty is too small"):
        NormOptimalILC(input_penalty=[0.1, 0]).start(briefing)


def test_limits_hold_on_the_servo():
    learner = JointKalman(input_limits=(-5, 5), rate_limit=1)
    errors, inputs, _ = closed_loop(plants.servo_fleet(2, horizon=200), learner, 3)
    assert_allclose([np.abs(inputs).max(), np.abs(np.diff(inputs, prepend=0)).max()], [5, 1], rtol=1e-14)
    assert errors[-1] < 0.6 * errors[0]


@pytest.mark.parametrize("learner", [NormOptimalILC(), IndependentKalman(), JointKalman()])
def test_servos_with_unequal_loads_learn_and_none_is_flagged(learner):
    errors, _, team = closed_loop(plants.servo_fleet(5, noise=1e-3, horizon=200), learner, 15)
    assert errors[-1] < errors[0] / 10
    assert not getattr(team, "notes", [])


def test_the_default_keeps_listening_on_a_nonlinear_machine():
    def machine(inputs):
        return 0.4 * inputs + 0.1 * np.tanh(inputs) + np.sin(np.arange(50))

    fleet = Fleet(4, 0.01, measurement_variance=1e-8, horizon=50, real_plants=[machine] * 4)
    listening, exact = (closed_loop(fleet, JointKalman(robust=robust), 20)[0][-1] for robust in (None, False))
    assert listening < 1e-3 < 0.05 < exact


@pytest.mark.parametrize("delay", [0, 4, 60])
def test_the_sparse_program_finds_the_bounded_least_squares_solution(delay):
    plant = Plant.from_system(([-1, 30], [1, 4, 30]), 200, 0.05, delay=delay)
    disturbance = np.sin(np.arange(200) / 9) * np.linspace(0, 2, 200)
    team = NormOptimalILC(input_penalty=1e-3, input_limits=(-1, 0.7)).start(Fleet(1, plant=plant).briefing)
    team.record(None, [disturbance])
    stacked = np.vstack([plant.matrix, 1e-3**0.5 * np.eye(200)])
    best = lsq_linear(stacked, -np.r_[disturbance, np.zeros(200)], (-1, 0.7), "bvls")
    found = team.next_inputs()[0]
    assert np.sum((stacked @ found + np.r_[disturbance, np.zeros(200)]) ** 2) / 2 == pytest.approx(best.cost, rel=1e-7)
    assert -1 == found.min() < found.max() == 0.7
    assert np.mean(((found < -1 + 1e-5) | (found > 0.7 - 1e-5)) == (best.active_mask != 0)) > 0.98


def test_a_huge_limit_is_as_good_as_none(capfd):
    plant, found = Plant.from_system(([1], [0.1, 1]), 300, 0.01), []
    for high, rate in ((None, None), (1e12, 1e12)):
        team = NormOptimalILC(input_limits=(-0.45, high), rate_limit=rate).start(Fleet(1, plant=plant).briefing)
        team.record(None, [np.sin(np.pi * np.arange(300) / 300) ** 2])
        found.append(team.next_inputs())
    assert_allclose(*found, atol=1e-4)
    assert found[1].min() == -0.45
    assert capfd.readouterr() == ("", "")


def oven_team(learner, n_agents):
    """Ovens that are held at 40%, and run up to 2 degrees hot in the middle of a trial."""
    plant = Plant.from_system(([3], [54000, 960, 1]), 120, 15.0, delay=2)
    error = 2 * np.sin(np.pi * np.arange(120) / 120) ** 2
    briefing = Briefing(n_agents=n_agents, plant=plant, disturbance_variance=1.5, noise_variance=0.05**2)
    return learner.start(briefing), plant, error + np.random.default_rng(0).normal(0, 0.05, (n_agents, 120))


@pytest.mark.parametrize("kind", [JointKalman, NormOptimalILC])
@pytest.mark.parametrize("rate", [None, 1])
def test_an_oven_at_40_percent_is_never_switched_off(kind, rate):
    team, plant, outputs = oven_team(kind(input_limits=(0, 100), rate_limit=rate), 3)
    outputs[:, 100:] = outputs[2] = np.nan  # the log ends early, and one oven has yet to run
    team.record(np.full((3, 120), 40.0), outputs)
    heat = team.next_inputs()
    assert heat.min() > 20
    assert np.all(np.abs(heat[:, 0] - 40) <= (rate or 20))
    assert np.nanstd(outputs + plant(heat - 40)) < 0.2
    team.new_task()
    assert_allclose(team.next_inputs(), 40)


def test_limits_out_of_a_machines_reach_are_refused_before_anything_changes():
    team, _, outputs = oven_team(JointKalman(input_limits=(0, 30), rate_limit=1), 2)
    before = team.state
    with pytest.raises(ValueError, match="no input can meet the limits: agent_1 runs at 40"):
        team.record(np.full((2, 120), [[30.5], [40.0]]), outputs)
    np.testing.assert_equal(team.state, before)


def test_too_many_states_under_limits_are_refused_at_the_start():
    JointKalman(rate_limit=1).start(Briefing(n_agents=1, plant=Plant.from_system(([1], [1, 1]), 50_000, 0.1, delay=40)))
    briefing = Briefing(n_agents=1, plant=Plant.from_system(([1], [1, 1]), 50_000, 0.1, ([0.5], [1]), delay=40))
    JointKalman().start(briefing)
    with pytest.raises(ValueError, match="must be at most 50,000,000"):
        JointKalman(rate_limit=1).start(briefing)


def test_a_failure_of_the_solver_costs_only_that_machines_step(monkeypatch):
    class FailsOnce(piqp.SparseSolver):
        def solve(self):
            monkeypatch.undo()
            return piqp.PIQP_MAX_ITER_REACHED

    teams = [oven_team(NormOptimalILC(rate_limit=0.1), 2) for _ in range(2)]
    for team, _, outputs in teams:
        team.record(None, outputs)
    expected = teams[0][0].next_inputs()
    monkeypatch.setattr(piqp, "SparseSolver", FailsOnce)
    with pytest.warns(LearnerWarning, match="agent_0 repeats its input"):
        assert_allclose(teams[1][0].next_inputs(), [np.zeros(120), expected[1]])
    assert expected[1].any()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"similarity": 1.5}, r"similarity must be finite and lie in \[0, 1\]"),
        ({"similarity": "auto"}, "similarity must be 'learn'"),
        ({"similarity": [0.1, 0.2]}, "similarity has 2 values"),
        ({"input_limits": 1}, "input_limits must be a pair"),
        ({"input_limits": (1, -1)}, r"input_limits must be \(lowest, highest\)"),
        ({"rate_limit": -1}, "rate_limit must be"),
        ({"input_penalty": 0}, "input_penalty is too small"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        JointKalman(**settings).start(Fleet(plant=Plant(np.tri(3, k=-1))).briefing)
