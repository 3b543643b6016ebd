"""Phase marks, through the C API of libnccl-net-fabscope.so."""

from __future__ import annotations

import functools
import inspect
import itertools
import operator
import os
from collections.abc import Callable, Iterator
from typing import Any, SupportsIndex, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _Plugin:
    def __init__(self) -> None:
        import ctypes  # Only a recorded job pays for it.

        # PyDLL keeps the GIL. Waiting to get it back would be counted in the phase.
        library = ctypes.PyDLL("libnccl-net-fabscope.so")
        self._begin = library.fabscope_phase_begin
        self._begin.argtypes = [ctypes.c_char_p, ctypes.c_longlong]
        self._begin.restype = None
        self.end = library.fabscope_phase_end
        self.end.argtypes = []
        self.end.restype = None

    def begin(self, name: str, iteration: int | None) -> None:
        if iteration is None:
            iteration = next(_iterations.setdefault(name, itertools.count()))
        self._begin(name.encode("utf-8", "backslashreplace").replace(b"\0", b"\\x00"), iteration)


_iterations: dict[str, Iterator[int]] = {}


@functools.cache
def _plugin() -> _Plugin | None:
    """Looked for at the first mark, so that a program may set FABSCOPE_OUT after its imports."""
    if not os.environ.get("FABSCOPE_OUT"):
        return None
    try:
        return _Plugin()
    except (ImportError, OSError, AttributeError):
        return None


def _checked_iteration(iteration: SupportsIndex) -> int:
    try:
        number = operator.index(iteration)
    except TypeError:
        raise TypeError(
            f"a phase's iteration must be an integer, not {type(iteration).__name__}"
        ) from None
    if not -(2**63) <= number < 2**63:
        raise ValueError("a phase's iteration must fit in a signed 64-bit integer")
    return number


class phase:
    """Marks a `with` block, or each call of a decorated function, as a phase of the process.

    NCCL operations enqueued inside belong to it, however late their transfers run. Phases nest,
    and an exception ends them. Without `iteration`, each name counts up from 0. NUL and lone
    surrogates in a name are recorded as backslash escapes.

    Nothing is marked unless FABSCOPE_OUT is set and the plugin can be loaded. The arguments are
    checked regardless, so that a program cannot fail only when it is recorded.
    """

    __slots__ = ("_iteration", "_name")

    def __init__(self, name: str, iteration: SupportsIndex | None = None) -> None:
        if not isinstance(name, str):
            raise TypeError(
                f"a phase's name must be a str, not {type(name).__name__}. "
                'Write fabscope.phase("name").'
            )
        self._name = name
        self._iteration = None if iteration is None else _checked_iteration(iteration)

    def __enter__(self) -> None:
        if plugin := _plugin():
            plugin.begin(self._name, self._iteration)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if plugin := _plugin():
            plugin.end()

    def __call__(self, function: _Function) -> _Function:
        if (
            inspect.isgeneratorfunction(function)
            or inspect.iscoroutinefunction(function)
            or inspect.isasyncgenfunction(function)
        ):
            raise TypeError(
                f"phase {self._name!r} would end before the body of a generator or coroutine "
                "runs. Use `with` inside it, around code that does not yield or await."
            )

        @functools.wraps(function)
        def marked(*arguments: Any, **keywords: Any) -> Any:
            with self:
                return function(*arguments, **keywords)

        return cast(_Function, marked)
