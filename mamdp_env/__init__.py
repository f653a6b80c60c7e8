"""Networked multi-agent MDPs: problems, their PettingZoo and Gymnasium environments, and their exact answers."""

import gymnasium
import pettingzoo

from mamdp_env import oracle, problems
from mamdp_env.briefing import Briefing
from mamdp_env.environments.parallel import NetworkedMDP, env, parallel_env
from mamdp_env.environments.vector import VectorMDP, vector_env
from mamdp_env.evaluation import Score, evaluate
from mamdp_env.network import Network
from mamdp_env.problems.local.problem import LocalProblem
from mamdp_env.problems.problem import Problem
from mamdp_env.problems.specification import Specification

__all__ = [
    "Briefing",
    "LocalProblem",
    "Network",
    "NetworkedMDP",
    "Problem",
    "Score",
    "Specification",
    "VectorMDP",
    "env",
    "evaluate",
    "oracle",
    "parallel_env",
    "problems",
    "vector_env",
]

ID = "cooplab/NetworkedMDP-v0"

pettingzoo.register("parallel", ID, entry_point=parallel_env)
pettingzoo.register("aec", ID, entry_point=env)
gymnasium.register(
    ID,
    entry_point="mamdp_env.environments.views:JointMDP",
    vector_entry_point="mamdp_env.environments.views:JointVectorMDP",
)
