"""Who talks to whom: graphs, their links and weights, faults and attacks."""

from mamdp_env.network.network import FAULTS, FLAWS, Network, NetworkLike, in_order

__all__ = ["FAULTS", "FLAWS", "Network", "NetworkLike", "in_order"]
