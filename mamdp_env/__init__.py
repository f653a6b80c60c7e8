"""Networked multi-agent MDPs: problems, their PettingZoo environment, and their exact answers."""

import gymnasium
import pettingzoo

from mamdp_env import oracle, problems
from mamdp_env.briefing import Briefing
from mamdp_env.environment import NetworkedMDP, env, parallel_env
from mamdp_env.network import Network
from mamdp_env.problem import Problem

__all__ = ["Briefing", "Network", "NetworkedMDP", "Problem", "env", "oracle", "parallel_env", "problems"]

pettingzoo.register("parallel", "cooplab/NetworkedMDP-v0", entry_point=parallel_env)
pettingzoo.register("aec", "cooplab/NetworkedMDP-v0", entry_point=env)
gymnasium.register("cooplab/NetworkedMDP-v0", entry_point="mamdp_env.views:JointMDP")
