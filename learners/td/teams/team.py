"""A team of TD agents, for use in any loop."""

import warnings
from collections.abc import Mapping
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from learners.api import LearnerWarning
from learners.rules.assumptions import caveat, refuse_graph
from learners.rules.rule import Rule
from learners.storage import load_arrays, save_arrays
from learners.td.teams import saving
from learners.td.teams.online import OnlineLearning
from mamdp_env.adapters import Ends, Flags, Observations
from mamdp_env.briefing import Briefing
from mamdp_env.rollouts import as_features
from mamdp_env.validation import Table


class TDTeam:
    """What a TD learner's agents have learned. Get one from the learner's `start`.

    `act` and `observe` take an environment's dicts or a vector environment's arrays, and `update` takes rollouts. A
    rule that traces runs as machine code, which is compiled at the first update.

    Parameters
    ----------
    learner : TDLearner
    briefing, seed, state
        As in `TDLearner.start`.

    Examples
    --------
    >>> import learners
    >>> team = learners.ConsensusTD().start(Briefing(network=[[0, 1], [1, 0]], n_features=1, discount=0.5))
    >>> phi = np.ones((5000, 1))
    >>> team.update(phi, np.tile([1.0, 1.0], (5000, 1)), phi)
    >>> team.values([1.0]).round(3)
    array([2., 2.])
    """

    def __init__(self, learner: object, briefing: Briefing, seed: int, state: Mapping[str, ArrayLike] | None) -> None:
        self.learner = learner
        self.briefing = briefing
        self._rule = rule = Rule(learner, briefing)
        refuse_graph(rule)
        if note := caveat(rule):
            warnings.warn(note, LearnerWarning, stacklevel=3)
        self._rng = briefing.action_stream(seed)
        self._learning = OnlineLearning(rule, int(seed), state or {})
        self._ends = Ends()
        # The last step's next observations and φ′.
        self._following: Observations | None = None
        self._next_phi = b""
        self._weights: dict[type, np.ndarray] = {}  # the estimate in each precision, until the team learns again

    def __repr__(self) -> str:
        sizes = f"{self.briefing.n_agents} agents, {self.briefing.n_features} features, {self.steps:,} steps"
        return f"TDTeam({self._rule.name}, {sizes})"

    def __reduce__(self) -> tuple:
        """A copy needs machine code and memory of its own."""
        return type(self), (self.learner, self.briefing, 0, None), self._arrays()

    def __setstate__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._ends = saving.restore(arrays, self._learning, self._rng)
        self._following = None
        self._weights.clear()

    @property
    def steps(self) -> int:
        """How many transitions the team has learned from."""
        return self._learning.stepper.step

    @property
    def estimate(self) -> np.ndarray:
        """Each agent's estimate of θ*, as `(agents, features)`."""
        return self._current_estimate().copy()

    @property
    def state(self) -> dict[str, np.ndarray]:
        """A copy of each variable, as `(agents, ...)`. A centralised learner has one agent."""
        return {name: value[0] for name, value in self._learning.stepper.variables().items()}

    @property
    def floats_sent(self) -> float:
        """How many numbers an average agent has sent so far."""
        return float(self._learning.stepper.sent()[0, 0])

    @property
    def bits_sent(self) -> float:
        """How many bits they took: 64 a number, unless the rule compresses them."""
        return float(self._learning.stepper.sent()[1, 0])

    def values(self, phi: Table) -> np.ndarray:
        """Return each agent's value of the same features.

        Parameters
        ----------
        phi : (..., features)
            Dense or sparse. The product is taken in float32 if they are.

        Returns
        -------
        (..., agents)
        """
        rows = as_features("phi", phi)
        shape = getattr(phi, "shape", rows.shape)  # sparse rows have lost their other axes
        if shape[-1:] != (self.briefing.n_features,):
            raise ValueError(f"phi: expected shape (..., {self.briefing.n_features}), got {shape}")
        weights = self._current_estimate(rows.dtype.type).T
        if len(shape) < 3:
            return np.asarray(rows @ weights, np.float64)
        values = rows.reshape(-1, shape[-1]) @ weights  # as one product
        return np.asarray(values, np.float64).reshape(*shape[:-1], self.briefing.n_agents)

    def own_values(self, phi: Table) -> np.ndarray:
        """Return each agent's value of its own features.

        Parameters
        ----------
        phi : (..., agents, features)
            A SciPy matrix has one row for each agent in turn, as in `update`.

        Returns
        -------
        (..., agents)

        Examples
        --------
        >>> import learners
        >>> briefing = Briefing(network=[[0, 1], [1, 0]], n_features=1, discount=0.9)
        >>> learners.ConsensusTD().start(briefing, state={"theta": [[1.0], [3.0]]}).own_values([[2.0], [5.0]])
        array([ 2., 15.])
        """
        rows = as_features("phi", phi)
        estimate = self._current_estimate().astype(rows.dtype, order="C")
        shape = np.shape(phi)
        if sparse.issparse(rows) and len(shape) == 2 and shape[0] % len(estimate) == 0:
            shape = shape[0] // len(estimate), len(estimate), shape[1]
        if shape[-2:] != estimate.shape:
            raise ValueError(f"phi: expected a shape that ends in (agents, features) = {estimate.shape}, got {shape}")
        if sparse.issparse(rows):
            return self.values(rows).reshape(*shape[:-1], len(estimate)).diagonal(axis1=-2, axis2=-1).copy()
        return np.vecdot(rows, estimate).astype(np.float64)

    def update(
        self,
        phi: Table,
        rewards: ArrayLike,
        next_phi: Table,
        terminated: ArrayLike = False,
        truncated: ArrayLike = False,
        valid: ArrayLike | None = None,
        ratio: ArrayLike | None = None,
    ) -> None:
        """Learn from one transition, or from a rollout. Bad input leaves the team as it was.

        The leading axes, `...`, are none, `(steps,)` or `(steps, envs)`, and `rewards` tells which. Each valid row is
        one step of the rule, and each copy of the environment has traces of its own. If the briefing has
        `shared_state=False`, every argument but `valid` has an axis of agents after the leading ones.

        Parameters
        ----------
        phi, next_phi : (..., features)
            The features of the state and of the next state. Float32 is not copied, and neither is a SciPy CSR matrix,
            which has one row for each index of the other axes, in order.
        rewards : (..., agents)
        terminated, truncated : bool or (...)
            Whether the episode ended there. A truncation bootstraps; a termination does not.
        valid : (...), optional
            False for rows to leave out, such as those of an automatic reset. They may hold anything.
        ratio : (...), optional
            Off policy, the importance ratio π/μ of the action taken.

        Examples
        --------
        >>> import learners
        >>> team = learners.ConsensusTD().start(Briefing(network=[[0, 1], [1, 0]], n_features=3, discount=0.9))
        >>> phi = np.ones((50, 8, 3))  # 50 steps of 8 copies
        >>> team.update(phi, np.ones((50, 8, 2)), phi)
        >>> team.steps
        400
        """
        self._weights.clear()
        self._learning.learn((phi, rewards, next_phi, terminated, truncated, valid, ratio))

    def act(self, observations: Observations | np.ndarray) -> Any:
        """Draw every agent's action from the briefing's policy.

        Parameters
        ----------
        observations : dict by agent, or (envs, agents, size)

        Returns
        -------
        dict by agent, or (envs, agents)

        Examples
        --------
        >>> import learners, mamdp_env
        >>> envs = mamdp_env.vector_env(num_envs=8)
        >>> observations, _ = envs.reset(seed=0)
        >>> learners.ConsensusTD().start(envs.briefing).act(observations).shape
        (8, 4)
        """
        if self.briefing.policy is None:
            raise ValueError("this briefing holds no policy; choose the actions yourself, or use Briefing.for_env")
        return self.briefing.policy(observations, self._rng)

    def observe(
        self,
        observations: Observations,
        actions: Any,
        rewards: Any,
        next_observations: Observations,
        terminations: Flags,
        truncations: Flags,
        infos: Mapping[str, Any] | None = None,
    ) -> None:
        """Learn from one step of an environment. A vector environment's resets are left out, as the briefing declares.

        Parameters
        ----------
        observations, actions
            What the step began with.
        rewards, next_observations, terminations, truncations
            What it returned: a parallel environment's dicts, or a Gymnasium environment's values, which for a vector
            environment begin with an axis of copies. Rewards with no axis of agents go to every agent.
        infos : dict, optional
            What it returned last. It is needed if the briefing's `autoreset_mode` is "SameStep".

        Examples
        --------
        >>> import learners, mamdp_env
        >>> envs = mamdp_env.vector_env(num_envs=8)
        >>> team = learners.ConsensusTD().start(envs.briefing)
        >>> observations, _ = envs.reset(seed=0)
        >>> actions = team.act(observations)
        >>> following, rewards, terminations, truncations, _ = envs.step(actions)
        >>> team.observe(observations, actions, rewards, following, terminations, truncations)
        >>> team.steps
        8
        """
        self._weights.clear()
        step: tuple = observations, rewards, next_observations, terminations, truncations
        if type(terminations) is dict or isinstance(terminations, Mapping) or np.ndim(terminations) == 0:
            self._observe_one(step, handed_on=observations is self._following)
        else:
            self._observe_copies(step, infos)
        self._following = next_observations

    def save(self, path: str | PathLike[str]) -> None:
        """Write all that `load` needs to carry on bit for bit."""
        save_arrays(path, f"{self._rule.name} team", self._arrays())

    def load(self, path: str | PathLike[str]) -> None:
        """Take over the variables, the step count and the random state of a saved team. The settings stay."""
        current = self._arrays()
        saved = saving.migrated(load_arrays(path, f"{self._rule.name} team"), current)
        found = saving.variable_shapes(saved)
        expected = saving.variable_shapes(current)
        if found != expected:
            raise ValueError(f"{path} holds variables of shapes {found}, but this team's are {expected}")
        self.__setstate__(saved)

    def _arrays(self) -> dict[str, np.ndarray]:
        return saving.to_arrays(self._learning, self._rng, self._ends)

    def _current_estimate(self, kind: type = np.float64) -> np.ndarray:
        """It is kept by columns, as `values` multiplies it."""
        if not self._weights:
            shape = self.briefing.n_agents, self.briefing.n_features
            self._weights[np.float64] = np.asfortranarray(np.broadcast_to(self._read_out(), shape))
        if kind not in self._weights:
            self._weights[kind] = self._weights[np.float64].astype(kind)
        return self._weights[kind]

    def _read_out(self) -> np.ndarray:
        return self._learning.stepper.estimate()[0]

    def _observe_one(self, step: tuple, handed_on: bool) -> None:
        """`handed_on` says that the observations are those of the last step, and not from a reset."""
        batch = self.briefing.transition(*step)
        next_phi = batch.check_follows(self._next_phi, first=self._learning.first if handed_on else True)
        self._learning.learn(batch)
        self._next_phi = next_phi

    def _observe_copies(self, step: tuple, infos: Mapping[str, Any] | None) -> None:
        arrays: tuple = tuple(x if isinstance(x, dict | tuple) else np.asarray(x) for x in step)
        observations, rewards, following, terminations, truncations = arrays
        ending = np.logical_or(terminations, truncations)
        ended = self._ends.not_yet_reset(observations, len(ending))
        batch = self.briefing.transition(observations, rewards, following, terminations, truncations, ended, infos)
        self._learning.learn_copies(batch, len(ending))
        self._ends = Ends.of(ending, following)
