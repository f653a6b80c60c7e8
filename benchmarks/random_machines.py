"""Random servo axes, each with some of the things that a model lacks. SciPy simulates them, not cooplab."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, signal

SHARES = {  # of the machines that have each trait
    "mode": 0.6,
    "dead time": 0.5,
    "coupling": 0.2,
    "friction": 0.3,
    "backlash": 0.15,
    "saturation": 0.15,
    "drift": 0.2,
    "coloured noise": 0.3,
    "gaps": 0.25,
}


@dataclass
class RandomMachine:
    """Masses under lead control, with time counted in samples. Signals are `(time, axes)`."""

    seed: int

    def __post_init__(self):
        rng = np.random.default_rng(self.seed)
        self.traits = [name for name, share in SHARES.items() if rng.random() < share]
        self.axes = 1 + self.has("coupling")
        self.horizon = int(rng.integers(120, 260))
        crossover = rng.uniform(0.06, 0.16)
        self.gains = crossover**2 / 2.5, crossover
        self.model = self.loop(np.eye(self.axes), None, 0)
        self.real = None
        while self.real is None or np.abs(linalg.eigvals(self.real[0])).max() > 0.99:
            mass = np.diag(rng.uniform(0.7, 1.4, self.axes)) + rng.uniform(0.1, 0.3) * (1 - np.eye(self.axes))
            mode = np.exp(rng.uniform(np.log(0.4), np.log(2.8))), rng.uniform(0.02, 0.1), rng.uniform(-1, 0.6)
            self.real = self.loop(mass, mode if self.has("mode") else None, self.has("dead time") * rng.integers(1, 4))

        time = np.linspace(0, 1, self.horizon)[:, None]
        starts = rng.uniform([[0.03], [0.5]], [[0.1], [0.55]], (2, self.axes))
        out, back = (np.clip((time - start) / rng.uniform(0.25, 0.38), 0, 1) for start in starts)
        reference = sum(sign * x**3 * (10 - 15 * x + 6 * x * x) for sign, x in ((1, out), (-1, back)))
        self.speed = np.gradient(reference, axis=0)
        self.needed = np.gradient(self.speed, axis=0) @ mass
        force = np.abs(self.needed).max()
        self.needed += rng.uniform(0, 0.2) * force * np.sin(rng.uniform(5, 25) * reference)
        self.friction = self.has("friction") * rng.uniform(0.05, 0.3) * force
        self.saturation = rng.uniform(0.7, 1.1) * force if self.has("saturation") else np.inf
        self.drift = self.has("drift") * rng.uniform(0.02, 0.15)
        self.reference, self.backlash = reference, 0.0
        size = np.sqrt(np.mean(self(0 * reference, 0) ** 2))
        self.backlash = self.has("backlash") * rng.uniform(0.01, 0.08) * size
        self.noise = size * 10 ** rng.uniform(-3.3, -1.3)
        self.colour = self.has("coloured noise") * rng.uniform(0.6, 0.95)

    def has(self, trait):
        return trait in self.traits

    def loop(self, mass, mode, delay):
        """Return (A, B, C, D) from a force to the error. The first states are the positions and the speeds."""
        eye = np.eye(self.axes)
        a, b, c = np.array([[0, 1.0], [0, 0]]), np.array([[0], [1.0]]), np.array([[1.0, 0]])
        if mode:
            frequency, damping, share = mode
            a = linalg.block_diag(a, [[0, 1], [-(frequency**2), -2 * damping * frequency]])
            b, c = np.vstack([b, b]), np.hstack([c, share * c])
        a, b, c, *_ = signal.cont2discrete((a, b, c, 0), 1.0)
        order = len(a)
        # The further states are the last error, for the controller's difference, and the forces under way.
        a = linalg.block_diag(a, 0, np.eye(delay, k=1))
        a[order, :order] = c
        c = np.pad(c, ((0, 0), (0, 1 + delay)))
        if delay:
            a[:order, order + 1] = b[:, 0]
        b = np.eye(len(a))[:, -1:] if delay else np.pad(b, ((0, 1), (0, 0)))
        feedback = sum(self.gains) * c - self.gains[1] * np.eye(len(a))[[order]]
        b = np.kron(b, np.linalg.inv(mass))
        return np.kron(a, eye) - b @ np.kron(feedback, eye), b, np.kron(c, eye), 0 * eye

    def __call__(self, inputs, trial):
        """Return the true error."""
        a, b, c, _ = self.real
        strength = 1 - self.drift * (1 - np.exp(-trial / 12))
        forces = strength * np.clip(inputs, -self.saturation, self.saturation) - self.needed
        state, play, errors = np.zeros(len(a)), np.zeros(self.axes), []
        for force, wanted, speed in zip(forces, self.reference, self.speed, strict=True):
            error = c @ state
            if self.backlash:
                play = np.clip(play, wanted + error - self.backlash, wanted + error + self.backlash)
                error = play - wanted
            if self.friction:
                force = force - self.friction * np.tanh((speed + state[self.axes : 2 * self.axes]) / self.friction / 8)
            errors.append(error)
            state = a @ state + b @ force
        return np.array(errors)

    def measure(self, errors, rng):
        """Return what the sensors report of a true error."""
        white = rng.standard_normal((2, self.horizon + 100, self.axes))
        slow = signal.lfilter([np.sqrt(1 - self.colour**2)], [1, -self.colour], white[0], axis=0)
        measured = errors + self.noise * (0.95 * slow + np.sqrt(1 - 0.95**2) * white[1])[100:]
        if self.has("gaps"):
            measured[rng.random(self.horizon) < 0.03] = np.nan
            start = rng.integers(3 * self.horizon)
            measured[start : start + rng.integers(5, 60)] = np.nan
        return measured
