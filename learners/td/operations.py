"""The former home of these functions, until their users have moved."""

from learners.rules import dot, outer, ridge_solve, td_error

__all__ = ["dot", "outer", "ridge_solve", "td_error"]
