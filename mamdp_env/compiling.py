"""Inner loops are plain Python, which Numba compiles when they are first needed, so that importing stays light."""

import functools
import math
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar, cast

import numpy as np

Loop = TypeVar("Loop", bound=Callable[..., object])

_OPTIONS: dict = {"error_model": "numpy", "_nrt": False}  # no loop allocates, so none need count references
_LOADING = threading.Lock()


@functools.cache
def compiled(loop: Loop, *helpers: Callable[..., object]) -> Loop:
    """Return `loop` in machine code. Numba dates its cache by the loop's file, not by those of its `helpers`."""
    with _LOADING:
        import numba.extending

        if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
            return np.errstate(over="ignore")(loop)  # hashes wrap around on purpose
        for helper in helpers:
            _inline(helper)
        dispatcher = numba.njit(loop, nogil=True, **_OPTIONS)
        with suppress(RuntimeError):  # a read-only install with no home has nowhere to keep machine code
            dispatcher._cache = _forgiving_cache(loop)  # type: ignore[attr-defined]
    return cast(Loop, dispatcher)


class Bound:
    """A compiled loop with its first arguments, for calls whose types never change.

    Numba takes microseconds to find the types in a tuple of arrays, which is as long as a step. This asks it once.
    """

    def __init__(self, loop: Callable[..., object], helpers: Sequence[Callable[..., object]], *first: object) -> None:
        self._loop = loop
        self._helpers = helpers
        self._first = first
        self._entry: Callable[..., object] | None = None

    def __call__(self, *others: object) -> object:
        if self._entry is None:
            import numba

            loop = compiled(self._loop, *self._helpers)
            types = tuple(map(numba.typeof, (*self._first, *others)))
            self._entry = loop.compile(types) if isinstance(loop, numba.core.dispatcher.Dispatcher) else loop
        return self._entry(*self._first, *others)

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_entry": None}


def aligned_zeros(shape: tuple[int, ...], boundary: int = 8) -> np.ndarray:
    """Return zeros whose address is a multiple of this many doubles. By default they start on a cache line."""
    size = math.prod(shape)
    memory = np.empty(size + 2 * boundary)
    skip = -memory.ctypes.data // 8 % boundary
    memory[skip : skip + size] = 0
    return memory[skip : skip + size].reshape(shape)


def _forgiving_cache(loop: Callable[..., object]) -> object:
    """Return Numba's cache for this loop, in which a damaged file or a full disk costs only the time to compile."""
    from numba.core.caching import FunctionCache

    class Cache(FunctionCache):
        def load_overload(self, *key: object) -> object:
            try:
                return super().load_overload(*key)
            except Exception:  # unpickling damaged bytes can raise anything
                with suppress(OSError):
                    self.flush()
                return None

        def save_overload(self, *entry: object) -> None:
            with suppress(Exception):
                super().save_overload(*entry)

    return Cache(loop)


@functools.cache
def _inline(helper: Callable[..., object]) -> None:
    import numba.extending

    numba.extending.register_jitable(forceinline=True, **_OPTIONS)(helper)
