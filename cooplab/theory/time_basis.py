"""Finds the few functions of the step of which a rule's matrices are combinations."""

from collections.abc import Iterator, Mapping

import numpy as np
from scipy.linalg import qr

from learners.rules.inputs import Input
from learners.rules.tape import BILINEAR, Tape

MAX_COLUMNS = 8  # up to here, dependent columns cost less than the SVD that would remove them


def anchored(tape: Tape, schedules: Mapping[str, np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield a few anchor steps, and the weights `(steps, anchors)` that make each next step's matrices of theirs."""
    basis = _time_basis(tape, schedules)
    if basis is not None:
        _, pivots = qr(basis.T, mode="r", pivoting=True)
        anchors = pivots[: basis.shape[1]]
        yield anchors, np.linalg.solve(basis[anchors].T, basis.T).T
        return
    # With no basis, only the steps at which every schedule stands still share their matrices.
    read = [schedules[wanted.label] for wanted in tape.inputs("schedule", "sample") if wanted.label in schedules]
    changes = 1 + np.flatnonzero(np.diff(read).any(axis=0))
    for equal in np.split(np.arange(len(read[0])), changes):
        yield equal[:1], np.ones((len(equal), 1))


def _time_basis(tape: Tape, schedules: Mapping[str, np.ndarray]) -> np.ndarray | None:
    """Return orthonormal functions of the step, `(steps, functions)`, given the inputs that vary with it, `(steps,)`.

    For θ + αδφ they span 1 and α. There are none where step and sample are entangled, as in α / (1 + α φ·φ).
    """
    n_steps = len(schedules["sample.step"])

    def read(wanted: Input) -> np.ndarray:
        return schedules[wanted.label].reshape(-1, 1, 1) if wanted.label in schedules else np.ones((1, 1))

    values = tape.values(read)
    constant = np.full((n_steps, 1), n_steps**-0.5)
    bases: list[np.ndarray] = []
    time_only: list[bool] = []  # whether a node depends on nothing but the step
    for (op, _, indices, key), value in zip(tape.nodes, values, strict=True):
        args = [bases[index] for index in indices]
        is_schedule = op == "input" and key.label in schedules
        time_only.append(all(time_only[index] for index in indices) and (is_schedule or op != "input"))
        if not is_schedule and all(arg is constant for arg in args):
            bases.append(constant)
            continue
        if time_only[-1]:
            basis = value.reshape(n_steps, -1)
        elif op in ("add", "subtract", "negative") or (op == "where" and args[0] is constant):
            basis = np.hstack(args)
        elif op in BILINEAR or (op == "divide" and args[1] is constant):
            basis = products(*args)
        elif op == "divide" and time_only[indices[1]]:
            basis = products(args[0], 1 / values[indices[1]].reshape(n_steps, -1))
        elif op == "where" and time_only[indices[0]]:
            chosen = 1.0 * (values[indices[0]].reshape(n_steps, -1) != 0)
            basis = np.hstack([products(args[1], chosen), products(args[2], 1 - chosen)])
        else:
            return None
        if not np.isfinite(basis).all():
            return None
        bases.append(_span(basis) if basis.shape[1] > MAX_COLUMNS else basis)
    return _span(np.hstack([constant, *(bases[output] for output in tape.outputs)]))


def products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the product of each column of one array with each of the other."""
    return (left[:, :, None] * right[:, None]).reshape(len(left), -1)


def _span(columns: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis for the columns, whatever their lengths."""
    lengths = np.linalg.norm(columns, axis=0)
    basis, singular, _ = np.linalg.svd(columns / np.where(lengths > 0, lengths, 1), full_matrices=False)
    return basis[:, : max(1, np.sum(singular > 1e-12))]
