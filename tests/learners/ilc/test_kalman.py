"""The filters against dense ones, written out here from the model."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import toeplitz

import ilc_env
from ilc_env import Briefing, Fleet, Plant, oracle
from learners.ilc import IndependentKalman, JointKalman


def dense_posterior(residuals, variance, share, noise, drift=0.0, correlation=0.0, noise_correlation=0.0):
    """Condition one Gaussian on all of `residuals` (trials, agents, time): the next trial's mean and deviation."""
    trials, agents, horizon = residuals.shape
    prior, white = (toeplitz(rho ** np.arange(horizon)) for rho in (correlation, noise_correlation))
    steps = np.minimum.outer(np.arange(trials + 1), np.arange(trials + 1))
    fleet = np.kron(np.ones_like(steps), variance * (share + (1 - share) * np.eye(agents)))
    covariance = np.kron(fleet + drift * np.kron(steps, np.eye(agents)), prior)
    seen, now = np.flatnonzero(~np.isnan(residuals)), np.arange(residuals.size, len(covariance))
    measured = (covariance + noise * np.kron(np.eye((trials + 1) * agents), white))[np.ix_(seen, seen)]
    gain = np.linalg.solve(measured, covariance[np.ix_(seen, now)]).T
    left = np.diag(covariance[np.ix_(now, now)] - gain @ covariance[np.ix_(seen, now)])
    return (gain @ residuals.ravel()[seen]).reshape(agents, -1), np.sqrt(left).reshape(agents, -1)


def simulate(fleet, trials, seed=0):
    """Outputs (trials, agents, lifted) with no input."""
    env = ilc_env.parallel_env(fleet, max_cycles=trials, dtype=np.float64)
    env.reset(seed=seed)
    idle = dict.fromkeys(env.agents, np.zeros(env.briefing.lifted_inputs))
    return np.array([list(env.step(idle)[0].values()) for _ in range(trials)]), env.disturbances


def trained(learner, briefing, outputs):
    team = learner.start(briefing)
    for trial in outputs:
        team.record(None, trial)
    return team


@pytest.mark.filterwarnings("ignore::learners.LearnerWarning")
@pytest.mark.parametrize(("n", "assumed"), list(product((1, 2, 10), (0, 0.3, 0.75, 1))))
def test_the_joint_filter_is_the_papers_19_and_21(n, assumed):
    rng, plant = np.random.default_rng(0), Plant(np.tri(3))
    team = JointKalman(similarity=assumed).start(Fleet(n, 0.1, plant=plant).briefing)
    covariance = 0.1 * (assumed + np.diag([0] + [1 - assumed] * n))
    h, estimate = np.eye(n + 1)[1:], np.zeros((n + 1, 3))
    for _ in range(30):
        inputs, residuals = team.next_inputs(), rng.standard_cauchy((n, 3))  # it must stay exact on outliers too
        team.record(inputs, inputs @ plant.matrix.T + residuals)
        gain = covariance @ h.T @ np.linalg.inv(h @ covariance @ h.T + np.eye(n))
        covariance, estimate = covariance - gain @ h @ covariance, estimate + gain @ (residuals - h @ estimate)
        assert_allclose(team.estimate, estimate[1:], rtol=0, atol=1e-10)
        assert_allclose(team.state["common"], estimate[0], rtol=0, atol=1e-10)
        assert_allclose(team.uncertainty**2, covariance[1, 1], rtol=0, atol=1e-10)


def test_the_independent_filter_shrinks_each_agents_mean():
    outputs = np.random.default_rng(0).standard_cauchy((7, 4, 2))
    team = trained(IndependentKalman(), Fleet(4, 0.1, horizon=2).briefing, outputs)
    assert_allclose(team.estimate, outputs.sum(axis=0) * 0.1 / (1 + 7 * 0.1), rtol=1e-12)


@pytest.mark.parametrize("assumed", [0, 0.25, 0.5, 0.75, 1])
def test_simulated_errors_match_the_closed_form(assumed):
    fleet = Fleet(horizon=2000, process_variance=0.4, measurement_variance=0.6)
    env = ilc_env.parallel_env(fleet, max_cycles=12)
    team = JointKalman(similarity=assumed).start(env.briefing)
    observations, _ = env.reset(seed=0)
    for trial in range(1, 13):
        actions = team.act(observations)
        step = env.step(actions)
        team.observe(observations, actions, step[1], step[0], *step[2:4])
        for errors, expected in [
            (team.estimate - env.disturbances, oracle.variance(fleet, trial, assumed)),
            (env.deviations, oracle.variance(fleet, trial - 1, assumed) + 0.4),  # the input cancels the estimate
        ]:
            squares = np.mean(errors**2, axis=0)
            assert abs(squares.mean() - expected) < 4 * squares.std() / np.sqrt(2000)


