"""Inner loops are plain Python, which Numba compiles when they are first needed, so that importing stays light."""

import functools
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar, cast

Loop = TypeVar("Loop", bound=Callable[..., object])

_LOADING = threading.Lock()


@functools.cache
def compiled(loop: Loop, *helpers: Callable[..., object]) -> Loop:
    """Return `loop` in machine code. Its `helpers` must be in its file, by which Numba dates its cache."""
    with _LOADING:
        import numba.extending

        for helper in helpers:
            _inline(helper)
        dispatcher = numba.njit(loop, nogil=True, error_model="numpy", _nrt=False)  # no loop allocates
        with suppress(RuntimeError):  # a read-only install with no home has nowhere to keep machine code
            dispatcher.enable_caching()
    return cast(Loop, dispatcher)


@functools.cache
def _inline(helper: Callable[..., object]) -> None:
    import numba.extending

    numba.extending.register_jitable(forceinline=True, error_model="numpy", _nrt=False)(helper)
