"""Two machines from the literature, ready to use."""

from functools import partial
from typing import Literal

import numpy as np

from ilc_env.fleet import Fleet
from ilc_env.models.plant import Plant
from ilc_env.validation import count, per_channel

SERVO_PERIOD = 0.02


def servo(load: float = 1.0, horizon: int = 472, inject: Literal["input", "reference"] = "input") -> Plant:
    """Return a motor that turns a load of this inertia through a spring, under PID control, sampled at 50 Hz.

    The input adds to the motor's torque, and the output is its angle. The numbers are those of the tests of
    IterativeLearningControl2.jl.

    Parameters
    ----------
    load : float
        The load's inertia, where the motor's is 1.
    horizon : int
    inject : "input" or "reference"

    Examples
    --------
    >>> servo(load=1.5, horizon=100)
    Plant(horizon=100, n_inputs=1, n_outputs=1, dt=0.02)
    """
    spring = 100.0
    damper = 1.0
    friction = 1.0
    per_channel("load", load, 1, low=1e-6)
    a = [
        [0, 1, 0, 0],
        [-spring, -damper - friction, spring, damper],
        [0, 0, 0, 1],
        np.array([spring, damper, -spring, -damper - friction]) / load,
    ]
    motor = (a, [0, 1, 0, 0], [1, 0, 0, 0], 0)
    return Plant.from_system(motor, horizon, SERVO_PERIOD, controller=([10, 20, 10], [0.02, 1, 0]), inject=inject)


def servo_fleet(n_agents: int = 10, spread: float = 0.3, noise: float = 0.01, horizon: int = 472) -> Fleet:
    """Return servos that follow a rounded square wave, with loads from 1 − `spread` to 1 + `spread` times the model's.

    The only disturbance is the error in following the wave, and the briefing says that it is smooth.

    Parameters
    ----------
    n_agents : int
    spread : float
    noise : float
        The standard deviation of the measured angle.
    horizon : int

    Examples
    --------
    >>> servo_fleet(n_agents=3, horizon=100).briefing.lifted_outputs
    100
    """
    wave = np.sin(SERVO_PERIOD * np.arange(horizon))
    reference = np.sign(wave) * ((np.abs(wave) + 0.01) ** 0.2 - 0.01**0.2)
    machines = [
        partial(_error, servo(load, horizon), servo(load, horizon, "reference")(reference) - reference)
        for load in np.linspace(1 - spread, 1 + spread, count("n_agents", n_agents))
    ]
    model = servo(1.0, horizon)
    return Fleet(
        n_agents, 0.0, measurement_variance=noise**2, plant=model, disturbance_correlation=0.9, real_plants=machines
    )


def precision_stage(sensor_height: float = 0.085, horizon: int = 400) -> Plant:
    """Return the tilting stage of Fujimoto et al. (2010) under lead control, sampled at 200 Hz.

    The input adds to the force, and the output is the position at the sensor. The controller is our own.

    Parameters
    ----------
    sensor_height : float
        At 0.085 m the stage is minimum phase, and at 0.3 m it is not. The controller stabilises both.
    horizon : int

    Examples
    --------
    >>> precision_stage(0.3).dt
    0.005
    """
    per_channel("sensor_height", sensor_height, 1)
    carriage = 7.7
    table = 5.3
    inertia = 0.015
    friction = 24
    spring = 1700
    damper = 0.2
    arm = 0.092
    gravity = 9.8
    mass = carriage + table
    tilting = table * arm**2 + inertia
    stiffness = spring - table * gravity * arm
    numerator = [tilting - table * arm * sensor_height, damper, stiffness]
    denominator = [
        carriage * table * arm**2 + mass * inertia,
        mass * damper + tilting * friction,
        mass * stiffness + damper * friction,
        stiffness * friction,
        0,
    ]
    return Plant.from_system((numerator, denominator), horizon, 0.005, controller=([150, 800], [0.02, 1]))


def _error(plant: Plant, without_input: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    return plant(inputs) + without_input
