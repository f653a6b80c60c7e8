"""Simulated fleets whose model is wrong in ordinary ways. python-control and SciPy simulate them, not cooplab."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import control as ct
import numpy as np
from scipy import signal

from ilc_env import Fleet, Plant

s = ct.tf("s")


@dataclass(frozen=True)
class Machine:
    """Takes a lifted input to the true error. `model` is its own linear system, or its lifted matrix."""

    model: object
    disturbance: np.ndarray
    saturation: float = np.inf

    def __post_init__(self):
        if isinstance(self.model, ct.StateSpace):
            horizon = len(self.disturbance) // self.model.noutputs
            taps = ct.impulse_response(self.model, self.model.dt * np.arange(horizon), squeeze=False).outputs
            object.__setattr__(self, "taps", taps * self.model.dt)

    def __call__(self, inputs):
        inputs = np.clip(inputs, -self.saturation, self.saturation)
        if isinstance(self.model, np.ndarray):
            return self.model @ inputs + self.disturbance
        _, n_inputs, horizon = self.taps.shape
        paths = signal.fftconvolve(self.taps, inputs.reshape(horizon, n_inputs).T[None], axes=2)
        return paths.sum(axis=1)[:, :horizon].T.ravel() + self.disturbance


@dataclass(frozen=True)
class Case:
    plant: Plant
    noise: float  # the sensors' standard deviation
    machines: list[Callable]
    limits: dict = field(default_factory=dict)

    @property
    def briefing(self):
        """Only the noise is stated. The size of the disturbances is that of the errors with no input."""
        settings = {"measurement_variance": self.noise**2, "plant": self.plant, "real_plants": self.machines}
        return Fleet(len(self.machines), 0.0, **settings).briefing

    def trials(self, team, seed=0):
        """Yield each trial's inputs and true errors, after the team has recorded it."""
        rng = np.random.default_rng(seed)
        while True:
            inputs = team.next_inputs()
            errors = np.array([machine(u) for machine, u in zip(self.machines, inputs, strict=True)])
            team.record(inputs, errors + self.noise * rng.standard_normal(errors.shape))
            yield inputs, errors

    def errors(self, team, trials, seed=0):
        """Return the fleet's true RMS error over the noise in each trial. Once it has run away, it is infinite."""
        result = np.full(trials, np.inf)
        for trial, (_, errors) in zip(range(trials), self.trials(team, seed), strict=False):
            result[trial] = np.sqrt(np.mean(errors**2)) / self.noise
            if result[trial] > 1e12:
                break
        return result

    def with_true_models(self):
        """Return a case for each machine, in which the learner is given that machine's own model."""
        plants = [lift(machine.model, self.plant.horizon) for machine in self.machines]
        return [replace(self, plant=p, machines=[m]) for p, m in zip(plants, self.machines, strict=True)]


def lift(model, horizon):
    return Plant(model) if isinstance(model, np.ndarray) else Plant.from_system(model, horizon)


def respond(system, inputs):
    return Machine(system, np.zeros(len(inputs)))(inputs)


def delayed(plant, dt, delay):
    return ct.c2d(ct.ss(plant), dt) * ct.ss(ct.tf(1, [1] + [0] * delay, dt))


def lead(dt):
    w = 2 * np.pi * 12
    return ct.c2d(ct.ss(w * w / 3 * (1 + 3 * s / w) / (1 + s / (3 * w))), dt, "tustin")


def move(horizon, dt):
    """Out by 0.1 m and back, once a second."""
    phase = np.arange(horizon) * dt % 1
    out, back = (np.clip((phase - start) / 0.3, 0, 1) for start in (0.05, 0.55))
    return 0.1 * sum(sign * x**3 * (10 - 15 * x + 6 * x * x) for sign, x in ((1, out), (-1, back)))


