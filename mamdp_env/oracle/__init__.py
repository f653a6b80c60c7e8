"""Exact answers to a problem, computed from its model."""

from mamdp_env.oracle.odes import ODE, centralized_ode, v1_ode, v2_ode
from mamdp_env.oracle.optimum import optimal_value
from mamdp_env.oracle.values import fixed_point, msbe_minimizer, mspbe, stationary_distribution, value_function

__all__ = [
    "ODE",
    "centralized_ode",
    "fixed_point",
    "msbe_minimizer",
    "mspbe",
    "optimal_value",
    "stationary_distribution",
    "v1_ode",
    "v2_ode",
    "value_function",
]