@pytest.mark.parametrize("share", [0, 0.6, 1])
@pytest.mark.parametrize("drift", [0, 0.2])
@pytest.mark.parametrize("gaps", [False, True])
def test_without_correlation_any_log_gives_the_dense_posterior(share, drift, gaps):
    rng = np.random.default_rng(1)
    outputs = rng.standard_normal((4, 5, 6, 2))
    outputs[:3, 3] = outputs[:, 4] = outputs[1, 2] = np.nan  # one joins late, one never runs, one skips a trial
    if gaps:
        outputs[1:3, :2][rng.random((2, 2, 6, 2)) < 0.4] = np.nan
    variances, noises = [2.0, 0.5], [0.3, 1.5]
    briefing = Briefing(
        n_agents=5,
        horizon=6,
        disturbance_variance=variances,
        noise_variance=noises,
        drift_variance=drift,
    )
    team = trained(JointKalman(similarity=share), briefing, outputs)
    for channel in range(2):
        expected = dense_posterior(outputs[..., channel], variances[channel], share, noises[channel], drift)
        assert_allclose((team.estimate[:, channel::2], team.uncertainty[:, channel::2]), expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize("correlations", [(0.9, 0.5), (0.99, 0), (0, 0.9), (0.98, 0.94), (0.5, -0.4)])
@pytest.mark.parametrize(("noise", "drift"), [(1, 0), (1, 0.1), (1e-4, 0)])
@pytest.mark.parametrize(("gaps", "excess"), [("none", 0.01), ("scattered", 0.1), ("stopped", 0.15), ("common", 0.03)])
def test_with_correlation_the_error_is_near_the_dense_posteriors(correlations, noise, drift, gaps, excess):
    """The squared distance from the exact mean adds to its variance."""
    fleet = Fleet(3, 1.0, 0.6, 0, noise, 100, None, drift, *correlations)
    outputs, rng = simulate(fleet, 2)[0], np.random.default_rng(0)
    missing = {
        "none": False,
        "scattered": rng.random(outputs.shape) < 0.05,
        "stopped": np.arange(100) > rng.integers(30, 130, (2, 3, 1)),
        "common": np.abs(np.arange(100) - 50) < 10,
    }
    outputs = np.where(missing[gaps], np.nan, outputs)
    team = trained(JointKalman(similarity=0.6), fleet.briefing, outputs)
    mean, deviation = dense_posterior(outputs, 1.0, 0.6, noise, drift, *correlations)
    assert np.mean((team.estimate - mean) ** 2 / deviation**2) < excess
    assert 0.9 < np.mean(team.uncertainty / deviation) < 1.4


def test_equal_correlations_give_the_exact_mean():
    fleet = Fleet(3, 1.0, 0.6, 0, 0.5, 7, None, 0.1, 0.8, 0.8)
    outputs = simulate(fleet, 4)[0]
    outputs[:2, 2] = np.nan
    team = trained(JointKalman(similarity=0.6), fleet.briefing, outputs)
    assert_allclose(team.estimate, dense_posterior(outputs, 1.0, 0.6, 0.5, 0.1, 0.8, 0.8)[0], rtol=0, atol=1e-10)


@pytest.mark.parametrize("correlation", [0, 0.7])
def test_faults_are_reported_and_the_rest_is_near_the_dense_posterior_without_them(correlation):
    fleet = Fleet(8, 1.0, 0.8, 0, 0.5, 20, disturbance_correlation=correlation, noise_correlation=correlation / 2)
    outputs, truth = simulate(fleet, 4)
    outputs[2, 1] += 50
    outputs[:, 7] += 30
    outputs[1, 3, 5:9] = np.nan
    team = trained(JointKalman(), fleet.briefing, outputs)
    assert team.flagged_trials == [(1, 2)]
    assert team.flagged_agents == [7]
    assert "agent_7" in team.notes[0] and "1 runaway" in team.notes[1]

    outputs[2, 1] = np.nan
    mean, deviation = dense_posterior(outputs[:, :7], 1.0, 0.8, 0.5, 0, correlation, correlation / 2)
    assert np.mean((team.estimate[:7] - mean) ** 2 / deviation**2) < 0.2  # what this adds to the posterior's variance
    assert 0.8 < np.mean(team.uncertainty[:7] / deviation) < 1.2
    assert np.abs(team.estimate[7] - truth[7] - 30).mean() < 1  # the broken machine still learns


def test_a_first_trial_is_judged_by_the_fleet():
    fleet = Fleet(6, 1.0, 0.99, 0, 0.01, 50)
    outputs, truth = simulate(fleet, 3)
    outputs[0, 3] *= -1  # no larger than any other
    team = trained(JointKalman(), fleet.briefing, outputs[:1])
    assert team.flagged_agents == [3] and team.verdicts[3].state == "held"
    assert not team.next_inputs()[3].any()
    for trial in outputs[1:]:
        team.record(None, trial)
    assert not team.flagged_agents
    assert np.abs(team.estimate[3] - truth[3]).mean() < 0.1


def test_a_machine_that_changes_starts_afresh():
    fleet = Fleet(6, 1.0, 0.5, 0, 0.01, 50)
    outputs, truth = simulate(fleet, 8)
    outputs[4:, 0] += 2
    team = trained(JointKalman(), fleet.briefing, outputs)
    assert (team.flagged_trials, team.restarts) == ([(0, 4)], {0: 5})
    assert np.abs(team.estimate[0] - truth[0] - 2).mean() < 0.1


@pytest.mark.parametrize(("horizon", "correlation", "share"), [(1, 0, 0.5), (40, 0, 1), (40, 0.95, 0), (40, 0.95, 0.9)])
def test_under_one_percent_of_clean_trials_are_flagged(horizon, correlation, share):
    fleet = Fleet(100, 3.0, share, horizon=horizon, disturbance_correlation=correlation, noise_correlation=correlation)
    team = trained(JointKalman(similarity=1, robust=True), fleet.briefing, simulate(fleet, 10)[0])
    assert len(team.flagged_trials) + 10 * len(team.flagged_agents) < 10


def test_the_belief_is_the_dense_posterior_of_the_similarity():
    fleet = Fleet(4, 2.0, horizon=3)
    outputs = simulate(fleet, 2)[0]
    for missing in (False, True):
        outputs[0, 1, 2] = np.nan if missing else 0.5
        grid, belief = trained(JointKalman(robust=False), fleet.briefing, outputs).similarity_belief
        seen, scores = ~np.isnan(outputs.ravel()), []
        for share in grid:
            signal = np.kron(np.kron(np.ones((2, 2)), 2 * (share + (1 - share) * np.eye(4))), np.eye(3))
            covariance, y = (signal + np.eye(24))[np.ix_(seen, seen)], outputs.ravel()[seen]
            scores.append(np.exp(-y @ np.linalg.solve(covariance, y) / 2) / np.sqrt(np.linalg.det(covariance)))
        expected = np.diff(np.sin(np.linspace(0, np.pi / 2, 41)) ** 2) * scores  # a uniform prior, by cell
        assert_allclose(belief[0], expected / expected.sum(), rtol=1e-9)


def test_each_channel_learns_its_own_similarity():
    fleet = Fleet(20, [1.0, 1e6], [0.1, 0.9], 0, [1.0, 1e6], 300)
    assert_allclose(trained(JointKalman(), fleet.briefing, simulate(fleet, 5)[0]).similarity, [0.1, 0.9], atol=0.05)


@pytest.mark.parametrize("share", [0, 0.5, 0.9])
def test_learning_the_similarity_costs_under_five_percent(share):
    fleet, errors = Fleet(10, 0.1, share, horizon=100), np.zeros((3, 3))
    for seed in range(4):
        outputs, truth = simulate(fleet, 50, seed)
        for row, learner in enumerate([JointKalman(), JointKalman(similarity=share), IndependentKalman()]):
            team = learner.start(fleet.briefing)
            for column, trials in enumerate(np.split(outputs, [1, 10])):
                for trial in trials:
                    team.record(None, trial)
                errors[row, column] += np.mean((team.estimate - truth) ** 2)
    assert np.all(errors[0] <= 1.05 * errors[1:])


def test_a_drift_term_follows_a_disturbance_that_moves():
    fleet = Fleet(horizon=200, drift_variance=0.05)
    outputs, truth = simulate(fleet, 80)
    listening, deaf = (trained(IndependentKalman(drift_variance=q), fleet.briefing, outputs) for q in (None, 0))
    steady = (np.sqrt(0.05**2 + 4 * 0.05) - 0.05) / 2  # the scalar Riccati equation
    assert_allclose(np.mean((listening.estimate - truth) ** 2), steady, rtol=4 * np.sqrt(2 / 2000))
    assert np.mean((deaf.estimate - truth) ** 2) > 4 * steady