def stages(mode=None, damping=0.03, residue=-1.0, delay=0, gain=1.0, horizon=1000, noise=1e-6, n=4, seed=0):
    """Stages under a 12 Hz loop, with cogging. The model is a rigid 1 kg; real masses vary by 15%, and modes by 7%."""
    rng, dt = np.random.default_rng(seed), 1e-3
    reference, controller, machines = move(horizon, dt), lead(dt), []
    for _ in range(n):
        plant = ct.ss(1 / s**2)
        if mode:
            w = 2 * np.pi * mode * rng.uniform(0.93, 1.07)
            plant = plant + ct.ss(residue / (s * s + 2 * damping * w * s + w * w))
        plant = delayed(plant * (1 / rng.uniform(0.85, 1.15)), dt, delay)
        loop = ct.feedback(plant, controller)
        cogging = 0.3 * np.sin(2 * np.pi * reference / 0.012 + rng.normal(0, 0.5))
        error = respond(ct.feedback(plant * controller), reference) + respond(loop, cogging) - reference
        machines.append(Machine(gain * loop, error))
    return Case(lift(ct.feedback(delayed(1 / s**2, dt, 0), controller), horizon), noise, machines)


def friction(force=0.5, mode=90.0):
    """Two stages with a mode, Coulomb friction and a 1 µm encoder in the loop."""
    controller, reference, w, h = lead(1e-3), move(1000, 1e-3), 2 * np.pi * mode, 1e-4
    a, b, c, d = (float(x[0, 0]) for x in (controller.A, controller.B, controller.C, controller.D))

    def machine(mass, inputs):
        x = v = q = rate = memory = 0.0
        errors = []
        for wanted, learned in zip(reference.tolist(), inputs.tolist(), strict=True):
            errors.append(x - q - wanted)
            seen = wanted - round((x - q) * 1e6) / 1e6
            push, memory = c * memory + d * seen + learned, a * memory + b * seen
            for _ in range(10):
                acceleration = (push - force * v / (v * v + 4e-6) ** 0.5) / mass
                v, rate = v + h * acceleration, rate + h * (acceleration - 0.06 * w * rate - w * w * q)
                x, q = x + h * v, q + h * rate
        return np.array(errors)

    return Case(stages(n=0).plant, 1e-6, [partial(machine, mass) for mass in (0.9, 1.1)])


def belts(delay=2):
    """Belt axes with dead time that the model lacks."""
    reference = 0.25 * (1 - np.cos(np.pi * 0.02 * np.arange(100)))
    controller, machines = ct.c2d(ct.ss((12 * s + 100) / (0.02 * s + 1)), 0.02, "tustin"), []
    for mass in (0.8, 0.95, 1.05, 1.2):
        plant = delayed(1 / (mass * s * s + 4 * s), 0.02, delay)
        error = respond(ct.feedback(plant * controller), reference) - reference
        machines.append(Machine(ct.feedback(plant, controller), error))
    return Case(lift(ct.feedback(delayed(1 / (s * s + 4 * s), 0.02, 0), controller), 100), 0.002, machines)


def piezos(damping=0.005):
    """An exact model whose sharp resonance, at 800 Hz, towers over the gain at which the task lies."""
    w = 2 * np.pi * 800
    model = delayed(w * w / (s * s + 2 * damping * w * s + w * w), 1e-4, 0)
    error = -10 * np.sin(2 * np.pi * 20e-4 * np.arange(1000)) ** 2
    return Case(lift(model, 1000), 1e-3, 2 * [Machine(model, error)])


def gantries(horizon=1000):
    """Two axes that the model takes to be apart. Really each pulls on the other, and one has a mode and dead time."""
    dt, w, machines = 1e-3, 2 * np.pi * 80, []
    controller = ct.append(lead(dt), lead(dt))
    reference = np.column_stack([move(horizon, dt), 0.5 * move(horizon + 40, dt)[40:] ** 2 / 0.1]).ravel()
    rigid = delayed(1 / s**2, dt, 0)
    flexible = delayed(ct.ss(1 / s**2) + ct.ss(-0.5 / (s * s + 0.06 * w * s + w * w)), dt, 2)
    for coupling, mass in ((0.2, 0.9), (0.25, 1.0), (0.3, 1.15)):
        plant = ct.append(rigid, flexible) * np.linalg.inv([[mass, coupling], [coupling, 1.1]])
        error = respond(ct.feedback(plant * controller, np.eye(2)), reference) - reference
        machines.append(Machine(ct.feedback(plant, controller), error))
    return Case(lift(ct.feedback(ct.append(rigid, rigid), controller), horizon), 1e-6, machines)


