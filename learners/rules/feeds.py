"""The values of a rule's inputs during some steps, in the one form that every stepper reads.

A feed is an array `(seeds, steps, agents, size)` under an input's label. An axis of length 1 is shared by all. If there
is also a feed "<label> rows", the steps axis is a table instead, and that feed tells each step's row in it.
"""

import math
from collections.abc import Sequence

import numpy as np

from learners.rules.carrier import exchanged
from learners.rules.rule import Rule
from mamdp_env.rollouts import Rollout, Samples, Vectors, dense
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


def row_feeds(features: Sequence[np.ndarray], scalars: Sequence[np.ndarray], n_rows: int) -> Feeds:
    """Return one seed's feeds as views of φ and φ′, and of the reward, discount, first, ratio and copy of each row.

    They must stay views, since a `StepBuffer` takes them once and then refills its arrays.
    """
    phi, next_phi = (x.reshape(1, n_rows, -1, x.shape[-1]) for x in features)
    labels = ("sample.reward", "sample.discount", "sample.first", "sample.ratio", COPY)
    feeds = {label: x.reshape(1, n_rows, -1, 1) for label, x in zip(labels, scalars, strict=True)}
    return {"sample.phi": phi, "sample.next_phi": next_phi, **feeds}


def rollout_feeds(rollout: Rollout, discount: float, first: np.ndarray, rows: np.ndarray) -> Feeds:
    """Return the feeds of some rows of a rollout, which are numbered step by step, and within a step copy by copy."""
    rewards, terminated, first, ratio = (
        _rows_of(x.reshape(-1, x.shape[-1]), rows) for x in (rollout.rewards, rollout.terminated, first, rollout.ratio)
    )
    n_copies = rollout.valid.shape[1]
    scalars = rewards, discount * ~terminated, 1.0 * first, ratio, rows - rows // n_copies * n_copies  # % is far slower
    return row_feeds([dense(x) for x in rollout_vectors(rollout, rows)], scalars, len(rows))


def rollout_vectors(rollout: Rollout, rows: np.ndarray) -> tuple[Vectors, Vectors]:
    """Return φ and φ′ of these rows, for each trajectory in turn."""
    n_trajectories = rollout.ratio.shape[-1]
    if n_trajectories > 1:
        rows = np.add.outer(rows * n_trajectories, range(n_trajectories)).ravel()
    return _rows_of(rollout.phi, rows), _rows_of(rollout.next_phi, rows)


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
        entries = rule.message_entries
        feeds[FORGED] = _stack([network.adversary.offsets(network_keys(seed)[None], steps, entries) for seed in seeds])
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
    """Return some rows, given in rising order. Those that follow each other are not copied."""
    if len(rows) == table.shape[0]:  # SciPy copies even a whole slice
        return table
    if rows[-1] - rows[0] < len(rows):
        return table[rows[0] : rows[-1] + 1]
    return table.take(rows, axis=0) if isinstance(table, np.ndarray) else table[rows]


def _stack(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return arrays[0][None] if len(arrays) == 1 else np.stack(arrays)
