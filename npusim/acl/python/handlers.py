"""Catches a script's faults on protected pinned pages, and hands them to the observer.

pyACL must work with no C compiler, so the signal handlers are ctypes callbacks. Python code may run
in them because these signals are not asynchronous: each comes from an instruction that touches
pinned memory, and never from inside `malloc` or the interpreter's own bookkeeping.

| signal | comes from | the handler |
|---|---|---|
| SIGSEGV | a load or store on a protected page | tells the observer, and lets it run again |
| SIGTRAP | the end of a single step | closes the page that was opened for that step |
| SIGSYS | `read`, `write` and the like (system_calls.py) | makes the call on the open mapping |

acl/c/src/pinned.c does the same for C programs.
"""

from __future__ import annotations

import ctypes
import faulthandler
import functools
import os
import platform
import signal
import sys
from _thread import get_ident
from collections.abc import Callable
from types import FrameType
from typing import Any, ClassVar

import numpy as np

from npusim.acl.pinned import faults
from npusim.acl.pinned.observer import CLOSED, OPEN, PAGE, Locate, Observer, Permit
from npusim.acl.pinned.x86 import LONGEST_INSTRUCTION, repeated_string_operation
from npusim.acl.python import system_calls
from npusim.acl.python.arena import arena, mprotect
from npusim.acl.python.turns.frames import KINDS, Kind, users_stack
from npusim.engine.endings import RunOver
from npusim.engine.thread_driver import ThreadDriver
from npusim.runtime.allocator import HOST_BASE
from npusim.runtime.host import HostThread
from npusim.session.run import Run
from npusim.trace.stacks import Stack

_IS_X86 = platform.machine() == "x86_64"
# Words of Linux's `siginfo_t`, and of its `ucontext_t` on x86-64.
_CODE, _ADDRESS, _SYSTEM_CALL = 1, 2, 3
_R8, _R9, _R10, _RDI, _RSI, _RDX, _RAX, _RCX = 5, 6, 7, 13, 14, 17, 18, 19
_RIP, _FLAGS, _ERROR = 21, 22, 24
_TRAP_FLAG, _BACKWARDS = 0x100, 0x400
_ERROR_STORE, _ERROR_FETCH = 2, 16
_SA_SIGINFO, _SA_NODEFER = 4, 0x4000_0000
_MEMMOVE_BYTES = 0x600
"""About the length of its code."""

_Words = ctypes.POINTER(ctypes.c_uint64)
_Handler = ctypes.CFUNCTYPE(None, ctypes.c_int, _Words, _Words)
_libc = ctypes.CDLL(None)


class _Action(ctypes.Structure):
    _fields_ = (
        ("handler", ctypes.c_void_p),
        ("mask", ctypes.c_uint64 * 16),
        ("flags", ctypes.c_int),
        ("restorer", ctypes.c_void_p),
    )


class ScriptPages:
    """The observer's way to the pages of one run."""

    active: ClassVar[ScriptPages | None] = None

    def __init__(self, run: Run, driver: ThreadDriver) -> None:
        self.observer = Observer(run, driver, self)
        self._driver = driver
        self._arena = arena()
        self._shift = self._arena.address - HOST_BASE
        self._permits: dict[tuple[int, bool], Permit] = {}
        """By instruction, and whether it stores."""
        self._stepping: dict[int, list[tuple[int, int]]] = {}
        """By thread: the pages that are open for one instruction, and their protections."""
        self._pid = os.getpid()

    def start(self) -> bool:
        self._arena.renew()
        if sys.platform != "linux":
            return False
        ScriptPages.active = self
        for number in (signal.SIGSEGV, signal.SIGTRAP, signal.SIGSYS):
            _catch(number)
        _stay_ahead_of_faulthandler()
        return _IS_X86 and system_calls.trap(self._arena, _touch_in_a_system_call)

    def close(self) -> None:
        self.observer.forget_all()
        if ScriptPages.active is self:
            ScriptPages.active = None
            _give_back(signal.SIGSEGV)
            _give_back(signal.SIGTRAP)

    def protect(self, low: int, high: int, protection: int) -> None:
        if ScriptPages.active is self and os.getpid() == self._pid:
            self._permits.clear()
            mprotect(low + self._shift, min(high - low, self._arena.size), protection)

    def touch(self, address: int, size: int, is_store: bool) -> None:
        if size and address in self._arena and os.getpid() == self._pid:
            low = address - self._shift
            self._asking(lambda locate: self.observer.touch(low, low + size, is_store, locate))

    def on_fault(self, address: int, registers: Any) -> bool:
        """False if it is a real crash."""
        if address not in self._arena or (_IS_X86 and registers[_ERROR] & _ERROR_FETCH):
            return False
        page, emulated = address - address % PAGE, address - self._shift
        if not self.observer.is_exact:
            is_store = bool(_IS_X86 and registers[_ERROR] & _ERROR_STORE)
            self.touch(address, 1, is_store)
            return not mprotect(page, PAGE, OPEN)
        key = at, is_store = registers[_RIP], bool(registers[_ERROR] & _ERROR_STORE)
        permit = self._permits.get(key)
        if permit is None or not permit.low <= emulated < permit.high:
            code = ctypes.string_at(at, min(LONGEST_INSTRUCTION, PAGE - at % PAGE))
            if self._repeat(code, registers):
                return True
            is_an_argument = address in (registers[_RDI], registers[_RSI])
            fault = faults.Fault(emulated, is_store, code, _is_in_a_search(at), is_an_argument)
            permit = self._asking(functools.partial(faults.handle, self.observer, fault))
            self._permits[key] = permit
        if permit.protection == OPEN or (permit.protection != CLOSED and not is_store):
            return not mprotect(page, PAGE, permit.protection)
        self._stepping.setdefault(get_ident(), []).append((page, permit.protection))
        registers[_FLAGS] |= _TRAP_FLAG
        return not mprotect(page, PAGE, OPEN)

    def on_step(self, registers: Any) -> bool:
        if (pages := self._stepping.pop(get_ident(), None)) is None:
            return False
        registers[_FLAGS] &= ~_TRAP_FLAG
        for page, protection in pages:
            mprotect(page, PAGE, protection)
        return True

    def _repeat(self, code: bytes, registers: Any) -> bool:
        """Carry out a whole `rep movs` or `rep stos`, which would take a step for every item."""
        if (operation := repeated_string_operation(code)) is None or registers[_FLAGS] & _BACKWARDS:
            return False
        is_move, width = operation
        target, source, count = registers[_RDI], registers[_RSI], registers[_RCX]
        size, unprotected = count * width, self._arena.unprotected
        if is_move:
            self.touch(source, size, False)
        self.touch(target, size, True)
        if is_move:
            ctypes.memmove(unprotected(target), unprotected(source), size)
            registers[_RSI] += size
        else:
            items = (ctypes.c_char * size).from_address(unprotected(target))
            np.frombuffer(items, f"u{width}").fill(registers[_RAX] % 256**width)
        registers[_RDI], registers[_RCX] = target + size, 0
        return True

    def _asking(self, ask: Callable[[Locate | None], Any]) -> Any:
        if self._driver.in_program():
            try:
                return ask(lambda _: _stack_from(sys._getframe()))
            except RunOver:  # the thread's next call raises it again
                return ask(None)
        is_a_worker = get_ident() not in self._driver.seated and not users_stack(sys._getframe())
        return ask(self._stack_of if is_a_worker else None)

    def _stack_of(self, host: HostThread) -> Stack:
        """A library's worker, as of BLAS, acts for the thread that has called the library."""
        seats = self._driver.seated.copy().items()
        ident = next((ident for ident, seat in seats if seat.thread is host.thread), 0)
        return _stack_from(sys._current_frames().get(ident))


