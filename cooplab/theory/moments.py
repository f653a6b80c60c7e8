"""Exact expected learning curves, from the recursion for each mode's mean and covariance."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy.linalg import qr

from cooplab.arguments import log_grid, named
from cooplab.tasks import ProblemTask
from cooplab.theory.linear import LinearRule, NotExact, refuse_huge
from learners.rules.tape import BILINEAR
from mamdp_env import Problem

BLOCK = 2048  # steps that share their anchors


def predict(problem: Problem, learners: Any, steps: int = 10_000) -> xr.Dataset:
    """Return the exact expectation of `run`'s errors under independent samples, over learner and step.

    Nothing is sampled, and any step schedule will do. Raises `NotExact` for a rule that is not linear, or a network
    with faults.
    """
    if not isinstance(problem, Problem):
        raise NotExact("predict takes a Problem; for a fleet, use ilc_env.oracle.variance")
    task, checkpoints = ProblemTask(problem, independent=True), log_grid(steps)
    systems = {name: Moments(task, learner) for name, learner in named(learners).items()}
    curves = [system.curves(checkpoints) for system in systems.values()]
    data = {name: (("learner", "step"), [curve[name] for curve in curves]) for name in curves[0]}
    return xr.Dataset(data, {"learner": list(systems), "step": list(checkpoints)}, {"problem": str(task)})


class Terms(NamedTuple):
    """The recursion's matrices at some anchor steps. Those at any other step are combinations of them.

    The noise terms are quadratic, so they have an entry for each pair of anchors. They cover only the `rows` of x⁺ and
    the `columns` of the inputs that the samples touch, which for most rules are θ's alone.
    """

    transition: np.ndarray  # (anchors, modes * size * size)
    forcing: np.ndarray  # (anchors, modes * size)
    rows: np.ndarray
    columns: np.ndarray
    from_state: np.ndarray  # (pairs, columns² * rows²)
    from_reward: np.ndarray  # (pairs, modes * (columns + 1) * rows²)


class Moments(LinearRule):
    def curves(self, checkpoints: Sequence[int]) -> dict[str, np.ndarray]:
        """Return each expected error at the checkpoints."""
        wanted = set(checkpoints)
        with np.errstate(all="ignore"):
            found = [self.expected_errors(*at) for step, at in enumerate(self._path(checkpoints[-1])) if step in wanted]
        errors = {name: np.nan_to_num([row[name] for row in found], nan=np.inf, posinf=np.inf) for name in found[0]}
        return {**errors, "floats_sent": np.array([self.rule.floats_sent(step) for step in checkpoints])}

    def _path(self, steps: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        n_modes, size = self.n_agents, self.size
        mean, covariance = np.outer(self.shared, self.start), np.zeros((n_modes, size, size))
        yield mean, covariance
        for terms, weights in self._stretches(steps):
            n_rows, (block, source) = len(terms.rows), np.divmod(terms.columns, size)
            factors, inputs = self.factors[:, block], np.ones((n_modes, 1, len(source) + 1))
            pair_factors = (factors[:, :, None] * factors[:, None]).reshape(n_modes, -1)
            read, written = (np.add.outer(size * x, x).ravel() for x in (source, terms.rows))
            for weight, pair in zip(
                weights, np.einsum("ka,kb->kab", weights, weights).reshape(len(weights), -1), strict=True
            ):
                inputs[:, 0, :-1] = y = factors * mean[:, source]
                second = pair_factors * covariance.reshape(n_modes, -1)[:, read]
                second += (y[:, :, None] * y[:, None]).reshape(n_modes, -1)
                noise = second @ (pair @ terms.from_state).reshape(len(read), n_rows**2)
                noise += (inputs @ (pair @ terms.from_reward).reshape(n_modes, len(source) + 1, n_rows**2))[:, 0]
                transition = (weight @ terms.transition).reshape(n_modes, size, size)
                mean = np.vecdot(transition, mean[:, None]) + (weight @ terms.forcing).reshape(n_modes, size)
                covariance = transition @ covariance @ transition.mT.copy()
                covariance.reshape(n_modes, -1)[:, written] += noise
                yield mean, covariance

    def _stretches(self, steps: int) -> Iterator[tuple[Terms, np.ndarray]]:
        """Yield terms, and for each of the next steps the weights `(steps, anchors)` that combine them."""
        read = [self.columns.index(x.label) for x in self.tape.inputs("sample", "schedule") if x.label in self.columns]
        for first in range(0, steps, BLOCK):
            timed = self.timed(np.arange(first, min(first + BLOCK, steps)))
            basis = self._time_basis(timed)
            if basis is not None:
                anchors = qr(basis.T, mode="r", pivoting=True)[1][: basis.shape[1]]
                yield self._terms(timed[anchors]), np.linalg.solve(basis[anchors].T, basis.T).T
                continue
            for same in np.split(timed, 1 + np.flatnonzero(np.diff(timed[:, read], axis=0).any(axis=1))):
                yield self._terms(same[:1]), np.ones((len(same), 1))

    def _time_basis(self, timed: np.ndarray) -> np.ndarray | None:
        """Return a few functions of the step, `(steps, functions)`, of which every entry of the maps is a combination.

        For θ + αδφ they are 1 and α. There are none where step and sample are entangled, as in α / (1 + α φ·φ).
        """
        values = self.tape.values(
            lambda x: (
                timed[:, self.columns.index(x.label), None, None, None] if x.label in self.columns else np.ones((1, 1))
            )
        )
        constant = np.full((len(timed), 1), len(timed) ** -0.5)
        bases: list[np.ndarray] = []
        timely: list[bool] = []  # whether a node depends on nothing but the step
        for node, value in zip(self.tape.nodes, values, strict=True):
            args = [bases[arg] for arg in node.args]
            is_timed = node.op == "input" and node.key.label in self.columns
            timely.append(all(timely[arg] for arg in node.args) if args else is_timed or node.op == "constant")
            if not is_timed and all(arg is constant for arg in args):
                bases.append(constant)
                continue
            if timely[-1]:
                basis = value.reshape(len(timed), -1)
            elif node.op in ("add", "subtract", "negative") or (node.op == "where" and args[0] is constant):
                basis = np.hstack(args)
            elif node.op in BILINEAR or (node.op == "divide" and args[1] is constant):
                basis = _products(*args)
            elif node.op == "divide" and timely[node.args[1]]:
                basis = _products(args[0], 1 / values[node.args[1]].reshape(len(timed), -1))
            elif node.op == "where" and timely[node.args[0]]:
                chosen = 1.0 * (values[node.args[0]].reshape(len(timed), -1) != 0)
                basis = np.hstack([_products(args[1], chosen), _products(args[2], 1 - chosen)])
            else:
                return None
            if not np.isfinite(basis).all():
                return None
            bases.append(_span(basis))
        return _span(np.hstack([constant, *(bases[output] for output in self.tape.outputs)]))

    def _terms(self, anchors: np.ndarray) -> Terms:
        maps = np.array([self.maps(timed) for timed in anchors])  # (anchors, outcomes, size, inputs)
        changes, forcing = map(np.array, zip(*map(self.mean_change, maps), strict=True))
        varies = np.ptp(maps, axis=1).any(axis=0)
        rows = np.flatnonzero(varies.any(axis=1) | maps[..., -2].any(axis=(0, 1)))
        columns = np.flatnonzero(varies[:, :-2].any(axis=0))
        pairs = len(anchors) ** 2
        refuse_huge(pairs * len(rows) ** 2 * max(len(columns) ** 2, self.n_agents * (len(columns) + 1)))

        def centred(x: np.ndarray) -> np.ndarray:
            x = np.moveaxis(x, 0, -1)  # the anchors go last, and the outcomes first
            return np.einsum("o,o...->o...", np.sqrt(self.chances), x - np.tensordot(self.chances, x, 1))

        h, g = centred(maps[:, :, rows][..., columns]), centred(np.array([self.forcing(x[:, rows]) for x in maps]))
        cross = np.einsum("oica,omjb->abmcij", h, g, optimize=True)
        alone = np.einsum("omia,omjb->abmij", g, g, optimize=True)
        return Terms(
            transition=(changes + np.eye(self.size)).reshape(len(anchors), -1),
            forcing=forcing.reshape(len(anchors), -1),
            rows=rows,
            columns=columns,
            from_state=np.einsum("oica,ojdb->abcdij", h, h, optimize=True).reshape(pairs, -1),
            from_reward=np.concatenate([cross + cross.mT, alone[:, :, :, None]], axis=3).reshape(pairs, -1),
        )


def _products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return (left[:, :, None] * right[:, None]).reshape(len(left), -1)


def _span(columns: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis for the columns."""
    lengths = np.linalg.norm(columns, axis=0)
    basis, singular, _ = np.linalg.svd(columns / np.where(lengths > 0, lengths, 1), full_matrices=False)
    return basis[:, : max(1, np.sum(singular > 1e-12))]