def arms(horizon=300):
    """Arms whose inertia triples as they reach out, as the model knows. They carry a load, and have dead time."""
    dt, time = 0.01, np.linspace(0, 1, horizon)

    def lifted(load, delay):
        inertia = 1 + 2 * np.sin(np.pi * time) ** 2 + load
        angle, rate, matrix = np.zeros(horizon), np.zeros(horizon), np.zeros((horizon, horizon))
        for k, torque in enumerate(np.eye(horizon, k=-delay)):
            matrix[k] = angle
            rate = rate + dt * (torque - 400 * angle - 40 * rate) / inertia[k]
            angle = angle + dt * rate
        return matrix

    gravity = 8 * np.sin(np.pi * time) ** 2 * np.cos(5 * time)
    machines = [Machine(lifted(load, 2), lifted(load, 0) @ gravity * (1 + load)) for load in np.linspace(0.2, 0.6, 6)]
    return Case(Plant(lifted(0, 0)), 1e-5, machines)


def tilting_stages(horizon=400):
    """The stage of Fujimoto et al. (2010) with its sensor high, so not minimum phase. Real sensors sit higher still."""

    def loops(height, table):
        mass, tilting, stiffness = 7.7 + table, table * 0.092**2 + 0.015, 1700 - table * 9.8 * 0.092
        numerator = [tilting - table * 0.092 * height, 0.2, stiffness]
        fourth = 7.7 * table * 0.092**2 + mass * 0.015
        denominator = [fourth, mass * 0.2 + tilting * 24, mass * stiffness + 0.2 * 24, stiffness * 24, 0]
        plant = delayed(ct.tf(numerator, denominator), 0.005, 0)
        controller = ct.c2d(ct.ss((150 * s + 800) / (0.02 * s + 1)), 0.005, "tustin")
        return ct.feedback(plant, controller), ct.feedback(plant * controller)

    reference, machines = move(horizon, 0.0025), []
    for height, table in ((0.3, 4.8), (0.33, 5.3), (0.36, 5.9)):
        loop, following = loops(height, table)
        machines.append(Machine(loop, respond(following, reference) - reference))
    return Case(lift(loops(0.3, 5.3)[0], horizon), 1e-5, machines)


def limited(**settings):
    """Stages with a mode and dead time, whose task needs 7 N. They may have 6 N, and 0.2 N more in each sample."""
    return replace(stages(mode=100, delay=3, **settings), limits={"input_limits": (-6, 6), "rate_limit": 0.2})


def saturating():
    """Stages whose amplifiers clip at 5 N, which nobody told the learner."""
    case = stages(delay=2)
    return replace(case, machines=[replace(machine, saturation=5) for machine in case.machines])


SINGLE_AXES = {
    "Masses only": stages,
    "Mode at 90 Hz": partial(stages, mode=90),
    "Collocated mode at 40 Hz": partial(stages, mode=40, damping=0.02, residue=0.5),
    "Delay of 5 samples": partial(stages, delay=5),
    "Mode and delay": partial(stages, mode=100, delay=3),
    "Mode, loud noise": partial(stages, mode=90, noise=1e-4),
    "Gain 3 times the model's": partial(stages, gain=3),
    "Gain a fifth of the model's": partial(stages, gain=0.2),
    "Friction and an encoder": friction,
    "Belts with dead time": belts,
    "Piezos, exact model": piezos,
}
OTHERS = {
    "Two coupled axes": gantries,
    "Time-varying arm": arms,
    "Non-minimum-phase stage": tilting_stages,
    "Limits that bind": limited,
}
