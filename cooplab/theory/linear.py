"""A linear rule as matrices: x⁺ = H(ξ)x + g(ξ) for each outcome ξ of an independent sample."""

from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar, get_args

import numpy as np

from cooplab.tasks import ProblemTask
from cooplab.theory.blocks import Blocks
from cooplab.theory.limits import MAX_AGENTS, NotExact, require_small
from learners import Learner
from learners.rules.inputs import Input
from learners.rules.rule import Rule
from learners.rules.tape import Tape
from mamdp_env.chains import Outcomes
from mamdp_env.network import Mixing

Settings = Mapping[Input, float]  # the inputs that depend on nothing but the step, at one step

STEP_SIZE = Input("schedule", "step_size")
STEP = Input("sample", "step")
FEATURE_NORM = Input("sample", "feature_norm")


class LinearRule:
    """A unit's inputs are `[x | x under each mixing | reward | 1]`, where x is all its variables end to end.

    Arrays over outcomes start with the axes `(chains, outcomes)`. There is one chain, or one for each agent.
    """

    #: Whether the blocks must keep the covariance apart too, and not only the mean.
    needs_covariance: ClassVar[bool] = False

    def __init__(self, task: ProblemTask, learner: Learner) -> None:
        self.rule, self.tape, readout = _linear_tapes(task, learner)
        self.problem = problem = task.problem
        self.errors = task.errors(learner)
        # On a shared trajectory a centralised rule is one agent. On own trajectories it is all, averaged in every step.
        self.n_units = self.rule.network.n_agents
        self.period = self.rule.network.period if self.rule.mixings else 1
        if self.n_units > MAX_AGENTS:
            raise NotExact(f"{self.n_units} agents are past the theory's limit of {MAX_AGENTS}")

        self.sources = ["own", *self.rule.mixings]
        self.start = np.concatenate([value.ravel() for value in self.rule.initial.values()])
        self.size = len(self.start)
        self.n_inputs = len(self.sources) * self.size + 2
        n_outcomes = problem.n_chains * len(problem.outcomes().probability)
        require_small(n_outcomes * max(self.n_inputs * self.size, self.n_units // problem.n_chains * self.size))
        require_small(self.n_units * self.size**2)

        chains = [problem.outcomes(agent) for agent in range(problem.n_chains)]
        longest = max(len(chain.probability) for chain in chains)
        # Chains with fewer outcomes are padded with ones of probability 0.
        padded = [[np.pad(column, (0, longest - len(column))) for column in chain] for chain in chains]
        self.outcomes = Outcomes(*map(np.array, zip(*padded, strict=True)))
        self.readout = self._matrices(readout, {}, problem.features)[0]

    @cached_property
    def blocks(self) -> Blocks:
        """The network's modes where they separate the system, and else one block of all agents."""
        problem, n = self.problem, self.n_units
        own = np.full((n, n), 1 / n) if self.rule.learner.centralized else np.eye(n)
        matrices = [own, *(self.rule.network.matrix(way).toarray() for way in get_args(Mixing) if way in self.sources)]
        modes = Blocks.modes(matrices) if problem.n_chains == 1 else None
        if modes and (problem.shared_state or not self.needs_covariance or modes.treats_agents_alike):
            return modes
        if problem.shared_state and self.needs_covariance:
            raise NotExact(
                f"{self.rule.name} reads {' and '.join(self.rule.mixings)}; on a shared trajectory the theory needs "
                "symmetric weights, and two mixings split into modes only on a regular graph"
            )
        require_small((n * self.size) ** 2)
        return Blocks.agents(matrices)

    @cached_property
    def phases(self) -> list[np.ndarray]:
        """The blocks' couplings in a step with an exchange and, if there is a period, in a step without."""
        exchange = self.blocks.couplings
        silent = np.array([exchange[0] * (source != "laplacian") for source in self.sources])
        return [exchange, silent] if self.period > 1 else [exchange]

    @cached_property
    def rewards(self) -> np.ndarray:
        """Each unit's reward, `(chains, outcomes, units of the chain)`."""
        table, rows = self.problem.model.rewards, self.outcomes.reward_row
        if len(rows) > 1:
            return np.take_along_axis(table.T, rows, axis=1)[..., None]
        if self.n_units == 1:
            return table[rows].mean(axis=-1, keepdims=True)
        return table[rows] @ self.blocks.basis

    @property
    def initial_mean(self) -> np.ndarray:
        """Every block's variables at the start, `(blocks, width * size)`."""
        return np.kron(self.blocks.ones, self.start)

    def schedules(self, steps: np.ndarray) -> dict[Input, np.ndarray]:
        """Return the inputs that depend on nothing but the step, at these steps."""
        settings = {Input("schedule", name): values for name, values in self.rule.timed(steps).items()}
        return {**settings, STEP: 1.0 * steps, FEATURE_NORM: np.full(len(steps), self.rule.feature_norm)}

    def maps(self, settings: Settings, features: np.ndarray | None = None) -> np.ndarray:
        """Return the matrix from a unit's inputs to its x⁺, `(chains, outcomes, size, inputs)`."""
        maps = self._matrices(self.tape, settings, self.problem.features if features is None else features)
        shape = self.outcomes.probability.shape
        return np.broadcast_to(maps, (shape[0] * shape[1], *maps.shape[1:])).reshape(*shape, *maps.shape[1:])

    def expectation(self, values: np.ndarray) -> np.ndarray:
        """Return the mean of `(chains, outcomes, ...)` over the outcomes."""
        return np.einsum("co,co...->c...", self.outcomes.probability, values)

    def mean_change(self, maps: np.ndarray, couplings: np.ndarray) -> np.ndarray:
        """Return each block's E[H] − I, `(blocks, width * size, width * size)`."""
        size, width = self.size, self.blocks.width
        # Subtracting I before the mean keeps a conserved direction exactly 0.
        local = self.expectation(maps - np.eye(size, self.n_inputs))[..., :-2].reshape(len(maps), size, -1, size)
        change = np.einsum("kbij,iskt->bisjt", couplings, local).reshape(-1, width * size, width * size)
        return change + np.kron(couplings[0] - np.eye(width), np.eye(size))

    def forcing(self, maps: np.ndarray) -> np.ndarray:
        """Return g, `(chains, outcomes, units of the chain, rows)`."""
        ones = self.blocks.ones.reshape(len(maps), 1, -1, 1)
        return self.rewards[..., None] * maps[:, :, None, :, -2] + ones * maps[:, :, None, :, -1]

    def mean_forcing(self, maps: np.ndarray) -> np.ndarray:
        """Return each block's E[g], `(blocks, width * size)`."""
        return self.expectation(self.forcing(maps)).reshape(-1, self.blocks.width * self.size)

    def expected_errors(self, mean: np.ndarray, covariance: np.ndarray) -> dict[str, float]:
        """Return each error, given every block's mean `(blocks, width * size)` and covariance."""
        errors, ones, width = self.errors, self.blocks.ones, self.blocks.width
        own = self.blocks.couplings[0]
        centred = own - ones[:, :, None] * (ones[:, None] @ own) / self.n_units
        reading, constant = self.readout[:, : self.size], self.readout[:, -1]
        mean = mean.reshape(-1, width, self.size)
        covariance = covariance.reshape(-1, width, self.size, width, self.size)

        def moments(units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            """Return each unit's E[θ] less its constant, and the units' total covariance, for `units @ x`."""
            spread = np.einsum("bjk,bjskt->st", units.mT @ units, covariance)
            return (units @ mean).reshape(-1, self.size) @ reading.T, reading @ spread @ reading.T

        def mean_square(theta: np.ndarray, spread: np.ndarray, weight: np.ndarray, offset: np.ndarray) -> float:
            """Return the agents' mean of E‖θ @ weight + offset‖²."""
            miss = theta @ weight + ones.reshape(-1, 1) * offset
            return float(np.vdot(miss, miss) + np.vdot(weight, spread @ weight)) / self.n_units

        whole, identity = moments(own), np.eye(len(constant))
        values = constant @ errors.whiten
        return {
            "value_error": mean_square(*whole, errors.whiten, values - errors.target @ errors.whiten),
            "parameter_error": mean_square(*whole, identity, constant - errors.target),
            "consensus_error": mean_square(*moments(centred), identity, np.zeros_like(constant)),
            "mspbe": mean_square(*whole, errors.slope, constant @ errors.slope + errors.offset),
            "true_value_error": mean_square(*whole, errors.whiten, values - errors.truth) + errors.floor,
        }

    def _matrices(self, tape: Tape, settings: Settings, features: np.ndarray) -> np.ndarray:
        """Run the tape with the outcomes in place of the seeds, and the unit vectors in place of the agents."""
        probes = np.diag(np.append(np.ones(self.n_inputs - 1), 0))  # the last is all zeros, and finds the constant
        sizes = [value.size for value in self.rule.initial.values()]
        offsets = dict(zip(self.rule.names, np.cumsum(sizes) - sizes, strict=True))
        state, next_state = self.outcomes.state.ravel(), self.outcomes.next_state.ravel()
        sample = {
            "phi": features[state, None, None],
            "next_phi": features[next_state, None, None],
            "discount": self.problem.discount * ~self.problem.terminal[next_state, None, None, None],
            "ratio": self.outcomes.ratio.reshape(-1, 1, 1, 1),
            "first": np.ones((1, 1)),
            "reward": probes[None, :, -2, None, None],
        }

        def read(wanted: Input) -> np.ndarray:
            if wanted in settings:
                return np.full((1, 1), settings[wanted])
            if wanted.source == "sample":
                if wanted.name not in sample:
                    raise NotExact(f"{self.rule.name} reads sample.{wanted.name}, whose outcomes cannot be listed")
                return sample[wanted.name]
            like = np.atleast_2d(self.rule.initial[wanted.name])
            first = self.sources.index(wanted.source) * self.size + offsets[wanted.name]
            return probes[:, first : first + like.size].reshape(1, -1, *like.shape)

        outputs = tape.run(read)
        batch = np.broadcast_shapes((1, self.n_inputs), *(x.shape[:-2] for x in outputs))
        flat = np.concatenate([np.broadcast_to(x, batch + x.shape[-2:]).reshape(*batch, -1) for x in outputs], axis=-1)
        flat[:, :-1] -= flat[:, -1:]
        return flat.mT


def _linear_tapes(task: ProblemTask, learner: Learner) -> tuple[Rule, Tape, Tape]:
    """Return the rule, its update and its estimate, or say why the theory does not cover them."""
    rule = task.rule(learner)
    if rule is None:
        raise NotExact(f"{type(learner).__name__} is not a rule; the theory takes subclasses of TDLearner")
    if rule.update is None:
        raise NotExact(f"{rule.name} is not a rule that traces: {rule.obstacle}")
    if rule.learner.target.trace_decay:
        raise NotExact(f"{rule.name} uses traces, which need one trajectory; the theory takes independent samples")
    if rule.readout is None or not (rule.update.is_affine and rule.readout.is_affine):
        raise NotExact(f"{rule.name} is not linear in its variables and its reward")
    if rule.update.inputs("per_agent") or rule.readout.inputs("per_agent", "schedule"):
        raise NotExact(f"{rule.name} has settings that differ between agents, or an estimate that varies in time")
    if task.problem.model.action_rewards is not None:
        raise NotExact("this problem's rewards depend on each agent's own action, which the modes do not separate")
    flaws = rule.network.flaws - {"period"} if rule.mixings else frozenset()
    flaws |= task.problem.network.flaws & {"byzantine"}
    if flaws:
        raise NotExact(f"the theory needs a fixed, undirected network; this has: {', '.join(sorted(flaws))}")
    return rule, rule.update, rule.readout
