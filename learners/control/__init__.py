"""Learners that choose their actions. Each agent keeps tables over the things that it can see."""

from learners.control.actor_critic import ScalableActorCritic
from learners.control.independent_q import IndependentQ

__all__ = ["IndependentQ", "ScalableActorCritic"]
