"""Steps a traced rule in machine code."""

import math
import threading
from collections.abc import Iterable, Sequence

import numpy as np

from learners.rules import feeds
from learners.rules.carrier import Arrays
from learners.rules.compiler.exchange import Mean, Wiring, link_tables
from learners.rules.compiler.kernel import Form, Kernel, compile_kernel
from learners.rules.compiler.layout import Layout
from learners.rules.inputs import PEERS
from learners.rules.rule import Rule
from learners.rules.stepper import Stepper
from mamdp_env.compiling import aligned_zeros

CACHED_FLOATS = 2**15
HUGE_PAGE = 2**18  # doubles
_COMPILING = threading.Lock()


class CompiledStepper(Stepper):
    """Keeps the variables in aligned buffers, in which the kernel works; `ring` and `traces` are views of them.

    The kernel is compiled at the first step, when the form of the feeds is known.
    """

    def __init__(self, rule: Rule, seeds: Sequence[int]) -> None:
        assert rule.update is not None
        self._tape = rule.update
        self._kernel: Kernel | None = None
        self._layouts: dict[str, Layout] = {}
        self._buffers: dict[str, np.ndarray] = {}
        super().__init__(rule, seeds)
        network = rule.network
        self._python_attack = bool(rule.shared and network.byzantine and callable(network.attack))
        tables = link_tables(network, rule.mixings) if rule.shared else {}
        tables.update({f"constant {number}": x for number, x in enumerate(self._tape.constants)})
        tables["zeros"] = np.zeros(self._layouts["ring"].size)
        self._tables = {name: np.ascontiguousarray(x) for name, x in tables.items()}

    def _allocate(self, purpose: str, names: Iterable[str], batch: tuple[int, ...]) -> Arrays:
        rule = self.rule
        n_agents = batch[-1]
        layout = Layout.of({name: rule.ranks[name] for name in names}, rule.n_features)
        means = set(map(Mean.of, self._tape.inputs(*PEERS)))
        spare_rows = len(rule.network.byzantine) + len(means) * rule.network.is_server
        buffer = _buffer((*batch[:-1], n_agents + spare_rows, layout.size))
        self._layouts[purpose] = layout
        self._buffers[purpose] = buffer
        self._kernel = None

        views = {}
        for name, rank, offset in layout.variables:
            rows, columns = np.atleast_2d(rule.initial[name]).shape
            length = layout.padded if rank else 1
            padded = buffer[..., :n_agents, offset : offset + rows * length].reshape(*batch, rows, length)
            views[name] = padded[..., :columns]
        return views

    def _store(self, new: feeds.Feeds, kind: str) -> None:
        super()._store({label: np.ascontiguousarray(values) for label, values in new.items()}, kind)
        if self._kernel is not None:
            self._point_to(new)

    def _run(self, stop: int) -> None:
        if self._python_attack:  # the kernel cannot call it, so it stops before every exchange
            period = self.rule.network.period
            stop = min(stop, (self.step + 1) // period * period + period - 1)
            if self._carrier.turn(self.step) is not None or feeds.FORGED not in self._feeds:
                forged = self._carrier.forgeries(self.messages(), self.seeds, self.step)
                self._store({feeds.FORGED: forged[:, None]}, feeds.SEEDED)
        kernel = self._kernel or self._compile()
        arguments = self._arguments
        arguments[0] = self.step
        arguments[1] = stop
        arguments[2], arguments[3] = self._first_steps.values()
        kernel.run(self._address)
        self.step = stop

    def _compile(self) -> Kernel:
        network = self.rule.network
        layout = self._layouts["ring"]
        wiring = Wiring.of(network, scattered=network.n_agents * layout.size > CACHED_FLOATS)
        self._forms = {label: self._form(label) for label in self._feeds}
        forms = frozenset(self._forms.items())
        traces = self._layouts["traces"] if self.traces else None
        with _COMPILING:
            kernel = compile_kernel(self._tape, layout, wiring, forms, traces)

        self._tables["scratch"] = _buffer((kernel.scratch_size,))
        numbers = {
            "seeds": len(self.seeds),
            "agents": network.n_agents,
            "n_attackers": len(network.byzantine),
            "period": network.period,
            "turns": network.n_turns,
            **{name: array.ctypes.data for name, array in (self._tables | self._buffers).items()},
            **{f"{name} stride": buffer.shape[-2] * buffer.shape[-1] for name, buffer in self._buffers.items()},
        }
        arguments = np.array([numbers.get(name, 0) for name in kernel.arguments], np.int64)
        self._positions = {name: position for position, name in enumerate(kernel.arguments)}
        self._arguments = arguments.data
        self._address = arguments.ctypes.data
        self._kernel = kernel
        self._point_to(self._feeds)
        if not (kernel.checked or self._python_attack):
            self._check()
            kernel.checked = True
        return kernel

    def _form(self, label: str) -> Form:
        return Form.of(label, *self._feeds[label], is_table=f"{label} rows" in self._feeds)

    def _point_to(self, labels: Iterable[str]) -> None:
        for label in self._positions.keys() & labels:
            values, _ = self._feeds[label]
            if self._form(label) != self._forms[label]:
                self._kernel = None
            n_seeds, n_steps, n_agents, size = values.shape
            numbers = {
                label: values.ctypes.data,
                f"{label} seed stride": (n_seeds > 1) * n_steps * n_agents * size,
                f"{label} step stride": (n_steps > 1) * n_agents * size,
            }
            for name in numbers.keys() & self._positions.keys():
                self._arguments[self._positions[name]] = numbers[name]

    def _check(self) -> None:
        """Take one step both ways, from arbitrary values, so that a fault of the compiler cannot pass for a result."""
        step = self.step
        kept = {name: buffer.copy() for name, buffer in self._buffers.items()}
        results = []
        try:
            for run in (super()._run, self._run):
                for buffer in self._buffers.values():
                    np.random.default_rng(0).random(out=buffer)
                with np.errstate(all="ignore"):
                    run(step + 1)
                results.append(np.concatenate([x.ravel() for x in self.held().values()]))
                self.step = step
        finally:
            self.step = step
            for name, buffer in self._buffers.items():
                buffer[:] = kept[name]
        expected, found = results
        scale = np.abs(expected).max(initial=1, where=np.isfinite(expected))
        if not np.allclose(found, expected, rtol=1e-6, atol=1e-9 * scale, equal_nan=True):
            self._kernel = None
            raise ArithmeticError(f'{self.rule.name}: the compiled rule and NumPy disagree; use engine="numpy"')


def _buffer(shape: tuple[int, ...]) -> np.ndarray:
    """Return zeros. If they are many, they start on a huge page, which the cache holds more evenly."""
    return aligned_zeros(shape, HUGE_PAGE) if math.prod(shape) > 2 * CACHED_FLOATS else aligned_zeros(shape)
