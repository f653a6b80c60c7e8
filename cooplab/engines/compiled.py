"""Steps a traced rule in machine code."""

import threading

import numpy as np

from cooplab.engines.kernel import AHEAD, Layout, Wiring, compile_kernel
from learners.td.rule import Block, Rule
from learners.td.stepper import Stepper

MOST_UNROLLED_LINKS = 6
CACHED_FLOATS = 2**15
_COMPILING = threading.Lock()


class CompiledStepper(Stepper):
    """Keeps the variables in one aligned buffer, in which the kernel works; `values` are views of it."""

    def __init__(self, rule: Rule, n_seeds: int) -> None:
        super().__init__(rule, n_seeds)
        assert rule.update is not None
        network, degrees = rule.network, rule.network.degrees
        self._layout = layout = Layout.of({name: x.ndim for name, x in rule.initial.items()}, rule.n_features)
        degree = int(degrees[0]) if degrees.min() == degrees.max() <= MOST_UNROLLED_LINKS else None
        wiring = Wiring(degree, network.steady, scattered=network.n_agents * layout.size > CACHED_FLOATS)
        with _COMPILING:
            self._kernel, names = compile_kernel(rule.update, layout, wiring)
        self._places = {name: place for place, name in enumerate(names)}
        self._arguments = np.zeros(len(names) + 1, np.int64)  # the last takes what the kernel does not read
        self._address = self._arguments.ctypes.data
        self._arrays: dict[str, np.ndarray] = {}  # keeps alive what the arguments point to

        self._buffers = list(_aligned((2, n_seeds, network.n_agents, layout.size)))
        self._views = [self._views_of(buffer) for buffer in self._buffers]
        for name, view in self._views[0].items():
            view[:] = self.values[name]
        self.values = self._views[0]
        self._set(seeds=n_seeds, agents=network.n_agents)
        self._point(
            starts=network.incoming.indptr.astype(np.int64),
            senders=np.pad(network.senders.astype(np.int64), (0, AHEAD)),
        )
        self._point(**{f"per_agent {name}": x for name, x in rule.per_agent.items()})
        self._point(**{f"constant {key}": self._padded(x) for key, x in enumerate(rule.update.constants)})
        self._block: Block | None = None

    def advance(self, block: Block, start: int, stop: int) -> None:
        if block is not self._block:
            unchecked = self._block is None
            self._load(block)
            if unchecked:
                self._check(block, start)
        self._run(start, stop)

    def _run(self, start: int, stop: int) -> None:
        self._set(start=start, stop=stop)
        self._point(old=self._buffers[0], new=self._buffers[1])
        self._kernel(self._address)
        if (stop - start) % 2:
            self._buffers.reverse()
            self._views.reverse()
        self.values = self._views[0]

    def _check(self, block: Block, step: int) -> None:
        """Take the first step both ways, from arbitrary values, so that a compiler's fault cannot pass for a result."""
        kept, rng = self._buffers[0].copy(), np.random.default_rng(0)
        rng.random(out=self._buffers[0])
        super().advance(block, step, step + 1)
        expected = self.values
        self._run(step, step + 1)
        for name, x in expected.items():
            if not np.allclose(self.values[name], x, 1e-6, 1e-9 * np.abs(x).max(initial=1, where=np.isfinite(x)), True):
                raise ArithmeticError(f'{self.rule.name}: the compiled rule and NumPy disagree; use engine="numpy"')
        self._buffers[0][:] = kept

    def _load(self, block: Block) -> None:
        arrays = block.samples._asdict()
        features = arrays.pop("features")
        if self._block is None or features is not self._block.samples.features:
            self._point(features=self._padded(features))
        self._point(timed=block.timed, **arrays)
        for mixing, weights in block.weights.items():
            for part, x in weights._asdict().items():
                self._point(**{f"{mixing} {part}": x})
                self._set(**{f"{mixing} {part} step stride": x.shape[-1] if x.ndim > 1 else 0})
        self._block = block

    def _set(self, **numbers: int) -> None:
        for name, number in numbers.items():
            self._arguments[self._places.get(name, -1)] = number

    def _point(self, **arrays: np.ndarray) -> None:
        for name, array in arrays.items():
            self._arrays[name] = array = np.ascontiguousarray(array)
            self._set(**{name: array.ctypes.data, f"{name} stride": array[0].size if array.ndim > 1 else 0})

    def _padded(self, rows: np.ndarray) -> np.ndarray:
        padded = _aligned((len(rows), self._layout.padded))
        padded[:, : rows.shape[1]] = rows
        return padded

    def _views_of(self, buffer: np.ndarray) -> dict[str, np.ndarray]:
        views = {}
        for name, offset in self._layout.offsets:
            rows, columns = self.values[name].shape[2:]
            length = self._layout.padded if self.rule.initial[name].ndim else 1
            views[name] = buffer[..., offset : offset + rows * length].reshape(*self._batch, rows, length)[
                ..., :columns
            ]
        return views


def _aligned(shape: tuple[int, ...]) -> np.ndarray:
    """Return zeros that start on a cache line; if they are many, on a huge page, which the cache holds more evenly."""
    size = int(np.prod(shape))
    boundary = 2**18 if size > 2 * CACHED_FLOATS else 8
    memory = np.empty(size + 2 * boundary)
    skip = -memory.ctypes.data // 8 % boundary
    memory[skip : skip + size] = 0
    return memory[skip : skip + size].reshape(shape)
