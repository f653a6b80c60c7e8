"""The forms in which transitions pass from an environment or a sampler to a learner, and the one check of them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

LARGEST = 1e150  # so that a square is finite too
FEW_ENTRIES = 2**16  # a sparse matrix this small is made dense in less time than a call to SciPy takes
FLAG_TYPES = (bool, np.bool_)

Shape = tuple[int, ...]
#: Feature vectors, one a row, in float32 or float64 as they came.
Vectors: TypeAlias = np.ndarray | sparse.csr_array


class Samples(NamedTuple):
    """A block of transitions. All but the tables are `(seeds, steps)`, and on own trajectories `(..., agents)`."""

    features: np.ndarray  # (rows, features)
    rewards: np.ndarray  # (rows, agents)
    state: np.ndarray  # a row of `features`
    next_state: np.ndarray
    reward_row: np.ndarray
    discount: np.ndarray  # 0 where the transition ends an episode. Where none can, the agents' axis has length 1.
    first: np.ndarray  # 1 where it begins one; shaped as `discount`
    ratio: np.ndarray | None = None  # the policy's probability of the action over the behaviour's; None on policy

    @classmethod
    def of(cls, seeds: Sequence["Rollout"], first: bool = True) -> "Samples":
        """Join one shared trajectory for each seed. `first` says whether they begin with an episode."""
        phi, next_phi, rewards, discount, ended, *_ = zip(*seeds, strict=True)
        features = np.vstack([dense(x) for x in phi + next_phi], dtype=np.float64)
        begins = np.insert(np.hstack(ended)[:-1], 0, first, axis=0).T
        rows = np.arange(begins.size).reshape(begins.shape)
        return cls(features, np.vstack(rewards), rows, rows + rows.size, rows, np.hstack(discount).T, 1.0 * begins)

    def part(self, start: int, stop: int) -> "Samples":
        """Return some of the steps."""
        features, rewards, *by_step = self
        return Samples(features, rewards, *(x[:, start:stop] for x in by_step if x is not None))


class Batch(NamedTuple):
    """The arguments of a TD team's `update`, not yet checked."""

    phi: np.ndarray
    rewards: np.ndarray
    next_phi: np.ndarray
    terminated: np.ndarray | bool
    truncated: np.ndarray | bool
    valid: np.ndarray | None = None
    ratio: np.ndarray | None = None

    def check_follows(self, last_next_phi: bytes, first: np.ndarray | bool) -> bytes:
        """Refuse a `phi` that has moved on with the environment since the last step, unless it is an episode's `first`.

        Return `next_phi` as bytes for the next call, since the environment may reuse the array.
        """
        phi = np.asarray(self.phi).tobytes()
        next_phi = np.asarray(self.next_phi).tobytes()
        moved_on = phi == next_phi and phi != last_next_phi
        if moved_on and not np.any(first):
            raise ValueError(
                "features: its answer for the earlier observations changed with the step. Let it read only its "
                "argument, not env.state(), and copy observations whose arrays the environment reuses"
            )
        return next_phi


class Transition(NamedTuple):
    """One checked step on a shared state."""

    phi: np.ndarray
    rewards: np.ndarray
    next_phi: np.ndarray
    terminated: bool
    truncated: bool


class Rollout(NamedTuple):
    """Checked transitions, as `(rows, trajectories)`. The rows go step by step, and within a step copy by copy.

    There is one trajectory, or one for each agent.
    """

    phi: Vectors  # a row for each of those entries
    next_phi: Vectors
    rewards: np.ndarray  # (rows, agents)
    discount: np.ndarray  # 0 where the episode terminates
    ended: np.ndarray  # whether that copy's next row begins an episode
    ratio: np.ndarray
    energy: np.ndarray  # the larger of ‖φ‖² and ‖φ′‖²
    valid: np.ndarray  # (steps, copies)


