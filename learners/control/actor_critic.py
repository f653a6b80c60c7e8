"""The scalable actor-critic, after Qu, Wierman and Li (2020)."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import networkx as nx
import numpy as np
from scipy.special import softmax

from learners.api import LearnerWarning
from learners.control.team import NUM_ENVS, ROLLOUT, Rollout, TableTeam, move_towards
from learners.rules.channel import Channel
from mamdp_env import validation
from mamdp_env.briefing import Briefing


@dataclass(frozen=True, kw_only=True)
class ScalableActorCritic:
    """Each agent's critic values its own reward, and its actor serves all the agents within `hops` links.

    The paper's critic is a table over a neighbourhood's states and actions. Here it is one over the states alone, and
    the λ-return less that value is a sample of the advantage Aⱼ, which needs far fewer steps on a dense graph. After
    each rollout the agents pass these on, and agent i's softmax policy climbs Σⱼ Aⱼ ∇log πᵢ.

    Parameters
    ----------
    hops : int
        How far the advantages travel through the network. With 0 the agents are selfish.
    step_size : float
        The actor's step. Advantages are scaled to a size of 1, so the rewards' units do not matter.
    trace_decay : float
        The λ of the returns.
    num_envs : int
        The copies of the environment that `cooplab.run` lets it play at once.

    Examples
    --------
    >>> import cooplab, mamdp_env
    >>> problem = mamdp_env.problems.epidemic(1 - np.eye(3))
    >>> gap = cooplab.run(problem, ScalableActorCritic(), steps=20_000, seeds=1)["optimality_gap"]
    >>> (gap.sel(step=20_000) < gap.sel(step=0) / 5).item()
    True
    """

    family = "control"
    communication = "own"  # through a channel, but a run may end before its first rollout does

    hops: int = 1
    step_size: float = 0.3
    trace_decay: float = 0.5
    num_envs: int = NUM_ENVS

    def __post_init__(self) -> None:
        validation.count("hops", self.hops, least=0)
        validation.positive("step_size", self.step_size)
        validation.fraction("trace_decay", self.trace_decay)

    def start(self, briefing: Briefing, seed: int = 0) -> "ActorCriticTeam":
        """Return a new team, given an environment's briefing."""
        return ActorCriticTeam(self, briefing, seed)


class ActorCriticTeam(TableTeam):
    """The team of `ScalableActorCritic`."""

    def __init__(self, learner: ScalableActorCritic, briefing: Briefing, seed: int) -> None:
        super().__init__(briefing, seed)
        if learner.hops and briefing.network.flaws & {"delay", "directed"}:
            note = (
                "An agent serves only those whose advantages reach it at once. Under a delay, or with no link back "
                "from those that it affects, it acts selfishly."
            )
            warnings.warn(note, LearnerWarning, stacklevel=3)
        self._learner = learner
        self._channel = Channel(briefing, seed)
        # No agent is within reach of two of one colour, so their advantages can share a slot of a message.
        links = nx.from_scipy_sparse_array(briefing.network.incoming)
        colour_of = nx.greedy_color(nx.power(links, max(1, 2 * int(learner.hops))))
        colours = np.array([colour_of[agent] for agent in range(briefing.n_agents)])
        self._slots = colours[:, None] == np.arange(colours.max() + 1)
        n_rows = len(self.allowed)
        self.tables = {"logits": np.zeros(self.allowed.shape), "values": np.zeros(n_rows)}
        self.tables["visits"] = np.zeros(n_rows, np.int64)

    def probabilities(self) -> np.ndarray:
        return softmax(np.where(self.allowed, self.tables["logits"], -np.inf), axis=1)

    def learn(self, rollout: Rollout) -> None:
        values = self._values("values", rollout)
        advantages = rollout.rewards + rollout.discounts * values[rollout.next_rows] - values[rollout.rows]
        advantages *= rollout.valid
        carried = self._learner.trace_decay * rollout.discounts * rollout.goes_on
        for step in reversed(range(ROLLOUT - 1)):
            advantages[step] += carried[step] * advantages[step + 1]
        rows = rollout.rows[rollout.valid]
        move_towards(values, self.tables["visits"], rows, advantages[rollout.valid])

        summed = self._within_reach(advantages)
        size = np.sqrt(np.mean(summed**2, axis=(0, 1)))
        scaled = (summed / np.where(size > 0, size, 1))[rollout.valid]
        logits = self.tables["logits"]
        entries = rows * logits.shape[1] + rollout.actions[rollout.valid]
        totals = np.bincount(entries, scaled, logits.size).reshape(logits.shape)
        gradient = totals - self.probabilities() * totals.sum(axis=1, keepdims=True)
        # Over the root of its samples, each row's step has the same noise, however rarely the row is seen.
        counts = np.bincount(rows, minlength=len(logits)).clip(1)
        logits += self._learner.step_size * gradient / np.sqrt(counts)[:, None]

    def _within_reach(self, advantages: np.ndarray) -> np.ndarray:
        """Return each agent's sum of the advantages that reach it, its own included.

        Between the ends of rounds it is 0, since a step on its own advantages alone would be a selfish one.
        """
        own = advantages.reshape(-1, advantages.shape[-1]).T
        held = {"weights": 1.0 * self._slots, "weighted": self._slots[..., None] * own[:, None]}
        informed = np.full(len(own), not self._learner.hops)
        for _ in range(int(self._learner.hops)):
            heard = self._channel.exchange(held)
            held = heard.pushed
            informed |= heard.exchanged
        undo = 1 / np.where(held["weights"] > 0, held["weights"], np.inf)
        summed = (undo[:, None] @ held["weighted"])[:, 0]
        summed = np.where(np.isfinite(summed), summed, own)  # an attacker may send NaN
        return (informed * summed.T).reshape(advantages.shape)

    def _saved(self) -> dict[str, Any]:
        return super()._saved() | self._channel.state

    def _restore(self, saved: Mapping[str, np.ndarray]) -> None:
        super()._restore(saved)
        self._channel.restore(saved)
