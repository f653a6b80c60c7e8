"""The settings of the next input, which all ILC learners share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from ilc_env.briefing import Briefing
from ilc_env.models.plant import Plant
from ilc_env.validation import PerChannel, per_channel
from learners.ilc.checks import checked_weights
from learners.ilc.planner.hessian import ModelHessian
from learners.ilc.planner.limits import InputLimits, Limits
from learners.ilc.planner.planner import Planner
from learners.ilc.planner.shape import Shape
from learners.ilc.team import ILCTeam
from learners.settings import refuse_shadowed

TeamT = TypeVar("TeamT", bound=ILCTeam)


@dataclass(frozen=True, kw_only=True)
class ILCLearner(ABC, Generic[TeamT]):
    """The next input minimises ‖error‖² + input_penalty ‖u − first u‖² + change_penalty ‖u − last u‖², within limits.

    A subclass says how the error is predicted. A penalty or a limit is one number, or one for each channel.

    Parameters
    ----------
    input_penalty : float, optional
        By default it starts at 1e-4 of the plant's largest squared gain, and falls while that clearly pays.
    change_penalty : float
    output_weights : float, optional
        The weights in ‖error‖². By default inverse to each output's variance, with 1 for the first.
    input_limits : (float or None, float or None), optional
        The lowest and the highest input. None leaves a side open.
    rate_limit : float, optional
        The largest change from one sample to the next. It also holds from where the first applied input began to the
        first sample.
    sample_weights : (time,), optional
        Each sample's weight in ‖error‖², such as 1 within a settling window and 0 outside it.
    bandwidth : float, optional
        The highest frequency of the input, in hertz, or in cycles a sample if the plant has no `dt`.
    at_rest : bool
        Whether the input starts from, and goes back to, the value at which the first applied input began.

    Examples
    --------
    >>> from ilc_env import Fleet
    >>> from learners import NormOptimalILC
    >>> team = NormOptimalILC(input_limits=(-1, 1)).start(Fleet(n_agents=1, horizon=2).briefing)
    >>> team.record(inputs=None, outputs=[[0.5, 3.0]])
    >>> team.next_inputs().round(3)
    array([[-0.5, -1. ]])
    """

    family: ClassVar[str] = "ilc"

    input_penalty: PerChannel | None = None
    change_penalty: PerChannel = 0.0
    output_weights: PerChannel | None = None
    input_limits: InputLimits | None = None
    rate_limit: PerChannel | None = None
    sample_weights: ArrayLike | None = None
    bandwidth: float | None = None
    at_rest: bool = False

    def __post_init__(self) -> None:
        refuse_shadowed(self)
        limits: object = self.input_limits
        if limits is not None and (not isinstance(limits, tuple | list) or len(limits) != 2):
            raise ValueError(f"input_limits must be a pair (lowest, highest), not {limits!r}")
        if self.at_rest not in (True, False):
            raise ValueError(f"at_rest must be true or false, not {self.at_rest!r}")

    def start(self, briefing: Briefing, seed: int = 0, state: Mapping[str, ArrayLike] | None = None) -> TeamT:
        """Return a new team.

        Parameters
        ----------
        briefing : ilc_env.Briefing
        seed : int
            Unused, since nothing here is random.
        state : mapping, optional
            Another team's `state`, or some of its variables.
        """
        if not isinstance(briefing, Briefing):
            raise ValueError(f"briefing: {type(self).__name__} needs a fleet's briefing, not a {type(briefing)}")
        team = self._team(briefing)
        if state:
            team.restore(state)
        return team

    @abstractmethod
    def _team(self, briefing: Briefing) -> TeamT: ...

    def _planner(self, briefing: Briefing, sizes: np.ndarray, least_weight: float = 0.0) -> Planner:
        """Return the planner for outputs of these typical `sizes`. `least_weight` is a share of the largest one."""
        channels = briefing.n_inputs
        plant = briefing.plant or Plant.identity(briefing.horizon, channels)
        weights = checked_weights(self.sample_weights, plant.horizon)
        penalty = self.input_penalty
        return Planner(
            ModelHessian(plant, self._output_weights(sizes), np.maximum(weights, least_weight * weights.max())),
            None if penalty is None else per_channel("input_penalty", penalty, channels),
            per_channel("change_penalty", self.change_penalty, channels),
            Limits.of(self.input_limits, self.rate_limit, channels),
            Shape(plant, self.bandwidth, self.at_rest) if self.at_rest or self.bandwidth is not None else None,
        )

    def _output_weights(self, sizes: np.ndarray) -> np.ndarray:
        if self.output_weights is not None:
            return per_channel("output_weights", self.output_weights, len(sizes), low=1e-300)
        return (sizes[0] / sizes) ** 2