def checked_rollout(
    batch: Batch, agents: Sequence[str], n_features: int, discount: float, shared_state: bool
) -> Rollout:
    """Check the shapes and the values. Rows that `valid` masks may hold anything."""
    n_agents = len(agents)
    rewards = _numbers("rewards", batch.rewards)
    if rewards.shape[-1:] != (n_agents,) or rewards.ndim > 3:
        raise ValueError(
            f"rewards: expected shape ({n_agents},), (steps, {n_agents}) or (steps, envs, {n_agents}), "
            f"with a reward for each agent; got {rewards.shape}"
        )
    leading = rewards.shape[:-1]
    transitions = leading if shared_state else rewards.shape
    grid = (-1, 1 if shared_state else n_agents)
    checks = _Checks(rewards.shape)
    if batch.valid is not None:
        checks.valid = checks.flags("valid", batch.valid, leading)
    if not np.vdot(rewards, rewards) < LARGEST:  # one fast pass, which NaN fails too
        checks.refuse("rewards", rewards, np.abs(rewards) < LARGEST, "finite, and below 1e150", agents)
    phi, energy = checks.vectors("phi", batch.phi, (*transitions, n_features))
    next_phi, next_energy = checks.vectors("next_phi", batch.next_phi, (*transitions, n_features))
    terminated = checks.flags("terminated", batch.terminated, transitions).reshape(grid)
    truncated = checks.flags("truncated", batch.truncated, transitions).reshape(grid)
    ratio = np.ones(transitions) if batch.ratio is None else checks.ratios(batch.ratio, transitions)
    return Rollout(
        phi=phi,
        next_phi=next_phi,
        rewards=rewards.reshape(-1, n_agents),
        discount=discount * ~terminated,
        ended=terminated | truncated | ~checks.valid.reshape(-1, 1),
        ratio=ratio.reshape(grid),
        energy=np.maximum(energy, next_energy, dtype=np.float64).reshape(grid),
        valid=checks.valid.reshape((*leading, 1, 1)[:2]),
    )


def as_features(name: str, value: Any) -> Vectors:
    """Return real numbers of any shape, and do not copy floats. Sparse ones stay sparse, with at most two axes."""
    if type(value) is np.ndarray or not sparse.issparse(value):  # the first test is far faster
        return _numbers(name, value, keep=np.float32)
    rows = (value if value.ndim < 3 else value.reshape(-1, value.shape[-1])).tocsr()
    return rows if rows.dtype in (np.float32, np.float64) else _with_data(rows, _numbers(name, rows.data))


def scaled(rows: Vectors, factors: np.ndarray) -> Vectors:
    """Return each row times its factor."""
    if isinstance(rows, np.ndarray):
        return rows * factors[:, None]
    return _with_data(rows, rows.data * factors.repeat(np.diff(rows.indptr)))


def _checked_sparse(name: str, rows: sparse.csr_array) -> Vectors:
    try:
        rows.check_format()  # SciPy trusts the indices, and would write outside its arrays
    except ValueError as error:
        raise ValueError(f"{name}: the sparse matrix is malformed ({error})") from error
    return rows.toarray() if math.prod(rows.shape) <= FEW_ENTRIES else rows


def _squared_lengths(rows: Vectors) -> np.ndarray:
    if not isinstance(rows, np.ndarray):
        return rows.multiply(rows).sum(axis=1)
    return np.vecdot(rows, rows) if rows.shape[1] > 32 else np.einsum("rf,rf->r", rows, rows)  # whichever is faster


