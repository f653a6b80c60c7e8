"""What the environments, `evaluate` and the control task ask of a problem, whatever its kind."""

from typing import Any, Protocol, Self

from numpy.typing import DTypeLike

from mamdp_env.briefing import Briefing
from mamdp_env.network import Network
from mamdp_env.problems.observations import ObservationLayout
from mamdp_env.problems.policies import PolicyLike


class AnyProblem(Protocol):
    """A kind of problem also has a `Simulation` and a `Picture`, and its values in `oracle.control`."""

    network: Network

    @property
    def briefing(self) -> Briefing:
        """What a team may know of the problem."""

    @property
    def digest(self) -> str:
        """A hash that changes with any number in the problem."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of states of each agent, or of the team where it has one state."""

    @property
    def behavior(self) -> Any:
        """The policy that is followed, as a table for each agent or one for all."""

    def layout(self, message_size: int, dtype: DTypeLike) -> ObservationLayout:
        """Return what writes and reads the agents' observations."""

    def with_policy(
        self, policy: PolicyLike, *, show_actions: bool = ..., message_size: int = ..., dtype: DTypeLike = ...
    ) -> Self:
        """Return the problem under another policy."""

    def on_policy(self) -> Self:
        """Return the problem in which the agents follow the policy that is evaluated."""
