"""The former home of the schedules, until their users have moved."""

from learners.rules import PerAgent, RobbinsMonro, Schedule, require_positive

__all__ = ["PerAgent", "RobbinsMonro", "Schedule", "require_positive"]
