"""A linear rule as matrices: x⁺ = H(ξ)x + g(ξ) for each outcome ξ of an independent sample."""

import itertools
from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar, get_args

import numpy as np

from cooplab.tasks import ProblemTask
from cooplab.theory.blocks import Blocks
from cooplab.theory.limits import NotExact, linear_tapes, require_small
from learners import Learner
from learners.rules.inputs import Input
from learners.rules.tape import Tape
from mamdp_env.network.weights import Mixing
from mamdp_env.problems.chains import Outcomes

Labelled = Mapping[str, np.ndarray]  # values of a rule's inputs, by labels such as "sample.phi"


class LinearRule:
    """A unit's inputs are `[x | x under each mixing | reward | 1]`, where x is all its variables end to end.

    A block's x holds those of its units, and last the constant 1, so it has `n = width * size + 1` entries.
    Arrays over outcomes start with the axes `(steps, chains, outcomes)`. There is one chain, or one for each agent.
    """

    #: Whether the blocks must keep the covariance apart too, and not only the mean.
    needs_covariance: ClassVar[bool] = False

    def __init__(self, task: ProblemTask, learner: Learner) -> None:
        self.rule, self.tape, readout = linear_tapes(task, learner)
        self.problem = problem = task.problem
        self.errors = task.errors(learner)
        # On a shared trajectory a centralised rule is one agent. On own trajectories it is all, averaged in every step.
        self.n_units = self.rule.network.n_agents
        self.period = self.rule.network.period if self.rule.mixings else 1
        self.sources = ["own", *self.rule.mixings]
        self.start = np.concatenate(list(self.rule.initial.values()), axis=None)
        self.size = len(self.start)
        self.n_inputs = len(self.sources) * self.size + 2

        n_outcomes = len(problem.outcomes().probability)
        require_small(n_outcomes * self.size * max(problem.n_chains * self.n_inputs, self.n_units))
        require_small(self.n_units * self.size**2)
        chains = list(map(problem.outcomes, range(problem.n_chains)))
        self.outcomes = Outcomes(*map(_padded, zip(*chains, strict=True)))  # with outcomes of probability 0
        self.readout = self._matrices(readout, {}, ())

    @cached_property
    def blocks(self) -> Blocks:
        """The network's modes where they separate the system, and else one block of all agents."""
        problem = self.problem
        n = self.n_units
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
    def phases(self) -> np.ndarray:
        """The blocks' couplings in a step with an exchange and, if there is a period, in a step without."""
        exchange = self.blocks.couplings
        silent = [exchange[0] * (source != "laplacian") for source in self.sources]
        return np.array([exchange, silent][: self.period])

    @property
    def initial_mean(self) -> np.ndarray:
        """Every block's x at the start, `(blocks, n)`."""
        ones = self.blocks.ones
        return np.column_stack([np.kron(ones, self.start), np.ones(len(ones))])

    def schedules(self, steps: np.ndarray) -> Labelled:
        """Return the inputs that depend on nothing but the step, at these steps."""
        schedules = {f"schedule.{name}": values for name, values in self.rule.timed(steps).items()}
        feature_norms = np.full(len(steps), self.rule.feature_norm)
        schedules["sample.exchanged"] = 1.0 * ((steps + 1) % self.rule.network.period == 0)
        return schedules | {"sample.step": 1.0 * steps, "sample.feature_norm": feature_norms}

    def maps(self, schedules: Labelled, features: np.ndarray) -> np.ndarray:
        """Return the matrix from a unit's inputs to its x⁺, `(steps, chains, outcomes, size, inputs)`."""
        _, state, next_state, ratio, _ = (column[..., None, None, None] for column in self.outcomes)
        given = {
            **{label: values.reshape(-1, 1, 1, 1, 1, 1) for label, values in schedules.items()},
            "sample.phi": features[state[..., 0]],
            "sample.next_phi": features[next_state[..., 0]],
            "sample.discount": self.problem.discount * ~self.problem.terminal[next_state],
            "sample.ratio": ratio,
            "sample.first": np.ones((1, 1)),
        }
        return self._matrices(self.tape, given, (len(schedules["sample.step"]), *state.shape[:2]))

    def expectation(self, values: np.ndarray) -> np.ndarray:
        """Return the mean of `(steps, chains, outcomes, ...)` over the outcomes."""
        return np.einsum("co,aco...->ac...", self.outcomes.probability, values)

    def mean_change(self, maps: np.ndarray) -> np.ndarray:
        """Return the matrices from each block's x to E[x⁺] − x, `(phases, steps, blocks, n, n)`."""
        size = self.size
        [n_blocks, width] = self.blocks.ones.shape
        n = width * size + 1
        change = np.zeros((len(self.phases), len(maps), n_blocks, n, n))
        linear = change[..., :-1, :-1]
        forcing = change[..., :-1, -1]

        # Subtracting I before the mean keeps a conserved direction exactly 0.
        local = self.expectation(maps - np.eye(size, self.n_inputs, order="F"))
        by_source = local[..., :-2].reshape(*local.shape[:3], -1, size)
        linear += np.einsum("pkbij,aiskt->pabisjt", self.phases, by_source).reshape(linear.shape)
        if self.rule.learner.centralized:
            linear += np.kron(self.blocks.couplings[0] - np.eye(width), np.eye(size))

        weighted = self.outcomes.probability[..., None, None] * maps[..., -2:]
        by_input = self.exogenous.transpose(0, 3, 2, 1) @ np.moveaxis(weighted, -1, 2)
        forcing += by_input.sum(axis=2).reshape(forcing.shape[1:])
        return change

    @cached_property
    def exogenous(self) -> np.ndarray:
        """Each unit's last two inputs, its reward and its part of 1: `(chains, outcomes, units of the chain, 2)`."""
        table = self.problem.model.rewards
        rows = self.outcomes.reward_row
        if len(rows) > 1:
            rewards = np.take_along_axis(table.T, rows, axis=1)[..., None]
        elif self.n_units == 1:
            rewards = table[rows].mean(axis=-1, keepdims=True)
        else:
            rewards = table[rows] @ self.blocks.basis
        ones = self.blocks.ones.reshape(len(rows), 1, -1)
        return np.stack(np.broadcast_arrays(rewards, ones), axis=-1)

    @cached_property
    def _probes(self) -> Labelled:
        """Each unit vector of the inputs in the place of an agent, and last a zero vector, which finds the constant."""
        columns = np.eye(self.n_inputs, self.n_inputs - 1)
        probes = {}
        for source, (name, initial) in itertools.product(self.sources, self.rule.initial.items()):
            probes[f"{source}.{name}"] = columns[:, : initial.size].reshape(-1, *np.atleast_2d(initial).shape)
            columns = columns[:, initial.size :]
        return probes | {"sample.reward": columns[..., None]}

    def _matrices(self, tape: Tape, given: Labelled, leading_shape: tuple[int, ...]) -> np.ndarray:
        """Run a tape on the probes, and return its matrices, `(*leading_shape, outputs, inputs)`."""
        known = {**self._probes, **given}

        def read(wanted: Input) -> np.ndarray:
            if wanted.label not in known:
                raise NotExact(f"{self.rule.name} reads {wanted.label}, whose outcomes cannot be listed")
            return known[wanted.label]

        batch = (*leading_shape, self.n_inputs)
        outputs = [np.broadcast_to(x, batch + x.shape[-2:]).reshape(*batch, -1) for x in tape.run(read)]
        matrices = np.concatenate(outputs, axis=-1).mT
        matrices[..., :-1] -= matrices[..., -1:]
        return matrices


def _padded(rows: tuple[np.ndarray, ...]) -> np.ndarray:
    """Stack rows of different lengths, with zeros after the shorter ones."""
    stacked = np.zeros((len(rows), max(map(len, rows))), rows[0].dtype)
    for padded, row in zip(stacked, rows, strict=True):
        padded[: len(row)] = row
    return stacked
