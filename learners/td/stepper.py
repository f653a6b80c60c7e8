"""Steps a rule in NumPy: over all seeds and agents at once where it traces, and else agent by agent."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from learners.td.rule import Block, Peers, Rule
from learners.td.tape import MIXINGS, SCALAR

Read = Callable[[str, Any], np.ndarray]


class Stepper:
    """Holds each variable as `(seeds, agents, rows, columns)`, for all agents or for a slice of them."""

    def __init__(self, rule: Rule, n_seeds: int, agents: slice = slice(None)) -> None:
        self.rule, self.agents = rule, agents
        first, stop, _ = agents.indices(rule.network.n_agents)
        self._batch = (n_seeds, stop - first)
        self._links = slice(*rule.network.incoming.indptr[[first, stop]])
        self.values = {name: np.tile(np.atleast_2d(x), (*self._batch, 1, 1)) for name, x in rule.initial.items()}
        #: The variables that the rule reads from its neighbours.
        self.shared = {node.key for node in rule.update.reads(*MIXINGS)} if rule.update else set()

    def advance(self, block: Block, start: int, stop: int) -> None:
        """Take the block's steps from `start` up to `stop`."""
        for step in range(start, stop):
            read = partial(self._read, block, step, self.exchange())
            new = self.rule.update.run(read) if self.rule.update else self._agent_by_agent(self._update_one, read)
            self.values = {
                name: x if x.shape == old.shape else np.broadcast_to(x, old.shape)
                for (name, old), x in zip(self.values.items(), new, strict=True)
            }

    def exchange(self) -> Mapping[str, np.ndarray]:
        """Return the shared variables over all agents; only the neighbours' entries are read."""
        return self.values

    def variables(self) -> dict[str, np.ndarray]:
        """Return a copy of each variable, as `(seeds, agents, *its own shape)`."""
        return {name: x.reshape(self._batch + self.rule.initial[name].shape).copy() for name, x in self.values.items()}

    def restore(self, variables: Mapping[str, np.ndarray]) -> None:
        """Set variables, given in the shapes that `variables` returns."""
        self.values.update({name: x.reshape(self.values[name].shape) for name, x in variables.items()})

    def estimate(self, step: int) -> np.ndarray:
        """Return the estimates after this many steps, as `(seeds, agents, features)`."""

        def read(source: str, key: Any) -> np.ndarray:
            return self.rule.timed(np.array([step]))[:, key, None] if source == "timed" else self._read_own(source, key)

        [estimate] = (
            self.rule.readout.run(read) if self.rule.readout else self._agent_by_agent(self.rule.call_estimate, read)
        )
        return np.array(np.broadcast_to(estimate, (*self._batch, 1, self.rule.n_features))[:, :, 0], order="C")

    @cached_property
    def _matrix(self) -> sparse.csr_array:
        """Every seed's links, whose weights are filled in before each use."""
        return sparse.block_diag([self.rule.network.incoming[self.agents]] * self._batch[0], "csr", np.float64)

    def _read_own(self, source: str, key: str) -> np.ndarray:
        return self.values[key] if source == "own" else self.rule.per_agent[key][self.agents, None, None]

    def _read(self, block: Block, step: int, heard: Mapping[str, np.ndarray], source: str, key: Any) -> np.ndarray:
        samples = block.samples
        if source == "timed":
            return block.timed[step, key]
        if source in MIXINGS:
            self.shared.add(key)
            own, link = (x if x.ndim == 1 else x[:, step] for x in block.weights[source])
            matrix, x = self._matrix, self.values[key]
            matrix.data.reshape(len(x), -1)[:] = link[..., self._links]
            others = matrix @ heard[key].reshape(matrix.shape[1], -1)
            return own[..., self.agents, None, None] * x + others.reshape(x.shape)
        if source != "sample":
            return self._read_own(source, key)
        if key == "reward":
            return samples.rewards[samples.reward_row[:, step], self.agents, None, None]
        if key in ("phi", "next_phi"):
            return samples.features[(samples.state if key == "phi" else samples.next_state)[:, step], None, None]
        return getattr(samples, key)[:, step, None, None, None]

    def _agent_by_agent(self, call: Callable[[Callable], Any], read: Read) -> list[np.ndarray]:
        """Show the learner one agent's values at a time, as copies that lead to no other agent's."""
        inputs: dict[tuple[str, Any], np.ndarray] = {}

        def read_one(place: tuple[int, ...], source: str, key: Any, rank: int = SCALAR) -> Any:
            if (source, key) not in inputs:
                whole = np.atleast_2d(read(source, key))
                inputs[source, key] = np.broadcast_to(whole, self._batch + whole.shape[-2:])
            value = inputs[source, key][place].reshape((self.rule.n_features,) * rank).copy()
            return value > 0 if (source, key) == ("sample", "first") else value[()]

        results = [
            [np.array(x, np.float64, ndmin=2) for x in call(partial(read_one, at))] for at in np.ndindex(self._batch)
        ]
        return [np.reshape(parts, self._batch + parts[0].shape) for parts in zip(*results, strict=True)]

    def _update_one(self, read: Callable) -> Any:
        return self.rule.call_update(read, Peers(*(_Heard(self.rule.initial, partial(read, way)) for way in MIXINGS)))


class _Heard:
    """The neighbours' variables, combined only when a rule asks, so that what it reads is what counts as sent."""

    def __init__(self, initial: Mapping[str, np.ndarray], read: Callable) -> None:
        self._initial, self._read = initial, read

    def __getattr__(self, name: str) -> Any:
        if name not in self._initial:
            raise AttributeError(f"there is no variable {name!r}; `variables` has {tuple(self._initial)}")
        return self._read(name, self._initial[name].ndim)

    def __getitem__(self, place: int) -> Any:
        return getattr(self, list(self._initial)[place])
