"""What the interpreter does as a script ends, where many scripts release what they hold."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import gc
import io
import os
import sys
import traceback
import weakref
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any, NoReturn

from npusim.engine.endings import RunOver

# Runs an object's `__del__` unless that has run, as the collector does.
_finalize = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyObject_CallFinalizer", ctypes.pythonapi))
_FINALIZE_ALL = weakref.finalize._exitfunc  # type: ignore[attr-defined]
_FINALIZERS: dict[Any, object] = weakref.finalize._registry  # type: ignore[attr-defined]


class Exit:
    def __init__(self, in_library: Callable[[], bool], at_once: Callable[[int], NoReturn]) -> None:
        """What a library registers as it loads is for the real exit. `at_once` is `os._exit`."""
        self._in_library = in_library
        self._at_once = at_once
        self._handlers: list[tuple[Callable[..., object], tuple[Any, ...], dict[str, Any]]] = []
        self._earlier_finalizers = set(_FINALIZERS)

    @contextlib.contextmanager
    def intercepting(self) -> Iterator[None]:
        real = atexit.register, atexit.unregister, os._exit
        process, hook, is_over = os.getpid(), sys.unraisablehook, False

        # A module may keep these beyond the run.
        def register(function: Any, /, *args: Any, **keywords: Any) -> Any:
            if is_over or self._in_library() or function == _FINALIZE_ALL:
                return real[0](function, *args, **keywords)
            self._handlers.append((function, args, keywords))
            return function

        def unregister(function: Any) -> None:
            self._handlers = [each for each in self._handlers if each[0] != function]
            real[1](function)

        def exit_at_once(status: int) -> NoReturn:
            (real[2] if is_over or os.getpid() != process else self._at_once)(status)

        def unraisable(event: Any) -> None:
            if event.exc_type is not RunOver:
                hook(event)

        atexit.register, atexit.unregister, os._exit = register, unregister, exit_at_once
        sys.unraisablehook = unraisable
        try:
            yield
        finally:
            is_over, sys.unraisablehook = True, hook
            atexit.register, atexit.unregister, os._exit = real

    def run_handlers(self) -> None:
        while self._handlers:
            function, args, keywords = self._handlers.pop()
            _call_at_exit(function, *args, **keywords)
        for finalizer in reversed(list(_FINALIZERS)):
            if finalizer not in self._earlier_finalizers and finalizer.atexit:
                _call_at_exit(finalizer)


def _call_at_exit(function: Callable[..., object], /, *args: Any, **keywords: Any) -> None:
    try:
        function(*args, **keywords)
    except SystemExit:
        pass
    except Exception as error:
        print(f"Exception ignored in atexit callback: {function!r}", file=sys.stderr)
        entry = error.__traceback__
        traceback.print_exception(type(error), error, entry and entry.tb_next)


def tear_down(modules: Iterable[ModuleType]) -> None:
    """Run the `__del__` of what their classes made, oldest first, and flush their open files.

    To drop the modules wouldn't do: a traceback or a daemon thread keeps them alive.
    """
    homes = {id(vars(module)): vars(module) for module in modules if hasattr(module, "__dict__")}
    values = [value for home in homes.values() for value in list(home.values())]
    objects = [each for age in (2, 1, 0) for each in gc.get_objects(age)]
    kinds = {
        kind
        for kind in set(map(type, objects))
        if id(getattr(getattr(kind, "__del__", None), "__globals__", None)) in homes
    }
    for each in objects if kinds else ():
        if type(each) in kinds:
            _finalize(each)
    for value in values:
        if issubclass(type(value), io.IOBase):
            with contextlib.suppress(OSError, ValueError):
                value.flush()


def discard(modules: Iterable[ModuleType]) -> None:
    """After a run that was cut short, or these `__del__`s would strike during a later one."""
    hook, sys.unraisablehook = sys.unraisablehook, lambda event: None
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            tear_down(modules)
    finally:
        sys.unraisablehook = hook
