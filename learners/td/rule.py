"""The former home of `Rule`, until its users have moved."""

from learners.rules.rule import Rule

__all__ = ["Rule"]
