"""Holds a team that is no rule to the network, and counts what it sends."""

import math
from typing import Any

from cooplab.messages import unknown
from learners import Learner
from learners.rules.channel import Channel, opened_channels
from mamdp_env.network import FAULTS

#: What a learner's `communication` may say: it uses `learners.Channel`, applies the faults itself, or sends nothing.
COMMUNICATIONS = ("channel", "own", "none")
#: The flaws that a team escapes if it only multiplies by the network's matrix.
ESCAPED = (*FAULTS, "delay", "switching", "byzantine")


class Traffic:
    """Starts a team, and watches the channels that it opens meanwhile. A TD team within it counts as one.

    Parameters
    ----------
    learner, briefing, seed
        As in `Learner.start`.
    env
        The team's environment. One that carries published messages applies the faults itself.
    """

    def __init__(self, learner: Learner, briefing: Any, seed: int, env: Any) -> None:
        self._name = type(learner).__name__
        self._declared = getattr(learner, "communication", "channel")
        if self._declared not in COMMUNICATIONS:
            raise unknown(f"{self._name}.communication", self._declared, COMMUNICATIONS)
        with opened_channels() as opened:
            self.team = learner.start(briefing, seed=seed)
        network = getattr(briefing, "network", None)
        self._channels = [channel for channel in opened if channel.briefing.network is network]
        publishes = getattr(env, "message_size", 0) > 0
        exempt = self._declared != "channel" or getattr(learner, "centralized", False) or publishes
        self._flaws = [] if exempt or network is None else sorted(network.flaws.intersection(ESCAPED))
        if self._flaws and not self._channels:
            raise self._escapes("opens no channel")

    def sent(self, steps: int) -> tuple[float, float]:
        """Return the floats and the bits that an average agent has sent in these steps, or NaN if nobody counts."""
        if self._flaws and any(isinstance(each, Channel) and each.steps > steps for each in self._channels):
            raise ValueError(
                f"{self._name} calls `exchange` more than once a step, which shortens the network's periods and "
                "delays; send all of a step's values in one dict"
            )
        return self._total("floats_sent"), self._total("bits_sent")

    def finish(self, steps: int) -> None:
        """Refuse a team that came to the end of its run without the channel that it opened."""
        if self._flaws and steps and not any(channel.steps for channel in self._channels):
            raise self._escapes(f"made no exchange in {steps:,} steps")

    def _total(self, name: str) -> float:
        if hasattr(self.team, name):
            return getattr(self.team, name)
        if self._channels or self._declared == "none":
            return sum(getattr(channel, name) for channel in self._channels)
        return math.nan

    def _escapes(self, how: str) -> ValueError:
        return ValueError(
            f"{self._name} {how}, so it would escape this network's {' and '.join(self._flaws)}; open "
            "learners.Channel(briefing, seed) in `start` and send with its `exchange`, or give the class "
            'communication = "none" if it sends nothing, or "own" if it applies the faults itself'
        )