def _with_data(rows: sparse.csr_array, data: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((data, rows.indices, rows.indptr), rows.shape)


def dense(rows: Vectors) -> np.ndarray:
    """Return some rows as an array."""
    return rows if isinstance(rows, np.ndarray) else rows.toarray()


class _Checks:
    """Checks arguments against the shape of the rewards, in the valid rows."""

    def __init__(self, rewards_shape: Shape) -> None:
        self.rewards_shape = rewards_shape
        self.valid = np.ones(rewards_shape[:-1], bool)

    def vectors(self, name: str, value: Any, shape: Shape) -> tuple[Vectors, np.ndarray]:
        """Return the vectors as rows, and their squared lengths, which one pass both finds and checks."""
        flat = (math.prod(shape[:-1]), shape[-1])
        rows: Any = as_features(name, value)
        if isinstance(rows, np.ndarray):
            self._shaped(name, rows, [shape])
        else:
            self._shaped(name, value, [shape, flat])
            rows = _checked_sparse(name, sparse.csr_array(rows))
        rows = rows.reshape(flat)
        with np.errstate(all="ignore"):
            energy = _squared_lengths(rows)
        if (place := self._first_bad(np.isfinite(energy).reshape(shape[:-1]))) is not None:
            [vector] = dense(rows[[np.ravel_multi_index(place, shape[:-1]) if place else 0]])
            column = int(np.abs(vector).argmax())  # a NaN comes first
            raise ValueError(f"{name}: entry {[*place, column]} is {vector[column]}; it must be finite, squared too")
        return rows, energy

    def flags(self, name: str, value: ArrayLike, shape: Shape) -> np.ndarray:
        if type(value) in FLAG_TYPES or (type(value) is np.ndarray and value.dtype == bool):
            return self._spread(name, np.asarray(value), shape)
        array = self._spread(name, _numbers(name, value), shape)
        self.refuse(name, array, (array == 0) | (array == 1), "true or false")
        return array != 0

    def ratios(self, value: ArrayLike, shape: Shape) -> np.ndarray:
        array = self._spread("ratio", _numbers("ratio", value), shape)
        self.refuse("ratio", array, (array >= 0) & (array < LARGEST), "finite and not negative")
        return array

    def _spread(self, name: str, array: np.ndarray, shape: Shape) -> np.ndarray:
        """One value may stand for all agents, or for all rows."""
        self._shaped(name, array, [shape, self.rewards_shape[:-1], ()])
        return np.full(shape, array.reshape(array.shape + (1,) * (len(shape) - array.ndim)))

    def _shaped(self, name: str, array: np.ndarray, shapes: Sequence[Shape]) -> None:
        if array.shape not in shapes:
            expected = " or ".join(map(str, dict.fromkeys(shapes)))
            has_agents = "phi" in name and array.shape[:-1] == self.rewards_shape != shapes[0][:-1]
            hint = "; for a trajectory for each agent, brief the team with shared_state=False"
            raise ValueError(
                f"{name}: expected shape {expected}, to go with rewards of shape {self.rewards_shape}; "
                f"got {array.shape}{hint if has_agents else ''}"
            )

    def refuse(
        self, name: str, array: np.ndarray, sound: np.ndarray, expected: str, agents: Sequence[str] = ()
    ) -> None:
        if (entry := self._first_bad(sound)) is not None:
            whose = f", for {agents[entry[-1]]}" if agents else ""
            raise ValueError(f"{name}: entry {entry} is {array[tuple(entry)]}{whose}; it must be {expected}")

    def _first_bad(self, sound: np.ndarray) -> list[int] | None:
        bad = ~sound & self.valid.reshape(self.valid.shape + (1,) * (sound.ndim - self.valid.ndim))
        return np.argwhere(bad)[0].tolist() if bad.any() else None


def _numbers(name: str, value: ArrayLike, keep: type = np.float64) -> np.ndarray:
    """Return an array of doubles, unless it has the type to `keep`, with NaN for masked entries."""
    if type(value) is np.ndarray and value.dtype.type in (np.float64, keep):
        return value
    try:
        array = np.asanyarray(value)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"got {array.dtype}")
        return np.asarray(np.ma.filled(array if array.dtype == keep else array.astype(np.float64, copy=False), np.nan))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name}: expected an array of real numbers ({error})") from error
