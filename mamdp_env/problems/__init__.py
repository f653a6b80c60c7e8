"""Built-in problems. Each takes a NetworkX graph, an adjacency matrix or a `Network`, with an agent at each node."""

from mamdp_env.problems.built_in import baird, boyan_chain, garnet, random_walk, server_farm
from mamdp_env.problems.local.built_in import channel_choice, epidemic, sysadmin

__all__ = ["baird", "boyan_chain", "channel_choice", "epidemic", "garnet", "random_walk", "server_farm", "sysadmin"]
