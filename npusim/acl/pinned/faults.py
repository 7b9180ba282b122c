"""Which bytes a faulting instruction means to access."""

from __future__ import annotations

from typing import NamedTuple

from npusim.acl.pinned.observer import PAGE, Locate, Observer, Permit
from npusim.acl.pinned.x86 import memory_operand

_WIDEST_VECTOR = 64


class Fault(NamedTuple):
    address: int
    is_store: bool
    code: bytes
    """The instruction. Empty unless the processor is an x86-64."""
    is_in_a_search: bool
    """It is the C library's, and no part of `memcpy`: it may be `strlen`, `memchr` or the like."""
    is_an_argument: bool
    """The address is in one of the registers that hold a function's first two arguments."""


def handle(observer: Observer, fault: Fault, locate: Locate | None) -> Permit:
    """The permit's range holds the addresses at which this same instruction need not ask again."""
    address, is_store = fault.address, fault.is_store
    size, is_vector = memory_operand(fault.code) if fault.code else (1, False)
    is_asked_for = True
    if fault.is_in_a_search and is_vector and not is_store:
        size, is_asked_for = 1, observer.is_first_search(address) and _begins_a_text(fault)
    # At a page's first byte, this may be only the rest of an access that began on the page before.
    is_cut = address % PAGE == 0 and not observer.begins_a_buffer(address)
    if is_asked_for:
        observer.touch(address, address + (1 if is_cut else size), is_store, locate)
    low, high, protection = observer.permit(address, is_store)
    return Permit(low, max(low, high - size + 1), protection)


def _begins_a_text(fault: Fault) -> bool:
    """Of a search's first load on a page.

    A search loads whole vectors, up to four at once, and rounds addresses down. So it reads beyond
    both ends of its text, though never into another page. Only its first byte is surely wanted.
    """
    offset = fault.address % PAGE
    may_be_rounded_down = PAGE - offset <= _WIDEST_VECTOR and offset % 16 == 0
    return offset == 0 or (fault.is_an_argument and not may_be_rounded_down)
