"""The language in which a TD learner is written, and what runs it: the tracer, the channel and the steppers."""

from learners.rules.inputs import Peers, Sample, Value, Variables
from learners.rules.operations import dot, outer, quantize, ridge_solve, send_if, td_error, top_k
from learners.rules.schedules import PerAgent, RobbinsMonro, Schedule

__all__ = [
    "Peers",
    "PerAgent",
    "RobbinsMonro",
    "Sample",
    "Schedule",
    "Value",
    "Variables",
    "dot",
    "outer",
    "quantize",
    "ridge_solve",
    "send_if",
    "td_error",
    "top_k",
]
