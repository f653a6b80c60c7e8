"""Servo axes that can make any move. python-control and SciPy simulate them, not cooplab."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import control as ct
import numpy as np
from machines import Machine, delayed, s

from ilc_env import Briefing, Plant


@dataclass(frozen=True)
class Axes:
    """Each machine takes a reference and an input, both `(time,)`, to the true error."""

    plant: Plant
    noise: float  # the sensors' standard deviation
    stroke: float
    machines: list[Callable]

    def start(self, learner):
        return learner.start(Briefing(n_agents=len(self.machines), plant=self.plant))

    def move(self, rng):
        """Return a smooth move between two random places within the stroke, and half the time one on to a third."""
        time = np.linspace(0, 1, self.plant.horizon)
        places = self.stroke * (rng.permutation([0, 0.4, 0.8]) + rng.uniform(0, 0.2, 3))
        legs = rng.integers(1, 3)
        reference = np.full_like(time, places[0])
        for leg in range(legs):
            x = np.clip((legs * time - leg - rng.uniform(0.05, 0.15)) / rng.uniform(0.5, 0.75), 0, 1)
            reference += (places[leg + 1] - places[leg]) * x**4 * (35 - 84 * x + 70 * x**2 - 20 * x**3)
        return reference

    def errors(self, reference, inputs):
        return np.array([machine(reference, u) for machine, u in zip(self.machines, inputs, strict=True)])

    def run(self, team, reference, trials, rng):
        """Let the team learn, and return the inputs and the true errors, each `(trials, agents, time)`."""
        history = []
        for _ in range(trials):
            inputs = team.next_inputs()
            errors = self.errors(reference, inputs)
            team.record(inputs, rng.normal(errors, self.noise))
            history.append((inputs, errors))
        return np.swapaxes(history, 0, 1)


def mode(hertz, damping):
    w = 2 * np.pi * hertz
    return w**2 / (s**2 + 2 * damping * w * s + w**2)


def pid(mass, hertz, dt):
    w = 2 * np.pi * hertz
    law = mass * w**2 / 3 * (3 * s / w + 1) / (s / (3 * w) + 1) * (1 + w / 8 / s) * mode(8 * hertz, 0.7)
    return ct.ss(ct.c2d(law, dt, "tustin"))


def servo(plant, controller, horizon, force=np.zeros_like, friction=0.0, creep=1.0):
    """Return a loop that starts at rest, with a `force` that the reference causes.

    Friction opposes the real speed, and builds up over a speed of `creep` a sample.
    """
    loop, following = ct.feedback(plant, controller), ct.feedback(plant * controller)
    if np.abs(loop.poles()).max() >= 1:
        raise ArithmeticError("the loop is unstable")
    pushed, followed = (Machine(system, np.zeros(horizon)) for system in (loop, following))
    taps = pushed.taps[0, 0]

    def machine(reference, inputs):
        moved = reference - reference[0]
        position = followed(moved) + pushed(inputs + force(reference) - force(reference)[0])
        for k in range(1, horizon if friction else 0):
            position[k:] -= friction * np.tanh((position[k] - position[k - 1]) / creep) * taps[: horizon - k]
        return position - moved

    return machine


def wafer(cogging=0.8):
    """A wafer stage with three modes, cogging, a cable and 98% mass feedforward. The model is a rigid mass."""
    dt, plant = 5e-4, ct.ss(1 / (22 * s**2))
    for hertz, damping, share in [(165, 0.015, -0.35), (290, 0.02, 0.5), (520, 0.01, -0.3)]:
        plant += ct.ss(share / (22 * (2 * np.pi * hertz) ** 2) * mode(hertz, damping))

    def force(r):
        return 0.98 * 22 * np.gradient(np.gradient(r, dt), dt) + cogging * np.sin(2 * np.pi * r / 0.012) - 30 * r

    controller = pid(22, 25, dt)
    machine = servo(delayed(plant * ct.ss(mode(700, 0.7)), dt, 1), controller, 600, force)
    return Axes(Plant.from_system(ct.feedback(delayed(1 / (22 * s**2), dt, 1), controller), 600), 5e-9, 0.04, [machine])


def axis(friction=0.0, masses=(5.75,), noise=1e-6):
    """Linear motors that are heavier than their model, with one more sample of delay and this friction in newtons."""
    dt, controller = 2e-3, pid(5, 10, 2e-3)
    build = partial(servo, controller=controller, horizon=400, friction=friction, creep=1e-5)
    machines = [build(delayed(1 / (mass * s**2 + 25 * s), dt, 1)) for mass in masses]
    model = ct.feedback(delayed(1 / (5 * s**2 + 20 * s), dt, 0), controller)
    return Axes(Plant.from_system(model, 400), noise, 0.1, machines)


def random_axis(seed, friction=False):
    """An axis of random mass, resonance, delay, cogging and noise. The model is a rigid 1 kg."""
    rng, dt = np.random.default_rng(seed), 2e-3
    controller, horizon = pid(1, rng.uniform(6, 12), dt), int(rng.integers(250, 500))
    usual = 0.5 / (0.4 * horizon * dt) ** 2  # the force that a move takes
    cogging, pitch, phase = rng.uniform([0, 0.01, 0], [0.1 * usual, 0.06, 6])
    rub = friction * rng.uniform(0.03, 0.2) * usual
    while True:
        hertz, damping, share, mass, drag = rng.uniform([50, 0.02, -1, 0.7, 0], [180, 0.1, 0.6, 1.4, 8])
        plant = ct.ss(1 / (mass * s**2 + drag * s)) + ct.ss(share / (2 * np.pi * hertz) ** 2 * mode(hertz, damping))
        plant = delayed(plant, dt, rng.integers(3))
        if np.abs(ct.feedback(plant, controller).poles()).max() < 0.999:
            break
    force = lambda r: cogging * np.sin(2 * np.pi * r / pitch + phase)  # noqa: E731
    machine = servo(plant, controller, horizon, force, rub, creep=rub * 3e-5)
    model = ct.feedback(delayed(1 / s**2, dt, 0), controller)
    return Axes(Plant.from_system(model, horizon), 10 ** rng.uniform(-7, -5), 0.1, [machine])
