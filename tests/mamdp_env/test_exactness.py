"""The oracles against detailed balance and rational arithmetic, on problems that Gaussian floats never pose."""

import itertools
import tracemalloc
from fractions import Fraction

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from mamdp_env import Problem, oracle

ALONE = [[0]]
rational = np.vectorize(Fraction, otypes=[object])


def solve(matrix, right):
    """Gauss-Jordan elimination on fractions. Unknowns that the system leaves free are 0."""
    rows, pivots = np.column_stack([matrix, right]), []
    for column in range(matrix.shape[1]):
        candidates = [row for row in range(len(pivots), len(rows)) if rows[row, column] != 0]
        if candidates:
            at = len(pivots)
            rows[[at, candidates[0]]] = rows[[candidates[0], at]]
            pivot_row = rows[at] / rows[at, column]
            rows -= np.outer(rows[:, column], pivot_row)
            rows[at] = pivot_row
            pivots.append(column)
    solution = rational(np.zeros(matrix.shape[1]))
    solution[pivots] = rows[: len(pivots), -1]
    return solution


def exact_chain(transitions):
    chain = rational(transitions)
    return chain / chain.sum(axis=-1, keepdims=True)


def exact_weights(chain):
    size = len(chain)
    return solve(np.vstack([chain.T - np.eye(size, dtype=int), np.ones(size, int)]), np.eye(size + 1, dtype=int)[-1])


def nearly_decomposable(rng, size):
    """Three groups of states, between which the chain moves once in up to 1e40 steps."""
    group = rng.integers(3, size=size)
    weights = rng.integers(1, 9, (size, size)) * np.where(group[:, None] == group, 1, 10.0 ** -rng.integers(5, 40))
    weights *= 10.0 ** -rng.integers(0, 4, (size, size))
    return weights / weights.sum(axis=1, keepdims=True)


def awkward_features(rng, kind, size):
    whole = rng.integers(-3, 4, (size, 3)).astype(float)
    if kind == "polynomial":
        return np.vander(np.arange(size) + float(rng.integers(100)), 4).astype(np.float32)
    if kind == "scaled":
        return whole * 10.0 ** rng.integers(-30, 30, 3)
    dependent = np.column_stack([whole, whole @ rng.integers(-2, 3, (3, 2))])
    return dependent * 2.0 ** rng.integers(-60, 60, 5) if kind == "dependent and scaled" else dependent


@pytest.mark.parametrize("kind", ["polynomial", "scaled", "dependent", "dependent and scaled"])
@pytest.mark.parametrize("seed", range(6))
def test_weights_values_and_fixed_points_equal_rational_arithmetic(kind, seed):
    rng, size = np.random.default_rng(seed), 7
    transitions, features = nearly_decomposable(rng, size), awkward_features(rng, kind, size)
    rewards, discount = rng.integers(-9, 10, size), [0.5, 0.9, 0.9999][seed % 3]
    problem = Problem.from_chain(transitions, [rewards], features, discount, ALONE)

    chain, phi, paid = exact_chain(transitions), rational(features.astype(float)), rational(rewards.astype(float))
    d, bellman = exact_weights(chain), np.eye(size, dtype=int) - Fraction(discount) * chain
    assert_allclose(oracle.stationary_distribution(problem), d.astype(float), rtol=1e-12)
    assert_allclose(oracle.value_function(problem), solve(bellman, paid).astype(float), rtol=1e-10)
    for found, left in ((oracle.fixed_point(problem), phi), (oracle.msbe_minimizer(problem), bellman @ phi)):
        expected = phi @ solve((left.T * d) @ bellman @ phi, (left.T * d) @ paid)
        miss = phi @ rational(found) - expected
        assert d @ miss**2 < 1e-14 * (d @ expected**2)


@pytest.mark.parametrize("seed", range(8))
def test_the_optimum_equals_the_best_policy_in_rational_arithmetic_beside_huge_penalties(seed):
    rng, discount = np.random.default_rng(seed), [0.9, 0.9999][seed % 2]
    counts = rng.integers(0, 3, (3, 3, 3)) * rng.integers(0, 2, (3, 3, 3)) + np.eye(3)[rng.integers(3, size=(3, 3))]
    transitions, pay = counts / counts.sum(axis=2, keepdims=True), 1 + 1e-6 * rng.integers(9, size=(3, 3))
    pay[np.arange(3), rng.integers(3, size=3)] = -(10.0 ** rng.integers(9, 30))
    rewards = np.broadcast_to(pay[None, :, :, None], (1, 3, 3, 3))
    problem = Problem.from_tables(transitions, rewards, [np.full((3, 3), 1 / 3)], np.eye(3), discount, ALONE)
    chain, paid, states = exact_chain(transitions), rational(pay), np.arange(3)
    values = [
        solve(np.eye(3, dtype=int) - Fraction(discount) * chain[states, actions], paid[states, actions])
        for actions in itertools.product(range(3), repeat=3)
    ]
    assert_allclose(oracle.optimal_value(problem), np.max(values, axis=0).astype(float), rtol=1e-10)


def test_a_huge_penalty_on_a_forbidden_action_leaves_the_optimum():
    pay = np.array([[1.0, 1.5, -1e12], [0.0, 1.3, -1e12]])
    transitions, rewards = np.eye(2)[[[0, 0, 1], [0, 1, 1]]], np.repeat(pay[None, :, :, None], 2, axis=3)
    problem = Problem.from_tables(transitions, rewards, [[[1, 0, 0]] * 2], np.eye(2), 0.9, ALONE)
    assert_allclose(oracle.optimal_value(problem), [15, 13.5])


