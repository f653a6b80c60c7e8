"""The values of a rule's inputs during some steps, in the one form that every stepper reads.

A feed is an array `(seeds, steps, agents, size)` under an input's label. An axis of length 1 is shared by all. If there
is also a feed "<label> rows", the steps axis is a table instead, and that feed tells each step's row in it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from learners.rules.carrier import exchanged
from learners.rules.rule import Rule
from mamdp_env.rollouts import Samples, Vectors, dense
from mamdp_env.streams import UNIFORMS, network_keys, stream

Feeds = dict[str, np.ndarray]

DELIVERED = "channel.delivered"
FORGED = "channel.forged"
COPY = "rollout.copy"
#: Where a feed comes from: a sampler or a team, or else the seed and the step. Each kind has a first step of its own.
SUPPLIED = "supplied"
SEEDED = "seeded"
ONE = np.ones((1, 1, 1, 1))


def sample_feeds(samples: Samples) -> Feeds:
    """Return the feeds of a sampler's transitions."""
    by_step = {
        "sample.phi rows": samples.state,
        "sample.next_phi rows": samples.next_state,
        "sample.reward rows": samples.reward_row,
        "sample.discount": samples.discount,
        "sample.first": samples.first,
        "sample.ratio": ONE if samples.ratio is None else samples.ratio,
    }
    return {
        "sample.phi": samples.features[None, :, None],
        "sample.next_phi": samples.features[None, :, None],
        "sample.reward": samples.rewards[None, :, :, None],
        **{label: values.reshape(*values.shape[:2], -1, 1) for label, values in by_step.items()},
    }


class Rows(NamedTuple):
    """A team's transitions, as `(rows, trajectories)`. The features have one row for each of those entries."""

    phi: Vectors
    next_phi: Vectors
    reward: np.ndarray  # (rows, agents)
    discount: np.ndarray
    first: np.ndarray
    ratio: np.ndarray
    copy: np.ndarray  # (rows,): which copy of the environment took the step

    def take(self, rows: np.ndarray) -> "Rows":
        """Return some rows, given in rising order. Those that follow each other are not copied."""
        if len(rows) == len(self.copy):
            return self
        n_trajectories = self.ratio.shape[1]
        entries = np.add.outer(rows * n_trajectories, range(n_trajectories)).ravel() if n_trajectories > 1 else rows
        return Rows(*(_rows_of(x, entries) for x in self[:2]), *(_rows_of(x, rows) for x in self[2:]))

    def feeds(self) -> Feeds:
        """Return one seed's feeds. Those of arrays are views, so that a `StepBuffer` can refill them."""
        labels = [f"sample.{name}" for name in self._fields[:-1]]
        sizes = [self.phi.shape[1]] * 2 + [1] * 5
        parts = zip([*labels, COPY], self, sizes, strict=True)
        return {label: dense(x).reshape(1, len(self.copy), -1, size) for label, x, size in parts}


def centralized_feeds(rule: Rule, feeds: Feeds) -> Feeds:
    """Return what a centralised learner sees: the honest agents' trajectories, or their mean reward on a shared one."""
    honest = rule.briefing.network.honest
    if not honest.all():
        feeds = {label: x[:, :, honest] if x.shape[2] > 1 else x for label, x in feeds.items()}
    if rule.briefing.shared_state:
        feeds = {**feeds, "sample.reward": feeds["sample.reward"].mean(axis=2, keepdims=True)}
    return feeds


def seeded_feeds(rule: Rule, seeds: Sequence[int], first_step: int, count: int) -> Feeds:
    """Return all the feeds that depend on nothing but the seed and the step."""
    network = rule.network
    steps = np.arange(first_step, first_step + count)
    feeds = {f"schedule.{name}": values[None, :, None, None] for name, values in rule.timed(steps).items()}
    feeds |= {f"per_agent.{name}": values[None, None, :, None] for name, values in rule.per_agent.items()}
    feeds["sample.step"] = steps[None, :, None, None].astype(np.float64)
    feeds["sample.feature_norm"] = rule.feature_norm * ONE
    if rule.reads("uniform"):
        shape = (rule.briefing.n_agents, rule.n_features)
        generators = [stream(seed, UNIFORMS, skip=first_step * math.prod(shape)) for seed in seeds]
        uniforms = _stack([generator.random((count, *shape)) for generator in generators])
        feeds["sample.uniform"] = uniforms[:, :, : network.n_agents]  # a centralised learner has fewer agents
    if rule.mixings and network.lossy:
        feeds[DELIVERED] = _stack([network.delivered(seed, first_step, count) for seed in seeds])[:, :, None]
    if rule.reads("exchanged"):
        delivered = feeds[DELIVERED][:, :, 0] if DELIVERED in feeds else None
        feeds["sample.exchanged"] = exchanged(network, steps[None], delivered)[..., None].astype(np.float64)
    if rule.mixings and network.byzantine and not callable(network.attack):
        size = rule.message_size
        feeds[FORGED] = _stack([network.adversary.offsets(network_keys(seed)[None], steps, size) for seed in seeds])
    return feeds


def seeded_floats(rule: Rule) -> int:
    """Return about how much memory those feeds take for one seed and step."""
    network = rule.network
    floats = 1 + network.n_agents * rule.n_features * rule.reads("uniform")
    if network.lossy:
        floats += len(network.senders) // 4  # a byte a link, and its copy when the seeds are stacked
        floats += network.n_agents * (network.is_server and rule.reads("exchanged"))
    return floats + len(network.byzantine) * rule.size // network.n_agents


def _rows_of(table: Vectors, rows: np.ndarray) -> Vectors:
    if rows[-1] - rows[0] < len(rows):
        return table[rows[0] : rows[-1] + 1]
    return table.take(rows, axis=0) if isinstance(table, np.ndarray) else table[rows]  # `take` is faster


def _stack(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return arrays[0][None] if len(arrays) == 1 else np.stack(arrays)
