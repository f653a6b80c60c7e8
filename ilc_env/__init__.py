"""Fleets of similar machines that repeat one task: the model, its environment and its exact answers."""

import gymnasium
import pettingzoo

from ilc_env import oracle, plants
from ilc_env.briefing import Briefing
from ilc_env.environment import FleetEnv, env, parallel_env
from ilc_env.fleet import Fleet
from ilc_env.logs.reading import read_trials
from ilc_env.models.identification import probe
from ilc_env.models.plant import Plant
from ilc_env.screening.screen import screen
from ilc_env.trials import Trials

__all__ = [
    "Briefing",
    "Fleet",
    "FleetEnv",
    "Plant",
    "Trials",
    "env",
    "oracle",
    "parallel_env",
    "plants",
    "probe",
    "read_trials",
    "screen",
]

pettingzoo.register("parallel", "cooplab/Fleet-v0", entry_point="ilc_env:parallel_env")
pettingzoo.register("aec", "cooplab/Fleet-v0", entry_point="ilc_env:env")
gymnasium.register("cooplab/Fleet-v0", entry_point="ilc_env.views:JointFleetEnv")
