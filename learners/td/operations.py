"""What a rule may do besides element-wise arithmetic. Each function takes one agent's values."""

from typing import Any

import numpy as np

from learners.td.symbols import Symbol, record


def dot(left: Any, right: Any) -> Any:
    """Return the product of two vectors, or of a matrix and a vector."""
    return np.dot(left, right)


def outer(left: Any, right: Any) -> Any:
    """Return the matrix with entries `left[i] * right[j]`."""
    return np.outer(left, right)


def td_error(theta: Any, sample: Any) -> Any:
    """Return δ = r + γ φ′·θ − φ·θ."""
    return sample.reward + dot(sample.discount * sample.next_phi - sample.phi, theta)


def ridge_solve(matrix: Any, vector: Any, ridge: Any) -> Any:
    """Return the x that minimises ‖matrix x − vector‖² + ‖ridge x‖². Meant for `estimate`: it does not compile."""
    if any(isinstance(value, Symbol) for value in (matrix, vector, ridge)):
        return record("ridge_solve", matrix, vector, ridge)
    return np.linalg.solve(matrix.T @ matrix + ridge**2 * np.eye(len(vector)), vector @ matrix)
