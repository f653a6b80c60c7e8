"""How a learner declares the ODE that it follows."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from learners.rules import Schedule


class LimitingODE(NamedTuple):
    """The ODE of which a rule is the Euler step. From it a run tells whether it was too short, or its box too small.

    Attributes
    ----------
    name : {"centralized", "v1", "v2"}
        The ODE `mamdp_env.oracle.<name>_ode`. A networked rule whose mean over the agents is TD(0) says "centralized".
    coupling : float or schedule
        Multiplies the Laplacian.
    boxed : tuple of str
        The variables that are projected on a box, the dual one last.
    bound : float or (agents,) sequence
        The half-width of that box.
    feature_norms : (float, float)
        The rule acts as if the features were scaled so that the longest vector's length lies in this range.

    Examples
    --------
    >>> import learners
    >>> learners.DistributedTDv2(step_size=0.1, bound=50).ode
    LimitingODE(name='v2', coupling=1.0, boxed=('v',), bound=50, feature_norms=(0.0, inf))
    """

    name: Literal["centralized", "v1", "v2"]
    coupling: Schedule = 1.0
    boxed: tuple[str, ...] = ()
    bound: float | Sequence[float] = math.inf
    feature_norms: tuple[float, float] = (0.0, math.inf)

    def gain(self, feature_norm: float) -> float:
        """Return the factor by which the rule scales features of this length. It scales the ODE's variables too."""
        least, most = self.feature_norms
        return min(max(feature_norm, least), most) / feature_norm
