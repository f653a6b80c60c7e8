"""Exact expected learning curves, from the recursion for each block's mean and covariance."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.linalg import qr

from cooplab.arguments import log_grid, named
from cooplab.tasks import ProblemTask
from cooplab.theory.limits import MAX_WORK, NotExact, require_small
from cooplab.theory.linear import LinearRule
from cooplab.theory.time_basis import products, time_basis
from learners import Learner
from learners.rules.inputs import Input
from mamdp_env import Problem

STRETCH = 2048  # steps that share their anchors
INTERPRETER = 5e5  # what Python adds to a step, in arithmetic operations


def predict(
    problem: Problem, learners: Learner | Sequence[Learner] | Mapping[str, Learner], steps: int = 10_000
) -> xr.Dataset:
    """Return the exact expectation of `run`'s errors under independent samples. Nothing is sampled.

    Parameters
    ----------
    problem : Problem
    learners : TDLearner, or a list or dict of them
        Linear rules, with any schedules.
    steps : int

    Returns
    -------
    xarray.Dataset
        Each error, `floats_sent` and `bits_sent`, over `(learner, step)`.

    Raises
    ------
    NotExact
        For a rule that is not linear, a network with faults other than a period, or a size past the limits.

    Examples
    --------
    >>> import learners
    >>> problem = Problem.from_chain([[1.0]], [[1.0]], [[1.0]], 0.5, [[0]])
    >>> predict(problem, learners.CentralizedTD(step_size=1.0), steps=2)["value_error"].values
    array([[4.  , 1.  , 0.25]])
    """
    if not isinstance(problem, Problem):
        raise NotExact("predict takes a Problem; for a fleet, use ilc_env.oracle.variance")
    task = ProblemTask(problem, independent=True)
    checkpoints = log_grid(steps, problem.network.period)
    systems = {name: Moments(task, learner) for name, learner in named(learners).items()}
    for name, system in systems.items():
        if not system.fits(steps, MAX_WORK):
            raise NotExact(
                f"{steps:,} steps of {name} are past the theory's limit of {MAX_WORK:.0e} operations; "
                "use fewer steps, agents or features"
            )
    curves = [system.curves(checkpoints) for system in systems.values()]
    data = {name: (("learner", "step"), [curve[name] for curve in curves]) for name in curves[0]}
    return xr.Dataset(data, {"learner": list(systems), "step": list(checkpoints)}, {"problem": str(task)})


class Terms(NamedTuple):
    """The recursion's matrices at some anchor steps. Those at any other step are combinations of them.

    The noise terms are quadratic, so they have an entry for each pair of anchors. They cover only the `rows` of x⁺ and
    the `columns` of the inputs that the samples touch, which for most rules are θ's alone.
    """

    transitions: list[np.ndarray]  # for each phase, (anchors, blocks * (width * size)²)
    forcing: np.ndarray  # (anchors, units * size)
    rows: np.ndarray
    columns: np.ndarray
    from_state: np.ndarray  # (pairs, chains * columns² * entries)
    from_reward: np.ndarray  # (units, pairs * (columns + 1), entries)
    mirror: np.ndarray  # the entries are those of the upper triangle; for each of the rows², which one it equals


class Moments(LinearRule):
    """m⁺ = E[H]m + E[g] and C⁺ = E[H] C E[H]ᵀ + the covariance that the sample adds to each unit."""

    needs_covariance = True

    def fits(self, steps: int, work: float) -> bool:
        """Whether this many steps take at most `work` arithmetic operations."""

        def cost(width: int) -> float:
            a_step = 10 * self.n_units * width**2 * self.size**3 + 10 * (self.n_units + 4) * self.rule.n_features**4
            return 10 * self.n_units**3 + (steps + 100) * (a_step + INTERPRETER)

        # Finding the blocks is work too, so the cheapest case is tried first.
        return cost(1) <= work and cost(self.blocks.width) <= work

    def curves(self, checkpoints: Sequence[int]) -> dict[str, np.ndarray]:
        """Return each expected error, and what has been sent, at the checkpoints."""
        wanted = set(checkpoints)
        with np.errstate(all="ignore"):
            rows = [self.expected_errors(*at) for step, at in enumerate(self._path(checkpoints[-1])) if step in wanted]
        return {
            **{name: np.nan_to_num([row[name] for row in rows], nan=np.inf, posinf=np.inf) for name in rows[0]},
            "floats_sent": np.array([self.rule.floats_sent(step) for step in checkpoints]),
            "bits_sent": np.array([self.rule.bits_sent(step) for step in checkpoints]),
        }

    def _path(self, steps: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield every block's mean and covariance, at the start and after each step."""
        mean = self.initial_mean
        n_blocks, dimension = mean.shape
        covariance = np.zeros((n_blocks, dimension, dimension))
        yield mean, covariance
        step = 0
        for terms, weights in self._stretches(steps):
            readers = [self._reader(couplings, terms.columns) for couplings in self.phases]
            transposes = [reader.mT.copy() for reader in readers]
            rows = (self.size * np.arange(self.blocks.width)[:, None] + terms.rows)[..., None]
            written = np.arange(covariance.size).reshape(covariance.shape)[:, rows, rows.mT].ravel()  # units' own parts
            inputs = np.ones((self.n_units, 1, len(terms.columns) + 1))  # their means, and the constant 1
            means = inputs[..., :-1].reshape(readers[0].shape[:3])
            for weight, pair in zip(weights, products(weights, weights), strict=True):
                step += 1
                phase = int(step % self.period != 0)
                np.vecdot(readers[phase], mean[:, None, None], out=means)
                second_moment = readers[phase] @ covariance[:, None] @ transposes[phase]
                second_moment += means[..., None] * means[..., None, :]
                noise = self._noise(terms, pair, inputs, second_moment)
                transition = (weight @ terms.transitions[phase]).reshape(covariance.shape)
                mean = np.vecdot(transition, mean[:, None]) + (weight @ terms.forcing).reshape(mean.shape)
                covariance = transition @ covariance @ transition.mT.copy()
                np.add.at(covariance.ravel(), written, noise.ravel())
                yield mean, covariance

    def _reader(self, couplings: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the matrix from a block's variables to these inputs of each unit, `(blocks, width, columns, n)`."""
        source, variable = np.divmod(columns, self.size)
        reader = np.einsum("cbij,ct->bicjt", couplings[source], np.eye(self.size)[variable], order="C")
        return reader.reshape(*reader.shape[:3], self.blocks.width * self.size)

    def _noise(self, terms: Terms, pair: np.ndarray, inputs: np.ndarray, second_moment: np.ndarray) -> np.ndarray:
        """Return the covariance that one sample adds to each unit, `(units, rows²)`."""
        n_units, n_chains, n_entries = self.n_units, self.problem.n_chains, terms.from_reward.shape[-1]
        from_state = (pair @ terms.from_state).reshape(n_chains, len(terms.columns) ** 2, n_entries)
        noise = (pair[:, None] * inputs).reshape(n_units, 1, -1) @ terms.from_reward
        noise += (second_moment.reshape(n_chains, n_units // n_chains, -1) @ from_state).reshape(noise.shape)
        if self.blocks.width == 1 and not self.problem.shared_state:
            # The agents draw their samples apart, so every mode gets the same share of their noise.
            noise[:] = noise.mean(axis=0)
        return noise.take(terms.mirror, axis=-1)

    def _stretches(self, steps: int) -> Iterator[tuple[Terms, np.ndarray]]:
        """Yield terms, and for each of the next steps the weights `(steps, anchors)` that combine them."""
        for first in range(0, steps, STRETCH):
            schedules = self.schedules(np.arange(first, min(first + STRETCH, steps)))
            basis = time_basis(self.tape, schedules)
            if basis is not None:
                anchors = qr(basis.T, mode="r", pivoting=True)[1][: basis.shape[1]]
                yield self._terms(schedules, anchors), np.linalg.solve(basis[anchors].T, basis.T).T
                continue
            read = np.array(
                [schedules[wanted] for wanted in self.tape.inputs("schedule", "sample") if wanted in schedules]
            )
            for equal in np.split(np.arange(read.shape[1]), 1 + np.flatnonzero(np.diff(read).any(axis=0))):
                yield self._terms(schedules, equal[:1]), np.ones((len(equal), 1))

    def _terms(self, schedules: Mapping[Input, np.ndarray], anchors: np.ndarray) -> Terms:
        maps = np.array([self.maps({key: values[at] for key, values in schedules.items()}) for at in anchors])
        identity = np.eye(self.blocks.width * self.size)
        transitions = [
            np.array([(identity + self.mean_change(x, phase)).ravel() for x in maps]) for phase in self.phases
        ]
        forcing = np.array([self.mean_forcing(x).ravel() for x in maps])

        varies = np.ptp(maps, axis=2).any(axis=(0, 1))
        rows = np.flatnonzero(varies.any(axis=1) | maps[..., -2].any(axis=(0, 1, 2)))
        columns = np.flatnonzero(varies[:, :-2].any(axis=0))
        n_pairs = len(anchors) ** 2
        n_noise_terms = max(self.problem.n_chains * len(columns) ** 2, self.n_units * (len(columns) + 1))
        require_small(n_pairs * len(rows) ** 2 * n_noise_terms)

        def centred(x: np.ndarray) -> np.ndarray:
            deviation = x - self.expectation(x)[:, None]
            return np.sqrt(self.outcomes.probability)[..., None, None] * deviation

        # a, b: anchors; n: chains; o: outcomes; u: units; i, j: rows; c, d: columns.
        h = np.array([centred(x[:, :, rows][..., columns]) for x in maps])
        g = np.array([centred(self.forcing(x[:, :, rows])) for x in maps])
        from_state = np.einsum("anoic,bnojd->abncdij", h, h, optimize=True)
        cross = np.einsum("anoic,bnouj->nuabcij", h, g, optimize=True)
        alone = np.einsum("anoui,bnouj->nuabij", g, g, optimize=True)
        from_reward = np.concatenate([cross + cross.mT, alone[..., None, :, :]], axis=-3)

        i, j = np.triu_indices(len(rows))
        mirror = np.empty((len(rows), len(rows)), int)
        mirror[i, j] = mirror[j, i] = np.arange(len(i))
        from_state = from_state[..., i, j].reshape(n_pairs, -1)
        from_reward = from_reward[..., i, j].reshape(self.n_units, n_pairs * (len(columns) + 1), len(i))
        return Terms(transitions, forcing, rows, columns, from_state.copy(), from_reward.copy(), mirror.ravel())