def _stack_from(frame: FrameType | None) -> Stack:
    """It starts at the user's line, where there is one, and not inside NumPy."""
    own = frame
    while own is not None and KINDS[own.f_code.co_filename] is not Kind.USER:
        own = own.f_back
    return users_stack(own or frame)


def _touch_in_a_system_call(address: int, size: int, is_store: bool) -> None:
    if (pages := ScriptPages.active) is not None:
        pages.touch(address, size, is_store)


def _on_signal(number: int, info: Any, registers: Any) -> None:
    pages = ScriptPages.active
    if number == signal.SIGSYS:
        is_ours = info[_CODE] & 0xFFFF_FFFF == system_calls.TRAPPED
        if is_ours:
            arguments = [registers[each] for each in (_RDI, _RSI, _RDX, _R10, _R8, _R9)]
            registers[_RAX] = system_calls.make(info[_SYSTEM_CALL] & 0xFFFF_FFFF, arguments)
    elif number == signal.SIGSEGV:
        is_ours = pages is not None and pages.on_fault(info[_ADDRESS], registers)
    else:
        is_ours = pages is not None and pages.on_step(registers)
    if not is_ours:
        _give_back(number)
        if number != signal.SIGSEGV or ctypes.c_int(info[_CODE]).value <= 0:
            signal.raise_signal(number)  # a real fault comes again by itself


_handler = _Handler(_on_signal)
_earlier: dict[int, _Action] = {}
"""The handlers that ours have replaced, such as `faulthandler`'s."""


def _catch(number: int) -> None:
    ours, earlier = _Action(ctypes.cast(_handler, ctypes.c_void_p)), _Action()
    ours.flags = _SA_SIGINFO | _SA_NODEFER
    _libc.sigaction(number, ctypes.byref(ours), ctypes.byref(earlier))
    if earlier.handler != ours.handler:
        _earlier[number] = earlier


def _give_back(number: int) -> None:
    _libc.sigaction(number, ctypes.byref(_earlier[number]), None)


@functools.cache
def _stay_ahead_of_faulthandler() -> None:
    """If the program turns it on during a run, it must not take our faults for crashes."""

    def wrapped(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if ScriptPages.active is None:
                return function(*args, **kwargs)
            _give_back(signal.SIGSEGV)
            try:
                return function(*args, **kwargs)
            finally:
                _catch(signal.SIGSEGV)

        return call

    faulthandler.enable, faulthandler.disable = map(
        wrapped, (faulthandler.enable, faulthandler.disable)
    )


@functools.cache
def _is_in_a_search(instruction: int) -> bool:
    def module_of(address: int) -> int:
        found = (ctypes.c_size_t * 4)()
        _libc.dladdr(ctypes.c_size_t(address), found)
        return int(found[1])

    memmove = system_calls.address_of("memmove")
    is_a_move = 0 <= instruction - memmove < _MEMMOVE_BYTES
    return not is_a_move and module_of(instruction) == module_of(memmove)
