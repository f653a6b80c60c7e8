"""Equations are those of Schöllig and D'Andrea (2011). The tables were derived from (34), apart from this code."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ilc_env import Fleet, Plant, oracle

PAPER = Fleet(n_agents=10, disturbance_variance=0.1, similarity=0.5)
SHARES = (0.0, 0.2, 0.5, 0.9, 1.0)
TRIALS = np.array([1, 2, 10, 100, 5000])
FLEETS = [Fleet(n, gamma, share) for n, gamma, share in product((2, 3, 40), (0.1, 7.0), SHARES)]


def recursion(n, gamma, true, assumed, trials):
    """An agent's variance after each trial, by the dense recursions (19) and (22)."""

    def prior(share):
        return share * gamma + np.diag([0] + [(1 - share) * gamma] * n)

    believed, actual, h = prior(assumed), prior(true), np.eye(n + 1)[1:]
    for _ in range(trials):
        gain = believed @ h.T @ np.linalg.inv(h @ believed @ h.T + np.eye(n))
        keep = np.eye(n + 1) - gain @ h
        believed, actual = keep @ believed, keep @ actual @ keep.T + gain @ gain.T
        yield actual[1, 1]


@pytest.mark.parametrize(
    ("assumed", "variances", "indices"),
    [
        (0, [0.09090909, 0.05, 0.00909091], [1, 1, 1]),
        (0.25, [0.08066496, 0.04011722, 0.00861996], [1.126996, 1.246347, 1.054635]),
        (0.5, [0.07834101, 0.03846154, 0.00848214], [1.160428, 1.3, 1.071770]),
        (0.75, [0.07988758, 0.04096327, 0.00924892], [1.137963, 1.220606, 0.982916]),
        (1, [0.08375, 0.05371901, 0.04598569], [1.085482, 0.930769, 0.197690]),
    ],
)
def test_the_papers_example(assumed, variances, indices):
    assert_allclose(oracle.variance(PAPER, [1, 10, 100], assumed), variances, rtol=0, atol=5e-9)
    assert_allclose(oracle.performance_index(PAPER, [1, 10, 100], assumed), indices, rtol=0, atol=5e-7)


@pytest.mark.parametrize(("assumed", "trial"), [(0.75, 65), (1, 9)])
def test_the_trial_at_which_pooling_first_loses(assumed, trial):
    assert np.argmax(oracle.performance_index(PAPER, np.arange(100), assumed) < 1 - 1e-12) == trial


@pytest.mark.parametrize(("n", "gamma"), [(1, 0.1), (2, 5.0), (7, 0.3)])
def test_proposition_1_equals_the_recursion_and_the_printed_formula(n, gamma):
    j = np.arange(1, 21)
    for true, e in product(SHARES, SHARES):
        m_j, n_j = 1 + j * gamma * (1 - e), 1 + j * gamma * (1 + e * (n - 1))
        f = (gamma + j * gamma**2 * (1 - e) * (1 + e * (n - 1))) / (m_j * n_j)
        g = j * gamma**2 * e * (n - 1) * (2 + j * gamma * (2 + e * (n - 2))) / (m_j * n_j) ** 2
        found = oracle.variance(Fleet(n, gamma, true), j, e)
        assert_allclose(found, f - (true - e) * g, rtol=1e-11)
        assert_allclose(found, list(recursion(n, gamma, true, e, 20)), rtol=1e-10)


def test_knowing_the_similarity_is_best_and_never_loses():  # (41), (49) and (51)
    for fleet in FLEETS:
        assert np.all(oracle.performance_index(fleet, TRIALS) >= 1 - 1e-12)
        for assumed in set(SHARES) - {fleet.similarity}:
            assert np.all(oracle.variance(fleet, TRIALS) < oracle.variance(fleet, TRIALS, assumed))


def test_only_a_filter_for_identical_agents_keeps_an_error():  # (45) and (46)
    for fleet in FLEETS:
        left = (1 - fleet.similarity) * fleet.disturbance_variance * (fleet.n_agents - 1) / fleet.n_agents
        assert oracle.variance(fleet, np.inf, 0.99) == 0
        assert_allclose(oracle.variance(fleet, [1e12, np.inf], 1), left, atol=1e-10)


@pytest.mark.parametrize(("share", "process", "limit"), [(1, 0, 10), (1, 0.3, 1), (0.9, 0, 1), (0, 0, 1)])
def test_limit_50(share, process, limit):
    fleet = Fleet(10, 0.1, share, process_variance=process, measurement_variance=1 - process)
    assert_allclose(oracle.performance_index(fleet, [1e10, np.inf]), limit, rtol=1e-6)


@pytest.mark.parametrize("process", [0, 0.3, 1])
def test_lemma_2(process):
    fleet = replace(PAPER, process_variance=process, measurement_variance=1 - process)
    assert_allclose(oracle.performance_index(fleet, [1e10, np.inf], 0.9), 1, rtol=1e-6)
    assert_allclose(oracle.performance_index(fleet, np.inf, 1), process * 10 / (process * 10 + 0.5 * 0.1 * 9))


def test_lemma_3_an_underestimate_never_loses():
    for fleet, assumed in product(FLEETS, SHARES):
        if assumed <= fleet.similarity:
            assert np.all(oracle.performance_index(fleet, TRIALS, assumed) >= 1 - 1e-12)


@pytest.mark.parametrize(("n", "j", "e"), list(product((2, 10), (1, 30), (0.3, 1.0))))
def test_lemma_4_pooling_pays_exactly_above_the_break_even(n, j, e):
    g = 0.1 * j
    least = oracle.break_even(Fleet(n), j, e)
    assert_allclose(least, e * (1 + g * (2 + g * (1 + e**2 * (n - 1)))) / ((1 + g) * (2 + g * (2 + e * (n - 2)))))
    below, at, above = (oracle.performance_index(Fleet(n, 0.1, least + step), j, e) for step in (-0.01, 0, 0.01))
    assert below < 1 < above
    assert_allclose(at, 1)


def test_the_break_even_of_a_huge_fleet():  # (62) and (63)
    assert_allclose(oracle.break_even(Fleet(10**7), [10, np.inf], 0.8), [0.64 / 2, 0.64], rtol=1e-5)


def test_other_units_and_several_channels():
    both = Fleet(disturbance_variance=[0.1, 40.0], measurement_variance=[1.0, 400.0])
    assert_allclose(oracle.variance(both, 10), 0.03846154 * (1 + 400) / 2, rtol=1e-6)
    assert_allclose(oracle.variance(Fleet(measurement_variance=0), [0, 1]), [0.1, 0])


@pytest.mark.parametrize(
    "settings",
    [{"drift_variance": 0.1}, {"horizon": 5, "noise_correlation": 0.5}, {"real_plants": [Plant([[2.0]])] * 10}],
)
def test_a_fleet_with_no_closed_form_is_refused(settings):
    with pytest.raises(ValueError, match="closed forms hold only"):
        oracle.variance(Fleet(**settings), 1)


def test_bad_arguments():
    with pytest.raises(ValueError, match="trials must be 0 or more"):
        oracle.variance(PAPER, -1)
    with pytest.raises(ValueError, match=r"assumed must .* \[0, 1\]"):
        oracle.variance(PAPER, 1, 1.5)
