"""A linear rule as matrices: x⁺ = H(ξ)x + g(ξ) for each outcome ξ, split over the eigenvectors of the network."""

from typing import Any

import numpy as np

from cooplab.tasks import ProblemTask, ValueErrors
from learners.rules.inputs import Input
from learners.rules.tape import Tape
from mamdp_env.oracle.odes import MAX_AGENTS

MAX_ENTRIES = 3 * 10**7


class NotExact(ValueError):
    """The rule, the problem or the network is outside what can be computed exactly."""


class LinearRule:
    """An agent's inputs are `[x | x under each mixing | reward | 1]`, where x is all its variables end to end.

    In a mode of the network, each mixing only multiplies x by its eigenvalue. Mode 0 is the agents' mean.
    """

    def __init__(self, task: ProblemTask, learner: Any) -> None:
        problem, rule = task.problem, task.rule(learner)
        if rule is None or rule.update is None:
            raise NotExact(
                f"{type(learner).__name__} is not a rule that traces" + (f": {rule.obstacle}" if rule else "")
            )
        if learner.target.trace_decay:
            raise NotExact(f"{rule.name} uses traces, which need one trajectory; the theory takes independent samples")
        if rule.readout is None or not (rule.update.is_affine and rule.readout.is_affine):
            raise NotExact(f"{rule.name} is not linear in its variables and its reward")
        if rule.update.inputs("per_agent") or rule.readout.inputs("per_agent", "schedule"):
            raise NotExact(f"{rule.name} has settings that differ between agents, or an estimate that varies in time")
        if problem.model.action_rewards is not None:
            raise NotExact("this problem's rewards depend on each agent's own action, which the modes do not separate")
        self.rule, self.tape, self.n_agents = rule, rule.update, rule.network.n_agents
        self.start = np.concatenate([x.ravel() for x in rule.initial.values()])
        self.size = len(self.start)
        self.columns = ["sample.step", *(f"schedule.{name}" for name in rule.schedules)]

        model = problem.model
        state = model.row // model.n_summaries
        chances = problem.visit_frequencies[state] * problem.chances
        occurs = chances > 0
        self.chances, following = chances[occurs], model.next_state[occurs]
        self.n_inputs = (1 + len(rule.mixings)) * self.size + 2
        refuse_huge(len(self.chances) * max(self.n_inputs * self.size, self.n_agents), self.n_agents * self.size**2)
        self._sample = {
            "phi": problem.features[state[occurs], None, None],
            "next_phi": problem.features[following, None, None],
            "discount": problem.discount * ~problem.terminal[following, None, None, None],
            "first": np.ones((1, 1)),
            "ratio": np.ones((1, 1)),
            "feature_norm": np.full((1, 1), rule.feature_norm),
        }
        modes, eigenvalues = self._spectrum()
        #: What multiplies x in each block of the inputs, `(modes, 1 + mixings)`.
        self.factors = np.column_stack([np.ones(self.n_agents), *eigenvalues])
        #: The part in each mode of a value that all agents share.
        self.shared = np.sqrt(self.n_agents) * (np.arange(self.n_agents) == 0)
        rewards = model.rewards[model.reward_row[occurs]]
        self.rewards = (rewards.mean(axis=1, keepdims=True) if learner.centralized else rewards) @ modes
        self.errors = ValueErrors.of(task.projection, task.target(learner))
        self.readout = self._matrices(rule.readout, np.zeros(0))[0]

    def timed(self, steps: np.ndarray) -> np.ndarray:
        """Return the step's number and each schedule's value, as `(steps, columns)`."""
        return np.column_stack([steps, *self.rule.timed(steps).values()])

    def maps(self, timed: np.ndarray) -> np.ndarray:
        """Return the matrix from the inputs to x⁺ for each outcome, `(outcomes, size, inputs)`, at one step."""
        return np.broadcast_to(self._matrices(self.tape, timed), (len(self.chances), self.size, self.n_inputs))

    def mean_change(self, maps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return E[H] − I as `(modes, size, size)`, and E[g] as `(modes, size)`."""
        change = np.tensordot(self.chances, maps - np.eye(self.size, self.n_inputs), 1)
        blocks = change[:, :-2].reshape(self.size, -1, self.size)
        return np.einsum("mk,ikj->mij", self.factors, blocks), np.tensordot(self.chances, self.forcing(maps), 1)

    def forcing(self, maps: np.ndarray) -> np.ndarray:
        """Return g as `(outcomes, modes, rows)`."""
        return self.rewards[..., None] * maps[:, None, :, -2] + self.shared[:, None] * maps[:, None, :, -1]

    def expected_errors(self, mean: np.ndarray, covariance: np.ndarray) -> dict[str, float]:
        """Return each error, given every mode's mean `(modes, size)` and covariance `(modes, size, size)`."""
        errors, reading = self.errors, self.readout[:, : self.size]
        theta = mean @ reading.T + np.outer(self.shared, self.readout[:, -1])
        miss, spread = theta - np.outer(self.shared, errors.target), reading @ covariance @ reading.T

        def square(centre: np.ndarray, spread: np.ndarray, weight: np.ndarray) -> float:
            return float(np.sum(centre**2) + np.sum(weight * (spread.sum(axis=0) @ weight))) / self.n_agents

        identity = np.eye(len(reading))
        return {
            "value_error": square(miss @ errors.whiten, spread, errors.whiten),
            "parameter_error": square(miss, spread, identity),
            "consensus_error": square(miss[1:], spread[1:], identity),
            "mspbe": square(theta @ errors.slope + np.outer(self.shared, errors.offset), spread, errors.slope),
        }

    def _matrices(self, tape: Tape, timed: np.ndarray) -> np.ndarray:
        """Run the tape with the outcomes in place of the seeds, and the unit inputs in place of the agents."""
        probes = np.diag(np.append(np.ones(self.n_inputs - 1), 0))  # the last is all zeros, and finds the constant
        starts = dict(zip(self.rule.names, np.cumsum([0, *(x.size for x in self.rule.initial.values())]), strict=False))

        def read(wanted: Input) -> np.ndarray:
            source, key = wanted.source, wanted.name
            if wanted.label in self.columns:
                return timed[self.columns.index(wanted.label)]
            if source == "sample":
                return probes[None, :, -2, None, None] if key == "reward" else self._sample[key]
            like = np.atleast_2d(self.rule.initial[key])
            first = ["own", *self.rule.mixings].index(source) * self.size + starts[key]
            return probes[:, first : first + like.size].reshape(1, -1, *like.shape)

        outputs = tape.run(read)
        batch = np.broadcast_shapes((1, self.n_inputs), *(x.shape[:-2] for x in outputs))
        flat = np.concatenate([np.broadcast_to(x, batch + x.shape[-2:]).reshape(*batch, -1) for x in outputs], axis=-1)
        flat[:, :-1] -= flat[:, -1:]
        return flat.mT

    def _spectrum(self) -> tuple[np.ndarray, list[np.ndarray]]:
        network, mixings = self.rule.network, self.rule.mixings
        if mixings and network.flaws:
            raise NotExact(
                f"the theory needs a fixed, undirected network; this has: {', '.join(sorted(network.flaws))}"
            )
        if self.n_agents > MAX_AGENTS:
            raise NotExact(f"{self.n_agents} agents are past the theory's limit of {MAX_AGENTS}")
        matrices = [network.matrix(mixing).toarray() for mixing in mixings]
        first = matrices[0] if matrices else np.zeros((self.n_agents, self.n_agents))
        # Lowering the mean's eigenvalue below all others makes it mode 0, whatever else shares that eigenvalue.
        modes = np.linalg.eigh(first - 4)[1]
        modes[:, 0] = np.abs(modes[:, 0])
        eigenvalues = []
        for mixing, matrix in zip(mixings, matrices, strict=True):
            images = matrix @ modes
            values = np.einsum("am,am->m", modes, images)
            if not np.allclose(images, modes * values, rtol=0, atol=1e-9):
                raise NotExact(
                    f"{self.rule.name} reads {' and '.join(mixings)}, which splits into modes only on a regular graph"
                )
            values[0] = mixing != "laplacian"
            eigenvalues.append(values)
        return modes, eigenvalues


def refuse_huge(*sizes: int) -> None:
    if max(sizes) > MAX_ENTRIES:
        raise NotExact(f"the theory would need {max(sizes):,} numbers, past its limit of {MAX_ENTRIES:,}")
