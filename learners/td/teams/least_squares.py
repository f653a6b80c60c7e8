"""A least-squares team on many features: it holds the matrix once for all agents, and forms it by matrix products."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import linalg, sparse

from learners.rules import Variables
from learners.rules.feeds import Rows
from learners.td.teams.team import TDTeam
from mamdp_env import validation
from mamdp_env.briefing import Briefing
from mamdp_env.rollouts import Vectors, dense, scaled

PRODUCT_ROWS = 512  # enough for a product to run at full speed
ROUNDING = 1e-14  # of the normal equations, in which a smaller damping would be lost
SPARSE_PRODUCT = 900  # features; with fewer, the product fills so much of the matrix that it is best taken as dense


class SharedMatrix:
    """The running mean of ρφ(φ − γφ′)ᵀ, over the steps and the honest agents' trajectories."""

    def __init__(self, learner: Any, briefing: Briefing) -> None:
        shape = briefing.n_features, briefing.n_features
        validation.refuse_huge("n_features", shape, "least squares holds their square; use fewer, or ConsensusTD")
        self._learner = learner
        honest = np.ones(1) if briefing.shared_state else briefing.network.honest
        self._trajectory_weights = honest / honest.sum()
        self.restore(np.zeros(shape), steps=0)

    def restore(self, mean: np.ndarray, steps: int) -> None:
        """Start from the mean of this many steps."""
        self._mean = mean
        self._steps = steps
        self._waiting: list[list[np.ndarray]] = []
        self._n_waiting = 0

    def add(self, rows: Rows) -> None:
        """Take some steps. A few wait for more, to share one pass over the matrix."""
        parts = rows.phi, rows.next_phi, rows.discount.ravel(), rows.ratio.ravel()
        if rows.ratio.size < PRODUCT_ROWS // 4:
            self._waiting.append([dense(x).copy() for x in parts])
            self._n_waiting += rows.ratio.size
            if self._n_waiting >= PRODUCT_ROWS:
                self.mean()
        else:
            self.mean()
            self._multiply(*parts)

    def mean(self) -> np.ndarray:
        """Return the matrix itself, with every step so far in it."""
        if self._waiting:
            self._multiply(*map(np.concatenate, zip(*self._waiting, strict=True)))
            self.restore(self._mean, self._steps)
        return self._mean

    def _multiply(self, phi: Vectors, next_phi: Vectors, discount: np.ndarray, ratio: np.ndarray) -> None:
        n_steps = len(ratio) // len(self._trajectory_weights)
        self._steps += n_steps
        shares = self._learner.share(self._steps) * self._learner.forgetting ** np.arange(n_steps)[::-1]
        kept = 1 - shares.sum()
        weights = ratio * np.outer(shares, self._trajectory_weights).ravel()
        weighted = scaled(phi, weights)
        differences = phi - scaled(next_phi, discount)
        if isinstance(weighted, np.ndarray):  # in place, and transposed because BLAS counts by columns
            linalg.blas.dgemm(1.0, dense(differences).T, weighted.T, kept, self._mean.T, trans_b=True, overwrite_c=True)
            return
        self._mean *= kept
        if len(self._mean) < SPARSE_PRODUCT or not sparse.issparse(differences):
            self._mean += weighted.T @ dense(differences)
        else:
            product = (weighted.T.tocsr() @ differences).tocoo()
            entries = np.ravel_multi_index(product.coords, product.shape)  # one flat index is several times faster
            np.add.at(self._mean.ravel(), entries, product.data)


class LeastSquaresTeam(TDTeam):
    """The agents step only their vectors, with every exchange as usual, and one solve serves them all."""

    def __init__(self, learner: Any, briefing: Briefing, seed: int, state: None = None) -> None:
        self._matrix = SharedMatrix(learner, briefing)
        super().__init__(dataclasses.replace(learner, _matrix_apart=True), briefing, seed, state)
        self.learner = learner
        self._learning.listener = self._matrix.add

    def __setstate__(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().__setstate__(arrays)
        self._matrix.restore(np.array(arrays["matrix"][0], order="C"), self.steps)

    @property
    def state(self) -> dict[str, np.ndarray]:
        """A copy of each variable, as `(agents, ...)`. The agents' matrices are read-only views of one copy."""
        state = super().state
        matrix = self._matrix.mean().copy()
        return state | {"matrix": np.broadcast_to(matrix, (len(state["moment"]), *matrix.shape))}

    def _arrays(self) -> dict[str, np.ndarray]:
        return super()._arrays() | {"matrix": self._matrix.mean()[None]}

    def _read_out(self) -> np.ndarray:
        shared = {name: x[0] for name, x in super().state.items()}
        scale, diagonal, damping = self._rule.learner.regularizer(Variables(tuple(shared), shared.__getitem__))
        matrix = self._matrix.mean() * scale
        matrix *= scale[:, None]
        matrix[np.diag_indices_from(matrix)] += diagonal
        moments = scale * super()._read_out()
        if damping:  # the normal equations, since the system that `ridge_solve` takes is twice as wide
            moments = moments @ matrix
            matrix = matrix.T @ matrix
            matrix[np.diag_indices_from(matrix)] += np.maximum(damping**2, ROUNDING * matrix.diagonal())
        factors = linalg.lu_factor(matrix.T, overwrite_a=True, check_finite=False)
        return scale * linalg.lu_solve(factors, moments.T, trans=1, check_finite=False).T
