"""Exact theory for any linear rule, from its `update` alone."""

from cooplab.theory.analysis import Analysis, analyze
from cooplab.theory.limits import NotExact
from cooplab.theory.moments import predict

__all__ = ["Analysis", "NotExact", "analyze", "predict"]
