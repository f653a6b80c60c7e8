"""What a rule may do besides element-wise arithmetic. Each function takes one agent's values, or plain arrays."""

import numpy as np

from learners.rules.inputs import Sample, Value
from learners.rules.tape import OPERATIONS
from learners.rules.tracing import Symbol, record
from mamdp_env import validation


def dot(left: Value, right: Value) -> Value:
    """Return the product of two vectors, or of a matrix and a vector.

    Parameters
    ----------
    left, right : (features,) or (features, features)
        At most one is a matrix.

    Examples
    --------
    >>> float(dot(np.array([1.0, 2.0]), np.array([3.0, 4.0])))
    11.0
    """
    return np.dot(left, right)


def outer(left: Value, right: Value) -> Value:
    """Return the matrix with entries `left[i] * right[j]`.

    Parameters
    ----------
    left, right : (features,)

    Examples
    --------
    >>> outer(np.array([1.0, 2.0]), np.array([3.0, 4.0])).tolist()
    [[3.0, 4.0], [6.0, 8.0]]
    """
    return np.outer(left, right)


def td_error(theta: Value, sample: Sample) -> Value:
    """Return the scalar δ = r + γ φ′·θ − φ·θ. Off policy, multiply it by `sample.ratio`.

    Parameters
    ----------
    theta : (features,)
    sample : Sample

    Examples
    --------
    >>> def update(self, own, peers, sample, alpha):
    ...     return peers.mixed.theta + alpha * sample.ratio * td_error(own.theta, sample) * sample.phi
    """
    return sample.reward + dot(sample.discount * sample.next_phi - sample.phi, theta)


def ridge_solve(matrix: Value, vector: Value, ridge: Value | float) -> Value:
    """Return the x that minimises ‖matrix x − vector‖² + ‖ridge x‖². It is meant for `estimate`, and does not compile.

    Parameters
    ----------
    matrix : (features, features)
    vector : (features,)
    ridge : scalar

    Examples
    --------
    >>> ridge_solve(np.eye(2), np.array([2.0, 4.0]), 1.0)
    array([1., 2.])
    """
    return _apply("ridge_solve", matrix, vector, ridge)


def top_k(x: Value, k: int) -> Value:
    """Keep the `k` entries of largest magnitude, the earlier of equal ones, and set the others to 0.

    As a message, the result costs `k` numbers and their positions.

    Parameters
    ----------
    x : (features,)
    k : int

    Examples
    --------
    >>> top_k(np.array([1.0, -3.0, 2.0]), 2)
    array([ 0., -3.,  2.])
    """
    return _apply("top_k", x, validation.count("k", k))


def quantize(x: Value, bits: int, uniform: Value | float) -> Value:
    """Round to one of `2**bits` evenly spaced levels from −max|x| to max|x|, at random and without bias.

    As a message, the result costs `bits` an entry, and one number for the scale.

    Parameters
    ----------
    x : (features,)
    bits : int
        From 1 to 32.
    uniform : (features,) or float
        `sample.uniform`, or 0.5 to round to the nearest level.

    Examples
    --------
    >>> quantize(np.array([-3.0, 0.4, 2.2]), 2, 0.5)
    array([-3.,  1.,  3.])
    """
    top_level = 2 ** require_bits(bits) - 1
    # Rounded up to single precision, the scale ignores rounding errors in x, which error feedback would amplify.
    largest = np.max(np.abs(x))
    unit = np.exp2(np.floor(np.log2(np.maximum(largest, 1e-290))) - 23)
    scale = np.ceil(largest / unit) * unit
    spacing = 2 * scale / top_level
    position = (x + scale) / np.where(spacing > 0, spacing, 1.0)
    level = np.minimum(np.floor(position + uniform), top_level)
    return _apply("quantized", level * spacing - scale, bits)


def send_if(condition: Value | bool, new: Value, old: Value | float) -> Value:
    """Return `new` if the condition holds, and else `old`. As a message, the latter costs one bit.

    Parameters
    ----------
    condition : truth value
    new : scalar, vector or matrix
    old
        What the neighbours know without a message: the last value of the variable that takes the result, or a constant.

    Examples
    --------
    >>> def update(self, own, peers, sample, alpha):
    ...     theta = own.theta + peers.mixed.public - own.public + alpha * td_error(own.theta, sample) * sample.phi
    ...     return theta, send_if(np.max(abs(theta - own.public)) > alpha, theta, own.public)
    """
    if np.ndim(condition):
        raise ValueError(f"send_if: expected one truth value for the message, got shape {np.shape(condition)}")
    if any(isinstance(value, Symbol) for value in (condition, new, old)):
        return record("send_if", condition, new, old)
    return np.where(condition, new, old)


def require_bits(bits: object) -> int:
    """Return a number of bits that `quantize` takes, and refuse any other."""
    count = validation.count("bits", bits)
    if count > 32:
        raise ValueError(f"bits: expected at most 32, got {bits}")
    return count


def _apply(op: str, *values: Value | float) -> Value:
    """Record one of the tape's own operations, or carry it out on plain arrays."""
    if any(isinstance(value, Symbol) for value in values):
        return record(op, *values)
    return OPERATIONS[op](*(np.array(value, np.float64, ndmin=2) for value in values)).squeeze(-2)
