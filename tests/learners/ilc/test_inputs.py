from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import LinearConstraint, minimize

import ilc_env
from ilc_env import Fleet, Plant, plants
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
    # No gain s/(s² + p) exceeds 1/(2√p), and p is 1e-4 of the largest s².
    assert np.linalg.norm(inputs) <= 50 * np.linalg.norm(team.estimate) / np.linalg.norm(plant.matrix, 2)
    assert np.linalg.cond(plant.matrix) > 1e12
    assert errors[-1] < errors[0] / 2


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