@pytest.mark.parametrize("features", [np.vander(np.arange(200.0, 211), 4), np.vander(np.arange(100.0), 8)])
def test_the_features_units_do_not_change_the_values(features):
    states = len(features)
    reward = np.linspace(-5, 5, states) ** 3  # in the features' span, so at a discount of 0 it is the answer
    problem = Problem.from_chain(np.full((states, states), 1 / states), [reward], features, 0.0, ALONE)
    assert_allclose(features @ oracle.fixed_point(problem), reward, atol=1e-4)
    wavy = problem.replace(rewards=[np.sin(np.arange(states) / 9)])
    first, second = (x @ oracle.fixed_point(wavy.replace(features=x)) for x in (features, features / features.max(0)))
    assert_allclose(first, second, atol=1e-4)


def test_an_episode_that_almost_never_ends_has_its_value():
    problem = Problem.from_chain([[0.5, 0.5, 0], [1, 0, 1e-20], [0, 0, 1]], [[0, 1, 0]], np.eye(3), 1, ALONE, 0, [2])
    assert_allclose(oracle.value_function(problem), [1e20, 1e20, 0], rtol=1e-12)


def metropolis(energy, edges):
    """Return a walk on a landscape, and its weights by detailed balance."""
    here, there = np.vstack([edges, edges[:, ::-1]]).T
    accepted = np.exp(np.minimum(0, energy[here] - energy[there]))
    moves = sparse.csr_array((accepted / (1 + np.bincount(here).max()), (here, there)))
    weights = np.exp(energy.min() - energy)
    return moves + sparse.diags_array(1 - moves.sum(axis=1)), weights / weights.sum()


def grid(rows, columns):
    node = np.arange(rows * columns).reshape(rows, columns)
    return np.vstack([np.c_[node[:-1].ravel(), node[1:].ravel()], np.c_[node[:, :-1].ravel(), node[:, 1:].ravel()]])


def weights_of(chain):
    ones = np.ones(chain.shape[0])
    return oracle.stationary_distribution(Problem.from_chain(chain, [ones], ones[:, None], 0.9, ALONE))


@pytest.mark.parametrize(("states", "ridge", "uphill"), [(36, 13, 0.01), (201, 100, 0.25), (1501, 750, 0.36)])
def test_two_wells_get_the_weights_of_detailed_balance_and_tabular_values_in_every_state(states, ridge, uphill):
    left = np.arange(states - 1) < ridge
    up, down = np.where(left, uphill, 0.4), np.where(left, 0.4, uphill)
    moves, exact = sparse.diags_array([up, down], offsets=[1, -1]), np.append(1, np.cumprod(up / down))
    chain = moves + sparse.diags_array(1 - moves.sum(axis=1))
    assert_allclose(weights_of(chain), exact / exact.sum(), rtol=1e-10)
    if states < 1000:
        reward = np.cos(np.arange(states))
        problem = Problem.from_chain(chain, [reward], np.eye(states), 0.9, ALONE)
        assert_allclose(oracle.fixed_point(problem), np.linalg.solve(np.eye(states) - 0.9 * chain, reward), atol=1e-9)


RNG = np.random.default_rng(0)
LANDSCAPES = {
    "a rough line": (20 * RNG.normal(size=5000), grid(1, 5000)),
    "a Brownian line": (np.cumsum(RNG.normal(size=20_000)), grid(1, 20_000)),
    "a slope whose weights underflow": (-0.5 * np.arange(5000), grid(1, 5000)),
    "a rough plane": (10 * RNG.normal(size=3600), grid(60, 60)),
    "two basins in a plane": (np.repeat(60 - np.abs(np.linspace(-60, 59, 60)), 60), grid(60, 60)),
    "well mixed": (RNG.normal(size=3000) / 3, np.array(nx.random_regular_graph(6, 3000, seed=0).edges)),
}


@pytest.mark.parametrize("name", LANDSCAPES)
def test_landscapes_get_the_weights_of_detailed_balance(name):
    chain, exact = metropolis(*LANDSCAPES[name])
    assert np.abs(weights_of(chain) - exact).sum() < 1e-11


def test_a_small_residual_does_not_pass_for_the_weights_of_two_well_mixed_halves():
    half = np.array(nx.random_regular_graph(6, 1200, seed=0).edges)
    energy = np.concatenate([np.zeros(1200), np.full(1200, 2.0), [50]])
    chain, exact = metropolis(energy, np.vstack([half, half + 1200, [[0, 2400], [2400, 1200]]]))
    assert np.abs(weights_of(chain) - exact).sum() < 1e-11


def test_wells_too_deep_for_floating_point_are_refused():
    chain, _ = metropolis(1000 - np.abs(np.linspace(-1000, 999, 400)), grid(1, 400))
    with pytest.raises(ValueError, match="cannot weigh them"):
        weights_of(chain)


def test_a_long_walk_takes_memory_linear_in_its_states():
    chain, _ = metropolis(np.zeros(100_000), grid(1, 100_000))
    tracemalloc.start()
    try:
        assert_allclose(weights_of(chain), 1e-5, rtol=1e-10)
        assert tracemalloc.get_traced_memory()[1] < 1000 * 100_000
    finally:
        tracemalloc.stop()
